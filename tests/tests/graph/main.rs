//! Graphs, sessions, functions and gradients, over the standard ops and real plugins.

mod bad_input;
mod building;
mod control_flow;
mod eager;
mod exchange;
mod functions;
mod fuzz_cases;
mod gradients;
mod inputs;
mod ran;
mod rewriting;
mod rule_cases;
mod rules;
mod saved_models;
mod scheduling;
mod sessions;
mod switch_merge;
mod tracing;

use opdock_graph::{Context, Graph, Output, Value};
use opdock_host::{DType, Host, Shape, Tensor};
use opdock_tests::{example_kernels, load};

/// Some ops, from values to values.
type Program<'a> = &'a dyn Fn(&dyn Context, &[Value]) -> opdock_host::Result<Vec<Value>>;

/// A host with two threads, the standard ops and the example kernels.
fn host() -> Host {
    let host = Host::builder().threads(2).build();
    host.link("opdock_std", opdock_std_kernels::register).unwrap();
    load(&host, example_kernels()).unwrap();
    host
}

fn floats(values: &[f32]) -> Tensor {
    Tensor::from_slice(&[values.len()], values).unwrap()
}

/// The elements of each result.
fn values(results: Vec<Tensor>) -> Vec<Vec<f32>> {
    results.iter().map(|result| result.as_slice().unwrap().to_vec()).collect()
}

/// A placeholder for floats of any shape.
fn input(graph: &Graph, name: &str) -> Output {
    graph.placeholder(name, DType::F32, Shape::unknown()).unwrap()
}

/// A node with one output and no attributes.
#[track_caller]
fn apply(graph: &Graph, op: &str, inputs: &[Output]) -> Output {
    graph.add(op, inputs, &[]).unwrap().output(0)
}

fn vector(values: &[f32]) -> Value {
    floats(values).into()
}

/// Waits for a value.
#[track_caller]
fn elements(value: &Value) -> Vec<f32> {
    value.tensor().unwrap().as_slice().unwrap().to_vec()
}

/// An op with one input, one output and no attributes.
#[track_caller]
fn unary(context: &dyn Context, op: &str, x: &Value) -> Value {
    context.op(op, &[x], &[]).unwrap()
}

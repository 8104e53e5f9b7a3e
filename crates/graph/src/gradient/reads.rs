//! The variables that a call reads. The call's gradient computes the function again, and by then they may have changed,
//! so the call gives out what it has read and the gradient takes that.

use std::cell::RefCell;

use opdock_host::{AttrValue, Result};

use super::call::{free_name, inline};
use super::{GradientFn, Tape};
use crate::context::borrowed;
use crate::{Context, Function, Graph, Library, NodeId, Tracer, Value};

const READ: &str = "ReadVariableOp";

/// A tracer that notes each read of a variable, or answers it with the next of some values.
pub(super) struct Reads<'a> {
    tracer: &'a Tracer,
    answers: RefCell<std::slice::Iter<'a, Value>>,
    noted: RefCell<Vec<Value>>,
}

impl<'a> Reads<'a> {
    pub(super) fn new(tracer: &'a Tracer, answers: &'a [Value]) -> Reads<'a> {
        Reads { tracer, answers: answers.iter().into(), noted: RefCell::default() }
    }
}

/// What a node that calls `function` reads, in order. Those that are no outputs of it yet become further ones.
pub(super) fn expose(graph: &Graph, node: NodeId, function: &Function) -> Result<Vec<Value>> {
    if !function.is_stateful() {
        return Ok(Vec::new());
    }
    let tracer = Tracer::new(&Graph::with_library(graph.library()));
    let inputs = function.input_specs().iter().map(|spec| tracer.parameter(spec)).collect::<Result<Vec<_>>>()?;
    let reads = Reads::new(&tracer, &[]);
    // Through a tape, which opens the same inner calls as that of the gradient.
    let mut outputs = inline(&Tape::new(&reads), "", function, &borrowed(&inputs))?;
    let place = |read: Value| {
        let known = outputs.iter().position(|output| output.output() == read.output());
        known.unwrap_or_else(|| {
            outputs.push(read);
            outputs.len() - 1
        })
    };
    let places: Vec<_> = reads.noted.take().into_iter().map(place).collect();
    if outputs.len() > function.outputs().len() {
        let name = free_name(graph.library(), &format!("{}_forward", function.name()));
        graph.extend_call(node, &tracer.finish(&name, &outputs)?)?;
    }
    places.into_iter().map(|index| Tracer::new(graph).value(node.output(index))).collect()
}

impl Context for Reads<'_> {
    fn library(&self) -> &Library {
        self.tracer.library()
    }

    fn execute(&self, op: &str, inputs: &[&Value], attrs: &[(&str, AttrValue)]) -> Result<Vec<Value>> {
        self.execute_on("", op, inputs, attrs)
    }

    fn call(&self, function: &Function, inputs: &[&Value]) -> Result<Vec<Value>> {
        self.tracer.call(function, inputs)
    }

    fn execute_on(&self, device: &str, op: &str, inputs: &[&Value], attrs: &[(&str, AttrValue)]) -> Result<Vec<Value>> {
        if op != READ {
            return self.tracer.execute_on(device, op, inputs, attrs);
        }
        if let Some(answer) = self.answers.borrow_mut().next() {
            return Ok(vec![answer.clone()]);
        }
        self.tracer
            .execute_on(device, op, inputs, attrs)
            .inspect(|read| self.noted.borrow_mut().extend_from_slice(read))
    }

    fn call_on(&self, device: &str, function: &Function, inputs: &[&Value]) -> Result<Vec<Value>> {
        self.tracer.call_on(device, function, inputs)
    }

    fn custom_gradient(&self, inputs: &[&Value], outputs: &[&Value], rule: GradientFn) -> Result<Vec<Value>> {
        self.tracer.custom_gradient(inputs, outputs, rule)
    }
}

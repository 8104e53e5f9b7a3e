//! Optional, `mut` and `scalar` inputs, 8-bit floats and namespaces, in graphs, functions, eager contexts and gradients.

use std::sync::Arc;

use opdock_graph::proto::GraphDef;
use opdock_graph::{Backward, Context, Eager, Executor, Function, Graph, Session, Tape, Value, trace};
use opdock_host::{Code, DType, Host, Shape, Tensor, f8e5m2};
use opdock_tests::{assert_fails, load, rust_plugin};

use crate::gradients::{Model, all_ways, assert_derivative};
use crate::{apply, elements, floats, input, unary, values, vector};

fn host() -> Host {
    let host = crate::host();
    load(&host, rust_plugin("inputs")).unwrap();
    host
}

fn through_bytes(graph: &Graph) -> (GraphDef, Graph) {
    let def = GraphDef::from_bytes(graph.to_def().unwrap().to_bytes().unwrap()).unwrap();
    let imported = Graph::from_def(graph.host(), &def).unwrap();
    (def, imported)
}

#[test]
fn a_mut_input_is_a_value_in_a_graph() {
    let graph = Graph::new(&host());
    let (x, constant) = (input(&graph, "x"), graph.constant(floats(&[10.0, 20.0])).unwrap());
    let scribbled = graph.add("Scribble", &[x, graph.constant(Tensor::scalar(false)).unwrap()], &[]).unwrap();
    let total = apply(&graph, "Accumulate", &[constant, x]);
    let doubled = apply(&graph, "Accumulate", &[x, x]);
    assert_eq!(graph.spec(total).unwrap().shape.to_string(), "[2]");

    let (session, fed) = (Session::new(&graph), floats(&[1.0, 2.0]));
    for _ in 0..3 {
        let results = session.run([(x, fed.clone())], &[scribbled.output(0), scribbled.output(1), total, doubled, x]);
        let expected: [&[f32]; 5] = [&[7.0, 7.0], &[3.0], &[11.0, 22.0], &[2.0, 4.0], &[1.0, 2.0]];
        assert_eq!(values(results.unwrap()), expected);
    }
}

#[test]
fn a_mut_input_that_nobody_else_holds_is_changed_where_it_lies() {
    let eager = Eager::new(&host());
    let (one, spec) = (vector(&[1.0]), vector(&[0.0]).spec().unwrap());
    let function = trace(&eager, "AddTwo", &[spec], |cx, args| {
        cx.execute("Accumulate", &[&cx.op("Accumulate", &[&args[0], &one], &[])?, &one], &[])
    });
    let graph = Graph::with_library(eager.library());
    let x = input(&graph, "x");
    let y = graph.call(&function.unwrap()).input(x).output().unwrap();

    let total = floats(&[0.0]);
    let address = total.as_ptr();
    let mut total = Value::from(Session::new(&graph).run([(x, total)], &[y]).unwrap().remove(0));
    for eager in [eager.clone(), eager.with_executor(Executor::asynchronous(0))] {
        total = eager.execute_owned("Accumulate", vec![total, one.clone()], &[]).unwrap().remove(0);
        total = eager.execute_owned("AddTwo", vec![total], &[]).unwrap().remove(0);
    }
    assert_eq!((elements(&total), total.tensor().unwrap().as_ptr()), (vec![8.0], address));

    let next = eager.execute_owned("Accumulate", vec![total.clone(), one], &[]).unwrap().remove(0);
    assert_eq!([elements(&total), elements(&next)], [[8.0], [9.0]]);
}

#[test]
fn an_eager_op_changes_no_value_on_any_device_even_if_it_fails() {
    let (eager, x) = (Eager::new(&host()), vector(&[1.0, 2.0]));
    eager.devices().set_cpu_count(2).unwrap();
    for cx in [eager.clone(), eager.on("CPU:1").unwrap(), eager.with_executor(Executor::asynchronous(0))] {
        let negated =
            |inputs: &[&Value]| cx.execute("Negate", inputs, &[]).unwrap().iter().map(elements).collect::<Vec<_>>();
        assert_eq!((negated(&[&x]), negated(&[&x, &x])), (vec![vec![-1.0, -2.0]], vec![vec![-1.0, -2.0]; 2]));
        let failed = cx.execute("Scribble", &[&x, &Value::scalar(true)], &[]).and_then(|outputs| outputs[0].wait());
        assert_fails(failed, Code::INVALID_ARGUMENT, &["asked to fail"]);
        assert_eq!(elements(&x), [1.0, 2.0]);
    }
}

#[test]
fn any_optional_input_may_be_absent_also_after_an_export() {
    let graph = Graph::new(&host());
    let (x, c) = (input(&graph, "x"), graph.constant(floats(&[5.0])).unwrap());
    let mix = |name, groups: &[&[_]]| graph.op("Mix").name(name).grouped_inputs(groups).output();
    mix("factor", &[&[x], &[], &[c]]).unwrap();
    mix("both", &[&[x], &[c], &[c]]).unwrap();
    graph.op("Mix").name("bias").inputs([x, c]).output().unwrap();
    graph.op("Mix").name("none").input(x).output().unwrap();
    assert_fails(mix("bad", &[&[x], &[c, c], &[]]), Code::INVALID_ARGUMENT, &["node 'bad'", "'bias'", "one tensor"]);
    let ranges: Vec<_> = graph.find("factor").unwrap().input_ranges().map(|(_, range)| range).collect();
    assert_eq!(ranges, [0..1, 1..1, 1..2]);

    for graph in [through_bytes(&graph).1, graph] {
        let fetches = ["none", "bias", "factor", "both"].map(|name| graph.tensor(name).unwrap());
        let results = Session::new(&graph).run([(graph.tensor("x").unwrap(), floats(&[2.0]))], &fetches);
        assert_eq!(values(results.unwrap()), [[2.0], [7.0], [10.0], [35.0]]);
    }
}

#[test]
fn an_export_has_tensorflows_names_for_namespaces_and_changed_inputs() {
    let body = Graph::new(&host());
    let (a, b) = (input(&body, "a"), input(&body, "b"));
    let negated = body.op("Negate").name("n").inputs([a, b]).finish().unwrap();
    assert_eq!(negated.op(), "inputs.Negate");
    let function = Function::builder("Second", &body).inputs([a, b]).outputs([negated.output(1)]).finish().unwrap();
    let graph = Graph::new(body.host());
    let x = input(&graph, "x");
    graph.call(&function).name("y").inputs([x, apply(&graph, "inputs.RowSums", &[x])]).output().unwrap();

    let (def, imported) = through_bytes(&graph);
    let second = &def.library.function[0];
    assert_eq!(
        [&def.node[1].op, &second.node_def[0].op, &second.ret[0].value],
        ["Inputs>RowSums", "Inputs>Negate", "n:b_out:0"]
    );
    let feeds = [(imported.tensor("x").unwrap(), floats(&[1.0, 2.0]))];
    assert_eq!(values(Session::new(&imported).run(feeds, &[imported.tensor("y").unwrap()]).unwrap()), [[-3.0]]);
    assert_fails(Graph::from_def(&crate::host(), &def), Code::NOT_FOUND, &["Inputs>Negate", "Inputs>RowSums"]);
}

#[test]
fn a_bare_name_that_two_namespaces_have_is_an_error_that_lists_them() {
    let graph = Graph::new(&host());
    apply(&graph, "RowSums", &[input(&graph, "x")]);
    load(&graph.host().in_namespace("other").unwrap(), rust_plugin("inputs")).unwrap();
    let (mut def, _) = through_bytes(&graph);
    def.node[1].op = "RowSums".into();
    let eager = Eager::new(graph.host());
    for outcome in
        [Graph::from_def(graph.host(), &def).map(drop), eager.op("RowSums", &[&vector(&[1.0])], &[]).map(drop)]
    {
        let error = outcome.unwrap_err();
        assert!(["inputs.RowSums", "other.RowSums"].iter().all(|name| error.message().contains(name)), "{error}");
    }
    assert_eq!(elements(&unary(&eager, "other.RowSums", &vector(&[1.0, 2.0]))), [3.0]);
}

#[test]
fn gradients_go_through_each_kind_of_input() {
    let (eager, c) = (Eager::new(&host()), vector(&[5.0]));
    let accumulated: Model =
        &|cx, x| Ok(unary(cx, "Square", &cx.op("Accumulate", &[x, &unary(cx, "Square", x)], &[])?));
    assert_derivative(&eager, accumulated, &[2.0], Some(&[60.0]));
    assert_derivative(&eager, &|cx, x| cx.op("Mix", &[x], &[]), &[2.0], Some(&[1.0]));
    let as_factor: Model = &|cx, x| Ok(cx.execute_grouped("Mix", &[&[&c], &[], &[x]], &[])?.remove(0));
    assert_derivative(&eager, as_factor, &[2.0], Some(&[5.0]));
    let cubed: Model =
        &|cx, x| cx.op("Power", &[x, &Value::scalar(3_i64), &Value::scalar(0.5), &Value::scalar(true)], &[]);
    assert_derivative(&eager, cubed, &[2.0], Some(&[-6.0]));
}

#[test]
fn a_gradient_that_is_not_declared_is_an_error_by_name_for_each_kind_of_input() {
    let eager = Eager::new(&host());
    let changed: Model = &|cx, x| cx.op("Negate", &[x], &[]);
    let narrowed: Model = &|cx, x| cx.op("Cast", &[&unary(cx, "Narrow", x)], &[("DstT", DType::F32.into())]);
    let as_gain: Model = &|cx, x| {
        let scalar = cx.op("Cast", &[&cx.op("Sum", &[x, &Value::scalar(0)], &[])?], &[("DstT", DType::F64.into())])?;
        cx.op("Power", &[x, &Value::scalar(3_i64), &scalar, &Value::scalar(true)], &[])
    };
    for (model, words) in
        [(changed, ["Negate", "no gradient"]), (narrowed, ["Narrow", "no gradient"]), (as_gain, ["Power", "'gain'"])]
    {
        for result in all_ways(&eager, model, &[1.0]) {
            let error = result.unwrap_err();
            assert!(words.iter().all(|word| error.message().contains(word)), "{error}");
        }
    }
    // A rule that is set under one of an op's names holds for the others.
    eager.library().set_gradient_fn("Negate", Arc::new(Backward::pass_through)).unwrap();
    let (tape, x) = (Tape::new(&eager), vector(&[1.0]));
    tape.watch(&x);
    assert!(tape.gradient(&[&unary(&tape, "Inputs>Negate", &x)], &[&x]).unwrap()[0].is_some());
}

#[test]
fn floats_of_8_bits_are_constants_feeds_and_results() {
    let graph = Graph::new(&host());
    let small = Tensor::from_slice(&[2], &[1.5, -57344.0].map(f8e5m2::from_f32)).unwrap();
    let (constant, fed) =
        (graph.constant(small.clone()).unwrap(), graph.placeholder("x", DType::F8E5M2, Shape::unknown()));
    let packed = apply(&graph, "Pack", &[constant, fed.unwrap()]);
    graph.op("Widen").name("y").input(packed).output().unwrap();
    let imported = through_bytes(&graph).1;
    let results =
        Session::new(&imported).run([(imported.tensor("x").unwrap(), small)], &[imported.tensor("y").unwrap()]);
    assert_eq!(values(results.unwrap()), [[1.5, -57344.0, 1.5, -57344.0]]);
}

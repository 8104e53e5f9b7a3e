//! Functions that are made from graphs.

use opdock_graph::{Function, Graph, Session};
use opdock_host::{Cancellation, Code, Context, DType, Host, Shape, Tensor};
use opdock_tests::assert_fails;

use crate::{apply, floats, host, input, values};

/// `a * b + 1` and `a`.
fn product_plus_one(host: &Host) -> Function {
    let graph = Graph::new(host);
    let (a, b) = (input(&graph, "A"), input(&graph, "b"));
    let y = graph.op("Affine").input(apply(&graph, "Mul", &[a, b])).attr("shift", 1).output().unwrap();
    Function::builder("f", &graph).inputs([a, b]).outputs([y, a]).finish().unwrap()
}

/// A function that calls `inner` once.
fn wrap(name: &str, inner: &Function) -> opdock_host::Result<Function> {
    let graph = Graph::new(inner.body().host());
    let inputs = [input(&graph, "a"), input(&graph, "b")];
    let outputs = graph.call(inner).name("inner").inputs(inputs).finish()?.outputs();
    Function::builder(name, &graph).inputs(inputs).outputs(outputs).finish()
}

#[test]
fn a_function_is_called_on_tensors_by_name_and_through_partitioned_call() {
    let graph = Graph::new(&host());
    let function = wrap("g", &product_plus_one(graph.host())).unwrap();
    assert_eq!(function.to_string(), "g(a: float, b: float) -> (inner_1: float, inner_2: float)");
    assert_eq!(values(function.call(&Context::new(), [floats(&[2.0]), floats(&[3.0])]).unwrap()), [[7.0], [2.0]]);

    graph.library().add(&function).unwrap();
    let x = input(&graph, "x");
    let first = graph.add("g", &[x, x], &[]).unwrap();
    let second = graph.op("PartitionedCall").attr("f", "g").inputs(first.outputs()).finish().unwrap();
    assert_eq!(values(Session::new(&graph).run([(x, floats(&[2.0]))], &[second.output(0)]).unwrap()), [[11.0]]);
}

#[test]
fn stateful_nodes_run_in_program_order_whether_needed_or_not() {
    let graph = Graph::new(&host());
    let variable = graph.placeholder("variable", DType::RESOURCE, Shape::scalar()).unwrap();
    let x = input(&graph, "x");
    let read = || graph.op("ReadVariableOp").input(variable).attr("dtype", DType::F32).output().unwrap();
    graph.add("AssignVariableOp", &[variable, apply(&graph, "Neg", &[apply(&graph, "Neg", &[x])])], &[]).unwrap();
    let before = read();
    graph.add("AssignAddVariableOp", &[variable, x], &[]).unwrap();
    let after = read();
    graph.add("AssignAddVariableOp", &[variable, x], &[]).unwrap();
    let function = Function::builder("step", &graph).inputs([variable, x]).outputs([after, before]).finish().unwrap();
    assert!(function.is_stateful());

    let (host, dtype) = (graph.host(), ("dtype", DType::F32.into()));
    let handle = host.call("VarHandleOp", &[], &[dtype.clone(), ("shape", Shape::unknown().into())]).unwrap();
    for _ in 0..20 {
        let results = function.call(host.context(), [handle[0].clone(), floats(&[1.0])]).unwrap();
        assert_eq!(values(results), [[2.0], [1.0]]);
    }
    assert_eq!(host.call("ReadVariableOp", &[&handle[0]], &[dtype]).unwrap()[0], floats(&[3.0]));
}

#[test]
fn a_function_is_cut_out_of_a_graph_and_does_not_change_with_it() {
    let graph = Graph::new(&host());
    let (x, two) = (input(&graph, "x"), graph.constant(floats(&[2.0])).unwrap());
    let middle = apply(&graph, "Neg", &[x]);
    let y = apply(&graph, "Mul", &[middle, two]);
    let start = || Function::builder("f", &graph).outputs([y]);
    let invalid = Code::INVALID_ARGUMENT;
    assert_fails(start().finish(), invalid, &["function 'f'", "placeholder 'x'"]);
    assert_fails(start().inputs([middle, middle]).finish(), invalid, &["'Neg:0' is an input twice"]);
    assert_fails(start().inputs([middle]).nodes([y.node]).finish(), invalid, &["needs 'Const'"]);
    assert_fails(start().inputs([middle]).output_names(["y:0"]).finish(), invalid, &["'y:0'"]);

    let function = start().inputs([middle]).output_names(["y"]).finish().unwrap();
    graph.rewire(y.node, 1, middle).unwrap();
    assert_eq!(values(function.call(&Context::new(), [floats(&[5.0])]).unwrap()), [[10.0]]);
    assert_fails(function.body().op("NoOp").finish(), Code::FAILED_PRECONDITION, &["body of a function"]);
}

#[test]
fn a_bad_call_names_the_function_and_the_node() {
    let graph = Graph::new(&host());
    let function = wrap("g", &product_plus_one(graph.host())).unwrap();
    let (context, invalid) = (Context::new(), Code::INVALID_ARGUMENT);
    assert_fails(function.call(&context, [floats(&[1.0])]), invalid, &["function 'g' takes", "but got 1"]);
    assert_fails(function.call(&context, [floats(&[1.0]), Tensor::scalar(1)]), invalid, &["input 'b'", "int32"]);
    let mismatched = [floats(&[0.0; 2]), floats(&[0.0; 3])];
    assert_fails(
        function.call(&context, mismatched),
        invalid,
        &["function 'g': node 'inner': function 'f': node 'Mul'"],
    );
    assert_fails(graph.call(&function).name("call").finish(), invalid, &["node 'call'", "function 'g' takes"]);
    assert_fails(graph.op("PartitionedCall").attr("f", "h").finish(), Code::NOT_FOUND, &["no function 'h'"]);

    let cancellation = Cancellation::default();
    cancellation.cancel();
    let inputs = [floats(&[1.0]), floats(&[1.0])];
    assert_fails(function.call(&context.with_cancellation(cancellation), inputs), Code::CANCELLED, &["'inner'"]);
}

#[test]
fn a_name_in_a_library_stands_for_one_thing() {
    let graph = Graph::new(&host());
    let (library, function) = (graph.library(), product_plus_one(graph.host()));
    library.add(&function).unwrap();
    library.add(&function).unwrap();
    let other = wrap("f", &function).unwrap();
    assert_fails(library.add(&other), Code::INVALID_ARGUMENT, &["another function 'f'"]);
    assert_fails(library.add(&wrap("Mul", &function).unwrap()), Code::INVALID_ARGUMENT, &["'Mul'", "name of an op"]);
    library.remove("f").unwrap();
    assert_fails(library.get("f"), Code::NOT_FOUND, &["'f'"]);
    library.add(&other).unwrap();
}

#[test]
fn calls_nest_a_hundred_deep_and_no_deeper() {
    let innermost = product_plus_one(&host());
    let deepest = (2..=100).fold(innermost, |inner, depth| wrap(&format!("f{depth}"), &inner).unwrap());
    assert_eq!(values(deepest.call(&Context::new(), [floats(&[2.0]), floats(&[3.0])]).unwrap())[0], [7.0]);
    assert_fails(wrap("more", &deepest), Code::RESOURCE_EXHAUSTED, &["function 'more'", "node 'inner'", "100"]);
}

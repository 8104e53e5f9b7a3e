//! Functions made by tracing.

use opdock_graph::{Context, Eager, Graph, Session, Tape, Tracer, Value, Variable, trace};
use opdock_host::{Code, DType, Shape, TensorSpec};
use opdock_tests::assert_fails;

use crate::{Program, elements, floats, host, input, unary, values, vector};

fn any_vector() -> [TensorSpec; 1] {
    [TensorSpec::new(DType::F32, Shape::new([None]))]
}

#[test]
fn the_same_code_runs_eagerly_as_a_function_and_in_a_session() {
    let (eager, weight) = (Eager::new(&host()), vector(&[1.0, 2.0]));
    let model = |cx: &dyn Context, x: &[Value]| {
        let normal = cx.op("RmsNorm", &[&x[0], &weight], &[("epsilon", 0.0.into())])?;
        cx.execute("Mul", &[&normal, &weight], &[])
    };
    let x = vector(&[3.0, -3.0]);
    assert_eq!(elements(&model(&eager, std::slice::from_ref(&x)).unwrap()[0]), [1.0, -4.0]);

    let function = trace(&eager, "Model", &any_vector(), model).unwrap();
    assert_eq!(
        function.body().nodes().iter().map(|node| node.op()).collect::<Vec<_>>(),
        ["Placeholder", "Const", "RmsNorm", "Mul"]
    );
    trace(&eager, "Outer", &any_vector(), |cx, x| Ok(vec![unary(cx, "Neg", &unary(cx, "Model", &x[0]))])).unwrap();
    assert_eq!(elements(&unary(&eager, "Outer", &x)), [-1.0, 4.0]);

    let graph = Graph::new(eager.host());
    let (tracer, fed) = (Tracer::new(&graph), input(&graph, "x"));
    let y = tracer.output(&model(&tracer, &[tracer.value(fed).unwrap()]).unwrap()[0]).unwrap();
    assert_eq!(values(Session::new(&graph).run([(fed, floats(&[3.0, -3.0]))], &[y]).unwrap()), [[1.0, -4.0]]);
}

#[test]
fn each_call_has_its_effects_in_order_and_tracing_has_none() {
    let eager = Eager::new(&host());
    let total = Variable::new(&eager, &vector(&[1.0])).unwrap();
    let traced = trace(&eager, "Accumulate", &any_vector(), |cx, x| {
        let before = total.read(cx)?;
        assert_eq!(before.shape()?, Shape::new([1]));
        total.assign_add(cx, &x[0])?;
        let after = total.read(cx)?;
        total.assign(cx, &cx.op("AddV2", &[&after, &after], &[])?)?;
        Ok(vec![before, after])
    });
    let exported = traced.unwrap().to_def();
    assert_fails(exported, Code::INVALID_ARGUMENT, &["Accumulate", "resource"]);
    let call =
        || eager.execute("Accumulate", &[&vector(&[10.0])], &[]).unwrap().iter().map(elements).collect::<Vec<_>>();
    assert_eq!([call(), call()], [[[1.0], [11.0]], [[22.0], [32.0]]]);
}

#[test]
fn effects_traced_into_a_graph_run_before_what_follows_them() {
    let graph = Graph::new(&host());
    let tracer = Tracer::new(&graph);
    let variable = Variable::new(&tracer, &vector(&[1.0])).unwrap();
    variable.assign_add(&tracer, &vector(&[2.0])).unwrap();
    let read = variable.read(&tracer).unwrap().output().unwrap();
    assert_eq!(values(Session::new(&graph).run([], &[read]).unwrap()), [[3.0]]);
}

#[test]
fn a_function_may_give_its_argument_or_a_constant() {
    let eager = Eager::new(&host());
    trace(&eager, "Both", &any_vector(), |_, x| Ok(vec![vector(&[5.0]), x[0].clone()])).unwrap();
    let results = eager.execute("Both", &[&vector(&[6.0])], &[]).unwrap();
    assert_eq!(results.iter().map(elements).collect::<Vec<_>>(), [[5.0], [6.0]]);
}

#[test]
fn a_failed_trace_names_its_cause_and_adds_nothing() {
    let eager = Eager::new(&host());
    let fails = |body: Program, code, part| {
        assert_fails(trace(&eager, "Bad", &any_vector(), body), code, &["tracing 'Bad'", part]);
        assert!(eager.library().names().is_empty());
    };
    fails(&|cx, x| cx.execute("MatMul", &[&x[0], &x[0]], &[]), Code::INVALID_ARGUMENT, "node 'MatMul'");
    fails(&|_, x| x[0].tensor().map(|_| Vec::new()), Code::FAILED_PRECONDITION, "float[?]");
    fails(&|cx, x| cx.execute("Bad", &[&x[0]], &[]), Code::NOT_FOUND, "Bad");
    let uses_outer = |cx: &dyn Context, x: &[Value]| {
        trace(cx, "Inner", &[], |inner, _| inner.execute("Neg", &[&x[0]], &[])).map(|_| Vec::new())
    };
    fails(&uses_outer, Code::INVALID_ARGUMENT, "passed as an argument");
    assert_fails(trace(&eager, "Neg", &[], |_, _| Ok(Vec::new())), Code::INVALID_ARGUMENT, &["the name of an op"]);
}

#[test]
fn a_function_takes_the_place_of_a_newer_standard_op_but_never_inside_a_gradient() {
    let (eager, x) = (Eager::new(&host()), vector(&[3.0]));
    trace(&eager, "Sin", &[x.spec().unwrap()], |cx, args| cx.execute("Neg", &[&args[0]], &[])).unwrap();
    assert_eq!(eager.op("Sin", &[&x], &[]).unwrap().tensor(), vector(&[-3.0]).tensor());
    let tape = Tape::new(&eager);
    tape.watch(&x);
    let y = tape.op("Cos", &[&x], &[]).unwrap();
    assert_fails(tape.gradient(&[&y], &[&x]), Code::INVALID_ARGUMENT, &["op Sin", "rename the function"]);
}

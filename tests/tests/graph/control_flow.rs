//! Loops, conditionals and tensor lists in sessions, in eager contexts and under tapes.

use std::time::Duration;

use opdock_graph::{Context, Eager, Function, Graph, RunOptions, Session, Tape, Value, trace};
use opdock_host::{Cancellation, Code, DType, Result, Shape, Tensor, TensorSpec};
use opdock_tests::assert_fails;

use crate::{Program, apply, elements, floats, host, input, values, vector};

fn any(dtype: DType) -> TensorSpec {
    TensorSpec::new(dtype, Shape::unknown())
}

/// Runs `body` until its first variable, a float scalar, has reached `limit`. `name` starts the names of the functions.
fn repeat(cx: &dyn Context, name: &str, limit: f32, variables: &[&Value], body: Program) -> Result<Vec<Value>> {
    let specs: Vec<_> = variables.iter().map(|variable| any(variable.dtype())).collect();
    let below = |cx: &dyn Context, all: &[Value]| cx.execute("Less", &[&all[0], &Value::scalar(limit)], &[]);
    let (cond, body) =
        (trace(cx, &format!("{name}_cond"), &specs, below)?, trace(cx, &format!("{name}_body"), &specs, body)?);
    cx.execute("While", variables, &[("cond", cond.name().into()), ("body", body.name().into())])
}

fn next(cx: &dyn Context, counter: &Value) -> Result<Value> {
    cx.op("AddV2", &[counter, &Value::scalar(1.0_f32)], &[])
}

/// `x` to the power of 8.
fn power(cx: &dyn Context, x: &[Value]) -> Result<Vec<Value>> {
    let body = |cx: &dyn Context, all: &[Value]| Ok(vec![next(cx, &all[0])?, cx.op("Square", &[&all[1]], &[])?]);
    Ok(repeat(cx, "power", 3.0, &[&Value::scalar(0.0_f32), &x[0]], &body)?.split_off(1))
}

#[test]
fn a_loop_runs_eagerly_in_a_function_and_node_by_node() {
    let (host, x) = (host(), vector(&[2.0, -1.0]));
    assert_eq!(elements(&power(&Eager::new(&host), std::slice::from_ref(&x)).unwrap()[0]), [256.0, 1.0]);

    let function = trace(&Eager::new(&host), "f", &[any(DType::F32)], power).unwrap();
    let stranger = Eager::new(&host);
    assert_eq!(elements(&stranger.call(&function, &[&x]).unwrap()[0]), [256.0, 1.0]);
    assert_eq!(elements(&Tape::new(&stranger).call(&function, &[&x]).unwrap()[0]), [256.0, 1.0]);
    assert!(stranger.library().names().is_empty());
}

#[test]
fn a_gradient_is_refused_by_name_and_never_lost() {
    let (host, x, refusal) = (host(), Value::scalar(2.0_f32), Code::UNIMPLEMENTED);
    let captures = |cx: &dyn Context, _: &[Value]| {
        repeat(cx, "captures", 3.0, &[&Value::scalar(0.0_f32)], &|cx, all| cx.execute("AddV2", &[&all[0], &x], &[]))
    };
    let through_a_list = |cx: &dyn Context, x: &[Value]| {
        let list = cx.op("TensorListFromTensor", &[&cx.op("Pack", &[&x[0]], &[])?, &Value::scalar(-1)], &[])?;
        cx.execute("TensorListStack", &[&list, &Value::scalar(-1)], &[("element_dtype", DType::F32.into())])
    };
    let programs: [(Program, _); 3] = [(&power, "While"), (&captures, "While"), (&through_a_list, "TensorListStack")];
    for (program, op) in programs {
        let eager = Eager::new(&host);
        let tape = Tape::new(&eager);
        tape.watch(&x);
        let y = program(&tape, std::slice::from_ref(&x)).unwrap();
        assert_fails(tape.gradient(&[&y[0]], &[&x]), refusal, &[&format!("the gradient of {op}"), "a loop"]);
    }

    let (graph, function) = (Graph::new(&host), trace(&Eager::new(&host), "f", &[any(DType::F32)], power).unwrap());
    let (x, w) = (input(&graph, "x"), input(&graph, "w"));
    let y = apply(&graph, "Mul", &[graph.call(&function).input(x).output().unwrap(), w]);
    assert_fails(graph.gradients(&[y], &[x]), refusal, &["the gradient of While"]);
    let beside = graph.gradients(&[y], &[w]).unwrap()[0].unwrap();
    let feeds = [(x, floats(&[2.0])), (w, floats(&[1.0]))];
    assert_eq!(values(Session::new(&graph).run(feeds, &[beside]).unwrap()), [[256.0]]);
}

#[test]
fn a_loop_without_any_kernel_still_stops() {
    let (host, yes) = (host(), Tensor::scalar(true));
    let graph = Graph::new(&host);
    let x = graph.placeholder("x", DType::BOOL, Shape::scalar()).unwrap();
    graph.library().add(&Function::builder("same", &graph).inputs([x]).outputs([x]).finish().unwrap()).unwrap();
    let y = graph.op("While").name("spin").input(x).attr("cond", "same").attr("body", "same").output().unwrap();
    let run = |options: RunOptions| Session::new(&graph).run_with([(x, yes.clone())], &[y], &[], &options);
    assert_fails(run(RunOptions::new().timeout(Duration::from_millis(20))), Code::DEADLINE_EXCEEDED, &["'spin'"]);

    let cancellation = Cancellation::default();
    std::thread::scope(|scope| {
        let running = scope.spawn(|| run(RunOptions::new().cancellation(cancellation.clone())));
        std::thread::sleep(Duration::from_millis(20));
        cancellation.cancel();
        assert_fails(running.join().unwrap(), Code::CANCELLED, &["'spin'", "iteration"]);
    });
    let eager = Eager::with_library(graph.library()).with_cancellation(cancellation);
    let attrs = [("cond", "same".into()), ("body", "same".into())];
    assert_fails(eager.execute("While", &[&yes.into()], &attrs), Code::CANCELLED, &["op While"]);
}

#[test]
fn a_loop_hands_on_its_variables_and_the_items_of_its_lists_without_a_copy() {
    let eager = Eager::new(&host());
    let program = |cx: &dyn Context, inputs: &[Value]| {
        let float = [("element_dtype", DType::F32.into())];
        let list = cx.op("EmptyTensorList", &[&Value::scalar(-1), &Value::scalar(-1)], &float)?;
        let body = |cx: &dyn Context, all: &[Value]| {
            let list = cx.op("TensorListPushBack", &[&all[1], &all[2]], &[])?;
            Ok(vec![next(cx, &all[0])?, list, all[2].clone(), cx.op("Neg", &[&all[3]], &[])?])
        };
        let all = repeat(cx, "fill", 301.0, &[&Value::scalar(0.0_f32), &list, &inputs[0], &inputs[1]], &body)?;
        Ok(vec![
            cx.op("TensorListGetItem", &[&all[1], &Value::scalar(17), &Value::scalar(-1)], &float)?,
            all[3].clone(),
        ])
    };
    let function = trace(&eager, "f", &[any(DType::F32), any(DType::F32)], program).unwrap();
    let inputs = [floats(&[1.0; 100]), floats(&[2.0; 100])];
    let addresses = inputs.each_ref().map(|input| input.as_ptr());
    let results = function.call(eager.call_context(), inputs).unwrap();
    assert_eq!([results[0].as_ptr(), results[1].as_ptr()], addresses);
    assert_eq!(values(results), [[1.0; 100], [-2.0; 100]]);
}

#[test]
fn lists_do_not_nest_deeply_enough_to_overflow_the_stack() {
    let eager = Eager::new(&host());
    let empty = |cx: &dyn Context| {
        cx.op("EmptyTensorList", &[&Value::scalar(-1), &Value::scalar(-1)], &[("element_dtype", DType::VARIANT.into())])
    };
    let wrap = |cx: &dyn Context, all: &[Value]| {
        Ok(vec![next(cx, &all[0])?, cx.op("TensorListPushBack", &[&empty(cx)?, &all[1]], &[])?])
    };
    let outcome = repeat(&eager, "wrap", 1e6, &[&Value::scalar(0.0_f32), &empty(&eager).unwrap()], &wrap);
    assert_fails(outcome, Code::RESOURCE_EXHAUSTED, &["iteration 100", "lists nest"]);
}

#[test]
fn functions_that_do_not_fit_are_refused_and_shapes_are_what_all_paths_share() {
    let graph = Graph::new(&host());
    let x = graph.placeholder("x", DType::F32, Shape::new([2, 3])).unwrap();
    let (flag, wide) = (graph.constant(Tensor::scalar(true)).unwrap(), Tensor::zeros(DType::F32, &[2, 5]).unwrap());
    let wide = graph.constant(wide).unwrap();
    for (name, outputs) in [("same", vec![x]), ("wide", vec![wide]), ("flag", vec![flag]), ("both", vec![flag, x])] {
        graph.library().add(&Function::builder(name, &graph).inputs([x]).outputs(outputs).finish().unwrap()).unwrap();
    }
    let choose =
        |other| graph.op("If").inputs([flag, x]).attr("then_branch", "same").attr("else_branch", other).output();
    let repeat = |cond, body| graph.op("While").input(x).attr("cond", cond).attr("body", body).output();
    let invalid = Code::INVALID_ARGUMENT;

    let y = choose("wide").unwrap();
    assert_eq!(graph.spec(y).unwrap().shape.to_string(), "[2, ?]");
    graph.set_attr(y.node, "else_branch", Some("same".into())).unwrap();
    assert_eq!(graph.spec(y).unwrap().shape.to_string(), "[2, 3]");
    assert_fails(choose("flag"), invalid, &["'flag' gives [bool], but the first branch gives [float]"]);
    assert_fails(choose("nothing"), Code::NOT_FOUND, &["no function 'nothing'"]);
    assert_fails(repeat("both", "same"), invalid, &["'both' has to give one tensor"]);
    assert_fails(repeat("flag", "flag"), invalid, &["the loop's variables are [float]"]);
    assert_fails(graph.op("Case").inputs([flag, x]).finish(), invalid, &["needs the attr 'branches"]);
    let outgrows = Session::new(&graph)
        .run([(x, Tensor::zeros(DType::F32, &[2, 3]).unwrap())], &[repeat("flag", "wide").unwrap()]);
    assert_fails(outgrows, invalid, &["iteration 1", "expected float[2, 3]"]);
}

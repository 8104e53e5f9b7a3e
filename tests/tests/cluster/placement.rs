//! Where ops run, among the logical CPU devices.

use opdock_graph::{Context, Executor, Tape, Variable, trace};
use opdock_host::{Code, DType, Shape};

use crate::{copied, cpus, elements, fails, place, vector};

#[test]
fn an_op_runs_by_its_variable_then_by_request_then_by_input() {
    let (eager, x) = (cpus(3), vector(&[1.0, 2.0]));
    let (on_one, on_two) = (copied(&eager, &x, "CPU:1"), eager.on("CPU:2").unwrap());
    let sum = |context: &dyn Context, a, b| place(&eager, &context.op("AddV2", &[a, b], &[]).unwrap());
    assert_eq!(sum(&eager, &x, &x), "CPU:0");
    assert_eq!(sum(&eager, &x, &on_one), "CPU:1");
    assert_eq!(sum(&on_two, &x, &on_one), "CPU:2");
    assert_eq!(sum(&on_two.on("").unwrap(), &x, &on_one), "CPU:1");
    // A partial request leaves the choice to the inputs.
    assert_eq!(sum(&eager.on("/job:localhost").unwrap(), &x, &on_one), "CPU:1");

    let variable = Variable::new(&eager.on("CPU:1").unwrap(), &x).unwrap();
    variable.assign_add(&on_two, &x).unwrap();
    let value = variable.read(&on_two).unwrap();
    assert_eq!((place(&eager, &value).as_str(), elements(&value)), ("CPU:1", vec![2.0, 4.0]));
    assert_eq!(place(&eager, &copied(&eager, variable.handle(), "CPU:2")), "CPU:1");
}

#[test]
fn a_local_copy_shares_memory_and_knows_its_device() {
    let (eager, x) = (cpus(2), vector(&[1.0, 2.0]));
    let copy = copied(&eager, &x, "CPU:1");
    assert_eq!(copy.tensor().unwrap().as_ptr(), x.tensor().unwrap().as_ptr());
    assert_eq!(eager.backing_device_of(&copy), *eager.device_of(&copy).name());
    assert_eq!(copy.on_device_shape().unwrap(), Shape::new([Some(2)]));
    assert_eq!(place(&eager, &copied(&eager, &copy, "CPU:0")), "CPU:0");
}

#[test]
fn each_device_has_its_own_named_variables() {
    let eager = cpus(2);
    let attrs = [("dtype", DType::F32.into()), ("shape", Shape::unknown().into()), ("shared_name", "v".into())];
    let handle = |device| eager.execute_on(device, "VarHandleOp", &[], &attrs).unwrap().remove(0);
    eager.execute("AssignVariableOp", &[&handle("CPU:1"), &vector(&[5.0])], &[]).unwrap();
    let read = |device| eager.op("ReadVariableOp", &[&handle(device)], &attrs[..1]);
    assert_eq!(elements(&read("CPU:1").unwrap()), [5.0]);
    fails(read("CPU:0"), Code::FAILED_PRECONDITION, &["v' has no value"]);
}

#[test]
fn queued_ops_are_placed_too() {
    let eager = cpus(2).with_executor(Executor::asynchronous(4));
    let x = eager.on("CPU:1").unwrap().op("Neg", &[&vector(&[1.0])], &[]).unwrap();
    let (y, bad) = (eager.op("Neg", &[&x], &[]).unwrap(), eager.op("MatMul", &[&x, &x], &[]).unwrap());
    assert_eq!((place(&eager, &y).as_str(), elements(&y)), ("CPU:1", vec![1.0]));
    fails(bad.wait(), Code::INVALID_ARGUMENT, &["MatMul"]);
}

#[test]
fn a_function_keeps_the_requests_that_it_was_traced_with_also_on_a_tape() {
    let (eager, x) = (cpus(3), vector(&[3.0]));
    let function = trace(&eager, "Split", &[x.spec().unwrap()], |cx, args| {
        let square = cx.execute_on("CPU:1", "Square", &[&args[0]], &[])?.remove(0);
        Ok(vec![cx.op("Neg", &[&square], &[])?, square])
    })
    .unwrap();
    let tape = Tape::new(&eager);
    tape.watch(&x);
    let outputs = [&eager as &dyn Context, &tape].map(|context| context.call_on("CPU:2", &function, &[&x]).unwrap());
    for outputs in &outputs {
        assert_eq!(outputs.iter().map(|output| place(&eager, output)).collect::<Vec<_>>(), ["CPU:2", "CPU:1"]);
    }
    let gradient = tape.gradient(&[&outputs[1][0]], &[&x]).unwrap().remove(0).unwrap();
    assert_eq!(elements(&gradient), [-6.0]);
    fails(cpus(1).call(&function, &[&x]), Code::INVALID_ARGUMENT, &["node 'Square'", "no device /device:CPU:1"]);
}

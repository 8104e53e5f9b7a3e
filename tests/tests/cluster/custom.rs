//! Custom devices, through the logging example.

use std::sync::Arc;

use opdock_graph::{Context, Eager, Executor, Tape, Variable, trace};
use opdock_host::{Cancellation, Code, Error};

use crate::logging_device::{self, Logging};
use crate::{copied, cpus, elements, fails, place, vector};

fn add_log(eager: &Eager, name: &str) -> Arc<Logging> {
    let log = Logging::over(eager.devices().find("CPU:1").unwrap());
    eager.devices().add(name, log.clone()).unwrap();
    log
}

#[test]
fn the_example_runs() {
    logging_device::main().unwrap();
}

#[test]
fn a_device_sees_the_ops_and_calls_that_are_requested_on_it_or_follow_its_values() {
    let (eager, x) = (cpus(2), vector(&[1.0, -2.0]));
    let log = add_log(&eager, "LOG:0");
    trace(&eager, "Twice", &[x.spec().unwrap()], |cx, args| cx.execute("AddV2", &[&args[0], &args[0]], &[])).unwrap();

    let y = eager.on("LOG:0").unwrap().op("Cast", &[&x], &[("DstT", x.dtype().into())]).unwrap();
    let z = eager.op("Twice", &[&y], &[]).unwrap();
    assert_eq!(log.take_lines(), ["Cast [float[2]] DstT=float", "Twice [float[2]]"]);
    assert_eq!((place(&eager, &z).as_str(), elements(&z)), ("LOG:0", vec![2.0, -4.0]));
    assert_eq!(eager.backing_device_of(&z).index, Some(1));

    // A request for another device copies the value out, and one for no type of device never means this one.
    for request in ["CPU:0", "/job:localhost"] {
        let outside = eager.on(request).unwrap().op("Neg", &[&z], &[]).unwrap();
        assert_eq!((place(&eager, &outside).as_str(), elements(&outside)), ("CPU:0", vec![-2.0, 4.0]));
    }
    assert!(log.take_lines().is_empty());
    fails(eager.pack(&[&z]), Code::UNIMPLEMENTED, &["LOG:0 cannot pack"]);
}

#[test]
fn a_device_is_given_nothing_once_the_context_is_cancelled() {
    let (eager, x, token) = (cpus(2), vector(&[1.0]), Cancellation::default());
    let log = add_log(&eager, "LOG:0");
    let there = copied(&eager, &x, "LOG:0");
    let function = trace(&eager, "Same", &[x.spec().unwrap()], |_, args| Ok(args.to_vec())).unwrap();
    token.cancel();
    for executor in [Executor::synchronous(), Executor::asynchronous(0)] {
        let cancelled = eager.with_executor(executor).with_cancellation(token.clone());
        fails(cancelled.op("Neg", &[&there], &[]), Code::CANCELLED, &["Neg on", "LOG:0"]);
        fails(cancelled.execute_on("LOG:0", "NoOp", &[], &[]), Code::CANCELLED, &["NoOp"]);
        fails(cancelled.call(&function, &[&there]), Code::CANCELLED, &["Same"]);
        fails(cancelled.copy(&x, &eager.device_of(&there)), Code::CANCELLED, &["LOG:0"]);
    }
    assert!(log.take_lines().is_empty());
}

#[test]
fn inputs_on_two_custom_devices_need_a_request() {
    let (eager, x) = (cpus(2), vector(&[1.0]));
    let _logs = ["LOG:0", "LOG:1"].map(|name| add_log(&eager, name));
    let (a, b) = (copied(&eager, &x, "LOG:0"), copied(&eager, &x, "LOG:1"));
    fails(eager.op("AddV2", &[&a, &b], &[]), Code::INVALID_ARGUMENT, &["AddV2", "LOG:0", "LOG:1"]);
    assert_eq!(place(&eager, &eager.on("LOG:1").unwrap().op("AddV2", &[&a, &b], &[]).unwrap()), "LOG:1");
}

#[test]
fn a_variable_on_a_device_works_in_requests_for_another_in_traces_and_on_tapes() {
    let eager = cpus(2);
    let log = add_log(&eager, "LOG:0");
    let variable = Variable::new(&eager.on("LOG:0").unwrap(), &vector(&[3.0])).unwrap();
    assert_eq!(place(&eager, &variable.read(&eager.on("CPU:0").unwrap()).unwrap()), "LOG:0");

    let square = trace(&eager, "SquareIt", &[], |cx, _| cx.execute("Square", &[&variable.read(cx)?], &[])).unwrap();
    variable.assign_add(&eager, &vector(&[1.0])).unwrap();
    log.take_lines();
    assert_eq!(elements(&eager.call(&square, &[]).unwrap()[0]), [16.0]);
    assert!(log.take_lines()[0].starts_with("ReadVariableOp"));
    fails(square.call(eager.call_context(), []), Code::INVALID_ARGUMENT, &["'SquareIt' holds a value on a custom"]);
    fails(square.to_def(), Code::INVALID_ARGUMENT, &["make that value an argument"]);

    let tape = Tape::new(&eager);
    let y = tape.call(&square, &[]).unwrap().remove(0);
    assert_eq!(elements(&tape.gradient(&[&y], &[variable.handle()]).unwrap().remove(0).unwrap()), [8.0]);
}

#[test]
fn a_replaced_device_keeps_its_values_and_goes_with_the_last() {
    let eager = cpus(2);
    let (old, on_log) = (add_log(&eager, "LOG:0"), eager.on("LOG:0").unwrap());
    let x = copied(&eager, &vector(&[1.0]), "LOG:0");
    let new = Logging::over(eager.devices().find("CPU:0").unwrap());
    eager.devices().replace(|device| !device.is_local(), [("LOG:0".parse().unwrap(), new.clone() as _)]).unwrap();

    eager.op("Neg", &[&x], &[]).unwrap();
    on_log.op("Abs", &[&x], &[]).unwrap();
    assert_eq!([old.take_lines(), new.take_lines()], [["Neg [float[1]]"], ["Abs [float[1]]"]]);
    drop(x);
    assert_eq!(Arc::strong_count(&old), 1);
    drop((eager, on_log));
    assert_eq!(Arc::strong_count(&new), 1);
}

#[test]
fn an_executor_reports_the_work_that_it_watches() {
    let lost = || Err(Error::data_loss("lost"));
    fails(Executor::synchronous().watch(lost), Code::DATA_LOSS, &["lost"]);
    let executor = Executor::asynchronous(1);
    executor.watch(lost).unwrap();
    fails(executor.wait(), Code::DATA_LOSS, &["lost"]);
}

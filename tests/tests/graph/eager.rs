//! Eager contexts: executors, errors, cancellation and variables.

use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use opdock_graph::{Context, Eager, Executor, Graph, Session, Value, Variable, trace};
use opdock_host::{Cancellation, Code, DType, Error, Tensor};
use opdock_plugin_api::prelude::{Context as Call, Device, Input, KernelBuilder, Output};
use opdock_tests::assert_fails;

use crate::{elements, host, unary, vector};

/// An asynchronous context with the op `Gate`, which copies its input once it has been sent a pass, and fails if it is
/// cancelled first.
fn gated(limit: usize) -> (Eager, Sender<()>) {
    let (host, (sender, passes)) = (host(), mpsc::channel());
    let passes = Arc::new(Mutex::new(passes));
    let gate = move |call: Call, x: Input<f32>, y: Output<f32>| {
        for _ in 0..20_000 {
            call.workers().check_cancelled()?;
            if passes.lock().unwrap().recv_timeout(Duration::from_millis(1)).is_ok() {
                return y.copy_from(x.dims(), &x);
            }
        }
        Err(Error::internal("no pass came"))
    };
    let linked = host.link("gate", move |plugin| {
        plugin.op("Gate").input("x: float").output("y: float");
        plugin.kernel(KernelBuilder::new("Gate", Device::CPU).compute(gate))
    });
    linked.unwrap();
    (Eager::new(&host).with_executor(Executor::asynchronous(limit)), sender)
}

fn both_kinds() -> [Eager; 2] {
    [Executor::asynchronous(0), Executor::synchronous()].map(|executor| Eager::new(&host()).with_executor(executor))
}

/// Fails only when it runs.
fn misfit(eager: &Eager) -> opdock_host::Result<Value> {
    eager.op("AddV2", &[&vector(&[1.0, 2.0]), &vector(&[1.0, 2.0, 3.0])], &[])
}

#[test]
fn standard_ops_plugin_ops_and_functions_run_alike() {
    for eager in both_kinds() {
        let x = vector(&[1.0, 2.0]);
        let y = eager.op("Affine", &[&unary(&eager, "Neg", &x)], &[("scale", 3.0.into())]).unwrap();
        let parts = eager.execute("Unpack", &[&y], &[("num", 2.into())]).unwrap();
        assert_eq!(parts.iter().map(elements).collect::<Vec<_>>(), [[-3.0], [-6.0]]);

        trace(&eager, "Twice", &[x.spec().unwrap()], |cx, x| cx.execute("AddV2", &[&x[0], &x[0]], &[])).unwrap();
        assert_eq!(elements(&unary(&eager, "Twice", &y)), [-6.0, -12.0]);
        assert_eq!(elements(&eager.op("PartitionedCall", &[&x], &[("f", "Twice".into())]).unwrap()), [2.0, 4.0]);
        assert_eq!(elements(&x), [1.0, 2.0]);
    }
}

#[test]
fn a_mistake_in_a_call_is_reported_by_that_call_and_poisons_nothing() {
    for eager in both_kinds() {
        let x = vector(&[1.0]);
        let mut leaked = None;
        trace(&eager, "Same", &[x.spec().unwrap()], |_, x| Ok(vec![leaked.insert(x[0].clone()).clone()])).unwrap();
        assert_fails(eager.op("Nge", &[&x], &[]), Code::NOT_FOUND, &["Nge"]);
        assert_fails(eager.op("AddV2", &[&x, &Value::scalar(1)], &[]), Code::INVALID_ARGUMENT, &["AddV2", "int32"]);
        assert_fails(eager.op("NoOp", &[], &[]), Code::INVALID_ARGUMENT, &["NoOp has 0"]);
        assert_fails(eager.op("Same", &[], &[]), Code::INVALID_ARGUMENT, &["function 'Same'", "got 0"]);
        assert_fails(eager.op("Same", &[&vector(&[])], &[]), Code::INVALID_ARGUMENT, &["float[1]", "float[0]"]);
        assert_fails(eager.op("Same", &[&x], &[("a", 1.into())]), Code::INVALID_ARGUMENT, &["no attr 'a'"]);
        assert_fails(eager.op("Neg", &[&leaked.unwrap()], &[]), Code::FAILED_PRECONDITION, &["traced value"]);
        eager.executor().wait().unwrap();
    }
}

#[test]
fn a_synchronous_failure_is_returned_and_forgotten() {
    let eager = Eager::new(&host());
    assert_fails(misfit(&eager), Code::INVALID_ARGUMENT, &["AddV2"]);
    assert_eq!((eager.executor().wait(), eager.executor().is_asynchronous()), (Ok(()), false));
}

#[test]
fn a_value_resolves_later_and_can_go_to_another_executor_meanwhile() {
    let (eager, gate) = gated(0);
    let y = unary(&eager, "Neg", &unary(&eager, "Gate", &vector(&[2.0])));
    let other = eager.with_executor(Executor::asynchronous(0));
    assert_eq!(elements(&unary(&other, "Square", &vector(&[3.0]))), [9.0]);
    let z = unary(&other, "Square", &y);
    assert_eq!((z.is_ready(), z.dtype(), format!("{y:?}")), (false, DType::F32, "float, pending".into()));
    gate.send(()).unwrap();
    assert_eq!(elements(&unary(&eager.with_executor(Executor::synchronous()), "Neg", &z)), [-4.0]);
    assert_eq!((y.is_ready(), format!("{y:?}")), (true, "float[1]".into()));
}

#[test]
fn a_queued_failure_poisons_what_depends_on_it_and_holds_back_effects() {
    let [eager, synchronous] = both_kinds();
    let variable = Variable::new(&eager, &vector(&[1.0])).unwrap();
    let failed = misfit(&eager).unwrap();
    let (dependent, independent) = (unary(&eager, "Neg", &failed), unary(&eager, "Neg", &vector(&[5.0])));
    variable.assign(&eager, &vector(&[2.0])).unwrap();
    let read = variable.read(&eager).unwrap();

    let error = eager.executor().wait().unwrap_err();
    assert_eq!((error.code(), eager.executor().status()), (Code::INVALID_ARGUMENT, Err(error.clone())));
    assert_eq!((failed.tensor(), dependent.shape()), (Err(error.clone()), Err(error.clone())));
    assert_eq!(elements(&independent), [-5.0]);
    assert_fails(read.tensor(), error.code(), &["ReadVariableOp was not run", error.message()]);

    eager.executor().clear_error();
    assert_eq!((elements(&variable.read(&eager).unwrap()), eager.executor().wait()), (vec![1.0], Ok(())));
    assert_eq!(synchronous.op("Neg", &[&dependent], &[]).unwrap_err(), error);
}

#[test]
fn cancellation_stops_running_and_queued_ops_but_only_its_own() {
    let ((eager, _gate), cancellation) = (gated(0), Cancellation::default());
    let x = vector(&[1.0]);
    trace(&eager, "Same", &[x.spec().unwrap()], |cx, x| cx.execute("Identity", &[&x[0]], &[])).unwrap();
    let stoppable = eager.with_cancellation(cancellation.clone());
    let stopped = ["Gate", "Neg", "Same"].map(|op| unary(&stoppable, op, &x));
    let spared = unary(&eager, "Neg", &x);
    cancellation.cancel();
    stopped.iter().for_each(|value| assert_fails(value.tensor(), Code::CANCELLED, &[]));
    assert_eq!(elements(&spared), [-1.0]);
    assert_fails(stoppable.with_executor(Executor::synchronous()).op("Neg", &[&x], &[]), Code::CANCELLED, &["Neg"]);
}

#[test]
fn a_full_queue_holds_the_caller_back() {
    let (eager, gate) = gated(2);
    (0..10).for_each(|_| gate.send(()).unwrap());
    let mut queued = Vec::new();
    for _ in 0..10 {
        queued.push(unary(&eager, "Gate", &vector(&[1.0])));
        assert!(queued.iter().filter(|value| !value.is_ready()).count() <= 3);
    }
}

#[test]
fn dropping_a_context_finishes_its_queue() {
    let (eager, gate) = gated(0);
    let y = (0..2000).fold(unary(&eager, "Gate", &vector(&[1.0])), |y, _| unary(&eager, "Neg", &y));
    gate.send(()).unwrap();
    drop(eager);
    assert_eq!((y.is_ready(), elements(&y)), (true, vec![1.0]));
}

#[test]
fn a_queued_op_writes_over_an_input_only_if_nobody_else_holds_it() {
    let ((eager, gate), x) = (gated(0), Tensor::from_slice(&[1], &[3.0_f32]).unwrap());
    let (address, kept) = (x.as_ptr(), unary(&eager, "Gate", &vector(&[4.0])));
    let (from_dropped, from_kept) = (unary(&eager, "Neg", &x.into()), unary(&eager, "Neg", &kept));
    gate.send(()).unwrap();
    assert_eq!(from_dropped.tensor().unwrap().as_ptr(), address);
    assert_eq!([&from_dropped, &from_kept, &kept].map(elements), [[-3.0], [-4.0], [4.0]]);
}

#[test]
fn a_variable_keeps_its_type_and_shape_and_leaves_old_reads_alone() {
    let (eager, start) = (Eager::new(&host()), vector(&[1.0, 2.0]));
    let variable = Variable::new(&eager, &start).unwrap();
    let before = variable.read(&eager).unwrap();
    variable.assign_sub(&eager, &vector(&[1.0, 1.0])).unwrap();
    assert_fails(variable.assign(&eager, &vector(&[1.0])), Code::INVALID_ARGUMENT, &["[2]", "[1]"]);
    assert_fails(variable.assign(&eager, &Value::scalar(1)), Code::INVALID_ARGUMENT, &["int32", "float"]);
    assert_eq!([&start, &before, &variable.read(&eager).unwrap()].map(elements), [[1.0, 2.0], [1.0, 2.0], [0.0, 1.0]]);
}

#[test]
fn many_threads_share_a_context_and_a_variable() {
    for eager in both_kinds() {
        let variable = Variable::new(&eager, &vector(&[0.0])).unwrap();
        let count = || (0..200).for_each(|_| variable.assign_add(&eager, &vector(&[1.0])).unwrap());
        thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(count))));
        assert_eq!(elements(&variable.read(&eager).unwrap()), [600.0]);
    }
}

#[test]
fn named_variables_are_shared_with_a_session_but_not_with_another_context() {
    let (eager, float) = (Eager::new(&host()), [("dtype", DType::F32.into())]);
    let named = [float[0].clone(), ("shape", opdock_host::Shape::unknown().into()), ("shared_name", "v".into())];
    let handle = eager.op("VarHandleOp", &[], &named).unwrap();
    eager.execute("AssignVariableOp", &[&handle, &vector(&[7.0])], &[]).unwrap();

    let graph = Graph::new(eager.host());
    let handle = graph.add("VarHandleOp", &[], &named).unwrap().output(0);
    let read = graph.add("ReadVariableOp", &[handle], &float).unwrap().output(0);
    assert_eq!(
        crate::values(Session::with_context(&graph, eager.call_context().clone()).run([], &[read]).unwrap()),
        [[7.0]]
    );
    let other = Eager::new(eager.host());
    let handle = other.op("VarHandleOp", &[], &named).unwrap();
    assert_fails(other.op("ReadVariableOp", &[&handle], &float), Code::FAILED_PRECONDITION, &["no value"]);
}

#[test]
#[allow(unsafe_code)]
fn a_forked_child_gets_a_new_thread_and_an_error_for_what_was_pending() {
    let (eager, gate) = gated(0);
    assert_eq!(elements(&unary(&eager, "Neg", &vector(&[1.0]))), [-1.0]);
    let pending = unary(&eager, "Gate", &vector(&[1.0]));
    // SAFETY: the child uses only the context, which is made for that, and never returns into the test harness.
    let child = unsafe { libc::fork() };
    if child == 0 {
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            // SAFETY: a timer changes no memory. It ends a child that hangs.
            unsafe { libc::alarm(60) };
            assert_fails(pending.tensor(), Code::FAILED_PRECONDITION, &["forked"]);
            assert_eq!(elements(&unary(&eager, "Neg", &vector(&[2.0]))), [-2.0]);
            drop(eager);
        }));
        // SAFETY: ending the process is always allowed.
        unsafe { libc::_exit(outcome.is_err().into()) };
    }
    let mut status = -1;
    // SAFETY: the child is ours, and `status` is valid for a write.
    unsafe { libc::waitpid(child, &mut status, 0) };
    gate.send(()).unwrap();
    assert_eq!((status, elements(&pending)), (0, vec![1.0]));
}

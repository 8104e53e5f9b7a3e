//! The parallel device.

use std::collections::HashSet;
use std::sync::{Arc, Barrier, Mutex};
use std::thread::{self, ThreadId};

use opdock_cluster::ParallelDevice;
use opdock_graph::{Context, CustomDevice, Eager, Executor, LogicalDevice, Operation, Value, Variable};
use opdock_host::{Code, Result, Shape, Tensor};

use crate::logging_device::Logging;
use crate::{copied, cpus, elements, fails, parallel, parts, place, spread, vector};

#[test]
fn an_op_runs_on_each_component_with_the_same_attrs() {
    let eager = cpus(2);
    let logs = [0, 1].map(|index| {
        let log = Logging::over(eager.devices().find(&format!("CPU:{index}")).unwrap());
        eager.devices().add(&format!("LOG:{index}"), log.clone()).map(|_| log).unwrap()
    });
    let device = ParallelDevice::add(&eager, "PARALLEL:0", &["LOG:0", "LOG:1"]).unwrap();
    let x = spread(&eager, &device, &[&[1.0, 2.0], &[3.0, 4.0]]);
    let y = eager.op("Sum", &[&x, &Value::scalar(0)], &[("keep_dims", true.into())]).unwrap();
    assert_eq!(parts(&device, &y), [[3.0], [7.0]]);
    assert_eq!(logs.map(|log| log.take_lines()), [["Sum [float[2], int32[]] keep_dims=true"]; 2]);
}

#[test]
fn tensorflows_ops_pack_and_unpack() {
    let (eager, device) = parallel(2);
    let (on_both, a, b) = (eager.on("PARALLEL:0").unwrap(), vector(&[1.0]), vector(&[2.0]));
    let x = on_both.op("TPUReplicatedInput", &[&a, &b], &[("N", 2.into())]).unwrap();
    let y = eager.op("Mul", &[&x, &vector(&[10.0])], &[]).unwrap();
    let outputs = eager.execute("TPUReplicatedOutput", &[&y], &[("num_replicas", 2.into())]).unwrap();
    assert_eq!(outputs.iter().map(elements).collect::<Vec<_>>(), [[10.0], [20.0]]);
    assert_eq!(outputs.iter().map(|output| place(&eager, output)).collect::<Vec<_>>(), ["CPU:0", "CPU:1"]);
    assert_eq!(parts(&device, &on_both.pack(&[&b, &a]).unwrap()), [[2.0], [1.0]]);
    assert_eq!(parts(&device, &copied(&eager, &a, "PARALLEL:0")), [[1.0], [1.0]]);
}

#[test]
fn misuse_is_refused_with_its_cause() {
    let ((eager, device), plain) = (parallel(2), vector(&[1.0]));
    let (x, invalid) = (spread(&eager, &device, &[&[1.0], &[2.0]]), Code::INVALID_ARGUMENT);
    fails(ParallelDevice::add(&eager, "P:0", &[""; 0]), invalid, &["needs a component"]);
    fails(ParallelDevice::add(&eager, "P:0", &["CPU:0", "/cpu:0"]), invalid, &["CPU:0 twice"]);
    fails(ParallelDevice::add(&eager, "P:0", &["CPU:2"]), invalid, &["no device /device:CPU:2"]);
    fails(device.pack(&eager, &[&plain]), invalid, &["2 components, but got 1"]);
    fails(device.pack(&eager, &[&plain, &Value::scalar(1)]), invalid, &["component 1", "int32"]);
    fails(device.unpack(&plain), invalid, &["is not on", "PARALLEL:0"]);
    fails(ParallelDevice::add(&eager, "P:0", &["CPU:0"]).unwrap().unpack(&x), invalid, &["is not on"]);
    fails(eager.execute("TPUReplicatedOutput", &[&x], &[("num_replicas", 3.into())]), invalid, &["is 3"]);
    fails(eager.op("NoSuchOp", &[&x], &[]), Code::NOT_FOUND, &["NoSuchOp"]);
    fails(x.tensor(), Code::UNIMPLEMENTED, &["unpack it"]);
    fails(eager.on("CPU:0").unwrap().op("Neg", &[&x], &[]), Code::UNIMPLEMENTED, &["input 0 of Neg", "unpack it"]);
}

#[test]
fn components_may_differ_in_shape() {
    let (eager, device) = parallel(2);
    let x = eager.op("Neg", &[&spread(&eager, &device, &[&[1.0], &[2.0, 3.0]])], &[]).unwrap();
    assert_eq!((x.shape().unwrap(), parts(&device, &x)), (Shape::new([None]), vec![vec![-1.0], vec![-2.0, -3.0]]));
    let zeros = |dims: &[usize]| Value::from(Tensor::zeros(x.dtype(), dims).unwrap());
    let shape = |a: &[usize], b: &[usize]| device.pack(&eager, &[&zeros(a), &zeros(b)]).unwrap().shape().unwrap();
    assert_eq!([shape(&[2, 3], &[4, 3]), shape(&[2], &[])], [Shape::new([None, Some(3)]), Shape::unknown()]);
}

#[test]
fn a_variable_is_mirrored_on_each_component() {
    let (eager, device) = parallel(2);
    let variable = Variable::new(&eager.on("PARALLEL:0").unwrap(), &vector(&[1.0])).unwrap();
    variable.assign_add(&eager, &spread(&eager, &device, &[&[10.0], &[20.0]])).unwrap();
    assert_eq!(parts(&device, &variable.read(&eager).unwrap()), [[11.0], [21.0]]);

    let second = variable.with_handle(&device.unpack(variable.handle()).unwrap()[1]);
    second.assign(&eager, &vector(&[0.0])).unwrap();
    assert_eq!(place(&eager, second.handle()), "CPU:1");
    assert_eq!(parts(&device, &variable.read(&eager).unwrap()), [[11.0], [0.0]]);
}

#[test]
fn an_op_comes_after_those_that_were_queued() {
    let (eager, device) = parallel(2);
    let eager = eager.with_executor(Executor::asynchronous(0));
    let variable = Variable::new(&eager, &vector(&[0.0])).unwrap();
    (0..100).for_each(|_| variable.assign_add(&eager, &vector(&[1.0])).unwrap());
    assert_eq!(parts(&device, &variable.read(&eager.on("PARALLEL:0").unwrap()).unwrap()), [[100.0], [100.0]]);
}

/// A device whose ops wait for each other and for the test, and which panics at `Abs`.
struct Gate(Barrier, Mutex<HashSet<ThreadId>>);

impl CustomDevice for Gate {
    fn copy_in(&self, _: &Eager, value: &Value, _: &LogicalDevice) -> Result<Value> {
        Ok(value.clone())
    }

    fn copy_out(&self, _: &Eager, value: &Value, _: &LogicalDevice) -> Result<Value> {
        Ok(value.clone())
    }

    fn execute(&self, eager: &Eager, operation: &Operation) -> Result<Vec<Value>> {
        assert_ne!(operation.name, "Abs");
        self.1.lock().unwrap().insert(thread::current().id());
        self.0.wait();
        operation.forward(eager, operation.inputs)
    }
}

#[test]
fn started_components_run_at_once_on_threads_that_outlast_a_panic() {
    let (eager, gate, x) = (cpus(1), Arc::new(Gate(Barrier::new(3), Mutex::default())), vector(&[1.0]));
    ["GATE:0", "GATE:1"].iter().for_each(|name| drop(eager.devices().add(name, gate.clone()).unwrap()));
    let device = ParallelDevice::add(&eager, "PARALLEL:0", &["GATE:0", "GATE:1"]).unwrap();
    for _ in 0..2 {
        let started = device.start(&eager, "Neg", &[&x], &[]).unwrap();
        gate.0.wait();
        assert_eq!(parts(&device, &started.join().unwrap()[0]), [[-1.0], [-1.0]]);
        fails(device.start(&eager, "Abs", &[&x], &[]).unwrap().join(), Code::INTERNAL, &["GATE", "panicked"]);
    }
    assert_eq!(gate.1.lock().unwrap().len(), 2);
    drop((eager, device));
    assert_eq!(Arc::strong_count(&gate), 1);
}

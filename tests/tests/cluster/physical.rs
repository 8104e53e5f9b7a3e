//! A custom device that holds tensors itself, and serves several names, as a remote one does.

use std::sync::{Arc, Mutex};

use opdock_cluster::ParallelDevice;
use opdock_graph::{Context, CustomDevice, DeviceHandle, Eager, LogicalDevice, Operation, Value, Variable, trace};
use opdock_host::{DeviceName, Result, Shape, Tensor};

use crate::collectives::sum;
use crate::{copied, cpus, elements, parts, spread, vector};

/// Notes what it is asked to do, and in which task.
#[derive(Default)]
struct Far(Mutex<Vec<String>>);

struct Held(Value);

impl Far {
    fn add(eager: &Eager, job: &str) -> Arc<Far> {
        let far = Arc::new(Far::default());
        let tasks = [0, 1].map(|task| (DeviceName::new(job, task, "CPU", 0), far.clone() as _));
        eager.devices().replace(|_| false, tasks).map(|()| far).unwrap()
    }

    fn note(&self, what: &str, device: &LogicalDevice) {
        let task = if device.is_local() { "here".into() } else { device.name().task.unwrap().to_string() };
        self.0.lock().unwrap().push(format!("{what} {task}"));
    }

    fn take(&self) -> String {
        std::mem::take(&mut *self.0.lock().unwrap()).join(", ")
    }
}

fn hold(value: &Value, device: &LogicalDevice) -> Value {
    if device.is_local() { value.clone() } else { Value::on_device(device, value.dtype(), Held(value.clone())) }
}

fn held(value: &Value) -> &Value {
    value.handle::<Held>().map_or(value, |held| &held.0)
}

impl CustomDevice for Far {
    fn copy_in(&self, _: &Eager, value: &Value, device: &LogicalDevice) -> Result<Value> {
        self.note("in", device);
        Ok(hold(value, device))
    }

    fn copy_out(&self, _: &Eager, value: &Value, target: &LogicalDevice) -> Result<Value> {
        self.note("out", target);
        Ok(hold(held(value), target))
    }

    fn execute(&self, eager: &Eager, operation: &Operation) -> Result<Vec<Value>> {
        self.note(operation.name, operation.device);
        let outputs =
            operation.forward(eager, &operation.inputs.iter().map(|input| held(input)).collect::<Vec<_>>())?;
        Ok(outputs.iter().map(|output| hold(output, operation.device)).collect())
    }

    fn is_physical(&self) -> bool {
        true
    }
}

impl DeviceHandle for Held {
    fn shape(&self) -> Result<Shape> {
        self.0.shape()
    }

    fn fetch(&self) -> Result<Tensor> {
        self.0.tensor().cloned()
    }
}

#[test]
fn a_copy_is_direct_within_one_object_and_relayed_between_two() {
    let eager = cpus(1);
    let (first, second) = (Far::add(&eager, "first"), Far::add(&eager, "second"));
    let route = ["/job:first/task:0", "/job:first/task:1", "/job:second"];
    let x = route.iter().fold(vector(&[1.0]), |x, device| copied(&eager, &x, device));
    assert_eq!([first.take(), second.take()], ["in 0, out 1, out here", "in 0"]);
    assert_eq!(elements(&x), [1.0]);
}

#[test]
fn it_gets_a_function_whole_unless_a_variable_is_out_of_its_reach() {
    let (eager, x) = (cpus(1), vector(&[2.0]));
    let far = Far::add(&eager, "far");
    let [distant, local] = ["/job:far/task:1", ""].map(|on| Variable::new(&eager.on(on).unwrap(), &x).unwrap());
    trace(&eager, "Negated", &[local.handle().spec().unwrap()], |cx, args| {
        cx.execute("Neg", &[&cx.op("ReadVariableOp", &[&args[0]], &[("dtype", x.dtype().into())])?], &[])
    })
    .unwrap();
    far.take();
    for (device, variable, seen) in [
        ("", &distant, "Negated 1"),
        ("/job:far/task:0", &distant, "ReadVariableOp 1, Neg 0"),
        ("/job:far/task:0", &local, "Neg 0"),
        ("/job:localhost", &distant, "ReadVariableOp 1, out here"),
    ] {
        let outputs = eager.execute_on(device, "Negated", &[variable.handle()], &[]).unwrap();
        assert_eq!((far.take().as_str(), elements(&outputs[0])), (seen, vec![-2.0]));
    }
}

#[test]
fn its_collectives_meet_those_of_local_devices_in_this_process() {
    let eager = cpus(1);
    let far = Far::add(&eager, "far");
    let device = ParallelDevice::add(&eager, "PARALLEL:0", &["CPU:0", "/job:far/task:1"]).unwrap();
    let x = spread(&eager, &device, &[&[1.0], &[2.0]]);
    trace(&eager, "Total", &[x.spec().unwrap()], |cx, args| Ok(vec![sum(cx, &cx.op("Neg", &[&args[0]], &[])?, 2)?]))
        .unwrap();
    assert_eq!(parts(&device, &eager.op("Total", &[&x], &[]).unwrap()), [[-3.0], [-3.0]]);
    assert_eq!(far.take(), "in 1, Neg 1, out here, in 1");
}

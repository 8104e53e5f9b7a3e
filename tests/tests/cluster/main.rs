//! Devices: their names, placement on them, and custom and parallel ones.

mod collectives;
mod custom;
#[path = "../../../crates/graph/examples/logging_device.rs"]
mod logging_device;
mod names;
mod packed;
mod parallel;
mod physical;
mod placement;

use std::fmt::Debug;

use opdock_cluster::ParallelDevice;
use opdock_graph::{Eager, Value};
use opdock_host::{Code, Host, Result, Tensor};

/// A context with the standard ops, two threads for kernels, and this many CPU devices.
fn cpus(count: usize) -> Eager {
    let host = Host::builder().threads(2).build();
    host.link("opdock_std", opdock_std_kernels::register).unwrap();
    let eager = Eager::new(&host);
    eager.devices().set_cpu_count(count).unwrap();
    eager
}

/// Such a context, and its device `PARALLEL:0` over all of them.
fn parallel(count: usize) -> (Eager, ParallelDevice) {
    let (eager, names) = (cpus(count), (0..count).map(|index| format!("CPU:{index}")));
    let device = ParallelDevice::add(&eager, "PARALLEL:0", &names.collect::<Vec<_>>()).unwrap();
    (eager, device)
}

fn vector(values: &[f32]) -> Value {
    Tensor::from_slice(&[values.len()], values).unwrap().into()
}

#[track_caller]
fn elements(value: &Value) -> Vec<f32> {
    value.tensor().unwrap().as_slice().unwrap().to_vec()
}

/// A value with one vector on each component.
#[track_caller]
fn spread(eager: &Eager, device: &ParallelDevice, parts: &[&[f32]]) -> Value {
    let parts: Vec<_> = parts.iter().map(|part| vector(part)).collect();
    device.pack(eager, &parts.iter().collect::<Vec<_>>()).unwrap()
}

#[track_caller]
fn parts(device: &ParallelDevice, value: &Value) -> Vec<Vec<f32>> {
    device.unpack(value).unwrap().iter().map(elements).collect()
}

#[track_caller]
fn copied(eager: &Eager, value: &Value, device: &str) -> Value {
    eager.copy(value, &eager.devices().find(device).unwrap()).unwrap()
}

/// The type and index of a value's device, as `CPU:1`.
fn place(eager: &Eager, value: &Value) -> String {
    eager.device_of(value).to_string().split_once("device:").unwrap().1.into()
}

#[track_caller]
fn fails<T: Debug>(outcome: Result<T>, code: Code, words: &[&str]) {
    let error = outcome.unwrap_err();
    assert_eq!(error.code(), code, "{error}");
    assert!(words.iter().all(|word| error.message().contains(word)), "{words:?} are not all in: {error}");
}

//! Ops on a worker, and transfers to it, from it and on to another.

use opdock_cluster::{Cluster, ClusterSpec};
use opdock_graph::{Context, Eager, Executor, Value};
use opdock_host::{Result, Tensor};
use opdock_plugin_api::ensure;

use crate::{host, median_ns, unknown};

const LARGE: usize = 16 << 20;
const PIPELINED: usize = 1000;

pub(crate) fn measure(case: &str, addresses: &[&str]) -> Result<f64> {
    let host = host(1)?;
    host.link("opdock_std", opdock_std_kernels::register)?;
    let eager = Eager::new(&host);
    Cluster::connect(&eager, &ClusterSpec::workers(addresses.iter().copied())?)?;
    let (first, second) = (eager.devices().find("/job:worker/task:0")?, eager.devices().find("/job:worker/task:1")?);
    let length = if matches!(case, "round-trip" | "pipelined") { 4 } else { LARGE };
    let local = Value::from(Tensor::from_slice(&[length], &vec![1.0_f32; length])?);
    let (remote, task) = (eager.copy(&local, &first)?, eager.on_name(first.name())?);
    let fetch = |value: Value| {
        ensure!(value.tensor()?.as_slice::<f32>()?.last() == Some(&1.0), "the result is wrong");
        Ok(())
    };
    // The peer's handles remember their copies, so both sides start each transfer from a new one.
    let fresh = || task.op("Identity", &[&remote], &[]);
    let arrive = |value: &Value, device| eager.op("Shape", &[&eager.copy(value, device)?], &[])?.tensor().map(drop);
    match case {
        "round-trip" => median_ns(1, || fetch(task.op("Square", &[&remote], &[])?)),
        "pipelined" => {
            let queued = task.with_executor(Executor::asynchronous(0));
            median_ns(1, || fetch((0..PIPELINED).try_fold(remote.clone(), |last, _| queued.op("Neg", &[&last], &[]))?))
        }
        "upload" => median_ns(1, || arrive(&local, &first)),
        "download" => median_ns(1, || fetch(fresh()?)),
        "across" => median_ns(1, || arrive(&fresh()?, &second)),
        _ => Err(unknown(case)),
    }
}

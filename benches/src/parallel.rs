//! One op on two inputs, with a thread for each kernel: on one device in turn, or on a parallel device over two.

use opdock_cluster::ParallelDevice;
use opdock_graph::{Context, Eager, Value};
use opdock_host::{Result, Tensor};

use crate::{host, median_ns, unknown};

/// Nanoseconds for both inputs, which are square matrices of this size.
pub(crate) fn measure(case: &str, op: &str, size: usize) -> Result<f64> {
    let host = host(1)?;
    host.link("opdock_std", opdock_std_kernels::register)?;
    let eager = Eager::new(&host);
    eager.devices().set_cpu_count(2)?;
    let matrix = |seed: usize| {
        let elements = (seed..seed + size * size).map(|index| (index as f32).sin());
        Tensor::from_vec(&[size, size], elements.collect()).map(Value::from)
    };
    let (first, second) = (matrix(0)?, matrix(1)?);
    let both = ParallelDevice::add(&eager, "PARALLEL:0", &["CPU:0", "CPU:1"])?.pack(&eager, &[&first, &second])?;
    let arity = host.op(op)?.inputs.len();
    let run = |x: &Value| eager.op(op, &vec![x; arity], &[]).map(drop);
    match case {
        "one" => median_ns(1, || run(&first).and_then(|()| run(&second))),
        "two" => median_ns(1, || run(&both)),
        _ => Err(unknown(case)),
    }
}

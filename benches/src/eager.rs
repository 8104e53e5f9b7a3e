//! The cost of `Affine` on four floats in an eager context, and of its gradient.

use opdock_graph::{Context, Eager, Executor, Tape, Value};
use opdock_host::{Result, Tensor};

use crate::{host, median_ns, unknown};

const CHAIN: u32 = 1000;

/// Nanoseconds per op, in a chain that ends by waiting for its result.
pub(crate) fn measure(case: &str) -> Result<f64> {
    let host = host(1)?;
    host.link("opdock_std", opdock_std_kernels::register)?;
    let (eager, attrs) = (Eager::new(&host), [("scale", 1.0.into()), ("shift", 1.0.into())]);
    let x = Value::from(Tensor::from_slice(&[4], &[0.0_f32; 4])?);
    let chain = |cx: &dyn Context| {
        let y = (0..CHAIN).try_fold(x.clone(), |y, _| cx.op("Affine", &[&y], &attrs))?;
        assert_eq!(y.tensor()?.as_slice::<f32>()?, [CHAIN as f32; 4]);
        Ok(y)
    };
    let queued = eager.with_executor(Executor::asynchronous(0));
    let time = match case {
        "synchronous" => median_ns(1, || chain(&eager).map(drop)),
        "asynchronous" => median_ns(1, || chain(&queued).map(drop)),
        "gradient" => median_ns(1, || {
            let tape = Tape::new(&eager);
            tape.watch(&x);
            tape.gradient(&[&chain(&tape)?], &[&x]).map(drop)
        }),
        _ => Err(unknown(case)),
    };
    Ok(time? / f64::from(CHAIN))
}

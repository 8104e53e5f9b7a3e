//! The cost of calling `Affine` on four floats.

use opdock_host::{DType, Result, Tensor};
use opdock_plugin_api::Plugin;

use crate::{host, median_ns, unknown};

const BATCH: u32 = 20_000;

/// Nanoseconds per call.
pub(crate) fn measure(case: &str) -> Result<f64> {
    let host = host(1)?;
    let attrs = [("scale", 2.0.into()), ("shift", 1.0.into())];
    let (x, op) =
        (Tensor::from_slice(&[4], &[1.0_f32, 2.0, 3.0, 4.0])?, host.prepare("Affine", &[DType::F32], &attrs)?);
    assert_eq!(op.call(&[&x])?[0].as_slice::<f32>()?, [3.0, 5.0, 7.0, 9.0]);

    // The arguments are laid out once, as the peer's are.
    let inputs = [x.view()];
    let prepared = || median_ns(BATCH, || op.call(&inputs).map(drop));
    let by_name = || median_ns(BATCH, || host.call("Affine", &inputs, &attrs).map(drop));
    match case {
        "prepared" => prepared(),
        "into" => {
            let mut y = Tensor::zeros(DType::F32, &[4])?;
            let mut outputs = [&mut y];
            median_ns(BATCH, || op.call_into(&inputs, &mut outputs))
        }
        "by-name" => by_name(),
        "by-name-among-10000" => host.link("crowd", declare_many).and_then(|_| by_name()),
        "two-threads" => std::thread::scope(|scope| {
            let [first, second] =
                [(); 2].map(|()| scope.spawn(prepared)).map(|thread| thread.join().expect("no panic"));
            Ok(1.0 / (1.0 / first? + 1.0 / second?))
        }),
        _ => Err(unknown(case)),
    }
}

fn declare_many(plugin: &mut Plugin) -> Result<()> {
    for number in 0..10_000 {
        plugin.op(&format!("Affine{number}")).input("x: float").output("y: float");
    }
    Ok(())
}

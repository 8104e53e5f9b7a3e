//! Unit tests of a kernel, in the test's own process and with this crate alone.
//!
//! ```
//! # use opdock_plugin_api::prelude::*;
//! # fn register(plugin: &mut Plugin) -> Result<()> {
//! #     plugin.op("Scale").input("x: float").output("y: float").attr("factor: float = 1");
//! #     let kernel = KernelBuilder::new("Scale", Device::CPU).create(|attrs| attrs.get::<f32>("factor"));
//! #     plugin.kernel(kernel.compute(|f: &f32, x: Input<f32>, y: Output<f32>| y.map(x, |v| v * f)))
//! # }
//! let x = Tensor::from_vec(&[2], vec![1.0_f32, 2.0])?;
//! let y = opdock_plugin_api::testing::call(register, "Scale", &[&x], &["factor = 3"])?;
//! assert_eq!(y[0].as_slice::<f32>()?, [3.0, 6.0]);
//! # Ok::<(), Error>(())
//! ```
//!
//! The call goes through the ABI, to a stand-in for the host that has outputs, scratch memory and `parallel_for`.
//! Resources, files and attrs of the kind `tensor` are `UNIMPLEMENTED`: test those with `Host::link` of `opdock-host`.
//! The linker leaves all of this out of a library that does not call it.

mod frame;
mod registrar;
mod signature;

pub use self::frame::strings;
use self::registrar::Registrar;
use self::signature::Signature;
use crate::{Plugin, Result, Tensor, TensorView};

/// Registers a plugin, runs one of its ops on the CPU, and gives the outputs. Lists of tensors are flattened.
///
/// Each of `attrs` is written like a default in a schema: `alpha = 0.5`, `mode = 'fast'`, `axes = [0, 2]`. The others
/// follow from the inputs or have their defaults. It is an error if the op's shape function disagrees with the outputs.
pub fn call(
    register: impl FnOnce(&mut Plugin) -> Result<()>,
    op: &str,
    inputs: &[&TensorView],
    attrs: &[&str],
) -> Result<Vec<Tensor>> {
    let plugin = Registrar::run(register)?;
    let declared = plugin.op(op)?;
    let run = || {
        let signature = Signature::resolve(declared, inputs, attrs)?;
        let outputs = frame::compute(plugin.kernel(op, &signature)?, &signature, inputs)?;
        frame::check_shapes(declared, &signature, inputs, &outputs).map(|()| outputs)
    };
    run().map_err(|error: crate::Error| error.context(format_args!("op {op}")))
}

//! Ops as custom calls in XLA. One handler for each platform serves them all, and the call's attrs say which is meant.

#![allow(unsafe_code)]

mod api;
mod description;
mod frame;
mod site;

use std::ffi::{CStr, c_void};
use std::sync::OnceLock;

use opdock_host::schema::Signature;
use opdock_host::{Device, Error, Host, OpSchema, Result};
use opdock_plugin_api::ensure;

use self::api::Struct;
use crate::Framework;

/// XLA gives a handler no data of its own. A process has one such host, so the first stays.
static HOST: OnceLock<Host> = OnceLock::new();

const TARGET: &CStr = c"opdock";

/// Each platform that `host` can serve, by JAX's name for it, with the address of its `XLA_FFI_Handler`.
pub fn handlers(host: &Host) -> Vec<(&'static str, *const c_void)> {
    let host = HOST.get_or_init(|| host.clone());
    let has_cuda = host.ops().iter().flat_map(|op| host.kernels(&op.name)).any(|kernel| kernel.device == Device::CUDA);
    let cuda = has_cuda.then_some(("CUDA", frame::handle::<true> as *const c_void));
    [("cpu", frame::handle::<false> as *const c_void)].into_iter().chain(cuda).collect()
}

/// Gives the handler for the CPU to an XLA that has no Python function for that.
///
/// # Safety
/// `table` is that XLA's `XLA_FFI_Api`.
pub(crate) unsafe fn register(host: &Host, table: *const c_void) -> Result<()> {
    HOST.get_or_init(|| host.clone());
    let mut registration = Struct::new(api::Registration::new(TARGET, c"Host", frame::handle::<false>));
    // SAFETY: the caller vouches for the table, and XLA copies the names.
    unsafe {
        let api = &(*table.cast::<Struct<api::Api>>()).fields;
        api.check((api.register)(&mut registration))
    }
}

/// The attr `call` of a custom call in a program of `framework`'s. It fails if XLA cannot express the call.
pub fn describe(framework: Framework, op: &OpSchema, signature: &Signature) -> Result<String> {
    let text = match Framework::Jax.refusal(op) {
        Some(reason) => Err(Error::unimplemented(reason)),
        None => description::write(op, signature),
    };
    text.map_err(|error| match framework {
        Framework::Jax => framework.refuse(op, error.message()),
        _ => Error::unimplemented(format!("op {} cannot run under jit_compile: {}", op.name, error.message())),
    })
}

/// Whether a CUDA kernel of the op needs a `scalar` in host memory, where XLA keeps only attrs.
pub fn needs_host_scalars(host: &Host, op: &OpSchema) -> bool {
    op.inputs.iter().any(|input| input.is_scalar)
        && host.kernels(&op.name).iter().any(|kernel| kernel.device == Device::CUDA && !kernel.takes_device_scalars)
}

/// Checks that a described call can run on a platform, and gives its attr `constants`, which is empty if it needs none.
/// `numbers` has, for each input, its bits if it is a `scalar` that is known already.
pub fn prepare(host: &Host, description: &str, platform: &str, numbers: &[Option<u64>]) -> Result<String> {
    ensure!(["cpu", "CUDA"].contains(&platform), "opdock has no handler for the platform '{platform}'");
    let site = site::find(host, if platform == "CUDA" { Device::CUDA } else { Device::CPU }, description.as_bytes())?;
    let schema = site.op.schema();
    let number = |index: &usize| {
        numbers.get(*index).copied().flatten().map(|bits| bits.to_string()).ok_or_else(|| {
            let name = &schema.inputs[site.op.signature().input_arg(*index)].name;
            Framework::Jax.refuse(schema, format_args!("its CUDA kernel needs '{name}' in host memory, where XLA can put only a scalar that is given as a Python number"))
        })
    };
    Ok(site.host_inputs.iter().map(number).collect::<Result<Vec<_>, Error>>()?.join(" "))
}

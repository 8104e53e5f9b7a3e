//! Fused kernels for language models, in safe Rust, one op to a file. Read `silu_and_mul.rs` first.
//!
//! The host runs an op's shape function before its kernel, so a kernel checks only values, and does that before it
//! changes anything. The 16-bit types are computed in `f32` and rounded once.

#![forbid(unsafe_code)]

mod add_rms_norm;
mod append_rows;
mod cross_entropy;
mod cross_entropy_grad;
mod cross_entropy_grad_grad;
mod cross_entropy_grad_tangent;
mod cross_entropy_tangent;
mod cross_entropy_tangent_grad;
mod dropout;
mod fp8_mat_mul;
mod indices;
mod rotary_embedding;
mod shapes;
mod silu_and_mul;
mod silu_and_mul_grad;
mod silu_and_mul_grad_grad;
mod silu_and_mul_grad_tangent;
mod softmax;

use opdock_plugin_api::prelude::*;

/// The type attr of every op.
const ANY_FLOAT: &str = "T: {half, bfloat16, float, double}";

fn register(plugin: &mut Plugin) -> Result<()> {
    plugin.namespace("llm")?;
    add_rms_norm::register(plugin)?;
    append_rows::register(plugin)?;
    cross_entropy::register(plugin)?;
    cross_entropy_grad::register(plugin)?;
    cross_entropy_grad_grad::register(plugin)?;
    cross_entropy_grad_tangent::register(plugin)?;
    cross_entropy_tangent::register(plugin)?;
    cross_entropy_tangent_grad::register(plugin)?;
    dropout::register(plugin)?;
    fp8_mat_mul::register(plugin)?;
    rotary_embedding::register(plugin)?;
    silu_and_mul::register(plugin)?;
    silu_and_mul_grad::register(plugin)?;
    silu_and_mul_grad_grad::register(plugin)?;
    silu_and_mul_grad_tangent::register(plugin)
}

export_plugin!(register);

/// Starts the kernel of an op for one type.
fn cpu_kernel<T: Float>(op: &str) -> KernelBuilder {
    KernelBuilder::new(op, Device::CPU).for_type::<T>("T")
}

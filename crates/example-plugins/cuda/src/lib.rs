//! `Affine` and `RmsNorm` with their gradients, for the CPU and for CUDA, in the namespace `cuda`.
//!
//! The library carries its device code as PTX and opens the driver at the first call on a GPU. So it builds with Rust
//! alone, and loads where there is no driver.

// The ops and their CPU kernels are those of the example `kernels`.
#[path = "../../kernels/src/affine.rs"]
mod affine;
#[path = "../../kernels/src/affine_grad.rs"]
mod affine_grad;
#[path = "../../kernels/src/rms_norm.rs"]
mod rms_norm;
#[path = "../../kernels/src/rms_norm_grad.rs"]
mod rms_norm_grad;

mod affine_on_gpu;
mod driver;
mod rms_norm_on_gpu;

use opdock_plugin_api::prelude::*;

fn register(plugin: &mut Plugin) -> Result<()> {
    plugin.namespace("cuda")?;
    affine::register(plugin)?;
    affine_grad::register(plugin)?;
    rms_norm::register(plugin)?;
    rms_norm_grad::register(plugin)?;
    affine_on_gpu::register(plugin)?;
    rms_norm_on_gpu::register(plugin)
}

export_plugin!(register);

//! Example kernels in safe Rust, one op to a file. Read `affine.rs` first.
//!
//! ```text
//! opdock --plugin libopdock_example_kernels.so run Affine '[1.0, 2.0]' --attr scale=3
//! ```

#![forbid(unsafe_code)]

mod affine;
mod affine_grad;
mod rms_norm;
mod rms_norm_grad;
mod split_words;

use opdock_plugin_api::prelude::*;

fn register(plugin: &mut Plugin) -> Result<()> {
    affine::register(plugin)?;
    affine_grad::register(plugin)?;
    rms_norm::register(plugin)?;
    rms_norm_grad::register(plugin)?;
    split_words::register(plugin)
}

export_plugin!(register);

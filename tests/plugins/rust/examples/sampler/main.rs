//! Ops that between them use every part of the SDK, well and badly.

#![forbid(unsafe_code)]

mod attrs;
mod misbehaving;
mod services;
mod state;
mod tensors;

use opdock_plugin_api::prelude::*;

fn register(plugin: &mut Plugin) -> Result<()> {
    attrs::register(plugin)?;
    misbehaving::register(plugin)?;
    services::register(plugin)?;
    state::register(plugin)?;
    tensors::register(plugin)
}
export_plugin!(register);

fn cpu(op: &str) -> KernelBuilder {
    KernelBuilder::new(op, Device::CPU)
}

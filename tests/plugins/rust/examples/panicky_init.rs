//! Panics while it registers, after it has added a kernel.

#![forbid(unsafe_code)]

use opdock_plugin_api::prelude::*;

fn register(plugin: &mut Plugin) -> Result<()> {
    plugin.op("Half").output("y: float");
    plugin.kernel(KernelBuilder::new("Half", Device::CPU).compute(|y: Output<f32>| y.scalar(0.5)))?;
    panic!("boom");
}
export_plugin!(register);

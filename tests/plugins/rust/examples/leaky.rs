//! The plugin in the README.

#![forbid(unsafe_code)]

use opdock_plugin_api::prelude::*;

fn register(plugin: &mut Plugin) -> Result<()> {
    plugin.op("Leaky").input("x: float").output("y: float").attr("alpha: float = 0.2").shape(Shape::like("x"));
    plugin.kernel(
        KernelBuilder::new("Leaky", Device::CPU)
            .create(|attrs| attrs.get::<f32>("alpha"))
            .compute(|alpha: &f32, x: Input<f32>, y: Output<f32>| y.map(x, |v| if v > 0.0 { v } else { alpha * v })),
    )
}
export_plugin!(register);

//! Takes over `MatMul` for floats, with a kernel whose result tells it from the built-in one.

#![forbid(unsafe_code)]

use opdock_plugin_api::prelude::*;

fn register(plugin: &mut Plugin) -> Result<()> {
    let kernel = KernelBuilder::new("MatMul", Device::CPU).for_type::<f32>("T").priority(10);
    plugin.kernel(kernel.compute(|a: Input<f32>, b: Input<f32>, product: Output<f32>| {
        product.fill(&[a.dims()[0], b.dims()[1]], 42.0).map(drop)
    }))
}
export_plugin!(register);

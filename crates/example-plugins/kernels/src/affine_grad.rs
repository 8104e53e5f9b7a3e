//! `AffineGrad`: a gradient is an op like any other, and can have a gradient of its own.

use opdock_plugin_api::prelude::*;

pub(crate) fn register(plugin: &mut Plugin) -> Result<()> {
    plugin
        .op("AffineGrad")
        .doc("The gradient of Affine: dx = scale * dy.")
        .input("dy: T")
        .output("dx: T")
        .attr("T: {float, double}")
        .attr("scale: float = 1")
        .shape(Shape::like("dy"))
        .gradient("AffineGrad", &["grad(dx)"], &["dy"])
        .batch(&[("dy", 0)]);
    for_types!(T in [f32, f64] {
        let kernel = KernelBuilder::new("AffineGrad", Device::CPU).for_type::<T>("T").checks_shapes();
        plugin.kernel(kernel.create(|attrs| attrs.get("scale")).compute(affine_grad::<T>))?
    });
    Ok(())
}

fn affine_grad<T: Real>(&scale: &T, dy: Input<T>, dx: Output<T>) -> Result<()> {
    dx.map(dy, move |value| scale * value)
}

//! `Affine`: an elementwise op, with one kernel body for two element types.

use opdock_plugin_api::prelude::*;

pub(crate) fn register(plugin: &mut Plugin) -> Result<()> {
    plugin
        .op("Affine")
        .doc("Computes scale * x + shift for each element.")
        .input("x: T")
        .output("y: T")
        .attr("T: {float, double}")
        .attr("scale: float = 1")
        .attr("shift: float = 0")
        .shape(Shape::like("x"))
        .gradient("AffineGrad", &["grad(y)"], &["x"])
        .batch(&[("x", 0)]);
    for_types!(T in [f32, f64] {
        let kernel = KernelBuilder::new("Affine", Device::CPU).for_type::<T>("T").checks_shapes();
        plugin.kernel(kernel.create(|attrs| Ok((attrs.get("scale")?, attrs.get("shift")?))).compute(affine::<T>))?
    });
    Ok(())
}

fn affine<T: Real>(&(scale, shift): &(T, T), x: Input<T>, y: Output<T>) -> Result<()> {
    y.map(x, move |value| scale * value + shift)
}

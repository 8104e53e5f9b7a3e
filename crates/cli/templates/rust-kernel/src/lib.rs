//! An opdock plugin with one op.

#![forbid(unsafe_code)]

use opdock_plugin_api::prelude::*;

fn register(plugin: &mut Plugin) -> Result<()> {
    // Keeps its ops apart from those of other plugins.
    plugin.namespace("@name@")?;
    plugin
        .op("@Op@")
        .doc("Keeps positive elements, and multiplies the others by alpha.")
        .input("x: float")
        .output("y: float")
        .attr("alpha: float = 0.25")
        .shape(Shape::like("x"));
    let kernel = KernelBuilder::new("@Op@", Device::CPU);
    plugin.kernel(kernel.create(|attrs| attrs.get("alpha")).compute(compute))
}

export_plugin!(register);

/// Runs on many threads at once. `alpha` is what `create` made of the attributes.
fn compute(&alpha: &f32, x: Input<f32>, y: Output<f32>) -> Result<()> {
    y.map(x, move |value| if value > 0.0 { value } else { alpha * value })
}

#[cfg(test)]
mod tests {
    use opdock_plugin_api::testing;

    use super::*;

    #[test]
    fn negative_elements_shrink() -> Result<()> {
        let x = Tensor::from_vec(&[2], vec![-1.0_f32, 2.0])?;
        let y = testing::call(register, "@Op@", &[&x], &["alpha = 0.5"])?;
        assert_eq!(y[0].as_slice::<f32>()?, [-0.5, 2.0]);
        Ok(())
    }
}

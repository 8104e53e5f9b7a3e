//! `SiluAndMul`: one body for four types, with a gradient and a batch rule.

use opdock_plugin_api::math::Functions;
use opdock_plugin_api::prelude::*;
use opdock_plugin_api::with_fusion;

use crate::shapes::{halve, split_last, with_last};
use crate::{ANY_FLOAT, cpu_kernel};

pub(crate) fn register(plugin: &mut Plugin) -> Result<()> {
    plugin
        .op("SiluAndMul")
        .doc("Computes silu(a) * b for the two halves a and b of the last axis of x, where silu(a) = a * sigmoid(a).")
        .input("x: T")
        .output("y: T")
        .attr(ANY_FLOAT)
        .shape(|context| Ok(vec![shape_of_y(context)?]))
        .gradient("SiluAndMulGrad", &["x", "grad(y)"], &["x"])
        .batch(&[("x", 1)]);
    for_types!(T in [f16, bf16, f32, f64] {
        plugin.kernel(cpu_kernel::<T>("SiluAndMul").compute(silu_and_mul::<T>))?
    });
    Ok(())
}

pub(crate) fn shape_of_y(context: &ShapeContext) -> Result<Shape> {
    let (leading, width) = split_last(context, "x")?;
    Ok(with_last(&leading, halve("x", width)?))
}

fn silu_and_mul<T: Float>(x: Input<T>, y: Output<T>) -> Result<()> {
    let dims = [&x.dims()[..x.dims().len() - 1], &[x.row_len() / 2]].concat();
    // Plain `math::sigmoid` would do. This one saves a fifth of the time where the processor has fused multiply-add.
    with_fusion!(FUSED => y.map_rows(&x, &dims, #[inline(always)] |_, x, y| {
        let (a, b) = x.split_at(x.len() / 2);
        y.extend_wide([a, b], #[inline(always)] |[a, b]| a * Functions::<FUSED>::sigmoid(a) * b);
    }))
}

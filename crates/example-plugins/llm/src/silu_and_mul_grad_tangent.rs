//! `SiluAndMulGradTangent`: forward mode over reverse mode, which is how frameworks compute a Hessian.

use opdock_plugin_api::prelude::*;

use crate::shapes::expect;
use crate::silu_and_mul_grad::{Silu, shape_of_dy};
use crate::{ANY_FLOAT, cpu_kernel};

pub(crate) fn register(plugin: &mut Plugin) -> Result<()> {
    plugin
        .op("SiluAndMulGradTangent")
        .doc("The derivative of SiluAndMulGrad's output as x and dy move in the directions tx and tdy.")
        .input("x: T")
        .input("dy: T")
        .input("tx: T")
        .input("tdy: T")
        .output("tdx: T")
        .attr(ANY_FLOAT)
        .shape(|context| {
            expect(context, "tdy", &shape_of_dy(context)?, "like dy")?;
            Ok(vec![expect(context, "tx", &context.input("x")?, "like x")?])
        })
        .batch(&[("x", 1), ("dy", 1), ("tx", 1), ("tdy", 1)]);
    for_types!(T in [f16, bf16, f32, f64] {
        plugin.kernel(cpu_kernel::<T>("SiluAndMulGradTangent").compute(silu_and_mul_grad_tangent::<T>))?
    });
    Ok(())
}

fn silu_and_mul_grad_tangent<T: Float>(
    x: Input<T>,
    dy: Input<T>,
    tx: Input<T>,
    tdy: Input<T>,
    tdx: Output<T>,
) -> Result<()> {
    tdx.map_rows(
        &x,
        x.dims(),
        #[inline(always)]
        |row, x, tdx| {
            let (a, b) = x.split_at(dy.row_len());
            let (ta, tb) = tx.row(row).split_at(dy.row_len());
            tdx.extend_wide(
                [a, b, ta, tb, dy.row(row), tdy.row(row)],
                #[inline(always)]
                |[a, b, ta, tb, dy, tdy]| {
                    let silu = Silu::at(a);
                    dy * b * ta * silu.curvature + (dy * tb + tdy * b) * silu.slope
                },
            );
            tdx.extend_wide(
                [a, ta, dy.row(row), tdy.row(row)],
                #[inline(always)]
                |[a, ta, dy, tdy]| {
                    let silu = Silu::at(a);
                    dy * ta * silu.slope + tdy * silu.value
                },
            );
        },
    )
}

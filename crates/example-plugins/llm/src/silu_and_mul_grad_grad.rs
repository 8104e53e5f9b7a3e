//! `SiluAndMulGradGrad`: reverse mode over reverse mode.

use opdock_plugin_api::prelude::*;

use crate::shapes::expect;
use crate::silu_and_mul_grad::{Silu, shape_of_dy};
use crate::{ANY_FLOAT, cpu_kernel};

pub(crate) fn register(plugin: &mut Plugin) -> Result<()> {
    plugin
        .op("SiluAndMulGradGrad")
        .doc("The gradients of SiluAndMulGrad's x and dy, given the gradient ddx of its output.")
        .input("x: T")
        .input("dy: T")
        .input("ddx: T")
        .output("dx: T")
        .output("ddy: T")
        .attr(ANY_FLOAT)
        .shape(|context| Ok(vec![expect(context, "ddx", &context.input("x")?, "like x")?, shape_of_dy(context)?]))
        .batch(&[("x", 1), ("dy", 1), ("ddx", 1)]);
    for_types!(T in [f16, bf16, f32, f64] {
        plugin.kernel(cpu_kernel::<T>("SiluAndMulGradGrad").compute(silu_and_mul_grad_grad::<T>))?
    });
    Ok(())
}

fn silu_and_mul_grad_grad<T: Float>(
    x: Input<T>,
    dy: Input<T>,
    ddx: Input<T>,
    dx: Output<T>,
    ddy: Output<T>,
) -> Result<()> {
    let half = dy.row_len();
    dx.map_rows(
        &x,
        x.dims(),
        #[inline(always)]
        |row, x, dx| {
            let (a, b) = x.split_at(half);
            let (dda, ddb) = ddx.row(row).split_at(half);
            dx.extend_wide(
                [a, b, dda, ddb, dy.row(row)],
                #[inline(always)]
                |[a, b, dda, ddb, dy]| {
                    let silu = Silu::at(a);
                    dy * (dda * b * silu.curvature + ddb * silu.slope)
                },
            );
            dx.extend_wide(
                [a, dda, dy.row(row)],
                #[inline(always)]
                |[a, dda, dy]| dy * dda * Silu::at(a).slope,
            );
        },
    )?;
    ddy.map_rows(
        &x,
        dy.dims(),
        #[inline(always)]
        |row, x, ddy| {
            let (a, b) = x.split_at(half);
            let (dda, ddb) = ddx.row(row).split_at(half);
            ddy.extend_wide(
                [a, b, dda, ddb],
                #[inline(always)]
                |[a, b, dda, ddb]| {
                    let silu = Silu::at(a);
                    dda * b * silu.slope + ddb * silu.value
                },
            );
        },
    )
}

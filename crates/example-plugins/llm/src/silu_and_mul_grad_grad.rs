//! `SiluAndMulGradGrad`: the second order.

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
            let (da, db) = dx.split_at_mut(half);
            let (dda, ddb) = ddx.row(row).split_at(half);
            for (i, dy) in dy.row(row).iter().enumerate() {
                let silu = Silu::at(a[i].widen());
                let bend = dda[i].widen() * b[i].widen() * silu.curvature;
                da[i] = T::narrow(dy.widen() * (bend + ddb[i].widen() * silu.slope));
                db[i] = T::narrow(dy.widen() * dda[i].widen() * silu.slope);
            }
        },
    )?;
    ddy.map_rows(
        &x,
        dy.dims(),
        #[inline(always)]
        |row, x, ddy| {
            let (a, b) = x.split_at(half);
            let (dda, ddb) = ddx.row(row).split_at(half);
            for (i, ddy) in ddy.iter_mut().enumerate() {
                let silu = Silu::at(a[i].widen());
                *ddy = T::narrow(dda[i].widen() * b[i].widen() * silu.slope + ddb[i].widen() * silu.value);
            }
        },
    )
}

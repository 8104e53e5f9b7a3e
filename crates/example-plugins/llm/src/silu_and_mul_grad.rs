//! `SiluAndMulGrad`. It has a gradient of its own, from which forward mode for `SiluAndMul` follows too.

use std::iter::zip;

use opdock_plugin_api::prelude::*;

use crate::shapes::expect;
use crate::silu_and_mul::shape_of_y;
use crate::{ANY_FLOAT, cpu_kernel};

pub(crate) fn register(plugin: &mut Plugin) -> Result<()> {
    plugin
        .op("SiluAndMulGrad")
        .doc("The gradient of SiluAndMul's x, given the gradient dy of its output.")
        .input("x: T")
        .input("dy: T")
        .output("dx: T")
        .attr(ANY_FLOAT)
        .shape(|context| {
            shape_of_dy(context)?;
            Ok(vec![context.input("x")?])
        })
        .gradient("SiluAndMulGradGrad", &["x", "dy", "grad(dx)"], &["x", "dy"])
        .tangent("SiluAndMulGradTangent", &["x", "dy", "tangent(x)", "tangent(dy)"], &["dx"])
        .batch(&[("x", 1), ("dy", 1)]);
    for_types!(T in [f16, bf16, f32, f64] {
        plugin.kernel(cpu_kernel::<T>("SiluAndMulGrad").compute(silu_and_mul_grad::<T>))?
    });
    Ok(())
}

pub(crate) fn shape_of_dy(context: &ShapeContext) -> Result<Shape> {
    expect(context, "dy", &shape_of_y(context)?, "x with half of its last axis")
}

fn silu_and_mul_grad<T: Float>(x: Input<T>, dy: Input<T>, dx: Output<T>) -> Result<()> {
    dx.map_rows(
        &x,
        x.dims(),
        #[inline(always)]
        |row, x, dx| {
            let dy = dy.row(row);
            let (a, b) = x.split_at(dy.len());
            let (da, db) = dx.repeat(T::default(), x.len()).split_at_mut(dy.len());
            for (((da, db), (a, b)), dy) in zip(da, db).zip(zip(a, b)).zip(dy) {
                let silu = Silu::at(a.widen());
                *da = T::narrow(dy.widen() * b.widen() * silu.slope);
                *db = T::narrow(dy.widen() * silu.value);
            }
        },
    )
}

/// `silu` and its first two derivatives at one point. The compiler drops those that a kernel does not use.
pub(crate) struct Silu<S> {
    pub(crate) value: S,
    pub(crate) slope: S,
    pub(crate) curvature: S,
}

impl<S: Real> Silu<S> {
    #[inline(always)]
    pub(crate) fn at(a: S) -> Silu<S> {
        let sigmoid = math::sigmoid(a);
        let rest = S::from_f64(1.0) - sigmoid;
        Silu {
            value: a * sigmoid,
            slope: sigmoid + a * sigmoid * rest,
            curvature: sigmoid * rest * (S::from_f64(2.0) + a * (rest - sigmoid)),
        }
    }
}

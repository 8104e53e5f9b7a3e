//! `RmsNormGrad`: two outputs, scratch memory, and a sum whose result does not depend on the number of threads.

use std::iter::zip;

use opdock_plugin_api::kernel::Workers;
use opdock_plugin_api::prelude::*;

use crate::rms_norm::{inverse_rms, merge_shapes, read_epsilon, row_width};

pub(crate) fn register(plugin: &mut Plugin) -> Result<()> {
    plugin
        .op("RmsNormGrad")
        .doc("The gradients of RmsNorm's x and weight, given the gradient dy of its output.")
        .input("x: T")
        .input("weight: T")
        .input("dy: T")
        .output("dx: T")
        .output("dweight: T")
        .attr("T: {half, bfloat16, float, double}")
        .attr("epsilon: float = 1e-6")
        .shape(|context| {
            let (x, dy) = (context.input("x")?, context.input("dy")?);
            let x = x.merge(&dy).map_err(|_| misfit(&x, &dy))?;
            let (dx, dweight) = merge_shapes(&x, &context.input("weight")?)?;
            Ok(vec![dx, dweight])
        });
    for_types!(T in [f16, bf16, f32, f64] {
        let kernel = KernelBuilder::new("RmsNormGrad", Device::CPU).for_type::<T>("T").checks_shapes();
        plugin.kernel(kernel.create(read_epsilon::<T>).compute(rms_norm_grad::<T>))?
    });
    Ok(())
}

fn rms_norm_grad<T: Float>(
    &epsilon: &T::Wide,
    context: Context,
    x: Input<T>,
    weight: Input<T>,
    dy: Input<T>,
    dx: Output<T>,
    dweight: Output<T>,
) -> Result<()> {
    let (dims, width) = (x.dims(), row_width(x.dims(), weight.dims())?);
    if dy.dims() != dims {
        return Err(misfit(&dims.into(), &dy.dims().into()));
    }
    if x.is_empty() {
        dx.copy_from(dims, &[])?;
        return dweight.fill(&[width], T::default()).map(drop);
    }
    let (x, weight, dy, workers) = (&x[..], &weight[..], &dy[..], context.workers());
    let row = |index: usize| index * width..(index + 1) * width;

    let scales = context.scratch::<T::Wide>(x.len() / width)?;
    workers.parallel_rows(scales, 1, Workers::GRAIN.div_ceil(width), |first, scales| {
        simd::dispatch(
            #[inline(always)]
            || {
                for (index, scale) in zip(first.., scales) {
                    *scale = inverse_rms(&x[row(index)], epsilon);
                }
            },
        );
        Ok(())
    })?;

    dx.write_rows(dims, width, |rows, dx| {
        let mut weighted = Vec::with_capacity(width);
        simd::dispatch(
            #[inline(always)]
            || {
                for index in rows {
                    weighted.clear();
                    weighted.extend(zip(&dy[row(index)], weight).map(|(dy, w)| dy.widen() * w.widen()));
                    write_dx(&x[row(index)], &weighted, scales[index], dx);
                }
            },
        );
        Ok(())
    })?;

    // A thread takes whole columns, so each sum has one order. There may be millions of rows, so it is kept in f64.
    let sums = context.scratch::<f64>(width)?;
    workers.parallel_rows(sums, 1, Workers::GRAIN.div_ceil(scales.len()).max(256), |first, sums| {
        simd::dispatch(
            #[inline(always)]
            || {
                for (index, &scale) in scales.iter().enumerate() {
                    for (sum, (x, dy)) in zip(&mut *sums, zip(&x[row(index)][first..], &dy[row(index)][first..])) {
                        *sum += (x.widen() * scale * dy.widen()).to_f64();
                    }
                }
            },
        );
        Ok(())
    })?;
    let round = |dweight: &mut Sink<T>| {
        dweight.extend(sums.iter().map(|&sum| T::narrow(T::Wide::from_f64(sum))));
        Ok(())
    };
    dweight.write(&[width], round).map(drop)
}

/// With `g = dy * weight` and the normalised row `n = x * scale`, `dx = scale * (g - n * mean(g * n))`.
#[inline(always)]
fn write_dx<T: Float>(x: &[T], g: &[T::Wide], scale: T::Wide, dx: &mut Sink<T>) {
    let mean = simd::sum_pairs(g, x, |g, x| g * (x.widen() * scale)) / T::Wide::from_f64(x.len() as f64);
    dx.extend(zip(g, x).map(|(&g, x)| T::narrow(scale * (g - x.widen() * scale * mean))));
}

#[cold]
fn misfit(x: &Shape, dy: &Shape) -> Error {
    Error::invalid_argument(format!("dy must have the shape of x, but x is {x} and dy is {dy}"))
}

//! Ops that normalise each row: `Softmax`, `LogSoftmax` and `LayerNorm`. A row is read from memory once, and its other
//! passes find it in the cache.

use std::slice::ChunksExact;

use opdock_plugin_api::math::Functions;
use opdock_plugin_api::prelude::*;
use opdock_plugin_api::with_fusion;

use super::Number;
use super::number::Ranked;
use crate::declare::{FLOAT, cpu_for, one, op};

pub(super) fn register(plugin: &mut Plugin) -> Result<()> {
    let logits = |context: &ShapeContext| context.input("logits").and_then(|shape| check_axis(&shape).map(|()| shape));
    op(plugin, "Softmax(logits: T) -> softmax: T", &[FLOAT], "Computes exp(x) / sum(exp(x)) over the last axis.")
        .shape(one(logits));
    plugin.kernel(cpu_for("Softmax", dtypes!(floats)).compute(
        |x: AnyInput, y: AnyOutput| with_fusion!(F => by_type!(x.dtype(), T in floats => softmax::<F, T>(x.typed()?, y.typed()))),
    ))?;

    op(plugin, "LogSoftmax(logits: T) -> logsoftmax: T", &[FLOAT], "Computes x - log(sum(exp(x))) over the last axis.")
        .shape(one(logits));
    plugin.kernel(cpu_for("LogSoftmax", dtypes!(floats)).compute(
        |x: AnyInput, y: AnyOutput| with_fusion!(F => by_type!(x.dtype(), T in floats => log_softmax::<F, T>(x.typed()?, y.typed()))),
    ))?;

    let doc = "Computes (x - mean) / sqrt(variance + epsilon) * weight + bias over the last axis.";
    op(plugin, "LayerNorm(x: T, weight: T, bias: T) -> y: T", &[FLOAT, "epsilon: float = 1e-5"], doc)
        .shape(one(|context| normalized(&context.input("x")?, &context.input("weight")?, &context.input("bias")?)));
    let kernel = cpu_for("LayerNorm", dtypes!(floats)).create(|attrs| {
        let epsilon: f64 = attrs.get("epsilon")?;
        ensure!(epsilon >= 0.0, "epsilon must be at least 0, but it is {epsilon}");
        Ok(epsilon)
    });
    plugin.kernel(kernel.compute(|epsilon: &f64, x: AnyInput, weight: AnyInput, bias: AnyInput, y: AnyOutput| {
        normalized(&x.dims().into(), &weight.dims().into(), &bias.dims().into())?;
        by_type!(x.dtype(), T in floats => layer_norm::<T>(x.typed()?, weight.as_slice()?, bias.as_slice()?, *epsilon, y.typed()))
    }))
}

fn check_axis(shape: &Shape) -> Result<()> {
    ensure!(shape.rank() != Some(0), "the input must have at least one axis, but it is a scalar");
    Ok(())
}

fn normalized(x: &Shape, weight: &Shape, bias: &Shape) -> Result<Shape> {
    check_axis(x)?;
    let row = Shape::new([x.dims().and_then(|dims| *dims.last()?)]).merge(weight).and_then(|row| row.merge(bias));
    let misfit = |_| {
        Error::invalid_argument(format!(
            "weight and bias must be vectors as long as a row of {x}, but they are {weight} and {bias}"
        ))
    };
    let row = row.map_err(misfit)?.with_rank(1)?;
    Ok(x.dims().map_or_else(Shape::unknown, |dims| Shape::new([&dims[..dims.len() - 1], &row].concat())))
}

/// Gives `write`, which has to be marked `#[inline(always)]`, some of the rows at a time.
fn by_rows<T: Element>(x: Input<T>, y: Output<T>, write: impl Fn(ChunksExact<T>, &mut Sink<T>) + Sync) -> Result<()> {
    check_axis(&x.dims().into())?;
    let (values, width) = (&x[..], x.dims()[x.dims().len() - 1]);
    y.write_rows(x.dims(), width, |rows, y| {
        let rows = values[rows.start * width..rows.end * width].chunks_exact(width);
        let all = std::convert::identity(
            #[inline(always)]
            || write(rows, y),
        );
        // The copy for AVX-512 is worth its time to compile only for the usual type.
        if const { size_of::<T>() == 4 } {
            simd::dispatch_heavy(all)
        } else {
            simd::dispatch(all)
        }
        Ok(())
    })
}

/// A float whose sums are kept in the type that it is computed in.
trait Smooth: Float<Wide: Ranked> + Number<Sum = Self::Wide> {}

impl<T: Float<Wide: Ranked> + Number<Sum = T::Wide>> Smooth for T {}

#[inline(always)]
fn sum_of_exponentials<const F: bool, T: Smooth>(row: &[T], largest: T::Wide) -> T::Wide {
    simd::sum(
        row,
        #[inline(always)]
        |x| Functions::<F>::exp_of_negative(x.widen() - largest),
    )
}

fn softmax<const F: bool, T: Smooth>(x: Input<T>, y: Output<T>) -> Result<()> {
    by_rows(
        x,
        y,
        #[inline(always)]
        |mut rows, y| {
            let Some(mut row) = rows.next() else { return };
            let mut largest = T::largest(row);
            for next in rows {
                (largest, row) = (softmax_row::<F, T>(row, largest, next, y), next);
            }
            softmax_row::<F, T>(row, largest, row, y);
        },
    )
}

/// Writes the softmax of `row`, and finds the largest element of `next` on the way, so that waiting for that row to come
/// from memory overlaps with the exponentials. It may pass over a NaN, which spoils the row's sum anyway.
#[inline(always)]
fn softmax_row<const F: bool, T: Smooth>(row: &[T], largest: T::Wide, next: &[T], y: &mut Sink<T>) -> T::Wide {
    let (next, one, mut best) = (&next[..row.len()], T::Wide::from_f64(1.0), T::Wide::LOWEST_RANK);
    // An output of 16 bits cannot hold the exponentials until their sum is known, so it computes them twice.
    let is_narrow = T::DTYPE != T::Wide::DTYPE;
    let factor = if is_narrow { one / sum_of_exponentials::<F, T>(row, largest) } else { one };
    let results = y.extend_with(
        row.len(),
        #[inline(always)]
        |index| {
            best = best.max(next[index].widen().rank());
            T::narrow(Functions::<F>::exp_of_negative(row[index].widen() - largest) * factor)
        },
    );
    if !is_narrow {
        let factor = one / simd::sum(results, T::widen);
        results.iter_mut().for_each(|result| *result = T::narrow(result.widen() * factor));
    }
    Ranked::from_rank(best)
}

fn log_softmax<const F: bool, T: Smooth>(x: Input<T>, y: Output<T>) -> Result<()> {
    by_rows(
        x,
        y,
        #[inline(always)]
        |rows, y| {
            for row in rows {
                let largest = T::largest(row);
                let log = Functions::<F>::log(sum_of_exponentials::<F, T>(row, largest));
                y.extend(row.iter().map(|x| T::narrow(x.widen() - largest - log)));
            }
        },
    )
}

fn layer_norm<T: Smooth>(x: Input<T>, weight: &[T], bias: &[T], epsilon: f64, y: Output<T>) -> Result<()> {
    let [one, count, epsilon] = [1.0, weight.len() as f64, epsilon].map(T::Wide::from_f64);
    by_rows(
        x,
        y,
        #[inline(always)]
        |rows, y| {
            for row in rows {
                // The variance comes from the differences, because the mean of the squares would cancel.
                let mean = simd::sum(row, T::widen) / count;
                let scale =
                    one / (simd::sum(row, |x| (x.widen() - mean) * (x.widen() - mean)) / count + epsilon).sqrt();
                let terms = row.iter().zip(weight).zip(bias);
                y.extend(
                    terms.map(|((x, weight), bias)| {
                        T::narrow((x.widen() - mean) * scale * weight.widen() + bias.widen())
                    }),
                );
            }
        },
    )
}

//! Reduces the middle axis of a tensor of three, as a tree.
//!
//! Each pass combines short runs along the axis and leaves a shorter axis for the next. The tree depends on the shape
//! alone, so the result is the same for any number of threads, and the error of a sum grows as in pairwise summation.

use opdock_plugin_api::kernel::Workers;
use opdock_plugin_api::prelude::*;

use super::Number;

/// How many neighbours in memory one pass combines, which it does as a tree too.
const RUN: usize = 1 << 14;
/// How many rows one pass combines, four at a time.
const ROWS: usize = 32;

pub(super) trait Operation {
    fn combine<T: Number>(a: T, b: T) -> T;

    /// Combines values, of which there is at least one.
    #[inline(always)]
    fn fold<T: Number>(values: &[T]) -> T::Sum {
        let (blocks, rest) = values.as_chunks::<16>();
        let mut lanes = blocks.first().map(|first| first.map(T::convert::<T::Sum>));
        if let Some(lanes) = &mut lanes {
            for block in &blocks[1..] {
                lanes.iter_mut().zip(block).for_each(|(lane, value)| *lane = Self::combine(*lane, value.convert()));
            }
        }
        lanes
            .into_iter()
            .flatten()
            .chain(rest.iter().map(|value| value.convert()))
            .reduce(Self::combine)
            .unwrap_or_default()
    }
}

pub(super) struct Add;
pub(super) struct Mul;
pub(super) struct Min;
pub(super) struct Max;

impl Operation for Add {
    #[inline(always)]
    fn combine<T: Number>(a: T, b: T) -> T {
        a.add(b)
    }

    #[inline(always)]
    fn fold<T: Number>(values: &[T]) -> T::Sum {
        T::total(values)
    }
}

impl Operation for Mul {
    #[inline(always)]
    fn combine<T: Number>(a: T, b: T) -> T {
        a.mul(b)
    }
}

impl Operation for Min {
    #[inline(always)]
    fn combine<T: Number>(a: T, b: T) -> T {
        a.minimum(b)
    }
}

impl Operation for Max {
    #[inline(always)]
    fn combine<T: Number>(a: T, b: T) -> T {
        a.maximum(b)
    }

    #[inline(always)]
    fn fold<T: Number>(values: &[T]) -> T::Sum {
        T::largest(values)
    }
}

/// Reduces `values`, which are not empty and whose last two dims are `size` and `inner`, into scratch memory.
pub(super) fn reduce<'c, O: Operation, T: Number>(
    context: Context<'c>,
    values: &[T],
    size: usize,
    inner: usize,
) -> Result<&'c [T::Sum]> {
    let step = if inner == 1 { RUN } else { ROWS };
    let (shorter, outer) = (size.div_ceil(step), values.len() / (size * inner));
    let partial = context.scratch::<T::Sum>(outer * shorter * inner)?;
    let grain = Workers::GRAIN.div_ceil(step.min(size) * inner);
    context.workers().parallel_rows(partial, inner, grain, |first, targets| {
        let (mut block, mut run) = (first / shorter, first % shorter);
        simd::dispatch(
            #[inline(always)]
            || {
                for target in targets.chunks_exact_mut(inner) {
                    let rows = &values[(block * size + run * step) * inner..][..step.min(size - run * step) * inner];
                    match target {
                        [only] => *only = O::fold(rows),
                        _ => fold_rows::<O, T>(rows, target),
                    }
                    (block, run) = if run + 1 == shorter { (block + 1, 0) } else { (block, run + 1) };
                }
            },
        );
        Ok(())
    })?;
    if shorter == 1 { Ok(partial) } else { reduce::<O, T::Sum>(context, partial, shorter, inner) }
}

/// Combines rows as long as `target`, of which there is at least one.
#[inline(always)]
fn fold_rows<O: Operation, T: Number>(rows: &[T], target: &mut [T::Sum]) {
    let width = target.len();
    let (first, mut rest) = rows.split_at(width);
    for (total, value) in target.iter_mut().zip(first) {
        *total = value.convert();
    }
    while let Some(four) = rest.split_off(..4 * width) {
        let (a, b, c, d) =
            (&four[..width], &four[width..][..width], &four[2 * width..][..width], &four[3 * width..][..width]);
        for column in 0..width {
            let (left, right) = (
                O::combine(a[column].convert(), b[column].convert()),
                O::combine(c[column].convert(), d[column].convert()),
            );
            target[column] = O::combine(target[column], O::combine(left, right));
        }
    }
    for row in rest.chunks_exact(width) {
        for (total, value) in target.iter_mut().zip(row) {
            *total = O::combine(*total, value.convert());
        }
    }
}

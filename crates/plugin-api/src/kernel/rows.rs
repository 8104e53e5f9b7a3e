//! Dense tensors as rows along their last axis.

use std::mem::MaybeUninit;

use super::{Input, InputMut, Output, Sink, Workers};
use crate::{Element, Result, element_count, ensure, simd};

impl<T: Element> Input<'_, T> {
    /// The size of the last dimension; 1 at rank 0.
    #[inline]
    pub fn row_len(&self) -> usize {
        self.dims().last().copied().unwrap_or(1)
    }

    /// The product of the other dimensions.
    #[inline]
    pub fn row_count(&self) -> usize {
        self.dims().iter().rev().skip(1).product()
    }

    /// A run along the last axis. Rows count in row-major order.
    ///
    /// # Panics
    /// If its elements would lie past the end.
    #[inline]
    pub fn row(&self, row: usize) -> &[T] {
        &self[row.saturating_mul(self.row_len())..][..self.row_len()]
    }
}

impl<T> InputMut<'_, T> {
    /// The size of the last dimension; 1 at rank 0.
    #[inline]
    pub fn row_len(&self) -> usize {
        self.dims().last().copied().unwrap_or(1)
    }
}

impl<T: Element> Output<'_, T> {
    /// Computes an equal share of the output from each row of `x`: with vector instructions, and on the host's threads if
    /// either is large.
    ///
    /// `function` gets the row's number and the row, and writes its share from front to back. It is not called if the
    /// output is empty. A long function is vectorised only if it is marked `#[inline(always)]`.
    ///
    /// ```
    /// # use opdock_plugin_api::prelude::*;
    /// fn row_sums<T: Float>(x: Input<T>, sums: Output<T>) -> Result<()> {
    ///     sums.map_rows(&x, &[x.row_count()], |_, x, sums| sums.push(T::narrow(simd::sum(x, T::widen))))
    /// }
    /// ```
    #[inline(always)]
    pub fn map_rows<U: Element>(
        self,
        x: &Input<U>,
        dims: &[usize],
        function: impl Fn(usize, &[U], &mut Sink<T>) + Sync,
    ) -> Result<()> {
        let (len, rows, workers) = (element_count(dims)?, x.row_count(), self.any.frame.workers());
        ensure!(len.is_multiple_of(rows), "an output of shape {dims:?} has no equal share for each of {rows} rows");
        let share = len.checked_div(rows).unwrap_or(0).max(1);
        let part = |first: usize, slots: &mut [MaybeUninit<T>]| {
            simd::dispatch(
                #[inline(always)]
                || {
                    for (row, slots) in (first..).zip(slots.chunks_mut(share)) {
                        Sink::run(
                            slots,
                            #[inline(always)]
                            |sink| {
                                function(row, x.row(row), sink);
                                Ok(())
                            },
                        )?;
                    }
                    Ok(())
                },
            )
        };
        let grain = Workers::GRAIN.div_ceil(share.max(x.row_len()));
        self.initialize(dims, |slots| workers.parallel_rows(slots, share, grain, part)).map(drop)
    }
}

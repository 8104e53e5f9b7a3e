//! The right matrix of a product, in the order in which the kernels read it.
//!
//! Its rows are cut into layers, and a layer's columns into panels as wide as a tile. A panel is contiguous, and follows the
//! one that is used before it. The last panel of a layer is as few vectors wide as it can be, and padded with zeros.

#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::ops::Range;

use opdock_plugin_api::element_count;
use opdock_plugin_api::kernel::Workers;
use opdock_plugin_api::prelude::*;

use super::Matrix;
use super::tile::Kernels;
use super::vector::{Accumulator, prefetch};
use crate::math::Number;

/// The most rows in a layer.
const LAYER: usize = 384;
/// How many rows are packed side by side.
const BAND: usize = 8;

/// The rows in each layer but the last, of a matrix with this many. They are about equal.
pub(super) fn layer_height(height: usize) -> usize {
    height.div_ceil(height.div_ceil(LAYER).max(1)).max(1)
}

/// Some columns of a packed matrix.
#[derive(Clone, Copy)]
pub(crate) struct Packed<'a, T> {
    values: &'a [T],
    pub(super) height: usize,
    /// All the columns, with their padding.
    padded_width: usize,
    first: usize,
    pub(super) width: usize,
}

/// Whole panels of one layer, or a part of one panel.
pub(super) struct Panels<'a, T> {
    /// From the start of the first panel on.
    pub(super) values: &'a [T],
    /// From one row of a panel to the next.
    pub(super) step: usize,
    /// From one panel to the next.
    pub(super) next: usize,
    /// The columns before the wanted ones.
    pub(super) skip: usize,
    pub(super) width: usize,
}

impl<'a, T: Accumulator> Packed<'a, T> {
    /// The shape of the tensor that holds a packed matrix of this size.
    pub(crate) fn dims(height: usize, width: usize) -> [usize; 2] {
        [height, width.next_multiple_of(Kernels::<T>::best().lanes)]
    }

    /// `values` is what [`pack`](Self::pack) made of a matrix of this size.
    pub(crate) fn new(values: &'a [T], height: usize, width: usize) -> Result<Packed<'a, T>> {
        Packed::for_kernels(Kernels::best(), values, height, width)
    }

    /// Packs a matrix, with each column times its element of `scale`. `target` has the size of [`dims`](Self::dims).
    pub(crate) fn pack<'t>(
        workers: Workers,
        matrix: Matrix<T>,
        scale: Option<&[T]>,
        target: &'t mut [MaybeUninit<T>],
    ) -> Result<&'t mut [T]> {
        let (kernels, height, [_, width]) = (Kernels::best(), matrix.height(), Self::dims(0, matrix.width()));
        assert_eq!(target.len(), height * width, "the target has another size");
        let (rows, len) = (layer_height(height), layer_height(height) * width);
        workers.parallel_rows(target, len, Workers::GRAIN.div_ceil(len.max(1)), |first, layers| {
            for (index, layer) in (first..).zip(layers.chunks_mut(len)) {
                pack_layer(kernels, matrix.rows(index * rows..height.min((index + 1) * rows)), scale, layer);
            }
            Ok(())
        })?;
        // SAFETY: the layers make up the target, and each has been written in full.
        Ok(unsafe { target.assume_init_mut() })
    }
}

impl<'a, T: Number> Packed<'a, T> {
    pub(super) fn for_kernels(kernels: &Kernels<T>, values: &'a [T], height: usize, width: usize) -> Result<Self> {
        let padded_width = width.next_multiple_of(kernels.lanes);
        ensure!(
            element_count(&[height, padded_width])? == values.len(),
            "{} elements are not a matrix of {height} by {width} as it is packed for this processor",
            values.len()
        );
        Ok(Packed { values, height, padded_width, first: 0, width })
    }

    /// `values` is what [`pack_layer`] made of a matrix of this size.
    pub(super) fn one_layer(values: &'a [T], height: usize, width: usize) -> Packed<'a, T> {
        Packed { values, height, padded_width: values.len() / height, first: 0, width }
    }

    pub(super) fn columns(self, columns: Range<usize>) -> Packed<'a, T> {
        assert!(columns.end <= self.width, "the matrix has fewer columns");
        Packed { first: self.first + columns.start, width: columns.len(), ..self }
    }

    /// As many of the first columns as one kernel takes, in the layer that has these rows.
    pub(super) fn panels(&self, kernels: &Kernels<T>, rows: Range<usize>) -> Panels<'a, T> {
        let (skip, panel) = (self.first % kernels.panel, kernels.panel);
        let start = self.first - skip;
        let width = match self.width / panel {
            whole @ 1.. if skip == 0 => whole * panel,
            _ => self.width.min(panel - skip),
        };
        let values = &self.values[rows.start * self.padded_width + start * rows.len()..];
        Panels { values, step: panel.min(self.padded_width - start), next: panel * rows.len(), skip, width }
    }
}

/// Packs a matrix that is not empty as one layer, at the start of `target`.
pub(super) fn pack_layer<'t, T: Number>(
    kernels: &Kernels<T>,
    matrix: Matrix<T>,
    scale: Option<&[T]>,
    target: &'t mut [MaybeUninit<T>],
) -> &'t mut [T] {
    let (height, width) = (matrix.height(), matrix.width());
    let target = &mut target[..height * width.next_multiple_of(kernels.lanes)];
    let by_rows = matrix.by_rows().map_or(0, |_| width / kernels.panel * kernels.panel);
    simd::dispatch(
        #[inline(always)]
        || {
            if let Some((values, stride)) = matrix.by_rows() {
                // Whole panels are copied a few rows at a time, so that the source is read along those.
                for band in (0..height).step_by(BAND).map(|first| first..height.min(first + BAND)) {
                    for first in (0..by_rows).step_by(kernels.panel) {
                        let part = &mut target[first * height + band.start * kernels.panel..];
                        for (index, row) in band.clone().enumerate() {
                            let source = &values[row * stride + first..];
                            prefetch(source.as_ptr().wrapping_add(BAND * stride).cast());
                            copy_scaled(
                                &source[..kernels.panel],
                                scale.map(|scale| &scale[first..]),
                                &mut part[index * kernels.panel..],
                            );
                        }
                    }
                }
            }
            for first in (by_rows..width).step_by(kernels.panel) {
                let columns = first..width.min(first + kernels.panel);
                let step = columns.len().next_multiple_of(kernels.lanes);
                let panel = &mut target[first * height..][..height * step];
                matrix.columns(columns.clone()).copy_to(panel, step);
                let Some(scale) = scale.map(|scale| &scale[columns]) else { continue };
                // SAFETY: the copy has written all of the panel.
                for row in unsafe { panel.assume_init_mut() }.chunks_exact_mut(step) {
                    row.iter_mut().zip(scale).for_each(|(value, scale)| *value = value.mul(*scale));
                }
            }
        },
    );
    // SAFETY: the panels make up the target.
    unsafe { target.assume_init_mut() }
}

/// Copies a row of a full panel to the start of `target`.
#[inline(always)]
fn copy_scaled<T: Number>(row: &[T], scale: Option<&[T]>, target: &mut [MaybeUninit<T>]) {
    #[inline(always)]
    fn copy<T: Number, const N: usize>(row: &[T], scale: Option<&[T]>, target: &mut [MaybeUninit<T>]) {
        let (row, scale) = (&row[..N], scale.map(|scale| &scale[..N]));
        let values: [T; N] = std::array::from_fn(|lane| scale.map_or(row[lane], |scale| row[lane].mul(scale[lane])));
        target[..N].write_copy_of_slice(&values);
    }
    // Copies of a constant length need no call.
    let whole = row.len() / 16 * 16;
    for at in (0..whole).step_by(16) {
        copy::<T, 16>(&row[at..], scale.map(|scale| &scale[at..]), &mut target[at..]);
    }
    for at in (whole..row.len()).step_by(2) {
        copy::<T, 2>(&row[at..], scale.map(|scale| &scale[at..]), &mut target[at..]);
    }
}

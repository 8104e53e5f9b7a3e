//! Inputs in any layout, as rows along their last axis.
//!
//! The memory between the elements may be another argument's, so no slice here is ever longer than a dense row.

#![allow(unsafe_code)]

use std::borrow::Cow;
use std::ops::Deref;
use std::slice;

use super::{AnyInput, Workers};
use crate::boundary::array;
use crate::tensor::check_bools;
use crate::{DType, Element, Result};

/// A `strided` input of numbers in host memory. A row is a run along the last axis, and rows count in row-major order.
///
/// ```
/// # use opdock_plugin_api::prelude::*;
/// fn row_sums(x: Strided<f32>, sums: Output<f32>) -> Result<()> {
///     sums.write_rows(&[x.row_count()], 1, |rows, sums| {
///         sums.extend(rows.map(|row| x.row(row).iter().sum()));
///         Ok(())
///     })
/// }
/// ```
pub struct Strided<'a, T> {
    first: *mut T,
    dims: &'a [usize],
    /// `None` if it is dense, or has no elements.
    strides: Option<&'a [isize]>,
    row_count: usize,
}

// SAFETY: a shared reference only reads the elements.
unsafe impl<T: Sync> Sync for Strided<'_, T> {}

impl<'a> AnyInput<'a> {
    /// The same input with its type known, in any layout. Fails for another type, and off the CPU.
    pub fn strided<T: Element>(self) -> Result<Strided<'a, T>> {
        let view = self.view;
        view.expect(T::DTYPE)?;
        let strided = Strided::<T> {
            first: if view.is_empty() { std::ptr::dangling_mut() } else { view.as_ptr().cast_mut().cast() },
            dims: view.dims(),
            strides: view.strides().filter(|_| !view.is_empty()),
            row_count: view.dims().iter().rev().skip(1).product(),
        };
        if T::DTYPE == DType::BOOL && !view.is_empty() {
            let mut places = (0..strided.row_count).flat_map(|row| strided.places(row));
            // SAFETY: each place is an element, which is read as a byte since it may be no valid `bool`.
            places.try_for_each(|place| check_bools(unsafe { array(place.cast(), 1) }))?;
        }
        Ok(strided)
    }

    /// [`strided`](Self::strided) for a `mut` input.
    pub fn strided_mut<T: Element>(self) -> Result<StridedMut<'a, T>> {
        self.frame.check_mut(self.index)?;
        Ok(StridedMut { workers: self.frame.workers(), rows: self.strided()? })
    }
}

impl<'a, T: Element> Strided<'a, T> {
    /// The size of each dimension.
    #[inline]
    pub fn dims(&self) -> &'a [usize] {
        self.dims
    }

    /// The size of the last dimension; 1 at rank 0.
    #[inline]
    pub fn row_len(&self) -> usize {
        self.dims.last().copied().unwrap_or(1)
    }

    /// The product of the other dimensions.
    #[inline]
    pub fn row_count(&self) -> usize {
        self.row_count
    }

    /// A row: where it lies if the last axis is dense, and else a copy.
    ///
    /// # Panics
    /// If there is no such row.
    #[inline]
    pub fn row(&self, row: usize) -> Cow<'_, [T]> {
        // SAFETY: the row's elements are valid, and change only through a `StridedMut` that is borrowed mutably.
        unsafe {
            if self.step() == 1 {
                Cow::Borrowed(slice::from_raw_parts(self.start(row), self.row_len()))
            } else {
                Cow::Owned(self.places(row).map(|place| place.read()).collect())
            }
        }
    }

    /// The distance between the elements of a row.
    #[inline]
    fn step(&self) -> isize {
        self.strides.and_then(<[_]>::last).filter(|_| self.row_len() > 1).copied().unwrap_or(1)
    }

    #[inline]
    fn start(&self, row: usize) -> *mut T {
        assert!(row < self.row_count, "there is no row {row} among {}", self.row_count);
        let Some(strides) = self.strides else { return self.first.wrapping_add(row * self.row_len()) };
        let (mut rest, mut offset) = (row, 0);
        // The outermost axis needs no division.
        for axis in (1..self.dims.len().saturating_sub(1)).rev() {
            offset += (rest % self.dims[axis]) as isize * strides[axis];
            rest /= self.dims[axis];
        }
        self.first.wrapping_offset(offset + rest as isize * strides.first().unwrap_or(&0))
    }

    #[inline]
    fn places(&self, row: usize) -> impl Iterator<Item = *mut T> {
        let (start, step) = (self.start(row), self.step());
        (0..self.row_len() as isize).map(move |column| start.wrapping_offset(column * step))
    }

    /// # Safety
    /// The input is `mut`, and nothing else uses this row meanwhile.
    #[inline(always)]
    unsafe fn update<R>(&self, row: usize, update: impl FnOnce(&mut [T]) -> R) -> R {
        let mut copy = (self.step() != 1).then(|| self.row(row).into_owned());
        // SAFETY: the caller has the row to itself, and no element of a `mut` input is in two rows or another argument.
        unsafe {
            let result = update(match &mut copy {
                Some(copy) => copy,
                None => slice::from_raw_parts_mut(self.start(row), self.row_len()),
            });
            if let Some(copy) = copy {
                self.places(row).zip(copy).for_each(|(place, value)| place.write(value));
            }
            result
        }
    }
}

/// A `mut strided` input of numbers in host memory. It dereferences to a [`Strided`], which reads it.
///
/// Each row is changed where it lies if the last axis is dense, and else in a copy that is written back.
pub struct StridedMut<'a, T> {
    rows: Strided<'a, T>,
    workers: Workers<'a>,
}

impl<T: Element> StridedMut<'_, T> {
    /// Lets `update` change one row.
    ///
    /// # Panics
    /// If there is no such row.
    #[inline(always)]
    pub fn update_row<R>(&mut self, row: usize, update: impl FnOnce(&mut [T]) -> R) -> R {
        // SAFETY: the input is `mut`, and all of it is borrowed.
        unsafe { self.rows.update(row, update) }
    }

    /// Lets `update` change each row, given its number: with vector instructions, and on the host's threads if the input
    /// is large. It is not called if the input is empty.
    ///
    /// A long function is vectorised only if it is marked `#[inline(always)]`.
    #[inline(always)]
    pub fn update_rows(&mut self, update: impl Fn(usize, &mut [T]) + Sync) -> Result<()> {
        let rows = &self.rows;
        let count = if rows.row_len() == 0 { 0 } else { rows.row_count };
        self.workers.parallel_for(count, Workers::GRAIN.div_ceil(rows.row_len().max(1)), |part| {
            crate::simd::dispatch(
                #[inline(always)]
                || {
                    for row in part {
                        // SAFETY: the input is `mut` and all of it is borrowed, and each row is in one task's range.
                        unsafe {
                            rows.update(
                                row,
                                #[inline(always)]
                                |values| update(row, values),
                            )
                        };
                    }
                },
            );
            Ok(())
        })
    }
}

impl<'a, T> Deref for StridedMut<'a, T> {
    type Target = Strided<'a, T>;

    #[inline]
    fn deref(&self) -> &Strided<'a, T> {
        &self.rows
    }
}

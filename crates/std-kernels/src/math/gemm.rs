//! One matrix product, on the host's threads. Floats go to the `gemm` crate, which chooses its instructions at run time.

#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::atomic::{AtomicPtr, Ordering};

use opdock_plugin_api::kernel::Workers;
use opdock_plugin_api::prelude::*;

use super::{Convert, Number};

/// About how many multiplications it takes to repay the waking of a thread.
pub(super) const GRAIN: usize = 1 << 20;
/// A thread's share of the columns is a multiple of this, so that no two threads write to one cache line.
const COLUMNS: usize = 16;

/// A matrix all of whose elements lie within `values`.
#[derive(Clone, Copy)]
pub(super) struct Matrix<'a, T> {
    values: &'a [T],
    height: usize,
    pub(super) width: usize,
    row_stride: usize,
    column_stride: usize,
}

impl<'a, T> Matrix<'a, T> {
    pub(super) fn new(values: &'a [T], height: usize, width: usize) -> Matrix<'a, T> {
        Matrix { values: &values[..height * width], height, width, row_stride: width, column_stride: 1 }
    }

    pub(super) fn transposed(self) -> Matrix<'a, T> {
        let Matrix { values, height, width, row_stride, column_stride } = self;
        Matrix { values, height: width, width: height, row_stride: column_stride, column_stride: row_stride }
    }
}

/// Writes the product of two matrices that are not empty.
pub(super) fn multiply<T: Number>(
    a: Matrix<T>,
    b: Matrix<T>,
    output: &mut [T],
    workers: Option<Workers>,
) -> Result<()> {
    let (height, width) = (a.height, b.width);
    assert!(a.width == b.height && output.len() == height * width, "the matrices do not fit");
    let parts = workers.map_or(1, |workers| workers.threads().min(output.len().saturating_mul(a.width) / GRAIN));
    let target = AtomicPtr::new(output.as_mut_ptr());
    // SAFETY: the blocks lie within the output, and no two overlap.
    let block = |rows, columns| unsafe { multiply_block(a, b, rows, columns, target.load(Ordering::Relaxed)) };
    let Some(workers) = workers.filter(|_| parts > 1) else {
        block(0..height, 0..width);
        return Ok(());
    };
    // Each thread reads all of one operand and a part of the other, so it is the larger one that is divided.
    let (len, unit) = if height > width { (height, 1) } else { (width, COLUMNS) };
    let share = len.div_ceil(parts).next_multiple_of(unit);
    workers.parallel_for(len.div_ceil(share), 1, |shares| {
        let part = shares.start * share..len.min(shares.end * share);
        if height > width {
            block(part, 0..width)
        } else {
            block(0..height, part)
        }
        Ok(())
    })
}

/// # Safety
/// `output` leads to a row-major matrix of the product's size, and nothing else uses this block of it, which is not empty.
unsafe fn multiply_block<T: Number>(
    a: Matrix<T>,
    b: Matrix<T>,
    rows: Range<usize>,
    columns: Range<usize>,
    output: *mut T,
) {
    let (depth, width) = (a.width, b.width);
    let (left, right) = (&a.values[rows.start * a.row_stride..], &b.values[columns.start * b.column_stride..]);
    if T::DTYPE == DType::F32 || T::DTYPE == DType::F64 {
        // SAFETY: each matrix has the elements that its strides reach, and the caller vouches for the output.
        return unsafe {
            gemm::gemm(
                rows.len(),
                columns.len(),
                depth,
                output.add(rows.start * width + columns.start),
                1,
                width as isize,
                false,
                left.as_ptr(),
                a.column_stride as isize,
                a.row_stride as isize,
                right.as_ptr(),
                b.column_stride as isize,
                b.row_stride as isize,
                T::default(),
                true.convert(),
                false,
                false,
                false,
                gemm::Parallelism::None,
            );
        };
    }
    for (index, row) in rows.enumerate() {
        // SAFETY: this is one row of the block.
        let totals = unsafe { std::slice::from_raw_parts_mut(output.add(row * width + columns.start), columns.len()) };
        totals.fill(T::default());
        for step in 0..depth {
            let (factor, terms) = (left[index * a.row_stride + step * a.column_stride], &right[step * b.row_stride..]);
            totals
                .iter_mut()
                .zip(terms.iter().step_by(b.column_stride))
                .for_each(|(total, term)| *total = total.add(factor.mul(*term)));
        }
    }
}

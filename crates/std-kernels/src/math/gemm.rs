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
    // For one row, `gemm` takes one row of `b` at a time, which leaves the memory idle for part of the time.
    let is_one_row = rows.len() == 1 && b.column_stride == 1 && columns.len() >= 4 * COLUMNS;
    if (T::DTYPE == DType::F32 || T::DTYPE == DType::F64) && !is_one_row {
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
        let factor = |step: usize| left[index * a.row_stride + step * a.column_stride];
        totals.fill(T::default());
        let grouped = if b.column_stride == 1 { depth / 4 * 4 } else { 0 };
        for step in (0..grouped).step_by(4) {
            add_four_rows(
                totals,
                [0, 1, 2, 3].map(|next| (factor(step + next), &right[(step + next) * b.row_stride..])),
            );
        }
        for (factor, terms) in (grouped..depth).map(|step| (factor(step), &right[step * b.row_stride..])) {
            let terms = terms.iter().step_by(b.column_stride);
            totals.iter_mut().zip(terms).for_each(|(total, term)| *total = total.add(factor.mul(*term)));
        }
    }
}

/// Adds four rows to `totals`, each times its factor.
fn add_four_rows<T: Number>(totals: &mut [T], [(p, a), (q, b), (r, c), (s, d)]: [(T, &[T]); 4]) {
    let terms = a.iter().zip(b).zip(c.iter().zip(d));
    simd::dispatch(
        #[inline(always)]
        || {
            for (total, ((a, b), (c, d))) in totals.iter_mut().zip(terms) {
                *total = total.add(p.mul(*a).add(q.mul(*b)).add(r.mul(*c).add(s.mul(*d))));
            }
        },
    );
}

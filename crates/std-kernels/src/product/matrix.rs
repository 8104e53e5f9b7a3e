//! A view of a matrix, by its strides.

use std::mem::MaybeUninit;
use std::ops::Range;

use opdock_plugin_api::Element;

/// A matrix all of whose elements lie within `values`. Its rows or its columns are contiguous.
#[derive(Clone, Copy)]
pub(crate) struct Matrix<'a, T> {
    values: &'a [T],
    height: usize,
    width: usize,
    row_stride: usize,
    column_stride: usize,
}

impl<'a, T: Element> Matrix<'a, T> {
    /// The matrix whose rows are at the start of `values`.
    pub(crate) fn new(values: &'a [T], height: usize, width: usize) -> Matrix<'a, T> {
        Matrix { values: &values[..height * width], height, width, row_stride: width, column_stride: 1 }
    }

    pub(crate) fn height(&self) -> usize {
        self.height
    }

    pub(crate) fn width(&self) -> usize {
        self.width
    }

    pub(crate) fn transposed(self) -> Matrix<'a, T> {
        let Matrix { values, height, width, row_stride, column_stride } = self;
        Matrix { values, height: width, width: height, row_stride: column_stride, column_stride: row_stride }
    }

    pub(crate) fn columns(self, columns: Range<usize>) -> Matrix<'a, T> {
        assert!(columns.end <= self.width, "the matrix has fewer columns");
        // A matrix with no elements may start anywhere.
        let values = self.values.get(columns.start * self.column_stride..).unwrap_or_default();
        Matrix { values, width: columns.len(), ..self }
    }

    pub(crate) fn rows(self, rows: Range<usize>) -> Matrix<'a, T> {
        self.transposed().columns(rows).transposed()
    }

    /// The elements from the first on, and the distance between rows, if each row is contiguous.
    pub(super) fn by_rows(&self) -> Option<(&'a [T], usize)> {
        (self.column_stride == 1 || self.width <= 1).then_some((self.values, self.row_stride))
    }

    /// Writes the rows to `target`, `stride` apart, and zeros between them.
    #[inline(always)]
    pub(super) fn copy_to(&self, target: &mut [MaybeUninit<T>], stride: usize) {
        let (target, zero) = (&mut target[..self.height * stride], MaybeUninit::new(T::default()));
        if stride > self.width {
            target.fill(zero);
        }
        if self.by_rows().is_some() {
            for (row, target) in target.chunks_exact_mut(stride).enumerate() {
                target[..self.width].write_copy_of_slice(&self.values[row * self.row_stride..][..self.width]);
            }
            return;
        }
        // Several columns at a time make use of every cache line that they touch, on both sides.
        const SIDE: usize = 8;
        let tiled_columns = self.width / SIDE * SIDE;
        let column = |column: usize| &self.values[column * self.column_stride..][..self.height];
        for first in (0..tiled_columns).step_by(SIDE) {
            let columns: [_; SIDE] = std::array::from_fn(|next| column(first + next));
            for (row, target) in target.chunks_exact_mut(stride).enumerate().take(self.height) {
                target[first..][..SIDE].write_copy_of_slice(&columns.map(|column| column[row]));
            }
        }
        for index in tiled_columns..self.width {
            for (value, target) in column(index).iter().zip(target.chunks_exact_mut(stride)) {
                target[index].write(*value);
            }
        }
    }
}

//! Strided views of a dense tensor: what broadcasting, slicing and transposing have in common.

use std::borrow::Cow;
use std::ops::Range;

use crate::kernel::Sink;
use crate::{Element, Error, Result};

/// Where each element of a view lies in a dense tensor. Positions in the view count in row-major order.
///
/// ```
/// # use opdock_plugin_api::{Layout, prelude::*};
/// fn transpose(x: Input<f32>, y: Output<f32>) -> Result<()> {
///     let &[height, width] = x.dims() else { return Err(Error::invalid_argument("x must be a matrix")) };
///     y.gather(&[width, height], &x, &Layout::new(0, [(width, 1), (height, width as isize)]))
/// }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    offset: usize,
    /// The size and stride of each axis but the last, once axes that continue one another are merged.
    outer: Vec<(usize, isize)>,
    last: (usize, isize),
}

impl Layout {
    /// A view whose first element is at `offset`, with the size and the stride, in elements, of each axis.
    pub fn new(offset: usize, axes: impl IntoIterator<Item = (usize, isize)>) -> Layout {
        let mut layout = Layout { offset, outer: Vec::new(), last: (1, 1) };
        for (size, stride) in axes.into_iter().filter(|axis| axis.0 != 1) {
            if layout.last.0 == 1 || stride.checked_mul(size as isize) == Some(layout.last.1) {
                layout.last = (layout.last.0.saturating_mul(size), stride);
            } else {
                layout.outer.push(std::mem::replace(&mut layout.last, (size, stride)));
            }
        }
        layout
    }

    /// The view of a tensor of dims `from` as one of dims `to`, to which `from` broadcasts.
    pub fn broadcast(from: &[usize], to: &[usize]) -> Layout {
        let added = to.len().saturating_sub(from.len());
        let stride = |axis: usize| match axis.checked_sub(added) {
            Some(own) if from[own] != 1 => from[own + 1..].iter().product::<usize>() as isize,
            _ => 0,
        };
        Layout::new(0, to.iter().enumerate().map(|(axis, size)| (*size, stride(axis))))
    }

    /// The size and stride of each axis, once those of size 1 are dropped and those that continue one another are merged.
    pub fn axes(&self) -> impl DoubleEndedIterator<Item = (usize, isize)> {
        self.outer.iter().copied().chain([self.last])
    }

    /// The index in the tensor of the element at a position in the view, which is not empty.
    pub fn index(&self, mut position: usize) -> usize {
        self.axes().rev().fold(self.offset, |index, (size, stride)| {
            let step = (position % size) as isize;
            position /= size;
            index.wrapping_add_signed(step.wrapping_mul(stride))
        })
    }

    /// Calls `visit` with the first index, the length and the stride of each run along the last axis, for some positions.
    #[inline]
    pub fn for_each_run(&self, positions: Range<usize>, mut visit: impl FnMut(usize, usize, isize)) {
        let ((width, stride), (height, row_stride)) = (self.last, self.outer.last().copied().unwrap_or((1, 0)));
        let mut position = positions.start;
        // Dividing is slow, so that happens once for all the runs along the second last axis.
        while position < positions.end {
            let (mut column, first_row) = (position % width, position / width % height);
            let mut row_start = self.index(position - column);
            for _ in first_row..height {
                let len = (width - column).min(positions.end - position);
                visit(row_start.wrapping_add_signed((column as isize).wrapping_mul(stride)), len, stride);
                (position, column, row_start) = (position + len, 0, row_start.wrapping_add_signed(row_stride));
                if position == positions.end {
                    return;
                }
            }
        }
    }

    /// Writes the elements at some positions of the view.
    pub fn gather<T: Element>(&self, values: &[T], positions: Range<usize>, sink: &mut Sink<T>) {
        self.for_each_run(positions, |start, len, stride| {
            match stride {
                0 => sink.repeat(values[start], len),
                1 => sink.extend_from_slice(&values[start..][..len]),
                _ => sink.extend((0..len as isize).map(|step| values[start.wrapping_add_signed(step * stride)])),
            };
        });
    }

    /// Fills `target` with the elements of the view from the position `first` on.
    pub fn copy_to<T: Element>(&self, values: &[T], first: usize, target: &mut [T]) {
        let positions = first..first + target.len();
        self.gather(values, positions, &mut Sink::over(target));
    }

    /// The indices of some positions, if they follow one another.
    #[inline]
    pub(crate) fn contiguous(&self, positions: &Range<usize>) -> Option<Range<usize>> {
        let start = match self.last {
            (_, 1) if self.outer.is_empty() => self.offset + positions.start,
            (width, 1) if positions.start % width + positions.len() <= width => self.index(positions.start),
            _ => return None,
        };
        Some(start..start + positions.len())
    }
}

/// The dims to which two tensors broadcast, by NumPy's rules.
#[inline]
pub fn broadcast_dims<'d>(a: &'d [usize], b: &'d [usize]) -> Result<Cow<'d, [usize]>> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut dims = Cow::Borrowed(long);
    for (axis, &size) in (long.len() - short.len()..).zip(short) {
        if size != long[axis] && size != 1 {
            if long[axis] != 1 {
                return Err(Error::invalid_argument(format!("the shapes {a:?} and {b:?} do not broadcast")));
            }
            dims.to_mut()[axis] = size;
        }
    }
    Ok(dims)
}

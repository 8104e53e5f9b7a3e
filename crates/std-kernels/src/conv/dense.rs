//! A convolution as one matrix product for each group. A row of the left matrix is the patch that the window covers for one
//! pixel of the output, and only a few rows exist at a time.

use std::ops::Range;

use opdock_plugin_api::kernel::Workers;
use opdock_plugin_api::prelude::*;

use super::window::Geometry;
use crate::product::{Accumulator, Finish, Left, Matrix, Product, Right, Stacking, Target};

/// Fills a target that is not empty. `filter` has a column for each output channel, and `depth` channels for each tap.
pub(super) fn convolve<'t, T: Accumulator>(
    workers: Workers,
    geometry: &Geometry,
    input: &[T],
    filter: Right<T>,
    depth: usize,
    finish: Finish<T>,
    target: Target<'t, T>,
) -> Result<&'t mut [T]> {
    let Geometry { batch, y, x, channels } = *geometry;
    let (groups, height) = ((channels / depth).max(1), batch * y.output * x.output);
    let width = filter.width() / groups;
    let patches = Patches { geometry, input, depth };
    let gather = |group, rows, steps, block: &mut [T]| patches.gather(group, rows, steps, block);
    let operands = |group: usize| {
        let left = if y.is_pointwise() && x.is_pointwise() && channels > 0 {
            Left::Matrix(Matrix::new(input, height, channels).columns(group * depth..(group + 1) * depth))
        } else {
            Left::Gathered(&gather)
        };
        (left, filter.columns(group * width..(group + 1) * width))
    };
    Product { count: groups, stacking: Stacking::SideBySide, height, operands: &operands, finish }.run(workers, target)
}

struct Patches<'a, T> {
    geometry: &'a Geometry,
    input: &'a [T],
    depth: usize,
}

impl<T: Element> Patches<'_, T> {
    /// Writes some columns of some rows of a group's matrix to `block`.
    fn gather(&self, group: usize, rows: Range<usize>, steps: Range<usize>, block: &mut [T]) {
        let Geometry { y, x, channels, .. } = *self.geometry;
        // A run is as many taps as lie next to each other in the input.
        let run_taps = if self.depth == channels && x.dilation == 1 { x.taps } else { 1 };
        let (run_len, mut step) = (run_taps * self.depth, steps.start);
        while step < steps.end {
            let (tap, within) = (step / run_len * run_taps, step % run_len);
            let (tap_y, tap_x, len) = (tap / x.taps, tap % x.taps, (run_len - within).min(steps.end - step));
            let mut row = rows.start;
            while row < rows.end {
                let (line, first) = (row / x.output, row % x.output);
                let count = (x.output - first).min(rows.end - row);
                let source = y.source_inside(line % y.output, tap_y);
                let line = source.map_or(&[][..], |source| self.geometry.line(self.input, line / y.output, source));
                let targets = block[(row - rows.start) * steps.len()..].chunks_exact_mut(steps.len());
                for (pixel, target) in (first..first + count).zip(targets) {
                    let start = x.source(pixel, tap_x).saturating_mul(channels as isize);
                    let start = start.saturating_add_unsigned(group * self.depth + within);
                    copy_padded(line, start, &mut target[step - steps.start..][..len]);
                }
                row += count;
            }
            step += len;
        }
    }
}

/// Fills `target` from `line` at `start`, as if there were zeros around the line.
#[inline(always)]
fn copy_padded<T: Element>(line: &[T], start: isize, target: &mut [T]) {
    let rest = line.get(start.max(0) as usize..).unwrap_or_default();
    if let (0.., Some(source)) = (start, rest.get(..target.len())) {
        return match source.len() {
            4..8 => copy_ends::<T, 4>(source, target),
            8..16 => copy_ends::<T, 8>(source, target),
            16..32 => copy_ends::<T, 16>(source, target),
            _ => target.copy_from_slice(source),
        };
    }
    let before = start.min(0).unsigned_abs().min(target.len());
    let len = rest.len().min(target.len() - before);
    target.fill(T::default());
    target[before..][..len].copy_from_slice(&rest[..len]);
}

/// Copies from `N` to `2 * N` elements with no call. A first layer, with its three channels, has many such runs.
#[inline(always)]
fn copy_ends<T: Copy, const N: usize>(source: &[T], target: &mut [T]) {
    let last = source.len() - N;
    target[..N].copy_from_slice(&source[..N]);
    target[last..][..N].copy_from_slice(&source[last..]);
}

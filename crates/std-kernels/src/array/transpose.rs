//! `Transpose`.

use opdock_plugin_api::Layout;
use opdock_plugin_api::prelude::*;

use super::runs::give_view;
use crate::declare::{ANY, moving, one, op};
use crate::index;

/// The side of the squares in which a matrix is turned. Their rows are whole cache lines of floats.
const TILE: usize = 16;

pub(super) fn register(plugin: &mut Plugin) -> Result<()> {
    let (attrs, doc) =
        ([ANY, "Tperm: {int32, int64} = DT_INT32"], "Permutes the axes: axis i of y is axis perm[i] of x.");
    op(plugin, "Transpose(x: T, perm: Tperm) -> y: T", &attrs, doc).shape(one(|context| {
        let x = context.input("x")?;
        let Some(perm) = context.value("perm") else { return Ok(index::of_rank(x.rank())) };
        let dims = x.with_rank(x.rank().unwrap_or(perm.len()))?;
        Ok(Shape::new(permutation(perm, dims.len())?.into_iter().map(|axis| dims[axis])))
    }));
    plugin.kernel(moving("Transpose").compute(transpose))
}

fn permutation(perm: &TensorView, rank: usize) -> Result<Vec<usize>> {
    let given = index::vector("perm", perm)?;
    ensure!(given.len() == rank, "perm must have {rank} axes, but it has {}", given.len());
    let axes = given.iter().map(|axis| index::axis(*axis, rank)).collect::<Result<Vec<_>>>()?;
    ensure!((0..rank).all(|axis| axes.contains(&axis)), "perm must have each axis once, but it is {given:?}");
    Ok(axes)
}

fn transpose(x: AnyInput, perm: AnyInput, y: AnyOutput) -> Result<()> {
    let (perm, strides) = (permutation(&perm, x.rank())?, index::strides(x.dims()));
    let dims: Vec<_> = perm.iter().map(|axis| x.dims()[*axis]).collect();
    let layout = Layout::new(0, perm.iter().map(|axis| (x.dims()[*axis], strides[*axis])));
    match layout.axes().collect::<Vec<_>>()[..] {
        [.., (height @ TILE.., 1), (width @ TILE.., stride)] if x.dtype().is_plain() => {
            let matrices = Matrices { layout: &layout, height, width, stride: stride as usize };
            by_type!(x.dtype(), T in plain => matrices.turn::<T>(x.as_slice()?, &dims, y.typed()))
        }
        _ => give_view(&x, &dims, &layout, y),
    }
}

/// A view made of matrices whose columns are contiguous in the input. Reading it row by row would use one element of
/// each cache line that it loads.
struct Matrices<'a> {
    layout: &'a Layout,
    height: usize,
    width: usize,
    /// From one column to the next.
    stride: usize,
}

impl Matrices<'_> {
    fn turn<T: Element>(&self, x: &[T], dims: &[usize], y: Output<T>) -> Result<()> {
        let Matrices { layout, height, width, stride } = *self;
        y.write_rows(dims, width, |mut rows, y| {
            while !rows.is_empty() {
                let count = TILE.min(rows.len()).min(height - rows.start % height);
                turn_band(&x[layout.index(rows.start * width)..], stride, y.repeat(T::default(), count * width), width);
                rows.start += count;
            }
            Ok(())
        })
    }
}

/// Fills up to `TILE` rows of `width` elements from the starts of `width` columns.
fn turn_band<T: Element>(columns: &[T], stride: usize, band: &mut [T], width: usize) {
    let count = band.len() / width;
    let tiled = if count == TILE { width / TILE * TILE } else { 0 };
    for first in (0..tiled).step_by(TILE) {
        let mut tile = [[T::default(); TILE]; TILE];
        for (column, elements) in tile.iter_mut().enumerate() {
            elements.copy_from_slice(&columns[(first + column) * stride..][..TILE]);
        }
        // The processor does not foresee jumps of a whole column.
        (first + TILE..width.min(first + 2 * TILE))
            .for_each(|column| simd::prefetch(&columns[column * stride..][..TILE]));
        for row in 0..TILE {
            for (target, column) in band[row * width + first..][..TILE].iter_mut().zip(&tile) {
                *target = column[row];
            }
        }
    }
    for column in tiled..width {
        (0..count).for_each(|row| band[row * width + column] = columns[column * stride + row]);
    }
}

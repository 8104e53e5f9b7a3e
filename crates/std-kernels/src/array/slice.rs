//! `Slice`, which takes a box out of a tensor.

use opdock_plugin_api::Layout;
use opdock_plugin_api::prelude::*;

use super::runs::give_view;
use crate::declare::{ANY, known, moving, one, op};
use crate::index;

pub(super) fn register(plugin: &mut Plugin) -> Result<()> {
    let doc = "Takes size elements from begin along each axis. A size of -1 means all that are left.";
    op(plugin, "Slice(input: T, begin: Index, size: Index) -> output: T", &[ANY, "Index: {int32, int64}"], doc).shape(
        one(|context| {
            let input = context.input("input")?;
            match context.value("begin").zip(context.value("size")) {
                Some((begin, size)) => Ok(sliced(&input, begin, size)?.1),
                None => Ok(index::of_rank(input.rank())),
            }
        }),
    );
    plugin.kernel(moving("Slice").compute(|input: AnyInput, begin: AnyInput, size: AnyInput, output: AnyOutput| {
        let (corner, shape) = sliced(&input.dims().into(), &begin, &size)?;
        let dims = known(shape)?;
        give_view(&input, &dims, &inner_box(input.dims(), &corner, &dims), output)
    }))
}

/// The view of a box of `size` at `corner` in a tensor of `dims`.
fn inner_box(dims: &[usize], corner: &[usize], size: &[usize]) -> Layout {
    let strides = index::strides(dims);
    // An empty box may lie past the end, where nothing is read.
    let offset =
        corner.iter().zip(&strides).fold(0_usize, |offset, (at, stride)| offset.wrapping_add(at * *stride as usize));
    Layout::new(offset, size.iter().copied().zip(strides))
}

/// The corner and the shape of the box.
fn sliced(input: &Shape, begin: &TensorView, size: &TensorView) -> Result<(Vec<usize>, Shape)> {
    let (begin, size) = (index::vector("begin", begin)?, index::vector("size", size)?);
    let misfit =
        || Error::invalid_argument(format!("begin {begin:?} and size {size:?} do not lie within the shape {input}"));
    let dims = input.with_rank(begin.len()).ok().filter(|_| size.len() == begin.len()).ok_or_else(misfit)?;
    let axis = |axis: usize| {
        let start = usize::try_from(begin[axis]).ok()?;
        let left = dims[axis].map_or(Some(None), |dim| dim.checked_sub(start).map(Some))?;
        let len = if size[axis] == -1 { left } else { Some(usize::try_from(size[axis]).ok()?) };
        (left.is_none() || len <= left).then_some((start, len))
    };
    let (corner, dims): (Vec<_>, Vec<_>) = (0..dims.len()).map(axis).collect::<Option<_>>().ok_or_else(misfit)?;
    Ok((corner, Shape::new(dims)))
}

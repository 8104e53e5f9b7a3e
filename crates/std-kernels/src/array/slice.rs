//! `Slice`, which takes a box out of a tensor, and `Pad`, which puts a tensor into a box of zeros.

use opdock_plugin_api::prelude::*;
use opdock_plugin_api::{Layout, element_count};

use super::{embed, give_view};
use crate::declare::{ANY, cpu_for, known, one, op};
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
    plugin.kernel(cpu_for("Slice", dtypes!(plain)).compute(
        |input: AnyInput, begin: AnyInput, size: AnyInput, output: AnyOutput| {
            let (corner, shape) = sliced(&input.dims().into(), &begin, &size)?;
            let dims = known(shape)?;
            give_view(&input, &dims, &inner_box(input.dims(), &corner, &dims), output)
        },
    ))?;

    let (attrs, doc) = ([ANY, "Tpaddings: {int32, int64} = DT_INT32"], "Adds zeros before and after each axis.");
    op(plugin, "Pad(input: T, paddings: Tpaddings) -> output: T", &attrs, doc).shape(one(|context| {
        let input = context.input("input")?;
        context.value("paddings").map_or(Ok(index::of_rank(input.rank())), |paddings| Ok(padded(&input, paddings)?.1))
    }));
    plugin.kernel(cpu_for("Pad", dtypes!(plain)).compute(|input: AnyInput, paddings: AnyInput, output: AnyOutput| {
        let (corner, shape) = padded(&input.dims().into(), &paddings)?;
        let dims = known(shape)?;
        element_count(&dims)?;
        embed(&input, &dims, &inner_box(&dims, &corner, input.dims()), output)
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

/// The corner of the input in the output, and the output's shape.
fn padded(input: &Shape, paddings: &TensorView) -> Result<(Vec<usize>, Shape)> {
    let dims = match *paddings.dims() {
        [rank, 2] => input.with_rank(rank).ok(),
        _ => None,
    };
    let misfit = format!("paddings must have a pair for each axis of {input}, but its shape is {:?}", paddings.dims());
    let (dims, amounts) = (dims.ok_or_else(|| Error::invalid_argument(misfit))?, index::ints(paddings)?);
    ensure!(amounts.iter().all(|amount| *amount >= 0), "paddings must not be negative, but they are {amounts:?}");
    let pairs = amounts.chunks(2).map(|pair| (pair[0] as usize, pair[1] as usize));
    let sizes = pairs.clone().zip(dims).map(|((before, after), dim)| dim.map(|dim| dim.saturating_add(before + after)));
    Ok((pairs.map(|pair| pair.0).collect(), Shape::new(sizes)))
}

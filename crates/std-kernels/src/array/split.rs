//! Ops that cut a tensor into parts along an axis.

use opdock_plugin_api::prelude::*;
use opdock_plugin_api::{Dim, Layout};

use super::runs::give_view;
use crate::declare::{ANY, moving, op};
use crate::index;

const COUNT: &str = "num_split: int >= 1";

pub(super) fn register(plugin: &mut Plugin) -> Result<()> {
    let doc = "Cuts a tensor into parts of one size along an axis.";
    op(plugin, "Split(split_dim: int32, value: T) -> output: num_split * T", &[COUNT, ANY], doc)
        .shape(|context| shapes(context, |size| equal_parts(size, context.output_count())));
    plugin.kernel(moving("Split").compute(|axis: AnyInput, value: AnyInput, outputs: Vec<AnyOutput>| {
        let axis = index::axis(index::scalar("split_dim", &axis)?, value.rank())?;
        cut(&value, axis, equal_parts(Some(value.dims()[axis]), outputs.len())?, outputs)
    }))?;

    let signature = "SplitV(value: T, size_splits: Tlen, split_dim: int32) -> output: num_split * T";
    let doc = "Cuts a tensor into parts of the given sizes along an axis. One size may be -1, for the rest.";
    op(plugin, signature, &[COUNT, ANY, "Tlen: {int8, int32, int64} = DT_INT64"], doc).shape(|context| {
        let count = context.output_count();
        shapes(context, |size| {
            context.value("size_splits").map_or(Ok(vec![None; count]), |sizes| given_parts(size, sizes, count))
        })
    });
    plugin.kernel(moving("SplitV").compute(
        |value: AnyInput, sizes: AnyInput, axis: AnyInput, outputs: Vec<AnyOutput>| {
            let axis = index::axis(index::single("split_dim", &axis)?, value.rank())?;
            cut(&value, axis, given_parts(Some(value.dims()[axis]), &sizes, outputs.len())?, outputs)
        },
    ))
}

/// `parts` divides the size of the axis.
fn shapes(context: &ShapeContext, parts: impl Fn(Dim) -> Result<Vec<Dim>>) -> Result<Vec<Shape>> {
    let value = context.input("value")?;
    let Some((dims, axis)) = value.dims().zip(context.value("split_dim")) else {
        return Ok(vec![index::of_rank(value.rank()); context.output_count()]);
    };
    let axis = index::axis(index::single("split_dim", axis)?, dims.len())?;
    Ok(parts(dims[axis])?
        .into_iter()
        .map(|size| Shape::new([&dims[..axis], &[size], &dims[axis + 1..]].concat()))
        .collect())
}

fn equal_parts(size: Dim, count: usize) -> Result<Vec<Dim>> {
    if let Some(size) = size {
        ensure!(size.is_multiple_of(count), "an axis of size {size} cannot be cut into {count} equal parts");
    }
    Ok(vec![size.map(|size| size / count); count])
}

fn given_parts(size: Dim, sizes: &TensorView, count: usize) -> Result<Vec<Dim>> {
    let sizes = index::vector("size_splits", sizes)?;
    ensure!(sizes.len() == count, "size_splits has {} sizes, but num_split is {count}", sizes.len());
    let open = sizes.iter().filter(|size| **size < 0).count();
    ensure!(
        open <= 1 && sizes.iter().all(|size| *size >= -1),
        "size_splits may have one -1 and no other negative size, but it is {sizes:?}"
    );
    let parts = sizes.iter().map(|size| usize::try_from(*size).ok());
    let given = parts.clone().flatten().fold(0, usize::saturating_add);
    if let Some(size) = size {
        ensure!(given == size || (open == 1 && given < size), "size_splits, {sizes:?}, does not add up to {size}");
    }
    Ok(parts.map(|part| part.or(size.map(|size| size - given))).collect())
}

fn cut(value: &TensorView, axis: usize, parts: Vec<Dim>, outputs: Vec<AnyOutput>) -> Result<()> {
    let (outer, size, inner) = index::split(value.dims(), axis);
    let (mut dims, mut first) = (value.dims().to_vec(), 0);
    for (part, output) in parts.into_iter().flatten().zip(outputs) {
        dims[axis] = part;
        give_view(
            value,
            &dims,
            &Layout::new(first * inner, [(outer, (size * inner) as isize), (part * inner, 1)]),
            output,
        )?;
        first += part;
    }
    Ok(())
}

//! Ops that join tensors along an axis, and the one that takes them apart.

use opdock_plugin_api::prelude::*;
use opdock_plugin_api::{Dim, Layout};

use super::runs::{Run, copy_runs, give_view};
use crate::declare::{ANY, known, moving, one, op};
use crate::index;

pub(super) fn register(plugin: &mut Plugin) -> Result<()> {
    let shape = |axis: &'static str| {
        one(move |context| {
            let shapes = context.inputs("values")?;
            match context.value(axis) {
                Some(axis) => concatenated(&shapes, index::single("axis", axis)?),
                None => Ok(index::of_rank(shapes.iter().find_map(Shape::rank))),
            }
        })
    };
    let (attrs, doc) = (["N: int >= 2", ANY, "Tidx: {int32, int64} = DT_INT32"], "Joins tensors along an axis.");
    op(plugin, "ConcatV2(values: N * T, axis: Tidx) -> output: T", &attrs, doc).shape(shape("axis"));
    plugin.kernel(moving("ConcatV2").compute(concat))?;
    op(plugin, "Concat(concat_dim: int32, values: N * T) -> output: T", &attrs[..2], doc).shape(shape("concat_dim"));
    plugin.kernel(
        moving("Concat")
            .compute(|axis: AnyInput, values: Vec<AnyInput>, output: AnyOutput| concat(values, axis, output)),
    )?;

    op(
        plugin,
        "Pack(values: N * T) -> output: T",
        &["N: int >= 1", ANY, "axis: int = 0"],
        "Stacks tensors along a new axis.",
    )
    .shape(one(|context| packed(&context.inputs("values")?, context.attrs().get("axis")?)));
    let pack = moving("Pack").create(|attrs| attrs.get("axis"));
    plugin.kernel(pack.compute(|axis: &i64, values: Vec<AnyInput>, output: AnyOutput| {
        join(&values, &known(packed(&shapes(&values), *axis)?)?, *axis, output)
    }))?;

    let attrs = ["num: int >= 0", ANY, "axis: int = 0"];
    op(plugin, "Unpack(value: T) -> output: num * T", &attrs, "Splits a tensor into its slices along an axis.").shape(
        |context| {
            let count = context.output_count();
            Ok(vec![unpacked(&context.input("value")?, context.attrs().get("axis")?, count)?; count])
        },
    );
    plugin.kernel(moving("Unpack").create(|attrs| attrs.get("axis")).compute(unpack))
}

fn shapes(values: &[AnyInput]) -> Vec<Shape> {
    values.iter().map(|value| value.dims().into()).collect()
}

fn concat(values: Vec<AnyInput>, axis: AnyInput, output: AnyOutput) -> Result<()> {
    let axis = index::single("axis", &axis)?;
    join(&values, &known(concatenated(&shapes(&values), axis)?)?, axis, output)
}

fn concatenated(shapes: &[Shape], axis: i64) -> Result<Shape> {
    let Some(rank) = shapes.iter().find_map(Shape::rank) else { return Ok(Shape::unknown()) };
    ensure!(rank > 0, "scalars cannot be concatenated; stack them with Pack");
    let axis = index::axis(axis, rank)?;
    let (mut others, mut total): (_, Dim) = (Shape::unknown(), Some(0));
    for shape in shapes {
        let misfit =
            |_| Error::invalid_argument(format!("the shapes {} and {shape} differ outside axis {axis}", shapes[0]));
        let mut dims = shape.with_rank(rank).map_err(misfit)?;
        total = total.zip(dims[axis].take()).map(|(total, size)| total.saturating_add(size));
        others = others.merge(&Shape::new(dims)).map_err(misfit)?;
    }
    let mut dims = others.with_rank(rank)?;
    dims[axis] = total;
    Ok(Shape::new(dims))
}

fn packed(shapes: &[Shape], axis: i64) -> Result<Shape> {
    let item = shapes.iter().try_fold(Shape::unknown(), |joint, shape| joint.merge(shape))?;
    let Some(mut dims) = item.dims().map(<[Dim]>::to_vec) else { return Ok(item) };
    dims.insert(index::axis(axis, dims.len() + 1)?, Some(shapes.len()));
    Ok(Shape::new(dims))
}

fn unpacked(value: &Shape, axis: i64, count: usize) -> Result<Shape> {
    let Some(mut dims) = value.dims().map(<[Dim]>::to_vec) else { return Ok(Shape::unknown()) };
    let size = dims.remove(index::axis(axis, dims.len())?);
    ensure!(size.is_none_or(|size| size == count), "num is {count}, but the shape is {value} and the axis is {axis}");
    Ok(Shape::new(dims))
}

/// For each index before the axis, the output has a run of each input in turn.
fn join(values: &[AnyInput], dims: &[usize], axis: i64, output: AnyOutput) -> Result<()> {
    let rows = dims[..index::axis(axis, dims.len())?].iter().product::<usize>().max(1);
    let (sources, lens): (Vec<_>, Vec<_>) = values.iter().map(|value| (&**value, value.len() / rows)).unzip();
    copy_runs(&sources, dims, lens.iter().sum(), output, &|rows, emit| {
        for row in rows {
            lens.iter().enumerate().for_each(|(source, len)| emit(Run::contiguous(source, row * len, *len)));
        }
    })
}

fn unpack(axis: &i64, value: AnyInput, outputs: Vec<AnyOutput>) -> Result<()> {
    let dims = known(unpacked(&value.dims().into(), *axis, outputs.len())?)?;
    let (outer, count, inner) = index::split(value.dims(), index::axis(*axis, value.rank())?);
    outputs.into_iter().enumerate().try_for_each(|(position, output)| {
        give_view(
            &value,
            &dims,
            &Layout::new(position * inner, [(outer, (count * inner) as isize), (inner, 1)]),
            output,
        )
    })
}

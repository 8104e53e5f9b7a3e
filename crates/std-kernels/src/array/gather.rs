//! Ops that take the slices of a tensor that a tensor of indices names.

use opdock_plugin_api::KernelBuilder;
use opdock_plugin_api::prelude::*;

use super::runs::copy_rows;
use crate::declare::{cpu, known, one, op};
use crate::index::{self, BAD_INDICES};
use crate::types::movable;

pub(super) fn register(plugin: &mut Plugin) -> Result<()> {
    let kernel = |name| -> KernelBuilder { cpu(name).type_constraint("Tparams", &movable()) };

    let signature = "GatherV2(params: Tparams, indices: Tindices, axis: Taxis) -> output: Tparams";
    let attrs = ["batch_dims: int = 0", "Tparams: type", "Tindices: {int16, int32, int64}", "Taxis: {int32, int64}"];
    op(plugin, signature, &attrs, "Takes the slices at indices along an axis.").shape(one(|context| {
        let Some(axis) = context.value("axis") else { return Ok(Shape::unknown()) };
        gathered(context, index::scalar("axis", axis)?, context.attrs().get("batch_dims")?)
    }));
    plugin.kernel(kernel("GatherV2").create(|attrs| attrs.get("batch_dims")).compute(
        |batch_dims: &i64, params: AnyInput, indices: AnyInput, axis: AnyInput, output: AnyOutput| {
            gather(&params, &indices, index::scalar("axis", &axis)?, *batch_dims, output)
        },
    ))?;

    let attrs = ["validate_indices: bool = true", "Tparams: type", "Tindices: {int32, int64}"];
    let doc = "Takes the slices at indices along the first axis.";
    op(plugin, "Gather(params: Tparams, indices: Tindices) -> output: Tparams", &attrs, doc)
        .shape(one(|context| gathered(context, 0, 0)));
    plugin
        .kernel(kernel("Gather").compute(|params: AnyInput, indices: AnyInput, output: AnyOutput| {
            gather(&params, &indices, 0, 0, output)
        }))?;

    let attrs = ["Tparams: type", "Tindices: {int16, int32, int64}", BAD_INDICES];
    let doc = "Takes the slices whose coordinates lie along the last axis of indices.";
    op(plugin, "GatherNd(params: Tparams, indices: Tindices) -> output: Tparams", &attrs, doc)
        .shape(one(|context| index::slices_at(&context.input("params")?, &context.input("indices")?)));
    plugin.kernel(kernel("GatherNd").create(index::ignores_bad_indices).compute(
        |ignores: &bool, params: AnyInput, indices: AnyInput, output: AnyOutput| {
            let dims = known(index::slices_at(&params.dims().into(), &indices.dims().into())?)?;
            let (slices, len) = index::slice_numbers(params.dims(), &indices, *ignores)?;
            copy_rows(&params, &dims, len, output, |row| Some(slices[row]? * len))
        },
    ))
}

fn gathered(context: &ShapeContext, axis: i64, batch_dims: i64) -> Result<Shape> {
    let (params, indices) = (context.input("params")?, context.input("indices")?);
    if params.rank().is_none() || indices.rank().is_none() {
        return Ok(Shape::unknown());
    }
    Ok(plan(&params, &indices, axis, batch_dims)?.shape)
}

struct Plan {
    axis: usize,
    batch_dims: usize,
    shape: Shape,
}

/// Both shapes have a known rank.
fn plan(params: &Shape, indices: &Shape, axis: i64, batch_dims: i64) -> Result<Plan> {
    let (own, picks) = (params.dims().unwrap_or_default(), indices.dims().unwrap_or_default());
    ensure!(!own.is_empty(), "params must have at least one dimension");
    let (axis, rank) = (index::axis(axis, own.len())?, picks.len() as i64);
    ensure!((-rank..=rank).contains(&batch_dims), "batch_dims must be in [{}, {rank}], but it is {batch_dims}", -rank);
    let batch_dims = (if batch_dims < 0 { batch_dims + rank } else { batch_dims }) as usize;
    ensure!(batch_dims <= axis, "batch_dims is {batch_dims}, which is more than the axis, {axis}");
    let batch = Shape::new(own[..batch_dims].to_vec()).merge(&Shape::new(picks[..batch_dims].to_vec()));
    let batch =
        batch.map_err(|error| error.context("the batch dimensions of params and indices"))?.with_rank(batch_dims)?;
    Ok(Plan {
        axis,
        batch_dims,
        shape: Shape::new([&batch, &own[batch_dims..axis], &picks[batch_dims..], &own[axis + 1..]].concat()),
    })
}

pub(crate) fn gather(
    params: &TensorView,
    indices: &TensorView,
    axis: i64,
    batch_dims: i64,
    output: AnyOutput,
) -> Result<()> {
    let Plan { axis, batch_dims, shape } = plan(&params.dims().into(), &indices.dims().into(), axis, batch_dims)?;
    let (dims, picks, (_, size, inner)) = (known(shape)?, index::ints(indices)?, index::split(params.dims(), axis));
    if let Some(position) =
        picks.iter().position(|pick| !(0..size as i64).contains(pick)).filter(|_| !dims.contains(&0))
    {
        return Err(Error::invalid_argument(format!(
            "indices[{position}] = {} is not in [0, {size})",
            picks[position]
        )));
    }
    let per_batch: usize = indices.dims()[batch_dims..].iter().product();
    let outer: usize = params.dims()[batch_dims..axis].iter().product();
    copy_rows(params, &dims, inner, output, |row| {
        let (block, pick) = (row / per_batch, row % per_batch);
        Some((block * size + picks[block / outer * per_batch + pick] as usize) * inner)
    })
}

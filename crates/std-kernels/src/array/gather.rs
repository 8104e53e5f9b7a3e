//! `GatherV2`: the slices of a tensor that a tensor of indices names.

use opdock_plugin_api::prelude::*;

use crate::declare::{cpu, known, one, op};
use crate::index;

pub(super) fn register(plugin: &mut Plugin) -> Result<()> {
    let signature = "GatherV2(params: Tparams, indices: Tindices, axis: Taxis) -> output: Tparams";
    let attrs = ["batch_dims: int = 0", "Tparams: type", "Tindices: {int16, int32, int64}", "Taxis: {int32, int64}"];
    op(plugin, signature, &attrs, "Takes the slices at indices along an axis.").shape(one(|context| {
        let (params, indices, batch_dims) =
            (context.input("params")?, context.input("indices")?, context.attrs().get("batch_dims")?);
        match context.value("axis") {
            Some(axis) if params.rank().is_some() && indices.rank().is_some() => {
                Ok(plan(&params, &indices, axis, batch_dims)?.shape)
            }
            _ => Ok(Shape::unknown()),
        }
    }));
    let kernel = cpu("GatherV2").type_constraint("Tparams", dtypes!(plain));
    plugin.kernel(kernel.create(|attrs| attrs.get("batch_dims")).compute(gather))
}

struct Plan {
    axis: usize,
    batch_dims: usize,
    shape: Shape,
}

/// Both shapes have a known rank.
fn plan(params: &Shape, indices: &Shape, axis: &TensorView, batch_dims: i64) -> Result<Plan> {
    let (own, picks) = (params.dims().unwrap_or_default(), indices.dims().unwrap_or_default());
    ensure!(!own.is_empty(), "params must have at least one dimension");
    let (axis, rank) = (index::axis(index::scalar("axis", axis)?, own.len())?, picks.len() as i64);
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

fn gather(batch_dims: &i64, params: AnyInput, indices: AnyInput, axis: AnyInput, output: AnyOutput) -> Result<()> {
    let Plan { axis, batch_dims, shape } = plan(&params.dims().into(), &indices.dims().into(), &axis, *batch_dims)?;
    let (dims, picks, (_, size, inner)) = (known(shape)?, index::ints(&indices)?, index::split(params.dims(), axis));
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
    let start = |row: usize| {
        let (block, pick) = (row / per_batch, row % per_batch);
        (block * size + picks[block / outer * per_batch + pick] as usize) * inner
    };
    by_type!(params.dtype(), T in plain => copy_rows::<T>(params.as_slice()?, &start, inner, &dims, output.typed()))
}

fn copy_rows<T: Element>(
    values: &[T],
    start: &(dyn Fn(usize) -> usize + Sync),
    len: usize,
    dims: &[usize],
    output: Output<T>,
) -> Result<()> {
    output.write_rows(dims, len, |rows, output| {
        rows.for_each(|row| _ = output.extend_from_slice(&values[start(row)..][..len]));
        Ok(())
    })
}

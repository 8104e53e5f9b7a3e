//! `UnsortedSegmentSum`, which is also the gradient of a gather.

use opdock_plugin_api::prelude::*;

use super::number::add_compensated;
use super::{Convert, Number};
use crate::declare::{NUMBER, cpu_for, known, one, op};
use crate::index;

/// What follows the name in the signature of each op on unsorted segments.
pub(super) const SEGMENTS: &str = "(data: T, segment_ids: Tindices, num_segments: Tnumsegments) -> output: T";

pub(super) fn register(plugin: &mut Plugin) -> Result<()> {
    let attrs = [NUMBER, "Tindices: {int16, int32, int64}", "Tnumsegments: {int32, int64} = DT_INT32"];
    let doc = "Sums the slices of data that have the same segment id. Those with a negative id are left out.";
    op(plugin, &format!("UnsortedSegmentSum{SEGMENTS}"), &attrs, doc).shape(one(shape));
    plugin.kernel(cpu_for("UnsortedSegmentSum", dtypes!(numbers)).compute(segment_sum))
}

pub(super) fn shape(context: &ShapeContext) -> Result<Shape> {
    segmented(&context.input("data")?, &context.input("segment_ids")?, context.value("num_segments"))
}

fn segmented(data: &Shape, ids: &Shape, count: Option<&TensorView>) -> Result<Shape> {
    let count = count.map(|count| index::count("num_segments", count)).transpose()?;
    let Some((dims, rank)) = data.dims().zip(ids.rank()) else { return Ok(Shape::unknown()) };
    let starts_with_ids = dims.get(..rank).is_some_and(|start| Shape::new(start.to_vec()).merge(ids).is_ok());
    ensure!(starts_with_ids, "the shape of data, {data}, must start with that of segment_ids, {ids}");
    Ok(Shape::new([&[count], &dims[rank..]].concat()))
}

/// The dims of the output, and the segment ids.
pub(super) fn read(data: &TensorView, ids: &TensorView, count: &TensorView) -> Result<(Vec<usize>, Vec<i64>)> {
    let (dims, ids) = (known(segmented(&data.dims().into(), &ids.dims().into(), Some(count))?)?, index::ints(ids)?);
    if let Some(position) = ids.iter().position(|id| *id >= dims[0] as i64).filter(|_| !data.is_empty()) {
        return Err(Error::invalid_argument(format!(
            "segment_ids[{position}] = {} is not below {}",
            ids[position], dims[0]
        )));
    }
    Ok((dims, ids))
}

fn segment_sum(context: Context, data: AnyInput, ids: AnyInput, count: AnyInput, output: AnyOutput) -> Result<()> {
    let (dims, ids) = read(&data, &ids, &count)?;
    by_type!(data.dtype(), T in numbers => add_slices::<T>(context, data.as_slice()?, &ids, &dims, output.typed()))
}

fn add_slices<T: Number>(context: Context, data: &[T], ids: &[i64], dims: &[usize], output: Output<T>) -> Result<()> {
    if data.is_empty() || dims.contains(&0) {
        return output.fill(dims, T::default()).map(drop);
    }
    // A segment gets a place in `sums` when it first occurs, for its totals and their errors. Place 0 stays zero.
    let (places, width) = (context.scratch::<u64>(dims[0])?, data.len() / ids.len());
    let (sums, mut used) = (context.scratch::<T::Sum>(2 * width * (ids.len().min(dims[0]) + 1))?, 0);
    for (slice, id) in data.chunks_exact(width).zip(ids).filter(|(_, id)| **id >= 0) {
        let place = &mut places[*id as usize];
        if *place == 0 {
            used += 1;
            *place = used;
        }
        let (totals, errors) = sums[2 * width * *place as usize..].split_at_mut(width);
        add_compensated(totals, errors, slice);
    }
    output.write_rows(dims, width, |segments, output| {
        for place in &places[segments] {
            output.extend(sums[2 * width * *place as usize..][..width].iter().map(|total| total.convert()));
        }
        Ok(())
    })
}

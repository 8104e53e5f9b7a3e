//! Ops that change the order of the elements along some axes.

use opdock_plugin_api::Layout;
use opdock_plugin_api::prelude::*;

use super::runs::{copy_rows, give_view};
use super::segments::{Segment, copy_segments};
use crate::declare::{ANY, moving, op};
use crate::index;

pub(super) fn register(plugin: &mut Plugin) -> Result<()> {
    let attrs = ["Tidx: {int32, int64} = DT_INT32", "T: {numbertype, bool, string}"];
    op(plugin, "ReverseV2(tensor: T, axis: Tidx) -> output: T", &attrs, "Reverses some axes.")
        .shape(Shape::like("tensor"));
    plugin.kernel(moving("ReverseV2").compute(reverse))?;

    let attrs = ["seq_dim: int", "batch_dim: int = 0", ANY, "Tlen: {int32, int64} = DT_INT64"];
    let doc = "Reverses the first seq_lengths[i] slices along seq_dim, for each i along batch_dim.";
    op(plugin, "ReverseSequence(input: T, seq_lengths: Tlen) -> output: T", &attrs, doc).shape(Shape::like("input"));
    let kernel = moving("ReverseSequence").create(|attrs| Ok([attrs.get("batch_dim")?, attrs.get("seq_dim")?]));
    plugin.kernel(kernel.compute(reverse_sequence))?;

    let attrs = [ANY, "Tshift: {int32, int64}", "Taxis: {int32, int64}"];
    let doc = "Shifts the elements along some axes. Those that leave at one end come back at the other.";
    op(plugin, "Roll(input: T, shift: Tshift, axis: Taxis) -> output: T", &attrs, doc).shape(Shape::like("input"));
    plugin.kernel(moving("Roll").compute(roll))
}

fn reverse(tensor: AnyInput, axes: AnyInput, output: AnyOutput) -> Result<()> {
    ensure!(axes.rank() == 1, "axis must be a vector, but its shape is {:?}", axes.dims());
    let (dims, marks) = (tensor.dims(), index::marked(&axes, tensor.rank())?);
    let axes = dims.iter().copied().zip(index::strides(dims)).zip(marks);
    let last =
        axes.clone().filter(|axis| axis.1).map(|((size, stride), _)| size.saturating_sub(1) * stride as usize).sum();
    let axes = axes.map(|((size, stride), is_reversed)| (size, if is_reversed { -stride } else { stride }));
    give_view(&tensor, dims, &Layout::new(last, axes), output)
}

fn reverse_sequence(&[batch, time]: &[usize; 2], input: AnyInput, lengths: AnyInput, output: AnyOutput) -> Result<()> {
    let (dims, lengths) = (input.dims(), index::vector("seq_lengths", &lengths)?);
    ensure!(
        batch != time && batch.max(time) < dims.len(),
        "batch_dim {batch} and seq_dim {time} must be two axes of the shape {dims:?}"
    );
    ensure!(lengths.len() == dims[batch], "seq_lengths has {} elements for a batch of {}", lengths.len(), dims[batch]);
    if let Some(length) = lengths.iter().find(|length| !(0..=dims[time] as i64).contains(length)) {
        return Err(Error::invalid_argument(format!("the length {length} is not in [0, {}]", dims[time])));
    }
    let [batch_stride, time_stride] = [batch, time].map(|axis| index::split(dims, axis).2);
    let inner = batch_stride.min(time_stride);
    copy_rows(&input, dims, inner, output, |row| {
        let start = row * inner;
        let (length, step) = (lengths[start / batch_stride % dims[batch]] as usize, start / time_stride % dims[time]);
        Some(if step < length { start - step * time_stride + (length - 1 - step) * time_stride } else { start })
    })
}

fn roll(input: AnyInput, shift: AnyInput, axis: AnyInput, output: AnyOutput) -> Result<()> {
    let dims = input.dims();
    ensure!(!dims.is_empty(), "input must have at least one dimension");
    ensure!(
        shift.rank() <= 1 && shift.dims() == axis.dims(),
        "shift and axis must be scalars or vectors of one length, but their shapes are {:?} and {:?}",
        shift.dims(),
        axis.dims()
    );
    let mut totals = vec![0; dims.len()];
    for (shift, axis) in index::ints(&shift)?.into_iter().zip(index::ints(&axis)?) {
        let axis = index::axis(axis, dims.len())?;
        let size = dims[axis].max(1);
        totals[axis] = (totals[axis] + shift.rem_euclid(size as i64) as usize) % size;
    }
    let segments = |(size, shift): (&usize, usize)| {
        let kept = size - shift;
        [
            Segment::Forward { first: kept, len: shift },
            Segment::Forward { first: 0, len: kept },
            Segment::Constant { len: 0 },
        ]
    };
    copy_segments(&[&input], &dims.iter().zip(totals).map(segments).collect::<Vec<_>>(), dims, output)
}

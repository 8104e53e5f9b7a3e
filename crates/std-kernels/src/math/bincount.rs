//! Ops that count how often each number occurs, in all or in each row.

use std::ops::Range;

use opdock_plugin_api::prelude::*;

use super::{Convert, Number};
use crate::array::Partition;
use crate::declare::{cpu, known, one, op};
use crate::index;

const WEIGHT: &str = "T: {int32, int64, float, double}";
const ATTRS: [&str; 3] = ["Tidx: {int32, int64}", WEIGHT, "binary_output: bool = false"];

pub(super) fn register(plugin: &mut Plugin) -> Result<()> {
    let size = |context: &ShapeContext| context.value("size").map(|size| index::count("size", size)).transpose();
    let is_binary = |attrs: Attrs| attrs.get::<bool>("binary_output");

    let doc = "Counts each number below size, or sums its weights unless there are none.";
    op(plugin, "Bincount(arr: int32, size: int32, weights: T) -> bins: T", &[WEIGHT], doc)
        .shape(one(move |context| Ok(Shape::new([size(context)?]))));
    plugin.kernel(cpu("Bincount").compute(
        |numbers: AnyInput, size: AnyInput, weights: AnyInput, bins: AnyOutput| {
            count(false, [&numbers, &weights], &|_| 0..numbers.len(), &[index::count("size", &size)?], bins)
        },
    ))?;

    let doc = "Bincount of a vector, or of each row of a matrix. With binary_output, a count is at most 1.";
    op(plugin, "DenseBincount(input: Tidx, size: Tidx, weights: T) -> output: T", &ATTRS, doc)
        .shape(one(move |context| dense_shape(&context.input("input")?, size(context)?)));
    plugin.kernel(cpu("DenseBincount").create(is_binary).compute(
        |is_binary: &bool, numbers: AnyInput, size: AnyInput, weights: AnyInput, bins: AnyOutput| {
            let dims = known(dense_shape(&numbers.dims().into(), Some(index::count("size", &size)?))?)?;
            let width = numbers.dims().last().copied().unwrap_or(1);
            count(*is_binary, [&numbers, &weights], &|row| row * width..(row + 1) * width, &dims, bins)
        },
    ))?;

    let signature = "RaggedBincount(splits: int64, values: Tidx, size: Tidx, weights: T) -> output: T";
    op(plugin, signature, &ATTRS, "DenseBincount of each row of a ragged matrix.").shape(one(move |context| {
        Ok(Shape::new([context.input("splits")?.with_rank(1)?[0].map(|len| len.saturating_sub(1)), size(context)?]))
    }));
    plugin.kernel(cpu("RaggedBincount").create(is_binary).compute(
        |is_binary: &bool, splits: AnyInput, numbers: AnyInput, size: AnyInput, weights: AnyInput, bins: AnyOutput| {
            let rows = Partition::splits(&splits)?;
            ensure!(
                rows.items() == numbers.len(),
                "splits ends at {}, but there are {} values",
                rows.items(),
                numbers.len()
            );
            count(
                *is_binary,
                [&numbers, &weights],
                &|row| rows.row(row),
                &[splits.len() - 1, index::count("size", &size)?],
                bins,
            )
        },
    ))
}

fn dense_shape(input: &Shape, size: Option<usize>) -> Result<Shape> {
    match input.dims() {
        None => Ok(Shape::unknown()),
        Some([] | [_]) => Ok(Shape::new([size])),
        Some([rows, _]) => Ok(Shape::new([*rows, size])),
        Some(_) => {
            Err(Error::invalid_argument(format!("input must have at most two dimensions, but its shape is {input}")))
        }
    }
}

/// `row` gives the positions of the numbers that are counted in each row of the output.
fn count(
    is_binary: bool,
    [numbers, weights]: [&TensorView; 2],
    row: &dyn Fn(usize) -> Range<usize>,
    dims: &[usize],
    output: AnyOutput,
) -> Result<()> {
    ensure!(
        weights.is_empty() || weights.dims() == numbers.dims(),
        "weights must be empty or of the shape {:?}, but it is {:?}",
        numbers.dims(),
        weights.dims()
    );
    let (numbers, size) = (index::ints(numbers)?, dims[dims.len() - 1]);
    ensure!(numbers.iter().all(|number| *number >= 0), "a negative number cannot be counted");
    by_type!(weights.dtype(), T in [i32, i64, f32, f64] => {
        let (weights, one) = (weights.as_slice::<T>()?, true.convert());
        for (index, bins) in output.typed().fill(dims, T::default())?.chunks_exact_mut(size.max(1)).enumerate() {
            for position in row(index) {
                let Some(bin) = bins.get_mut(numbers[position] as usize) else { continue };
                *bin = if is_binary { one } else { bin.add(weights.get(position).copied().unwrap_or(one)) };
            }
        }
        Ok(())
    })
}

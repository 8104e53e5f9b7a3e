//! Ops that give the same elements under other dims. They share their input's memory.

use opdock_plugin_api::abi::MAX_RANK;
use opdock_plugin_api::prelude::*;
use opdock_plugin_api::{Dim, element_count};

use crate::declare::{ANY, cpu, known, one, op};
use crate::index;

pub(super) fn register(plugin: &mut Plugin) -> Result<()> {
    let (attrs, doc) =
        ([ANY, "Tshape: {int32, int64} = DT_INT32"], "Gives the elements another shape, in which one size may be -1.");
    op(plugin, "Reshape(tensor: T, shape: Tshape) -> output: T", &attrs, doc).shape(one(|context| {
        match context.value("shape") {
            Some(shape) => reshaped(context.input("tensor")?.known_dims().as_deref(), shape),
            None => index::shape_in(context, "shape"),
        }
    }));
    plugin.kernel(cpu("Reshape").compute(|tensor: AnyInput, shape: AnyInput, output: AnyOutput| {
        output.share(&tensor, &known(reshaped(Some(tensor.dims()), &shape)?)?)
    }))?;

    let attrs = [ANY, "Tdim: {int32, int64} = DT_INT32"];
    op(plugin, "ExpandDims(input: T, dim: Tdim) -> output: T", &attrs, "Inserts a dimension of size 1.").shape(one(
        |context| {
            let input = context.input("input")?;
            match (input.dims(), context.value("dim")) {
                (Some(dims), Some(dim)) => expanded(dims, Some(1), dim).map(Shape::new),
                _ => Ok(index::of_rank(input.rank().map(|rank| rank + 1))),
            }
        },
    ));
    plugin.kernel(cpu("ExpandDims").compute(|input: AnyInput, dim: AnyInput, output: AnyOutput| {
        output.share(&input, &expanded(input.dims(), 1, &dim)?)
    }))?;

    let (attrs, doc) =
        ([ANY, "squeeze_dims: list(int) >= 0 = []"], "Removes the dimensions named, or else all of size 1.");
    op(plugin, "Squeeze(input: T) -> output: T", &attrs, doc)
        .shape(one(|context| squeezed(&context.input("input")?, &context.attrs().get::<Vec<_>>("squeeze_dims")?)));
    let squeeze = cpu("Squeeze").create(|attrs| attrs.get("squeeze_dims"));
    plugin.kernel(squeeze.compute(|axes: &Vec<i64>, input: AnyInput, output: AnyOutput| {
        output.share(&input, &known(squeezed(&input.dims().into(), axes)?)?)
    }))
}

fn reshaped(input: Option<&[usize]>, shape: &TensorView) -> Result<Shape> {
    let sizes = if shape.rank() == 0 { index::ints(shape) } else { index::vector("shape", shape) }?;
    ensure!(sizes.len() <= MAX_RANK, "shape has {} sizes, but the limit of the rank is {MAX_RANK}", sizes.len());
    let open = sizes.iter().filter(|size| **size < 0).count();
    ensure!(
        open <= 1 && sizes.iter().all(|size| *size >= -1),
        "shape may have one -1 and no other negative size, but it is {sizes:?}"
    );
    let dims = sizes.iter().map(|size| usize::try_from(*size).ok());
    let Some(input) = input else { return Ok(Shape::new(dims)) };

    let misfit = || Error::invalid_argument(format!("a tensor of shape {input:?} cannot be reshaped to {sizes:?}"));
    let given: Vec<_> = dims.clone().flatten().collect();
    let (len, given_len) = (element_count(input)?, element_count(&given).map_err(|_| misfit())?);
    // If the other sizes have a 0, TensorFlow finds the -1 from the sizes that are not 0.
    let nonzero = |dims: &[usize]| dims.iter().filter(|size| **size != 0).product::<usize>();
    let missing = len.checked_div(given_len).unwrap_or_else(|| nonzero(input) / nonzero(&given));
    let fits = if open == 0 { len == given_len } else { len == given_len * missing };
    if fits { Ok(Shape::new(dims.map(|size| size.unwrap_or(missing)))) } else { Err(misfit()) }
}

fn expanded<D: Copy>(dims: &[D], one: D, dim: &TensorView) -> Result<Vec<D>> {
    ensure!(dim.len() == 1, "dim must have one element, but its shape is {:?}", dim.dims());
    let axis = index::axis(index::ints(dim)?[0], dims.len() + 1)?;
    Ok([&dims[..axis], &[one], &dims[axis..]].concat())
}

fn squeezed(input: &Shape, axes: &[i64]) -> Result<Shape> {
    let Some(dims) = input.dims().filter(|dims| !axes.is_empty() || !dims.contains(&None)) else {
        return Ok(Shape::unknown());
    };
    let axes = axes.iter().map(|axis| index::axis(*axis, dims.len())).collect::<Result<Vec<_>>>()?;
    if let Some(axis) = axes.iter().find(|axis| dims[**axis].is_some_and(|size| size != 1)) {
        return Err(Error::invalid_argument(format!("dimension {axis} of the shape {input} is not 1")));
    }
    let stays = |(axis, size): &(usize, Dim)| if axes.is_empty() { *size != Some(1) } else { !axes.contains(axis) };
    Ok(Shape::new(dims.iter().copied().enumerate().filter(stays).map(|(_, size)| size)))
}

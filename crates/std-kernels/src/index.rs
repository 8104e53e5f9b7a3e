//! Inputs that hold axes, sizes and indices, in any of the integer types that a schema allows for them.

use opdock_plugin_api::abi::MAX_RANK;
use opdock_plugin_api::prelude::*;

pub(crate) fn ints(tensor: &TensorView) -> Result<Vec<i64>> {
    fn widen<T: Element + Into<i64>>(tensor: &TensorView) -> Result<Vec<i64>> {
        Ok(tensor.as_slice::<T>()?.iter().map(|number| (*number).into()).collect())
    }
    match_type!(tensor.dtype(), T in [i16, i32, i64] => widen::<T>(tensor))
}

/// The numbers in an input that has to be a vector.
pub(crate) fn vector(name: &str, tensor: &TensorView) -> Result<Vec<i64>> {
    ensure!(tensor.rank() == 1, "{name} must be a vector, but its shape is {:?}", tensor.dims());
    ints(tensor)
}

/// The number in an input that has to be a scalar.
pub(crate) fn scalar(name: &str, tensor: &TensorView) -> Result<i64> {
    ensure!(tensor.rank() == 0, "{name} must be a scalar, but its shape is {:?}", tensor.dims());
    Ok(ints(tensor)?[0])
}

/// The sizes in an input that gives a shape. A scalar stands for a vector of one, as in TensorFlow.
pub(crate) fn sizes(name: &str, tensor: &TensorView) -> Result<Vec<usize>> {
    let numbers = if tensor.rank() == 0 { ints(tensor) } else { vector(name, tensor) }?;
    ensure!(numbers.len() <= MAX_RANK, "{name} has {} sizes, but the limit of the rank is {MAX_RANK}", numbers.len());
    ensure!(numbers.iter().all(|size| *size >= 0), "{name} must not be negative, but it is {numbers:?}");
    Ok(numbers.into_iter().map(|size| size as usize).collect())
}

/// An axis that may count from the end.
pub(crate) fn axis(axis: i64, rank: usize) -> Result<usize> {
    let rank = rank as i64;
    ensure!((-rank..rank).contains(&axis), "the axis must be in [{}, {rank}), but it is {axis}", -rank);
    Ok(axis.rem_euclid(rank) as usize)
}

/// The shape that an input holds, as far as a shape function can tell.
pub(crate) fn shape_in(context: &ShapeContext, name: &str) -> Result<Shape> {
    if let Some(value) = context.value(name) {
        return Ok(Shape::new(sizes(name, value)?));
    }
    Ok(match context.input(name)?.dims() {
        Some(&[Some(rank)]) if rank <= MAX_RANK => of_rank(Some(rank)),
        _ => Shape::unknown(),
    })
}

/// A shape of which at most the rank is known.
pub(crate) fn of_rank(rank: Option<usize>) -> Shape {
    rank.map_or_else(Shape::unknown, |rank| Shape::new(vec![None; rank]))
}

/// Writes sizes or indices to an output of any integer type.
pub(crate) fn write(
    output: AnyOutput,
    dtype: DType,
    dims: &[usize],
    numbers: impl ExactSizeIterator<Item = usize>,
) -> Result<()> {
    match_type!(dtype, T in [i16, u16, i32, i64] => {
        let fit = |number: usize| T::try_from(number).map_err(|_| Error::invalid_argument(format!("{number} does not fit in {dtype}")));
        output.typed::<T>().copy_from(dims, &numbers.map(fit).collect::<Result<Vec<_>>>()?)
    })
}

/// How far apart neighbours along each axis lie in a dense tensor.
pub(crate) fn strides(dims: &[usize]) -> Vec<isize> {
    (1..=dims.len()).map(|next| dims[next..].iter().product::<usize>() as isize).collect()
}

/// The sizes before, along and after an axis.
pub(crate) fn split(dims: &[usize], axis: usize) -> (usize, usize, usize) {
    (dims[..axis].iter().product(), dims[axis], dims[axis + 1..].iter().product())
}

//! Inputs that hold axes, sizes and indices, in any of the integer types that a schema allows for them.

use opdock_plugin_api::abi::MAX_RANK;
use opdock_plugin_api::prelude::*;

pub(crate) fn ints(tensor: &TensorView) -> Result<Vec<i64>> {
    fn widen<T: Element + Into<i64>>(tensor: &TensorView) -> Result<Vec<i64>> {
        Ok(tensor.as_slice::<T>()?.iter().map(|number| (*number).into()).collect())
    }
    match_type!(tensor.dtype(), T in [i8, u8, i16, u16, i32, i64] => widen::<T>(tensor))
}

/// The numbers in an input that has to be a vector.
pub(crate) fn vector(name: &str, tensor: &TensorView) -> Result<Vec<i64>> {
    ensure!(tensor.rank() == 1, "{name} must be a vector, but its shape is {:?}", tensor.dims());
    ints(tensor)
}

pub(crate) fn check_scalar(name: &str, tensor: &TensorView) -> Result<()> {
    ensure!(tensor.rank() == 0, "{name} must be a scalar, but its shape is {:?}", tensor.dims());
    Ok(())
}

/// The number in an input that has to be a scalar.
pub(crate) fn scalar(name: &str, tensor: &TensorView) -> Result<i64> {
    check_scalar(name, tensor)?;
    Ok(ints(tensor)?[0])
}

/// The number in an input that has to be a scalar or a vector of one.
pub(crate) fn single(name: &str, tensor: &TensorView) -> Result<i64> {
    if tensor.dims() == [1] { Ok(ints(tensor)?[0]) } else { scalar(name, tensor) }
}

/// The number in an input that has to be a scalar, and not negative.
pub(crate) fn count(name: &str, tensor: &TensorView) -> Result<usize> {
    let count = scalar(name, tensor)?;
    ensure!(count >= 0, "{name} must not be negative, but it is {count}");
    Ok(count as usize)
}

/// The amounts in an input that has one for each end of some axes.
pub(crate) fn pairs(name: &str, tensor: &TensorView) -> Result<Vec<[usize; 2]>> {
    ensure!(
        matches!(tensor.dims(), [_, 2]),
        "{name} must have a pair in each row, but its shape is {:?}",
        tensor.dims()
    );
    let amounts = ints(tensor)?;
    ensure!(amounts.iter().all(|amount| *amount >= 0), "{name} must not be negative, but they are {amounts:?}");
    Ok(amounts.chunks(2).map(|pair| [pair[0] as usize, pair[1] as usize]).collect())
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

/// For each axis, whether it is among `axes`.
pub(crate) fn marked(axes: &TensorView, rank: usize) -> Result<Vec<bool>> {
    let mut marks = vec![false; rank];
    for given in ints(axes)? {
        ensure!(!std::mem::replace(&mut marks[axis(given, rank)?], true), "the axis {given} is given twice");
    }
    Ok(marks)
}

pub(crate) const BAD_INDICES: &str = "bad_indices_policy: string = ''";

pub(crate) fn ignores_bad_indices(attrs: Attrs) -> Result<bool> {
    let policy: String = attrs.get("bad_indices_policy")?;
    ensure!(
        ["", "DEFAULT", "ERROR", "IGNORE"].contains(&&*policy),
        "bad_indices_policy must be DEFAULT, ERROR or IGNORE, but it is '{policy}'"
    );
    Ok(policy == "IGNORE")
}

/// The shape of the slices of a tensor whose coordinates lie along the last axis of `indices`.
pub(crate) fn slices_at(tensor: &Shape, indices: &Shape) -> Result<Shape> {
    ensure!(
        tensor.rank() != Some(0) && indices.rank() != Some(0),
        "a tensor of shape {tensor} has no slices at indices of shape {indices}"
    );
    let (Some(dims), Some([outer @ .., Some(depth)])) = (tensor.dims(), indices.dims()) else {
        return Ok(Shape::unknown());
    };
    ensure!(*depth <= dims.len(), "each index has {depth} coordinates, but the shape is {tensor}");
    Ok(Shape::new([outer, &dims[*depth..]].concat()))
}

/// For `indices` that [`slices_at`] has accepted, the number of each slice unless it is outside, and the length of a slice.
pub(crate) fn slice_numbers(
    dims: &[usize],
    indices: &TensorView,
    ignores_bad: bool,
) -> Result<(Vec<Option<usize>>, usize)> {
    let (outer, depth, _) = split(indices.dims(), indices.rank() - 1);
    let (coordinates, mut numbers) = (ints(indices)?, Vec::new());
    // Indices with no coordinates take no memory, however many they are.
    numbers.try_reserve_exact(outer).map_err(|_| Error::resource_exhausted(format!("{outer} indices are too many")))?;
    for position in 0..outer {
        let index = &coordinates[position * depth..][..depth];
        let step = |number: usize, (at, size): (&i64, &usize)| {
            (0..*size as i64).contains(at).then(|| number * size + *at as usize)
        };
        let number = index.iter().zip(dims).try_fold(0, step);
        ensure!(number.is_some() || ignores_bad, "indices[{position}] = {index:?} is outside the shape {dims:?}");
        numbers.push(number);
    }
    Ok((numbers, dims[depth..].iter().product()))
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
    mut numbers: impl Iterator<Item = usize>,
) -> Result<()> {
    write_any(output, dtype, dims, &mut numbers)
}

fn write_any(output: AnyOutput, dtype: DType, dims: &[usize], numbers: &mut dyn Iterator<Item = usize>) -> Result<()> {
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

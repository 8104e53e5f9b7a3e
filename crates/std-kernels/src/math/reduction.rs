//! Ops that reduce axes: to a total, an extreme, or the place of an extreme.

use std::cmp::Ordering;

use opdock_plugin_api::kernel::Workers;
use opdock_plugin_api::prelude::*;
use opdock_plugin_api::{Dim, element_count};

use super::cast::{converted, narrowed};
use super::reduce::{Add, Max, Min, Mul, Operation, reduce};
use super::{Convert, Number};
use crate::declare::{NUMBER, REAL, cpu, cpu_for, known, one, op};
use crate::index;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Sum,
    Mean,
    Norm,
    Prod,
    Min,
    Max,
}

pub(super) fn register(plugin: &mut Plugin) -> Result<()> {
    for (name, kind, types, doc) in [
        ("Sum", Kind::Sum, Some(NUMBER), "Sums over some axes."),
        ("Mean", Kind::Mean, Some(NUMBER), "Averages over some axes."),
        ("EuclideanNorm", Kind::Norm, Some(NUMBER), "Takes the root of the sum of squares over some axes."),
        ("Prod", Kind::Prod, Some(NUMBER), "Multiplies over some axes."),
        ("Min", Kind::Min, Some(REAL), "Takes the smallest element over some axes, or NaN."),
        ("Max", Kind::Max, Some(REAL), "Takes the largest element over some axes, or NaN."),
        ("All", Kind::Min, None, "Tells whether all elements are true over some axes."),
        ("Any", Kind::Max, None, "Tells whether any element is true over some axes."),
    ] {
        let attrs: Vec<_> =
            ["keep_dims: bool = false"].into_iter().chain(types).chain(["Tidx: {int32, int64} = DT_INT32"]).collect();
        let element = if types.is_some() { "T" } else { "bool" };
        let signature = format!("{name}(input: {element}, reduction_indices: Tidx) -> output: {element}");
        let declared = op(plugin, &signature, &attrs, doc).shape(one(|context| {
            let (input, keep_dims) = (context.input("input")?, context.attrs().get("keep_dims")?);
            Ok(match input.dims().zip(context.value("reduction_indices")) {
                Some((dims, axes)) => Shape::new(reduced(dims, Some(1), &index::marked(axes, dims.len())?, keep_dims)),
                None => index::of_rank(input.rank().filter(|_| keep_dims)),
            })
        }));
        if types.is_none() {
            declared.not_differentiable();
        }
        let kernel = match types {
            None => cpu(name),
            Some(_) if kind == Kind::Norm => cpu_for(name, dtypes!(floats)),
            Some(_) => cpu_for(name, dtypes!(numbers)),
        };
        plugin.kernel(kernel.create(move |attrs| Ok((kind, attrs.get("keep_dims")?))).compute(reduction))?;
    }

    for (name, extreme, wanted) in [("ArgMax", "largest", Ordering::Greater), ("ArgMin", "smallest", Ordering::Less)] {
        let attrs = [
            "T: {realnumbertype, bool}",
            "Tidx: {int16, int32, int64} = DT_INT32",
            "output_type: {int16, uint16, int32, int64} = DT_INT64",
        ];
        let doc = format!("Gives the index of the first of the {extreme} elements along an axis. It passes over NaN.");
        let signature = format!("{name}(input: T, dimension: Tidx) -> output: output_type");
        op(plugin, &signature, &attrs, &doc).not_differentiable().shape(one(|context| {
            let input = context.input("input")?;
            match input.dims().zip(context.value("dimension")) {
                Some((_, dimension)) => Ok(without_axis(&input, dimension)?.1),
                None => Ok(index::of_rank(input.rank().map(|rank| rank.saturating_sub(1)))),
            }
        }));
        let kernel = cpu_for(name, dtypes!(ordered)).create(move |attrs| Ok((wanted, attrs.get("output_type")?)));
        plugin.kernel(kernel.compute(arg_extreme))?;
    }
    Ok(())
}

fn reduced<D: Copy>(dims: &[D], one: D, marks: &[bool], keep_dims: bool) -> Vec<D> {
    dims.iter()
        .zip(marks)
        .filter_map(|(dim, is_reduced)| if *is_reduced { keep_dims.then_some(one) } else { Some(*dim) })
        .collect()
}

fn reduction(
    &(kind, keep_dims): &(Kind, bool),
    context: Context,
    input: AnyInput,
    axes: AnyInput,
    output: AnyOutput,
) -> Result<()> {
    let marks = index::marked(&axes, input.rank())?;
    let dims = reduced(input.dims(), 1, &marks, keep_dims);
    if element_count(&dims)? == input.len() && kind != Kind::Norm {
        return output.share(&input, &dims);
    }
    // Neighbouring axes that are reduced count as one. Each group is its size and what is kept after it, the last first.
    let (mut groups, mut inner) = (Vec::<(usize, usize)>::new(), 1);
    for (&size, is_reduced) in input.dims().iter().zip(marks).rev() {
        match groups.last_mut() {
            _ if !is_reduced => inner *= size,
            Some(group) if group.1 == inner => group.0 *= size,
            _ if size != 1 => groups.push((size, inner)),
            _ => {}
        }
    }
    if input.dtype() == DType::BOOL {
        let truths = match kind {
            _ if input.is_empty() => return output.typed().fill(&dims, kind == Kind::Min).map(drop),
            Kind::Min => reduce_groups::<Min, u64>(context, converted::<bool, _>(context, &input)?, &groups)?,
            _ => reduce_groups::<Max, u8>(context, input.as_bytes()?, &groups)?,
        };
        return output.typed().copy_from(&dims, &truths.iter().map(|truth| *truth != 0).collect::<Vec<_>>());
    }
    by_type!(input.dtype(), T in numbers => {
        let (values, output) = (input.as_slice::<T>()?, output.typed::<T>());
        // The rarer reductions are compiled only for the types of sums.
        let widened = || converted::<T, <T as Number>::Sum>(context, &input);
        let totals = match kind {
            _ if values.is_empty() => return output.fill(&dims, of_nothing(kind)).map(drop),
            Kind::Sum => reduce_groups::<Add, T>(context, values, &groups)?,
            Kind::Mean => means(context, reduce_groups::<Add, T>(context, values, &groups)?, values.len())?,
            Kind::Norm => norms(context, widened()?, &groups)?,
            Kind::Prod => reduce_groups::<Mul, _>(context, widened()?, &groups)?,
            Kind::Min => reduce_groups::<Min, _>(context, widened()?, &groups)?,
            Kind::Max => reduce_groups::<Max, T>(context, values, &groups)?,
        };
        narrowed(totals, &dims, output)
    })
}

fn of_nothing<T: Number>(kind: Kind) -> T {
    match kind {
        Kind::Sum | Kind::Norm => T::default(),
        Kind::Mean => T::default().mean(0),
        Kind::Prod => true.convert(),
        Kind::Min => T::HIGHEST,
        Kind::Max => T::LOWEST,
    }
}

fn reduce_groups<'c, O: Operation, T: Number>(
    context: Context<'c>,
    values: &[T],
    groups: &[(usize, usize)],
) -> Result<&'c [T::Sum]> {
    let first = reduce::<O, T>(context, values, groups[0].0, groups[0].1)?;
    groups[1..].iter().try_fold(first, |partial, (size, inner)| reduce::<O, T::Sum>(context, partial, *size, *inner))
}

/// Divides sums of `len` values in all.
fn means<'c, S: Number>(context: Context<'c>, sums: &[S], len: usize) -> Result<&'c [S]> {
    let (means, count) = (context.scratch::<S>(sums.len())?, len / sums.len());
    means.iter_mut().zip(sums).for_each(|(mean, sum)| *mean = sum.mean(count));
    Ok(means)
}

fn norms<'c, S: Number<Sum = S>>(context: Context<'c>, values: &[S], groups: &[(usize, usize)]) -> Result<&'c [S]> {
    let map = |values: &[S], function: fn(S) -> S| {
        let results = context.scratch::<S>(values.len())?;
        results.iter_mut().zip(values).for_each(|(result, value)| *result = function(*value));
        Ok::<_, Error>(&*results)
    };
    let squares = map(values, |value| value.mul(value))?;
    let sums = if groups.is_empty() { squares } else { reduce_groups::<Add, S>(context, squares, groups)? };
    map(sums, |sum| sum.convert::<f64>().sqrt().convert())
}

/// The axis, and the shape without it. The rank is known.
fn without_axis(input: &Shape, dimension: &TensorView) -> Result<(usize, Shape)> {
    let mut dims: Vec<Dim> = input.dims().unwrap_or_default().to_vec();
    let axis = index::axis(index::scalar("dimension", dimension)?, dims.len())?;
    ensure!(dims.remove(axis) != Some(0), "axis {axis} of the shape {input} is empty");
    Ok((axis, Shape::new(dims)))
}

fn arg_extreme(
    &(wanted, output_type): &(Ordering, DType),
    context: Context,
    input: AnyInput,
    dimension: AnyInput,
    output: AnyOutput,
) -> Result<()> {
    let (axis, shape) = without_axis(&input.dims().into(), &dimension)?;
    let (outer, size, inner) = index::split(input.dims(), axis);
    let places = context.scratch::<u64>(outer * inner)?;
    by_type!(input.dtype(), T in ordered => find_extreme::<T>(context.workers(), wanted, input.as_slice()?, size, inner, places))?;
    index::write(output, output_type, &known(shape)?, places.iter().map(|place| *place as usize))
}

fn find_extreme<T: Element + PartialOrd>(
    workers: Workers,
    wanted: Ordering,
    values: &[T],
    size: usize,
    inner: usize,
    places: &mut [u64],
) -> Result<()> {
    workers.parallel_rows(places, 1, Workers::GRAIN.div_ceil(size), |first, places| {
        for (position, place) in (first..).zip(places) {
            let line = values[position / inner * size * inner + position % inner..].iter().step_by(inner).take(size);
            let numbers = (0..).zip(line).filter(|(_, value)| value.partial_cmp(value).is_some());
            *place = numbers
                .reduce(|best, next| if next.1.partial_cmp(best.1) == Some(wanted) { next } else { best })
                .map_or(0, |best| best.0);
        }
        Ok(())
    })
}

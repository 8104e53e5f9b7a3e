//! Ops that reduce axes: `Sum`, `Mean`, `Max` and `ArgMax`.

use opdock_plugin_api::kernel::Workers;
use opdock_plugin_api::prelude::*;
use opdock_plugin_api::{Dim, element_count};

use super::reduce::{Add, Max, Operation, reduce};
use super::{Convert, Number};
use crate::declare::{NUMBER, REAL, cpu_for, known, one, op};
use crate::index;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Sum,
    Mean,
    Max,
}

pub(super) fn register(plugin: &mut Plugin) -> Result<()> {
    for (name, kind, types, doc) in [
        ("Sum", Kind::Sum, NUMBER, "Sums over some axes."),
        ("Mean", Kind::Mean, NUMBER, "Averages over some axes."),
        ("Max", Kind::Max, REAL, "Takes the largest element over some axes, or NaN."),
    ] {
        let attrs = ["keep_dims: bool = false", types, "Tidx: {int32, int64} = DT_INT32"];
        op(plugin, &format!("{name}(input: T, reduction_indices: Tidx) -> output: T"), &attrs, doc).shape(one(
            |context| {
                let (input, keep_dims) = (context.input("input")?, context.attrs().get("keep_dims")?);
                Ok(match input.dims().zip(context.value("reduction_indices")) {
                    Some((dims, axes)) => Shape::new(reduced(dims, Some(1), &marked(axes, dims.len())?, keep_dims)),
                    None => index::of_rank(input.rank().filter(|_| keep_dims)),
                })
            },
        ));
        let kernel = cpu_for(name, dtypes!(numbers)).create(move |attrs| Ok((kind, attrs.get("keep_dims")?)));
        plugin.kernel(kernel.compute(reduction))?;
    }

    let attrs = [
        "T: {realnumbertype, bool}",
        "Tidx: {int16, int32, int64} = DT_INT32",
        "output_type: {int16, uint16, int32, int64} = DT_INT64",
    ];
    let doc = "Gives the index of the first of the largest elements along an axis. It passes over NaN.";
    op(plugin, "ArgMax(input: T, dimension: Tidx) -> output: output_type", &attrs, doc).not_differentiable().shape(
        one(|context| {
            let input = context.input("input")?;
            match input.dims().zip(context.value("dimension")) {
                Some((_, dimension)) => Ok(without_axis(&input, dimension)?.1),
                None => Ok(index::of_rank(input.rank().map(|rank| rank.saturating_sub(1)))),
            }
        }),
    );
    plugin.kernel(cpu_for("ArgMax", dtypes!(ordered)).create(|attrs| attrs.get("output_type")).compute(arg_max))
}

/// For each axis, whether it is reduced.
fn marked(axes: &TensorView, rank: usize) -> Result<Vec<bool>> {
    let mut marks = vec![false; rank];
    for axis in index::ints(axes)? {
        ensure!(!std::mem::replace(&mut marks[index::axis(axis, rank)?], true), "the axis {axis} is given twice");
    }
    Ok(marks)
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
    let marks = marked(&axes, input.rank())?;
    let dims = reduced(input.dims(), 1, &marks, keep_dims);
    if element_count(&dims)? == input.len() {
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
    by_type!(input.dtype(), T in numbers => {
        let (values, output) = (input.as_slice::<T>()?, output.typed::<T>());
        match kind {
            Kind::Max if values.is_empty() => output.fill(&dims, T::LOWEST).map(drop),
            Kind::Mean if values.is_empty() => output.fill(&dims, T::default().mean(0)).map(drop),
            Kind::Sum if values.is_empty() => output.fill(&dims, T::default()).map(drop),
            Kind::Max => finish(reduce_groups::<Max, T>(context, values, &groups)?, None, &dims, output),
            _ => finish(reduce_groups::<Add, T>(context, values, &groups)?, (kind == Kind::Mean).then_some(values.len()), &dims, output),
        }
    })
}

fn reduce_groups<'c, O: Operation, T: Number>(
    context: Context<'c>,
    values: &[T],
    groups: &[(usize, usize)],
) -> Result<&'c [T::Sum]> {
    let first = reduce::<O, T>(context, values, groups[0].0, groups[0].1)?;
    groups[1..].iter().try_fold(first, |partial, (size, inner)| reduce::<O, T::Sum>(context, partial, *size, *inner))
}

/// Rounds the totals, after dividing them if they are sums for the means of `mean_of` values in all.
fn finish<T: Number>(totals: &[T::Sum], mean_of: Option<usize>, dims: &[usize], output: Output<T>) -> Result<()> {
    let write = |output: &mut Sink<T>| {
        match mean_of.map(|len| len / totals.len()) {
            Some(count) => output.extend(totals.iter().map(|total| total.mean(count).convert())),
            None => output.extend(totals.iter().map(|total| total.convert())),
        };
        Ok(())
    };
    output.write(dims, write).map(drop)
}

/// The axis, and the shape without it. The rank is known.
fn without_axis(input: &Shape, dimension: &TensorView) -> Result<(usize, Shape)> {
    let mut dims: Vec<Dim> = input.dims().unwrap_or_default().to_vec();
    let axis = index::axis(index::scalar("dimension", dimension)?, dims.len())?;
    ensure!(dims.remove(axis) != Some(0), "axis {axis} of the shape {input} is empty");
    Ok((axis, Shape::new(dims)))
}

fn arg_max(
    output_type: &DType,
    context: Context,
    input: AnyInput,
    dimension: AnyInput,
    output: AnyOutput,
) -> Result<()> {
    let (axis, shape) = without_axis(&input.dims().into(), &dimension)?;
    let (outer, size, inner) = index::split(input.dims(), axis);
    let places = context.scratch::<u64>(outer * inner)?;
    by_type!(input.dtype(), T in ordered => find_largest::<T>(context.workers(), input.as_slice()?, size, inner, places))?;
    index::write(output, *output_type, &known(shape)?, places.iter().map(|place| *place as usize))
}

fn find_largest<T: Element + PartialOrd>(
    workers: Workers,
    values: &[T],
    size: usize,
    inner: usize,
    places: &mut [u64],
) -> Result<()> {
    workers.parallel_rows(places, 1, Workers::GRAIN.div_ceil(size), |first, places| {
        for (position, place) in (first..).zip(places) {
            let line = values[position / inner * size * inner + position % inner..].iter().step_by(inner).take(size);
            let numbers = (0..).zip(line).filter(|(_, value)| value.partial_cmp(value).is_some());
            *place = numbers.reduce(|best, next| if next.1 > best.1 { next } else { best }).map_or(0, |best| best.0);
        }
        Ok(())
    })
}

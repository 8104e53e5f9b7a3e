//! Ops that sort or search. They work on keys that have the order of the elements, and so are the same for every type.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::hash::Hash;

use opdock_plugin_api::kernel::Workers;
use opdock_plugin_api::prelude::*;

use super::Convert;
use super::number::Ranked;
use crate::array::copy_rows;
use crate::declare::{ANY, REAL, cpu, cpu_for, known, one, op};
use crate::index;

pub(super) fn register(plugin: &mut Plugin) -> Result<()> {
    let attrs = [
        "sorted: bool = true",
        REAL,
        "Tk: {int16, int32, int64} = DT_INT32",
        "index_type: {int16, int32, int64} = DT_INT32",
    ];
    let doc = "Gives the k largest elements of each row, largest first, and their indices. Of equal ones, the first comes first.";
    op(plugin, "TopKV2(input: T, k: Tk) -> values: T, indices: index_type", &attrs, doc)
        .shape(|context| Ok(vec![top_shape(&context.input("input")?, context.value("k"))?; 2]));
    plugin.kernel(cpu_for("TopKV2", dtypes!(numbers)).create(|attrs| attrs.get("index_type")).compute(top_k))?;

    let doc = "Gives each value of a vector once, in order of appearance, and for each element its place among those.";
    op(plugin, "Unique(x: T) -> y: T, idx: out_idx", &[ANY, "out_idx: {int32, int64} = DT_INT32"], doc)
        .data_dependent_shape()
        .shape(|context| Ok(vec![Shape::new([None]), Shape::new(context.input("x")?.with_rank(1)?)]));
    let kernel = cpu_for("Unique", &[dtypes!(ordered), &[DType::STRING][..]].concat());
    plugin.kernel(kernel.create(|attrs| attrs.get("out_idx")).compute(unique))?;

    let attrs = ["T: {int32, int64, float, double}", "boundaries: list(float)"];
    op(
        plugin,
        "Bucketize(input: T) -> output: int32",
        &attrs,
        "Counts the boundaries that are not above each element.",
    )
    .not_differentiable()
    .shape(Shape::like("input"));
    plugin.kernel(cpu("Bucketize").create(boundaries).compute(|boundaries: &Vec<f32>, input: AnyInput, output: Output<i32>| {
        by_type!(input.dtype(), T in [i32, i64, f32, f64] => {
            // A boundary is a float, so an integer is rounded to one too, as in TensorFlow.
            let wide = |value: T| if T::DTYPE == DType::F64 { value.convert() } else { f64::from(value.convert::<f32>()) };
            let bucket = |value: f64| boundaries.partition_point(|bound| f64::from(*bound) <= value || value.is_nan()) as i32;
            output.copy_from(input.dims(), &input.as_slice::<T>()?.iter().map(|value| bucket(wide(*value))).collect::<Vec<_>>())
        })
    }))?;

    for (name, counted, counts_equal) in [("LowerBound", "below", false), ("UpperBound", "not above", true)] {
        let signature = format!("{name}(sorted_inputs: T, values: T) -> output: out_type");
        let doc =
            format!("Counts, for each value, the elements in the same row of sorted_inputs that are {counted} it.");
        op(plugin, &signature, &[ANY, "out_type: {int32, int64} = DT_INT32"], &doc)
            .not_differentiable()
            .shape(one(|context| searched(&context.input("sorted_inputs")?, &context.input("values")?)));
        let kernel = cpu_for(name, dtypes!(numbers)).create(move |attrs| Ok((counts_equal, attrs.get("out_type")?)));
        plugin.kernel(kernel.compute(search))?;
    }
    Ok(())
}

/// The key of every NaN, which is above all others. An integer may have it too.
const NAN: i64 = i64::MAX;

/// The two zeros have one key.
fn keys(tensor: &TensorView) -> Result<Vec<i64>> {
    fn key<T: Convert>(value: &T) -> i64 {
        match T::DTYPE {
            DType::U64 => value.convert::<i64>() ^ i64::MIN,
            dtype if !dtype.is_float() => value.convert(),
            _ if value.convert::<f64>().is_nan() => NAN,
            _ => (value.convert::<f64>() + 0.0).rank(),
        }
    }
    by_type!(tensor.dtype(), T in ordered => Ok(tensor.as_slice::<T>()?.iter().map(key).collect()))
}

fn top_shape(input: &Shape, k: Option<&TensorView>) -> Result<Shape> {
    let k = k.map(|k| index::count("k", k)).transpose()?;
    let Some(dims) = input.dims() else { return Ok(Shape::unknown()) };
    let Some((width, rows)) = dims.split_last() else {
        return Err(Error::invalid_argument("input must have at least one dimension"));
    };
    if let Some((k, width)) = k.zip(*width) {
        ensure!(k <= width, "k is {k}, but a row has {width} elements");
    }
    Ok(Shape::new([rows, &[k]].concat()))
}

fn top_k(
    index_type: &DType,
    context: Context,
    input: AnyInput,
    k: AnyInput,
    values: AnyOutput,
    indices: AnyOutput,
) -> Result<()> {
    let dims = known(top_shape(&input.dims().into(), Some(&k))?)?;
    let (keys, width, k) = (keys(&input)?, input.dims()[dims.len() - 1], dims[dims.len() - 1]);
    let places = context.scratch::<u64>(dims.iter().product())?;
    context.workers().parallel_rows(places, k, Workers::GRAIN.div_ceil(width.max(1)), |first, places| {
        let mut ranked = Vec::with_capacity(width);
        for (places, row) in places.chunks_exact_mut(k).zip(keys[first * width..].chunks_exact(width)) {
            ranked.clear();
            ranked.extend(row.iter().copied().map(Reverse).zip(0..));
            ranked.select_nth_unstable(k - 1).0.sort_unstable();
            places.iter_mut().zip(&ranked).for_each(|(place, entry)| *place = entry.1);
        }
        Ok(())
    })?;
    copy_rows(&input, &dims, 1, values, |position| Some(position / k * width + places[position] as usize))?;
    index::write(indices, *index_type, &dims, places.iter().map(|place| *place as usize))
}

fn unique(index_type: &DType, x: AnyInput, y: AnyOutput, idx: AnyOutput) -> Result<()> {
    /// Where each value first occurs, and each element's place among those. `None` equals nothing.
    fn group<K: Hash + Eq>(keys: impl Iterator<Item = Option<K>>) -> (Vec<usize>, Vec<usize>) {
        let (mut firsts, mut seen) = (Vec::new(), HashMap::new());
        let place = |(position, key): (usize, Option<K>)| {
            let place = key.map_or(firsts.len(), |key| *seen.entry(key).or_insert(firsts.len()));
            if place == firsts.len() {
                firsts.push(position);
            }
            place
        };
        let places = keys.enumerate().map(place).collect();
        (firsts, places)
    }
    ensure!(x.rank() == 1, "x must be a vector, but its shape is {:?}", x.dims());
    let (firsts, places) = match x.dtype() {
        DType::STRING => group(x.strings()?.map(Some)),
        dtype => group(keys(&x)?.into_iter().map(|key| (key != NAN || !dtype.is_float()).then_some(key))),
    };
    copy_rows(&x, &[firsts.len()], 1, y, |place| Some(firsts[place]))?;
    index::write(idx, *index_type, x.dims(), places.into_iter())
}

fn boundaries(attrs: Attrs) -> Result<Vec<f32>> {
    let boundaries: Vec<f32> = attrs.get("boundaries")?;
    ensure!(boundaries.is_sorted(), "boundaries must be sorted, but they are {boundaries:?}");
    Ok(boundaries)
}

fn searched(sorted: &Shape, values: &Shape) -> Result<Shape> {
    let misfit =
        |_| Error::invalid_argument(format!("the shapes {sorted} and {values} are not matrices with as many rows"));
    values.merge(&Shape::new([sorted.with_rank(2).map_err(misfit)?[0], None])).map_err(misfit)
}

fn search(&(counts_equal, dtype): &(bool, DType), sorted: AnyInput, values: AnyInput, output: AnyOutput) -> Result<()> {
    searched(&sorted.dims().into(), &values.dims().into())?;
    let (haystack, width, per_row) = (keys(&sorted)?, sorted.dims()[1], values.dims()[1]);
    let count = |(position, key): (usize, i64)| {
        haystack[position / per_row * width..][..width]
            .partition_point(|other| *other < key || (counts_equal && *other == key))
    };
    index::write(output, dtype, values.dims(), keys(&values)?.into_iter().enumerate().map(count))
}

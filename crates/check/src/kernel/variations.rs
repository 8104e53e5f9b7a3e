//! From a call that an op takes, the calls that its author is likely not to have tried.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use opdock_host::{AttrValue, DType, Result, Tensor};

use super::trial::{Check, Trial};
use super::{Sample, attrs, values};
use crate::numbers::is_float;

/// Calls that are tried in turn until the op takes one.
type Attempts = Vec<Sample>;
type Kind = (Check, fn(&Sample) -> Result<Vec<Attempts>>);

const KINDS: [Kind; 7] = [
    (Check::Numbers, numbers),
    (Check::Empty, empty),
    (Check::Scalars, scalars),
    (Check::Nan, nan),
    (Check::Odd, odd),
    (Check::Mismatched, mismatched),
    (Check::Indices, indices),
];

/// Sizes of the largest input. The last is enough for a kernel to use several threads.
const LARGE: [usize; 3] = [2_003, 16_001, 140_009];
/// An op that takes longer than this on one of them does not get the next.
pub(super) const SLOW: Duration = Duration::from_millis(500);

/// Runs each variation of `seed`, and gives those that the op takes, but for the many with special values.
pub(super) fn exercise(trial: &mut Trial, seed: &Sample) -> Result<Vec<Sample>> {
    let mut accepted = Vec::new();
    for (check, variations) in KINDS.into_iter().filter(|_| !seed.inputs.is_empty()) {
        for attempts in variations(seed)? {
            accepted
                .extend(first_taken(trial, check, attempts)?.filter(|_| !matches!(check, Check::Nan | Check::Indices)));
        }
    }
    Ok(accepted)
}

fn first_taken(trial: &mut Trial, check: Check, attempts: Attempts) -> Result<Option<Sample>> {
    for sample in attempts {
        if trial.exercise(check, &sample)?.is_some() {
            return Ok(Some(sample));
        }
    }
    Ok(None)
}

/// Runs ever larger forms of `seed`, and gives those that the op takes.
pub(super) fn grow(trial: &mut Trial, seed: &Sample) -> Result<Vec<Sample>> {
    let mut grown = Vec::new();
    for size in LARGE.into_iter().filter(|size| *size > seed.size()) {
        let (started, mut attempts) = (Instant::now(), Vec::new());
        for dim in distinct_dims(seed) {
            let times = |input: &Tensor| input.dims().iter().filter(|own| **own == dim).count();
            let power = seed.inputs.iter().map(times).max().unwrap_or(1) as f64;
            let larger = (dim as f64 * (size as f64 / seed.size().max(1) as f64).powf(1.0 / power)) as usize | 1;
            attempts.extend(resize_dim(seed, dim, larger)?);
        }
        if let Some(rows) = largest(seed).first() {
            attempts.extend(resize_first_axis(seed, (size * rows / seed.size().max(1)) | 1)?);
        }
        let taken = first_taken(trial, Check::Large, attempts)?;
        let is_last = taken.is_none() || started.elapsed() > SLOW;
        grown.extend(taken);
        if is_last {
            break;
        }
    }
    Ok(grown)
}

/// Equal dims are likely to have to stay equal, so they change together. Those of the largest input come first.
fn distinct_dims(seed: &Sample) -> Vec<usize> {
    let mut dims = Vec::new();
    for dim in largest(seed).iter().chain(seed.inputs.iter().flat_map(|input| input.dims())) {
        if *dim > 0 && dims.len() < 4 && !dims.contains(dim) {
            dims.push(*dim);
        }
    }
    dims
}

fn largest(seed: &Sample) -> &[usize] {
    seed.inputs.iter().find(|input| input.len() == seed.size()).map_or(&[], |input| input.dims())
}

fn with_dims(index: usize, input: &Tensor, dims: &[usize]) -> Result<Tensor> {
    if input.dims() == dims { Ok(input.clone()) } else { values::draw(input, dims, index) }
}

/// Where an axis lies among those of its tensor.
#[derive(Clone, Copy)]
struct Place {
    is_first: bool,
    is_last: bool,
}

impl Place {
    fn of(axis: usize, rank: usize) -> Place {
        Place { is_first: axis == 0, is_last: axis + 1 == rank }
    }
}

/// Changes each dim. An input of integers may be axes, which stay, or a shape, whose values change, or data.
fn resize(seed: &Sample, change: impl Fn(usize, Place) -> usize) -> Result<Attempts> {
    let mut attempts = Vec::new();
    let resized = |index, x: &Tensor| {
        let dims = x.dims().iter().enumerate().map(|(axis, dim)| change(*dim, Place::of(axis, x.rank())));
        with_dims(index, x, &dims.collect::<Vec<_>>())
    };
    let is_index = |index: usize| attrs::is_index(&seed.schema, seed.arg(index));
    let as_shape = |x: &Tensor| {
        values::map(x, |axis, n| if n < 1.0 { n } else { change(n as usize, Place::of(axis, x.len())) as f64 })
    };
    for sample in [
        seed.map(|index, x| if is_index(index) { Ok(x.clone()) } else { resized(index, x) })?,
        seed.map(|index, x| if is_index(index) { as_shape(x) } else { resized(index, x) })?,
        seed.map(resized)?,
    ] {
        if sample.inputs.iter().zip(&seed.inputs).any(|(a, b)| a.dims() != b.dims()) && !attempts.contains(&sample) {
            attempts.push(sample);
        }
    }
    Ok(attempts)
}

/// Gives `size` to each dim that is `dim`. An even one may have to stay even.
fn resize_dim(seed: &Sample, dim: usize, size: usize) -> Result<Attempts> {
    let mut attempts = resize(seed, |own, _| if own == dim { size } else { own })?;
    if dim.is_multiple_of(2) && size > 0 {
        let even = if size < 100 { 2 * size } else { size.next_multiple_of(2) };
        attempts.extend(resize(seed, |own, _| if own == dim { even } else { own })?);
    }
    Ok(attempts)
}

/// Gives `size` to the first axis of the largest input, and to each other first axis of that size.
fn resize_first_axis(seed: &Sample, size: usize) -> Result<Attempts> {
    resize(seed, |own, place| if place.is_first && largest(seed).first() == Some(&own) { size } else { own })
}

/// Gives `dims` to the largest input, and to the others of its shape.
fn reshape(seed: &Sample, dims: &[usize]) -> Result<Sample> {
    seed.map(|index, input| with_dims(index, input, if input.dims() == largest(seed) { dims } else { input.dims() }))
}

/// A vector of each size, then each dim at each size.
fn at_sizes(seed: &Sample, sizes: &[usize]) -> Result<Vec<Attempts>> {
    let mut all = sizes.iter().map(|size| Ok(vec![reshape(seed, &[*size])?])).collect::<Result<Vec<_>>>()?;
    for size in sizes {
        for dim in distinct_dims(seed) {
            let mut attempts = resize_dim(seed, dim, *size)?;
            // Dims may be equal by chance, and the last axes of the inputs may have to keep some ratio.
            if largest(seed).first() == Some(&dim) {
                attempts.extend(resize_first_axis(seed, *size)?);
            } else if largest(seed).last() == Some(&dim) {
                attempts.extend(resize(seed, |own, place| if place.is_last { own * size } else { own })?);
            }
            all.push(attempts);
        }
    }
    Ok(all)
}

fn empty(seed: &Sample) -> Result<Vec<Attempts>> {
    at_sizes(seed, &[0])
}

fn scalars(seed: &Sample) -> Result<Vec<Attempts>> {
    Ok(vec![vec![reshape(seed, &[])?, seed.map(|index, input| with_dims(index, input, &[]))?]])
}

/// Sizes that leave a remainder after vector instructions and unrolled loops.
fn odd(seed: &Sample) -> Result<Vec<Attempts>> {
    let mut all = at_sizes(seed, &[1, 5, 17, 67])?;
    all.push(vec![reshape(seed, &[3, 1, 5])?]);
    all.push(vec![reshape(seed, &[&[3], largest(seed)].concat())?]);
    Ok(all)
}

fn nan(seed: &Sample) -> Result<Vec<Attempts>> {
    let mut all = Vec::new();
    for target in (0..seed.inputs.len()).filter(|index| is_float(seed.inputs[*index].dtype())) {
        for specials in [&[f64::NAN][..], &[f64::INFINITY, f64::NEG_INFINITY, 0.0], &[f64::NAN; 64]] {
            let spoiled = values::map(&seed.inputs[target], |index, x| specials.get(index).copied().unwrap_or(x))?;
            all.push(vec![seed.with_input(target, spoiled)]);
        }
    }
    Ok(all)
}

/// One input at a time has another shape than the others need, or integers that are likely to be out of range.
fn mismatched(seed: &Sample) -> Result<Vec<Attempts>> {
    let mut changes = Vec::new();
    for (index, input) in seed.inputs.iter().enumerate().filter(|(index, _)| !seed.arg(*index).is_scalar) {
        let (last, outer) = input.dims().split_last().unwrap_or((&1, &[]));
        let shapes = [[outer, &[1]].concat(), [outer, &[last + 2]].concat(), vec![], [&[2], input.dims()].concat()];
        for dims in shapes.iter().filter(|dims| seed.inputs.len() > 1 && *dims != input.dims()) {
            changes.push((index, values::draw(input, dims, index)?));
        }
        // To a stateful op, a number may be a time to wait or a thing to destroy.
        for number in
            [0.0, -1.0, 100.0].iter().filter(|_| values::is_integer(input.dtype()) && !seed.schema.is_stateful)
        {
            changes.push((index, values::map(input, |_, _| *number)?));
        }
    }
    Ok(changes.into_iter().map(|(index, input)| vec![seed.with_input(index, input)]).collect())
}

/// Other values for each `scalar` input.
fn numbers(seed: &Sample) -> Result<Vec<Attempts>> {
    let mut all = Vec::new();
    for (index, input) in seed.inputs.iter().enumerate().filter(|(index, _)| seed.arg(*index).is_scalar) {
        let numbers: &[f64] = match input.dtype() {
            DType::BOOL => &[0.0, 1.0],
            _ if seed.schema.is_stateful => &[],
            _ => &[0.0, 1.0, -1.0, 100.0],
        };
        for number in numbers {
            all.push(vec![seed.with_input(index, values::map(input, |_, _| *number)?)]);
        }
    }
    Ok(all)
}

/// Integers that may be indices or axes are at either end of each dimension and each rank, and just past it.
fn indices(seed: &Sample) -> Result<Vec<Attempts>> {
    let sizes = seed.inputs.iter().flat_map(|input| input.dims().iter().copied().chain([input.len(), input.rank()]));
    let edges: BTreeSet<_> = sizes.map(|size| size as i64).flat_map(|n| [n - 1, n, n + 1, -n, -n - 1]).collect();
    let mut all = Vec::new();
    for edge in edges {
        for (index, input) in seed.inputs.iter().enumerate() {
            if may_be_indices(seed, index) {
                // A step too far leaves the memory of an input only from its first row or its last.
                for place in BTreeSet::from([0, input.len().saturating_sub(1)]) {
                    let changed = values::map(input, |own, number| if own == place { edge as f64 } else { number })?;
                    all.push(vec![seed.with_input(index, changed)]);
                }
            }
        }
        for attr in seed.schema.attrs.iter().filter(|attr| !attrs::is_input_length(&seed.schema, attr)) {
            if matches!(seed.attr(&attr.name), Some(AttrValue::Int(_))) && !seed.schema.is_stateful {
                all.extend(seed.with_attrs(&[(attr.name.clone(), edge.into())]).map(|sample| vec![sample]));
            }
        }
    }
    Ok(all)
}

fn may_be_indices(seed: &Sample, index: usize) -> bool {
    let input = &seed.inputs[index];
    let stands_apart = values::is_integer(input.dtype()) && seed.inputs.iter().any(|x| x.dtype() != input.dtype());
    match seed.schema.is_stateful {
        // One number alone may be a time to wait or a thing to destroy.
        true => stands_apart && input.rank() > 0,
        false => stands_apart || attrs::is_index(&seed.schema, seed.arg(index)),
    }
}

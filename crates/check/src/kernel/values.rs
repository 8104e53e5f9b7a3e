//! The contents of the tensors in a check: making them, comparing them and writing them down.

use fastrand::Rng;
use opdock_host::{DType, Result, Tensor};

use crate::numbers::{self, epsilon, is_float, parts, position};

/// The most elements in a literal of a reproduction.
const MAX_LITERAL: usize = 256;
const STRINGS: [&str; 6] = ["one two", "3", "", " a, b ", "été 日本", "x"];

pub(super) fn is_integer(dtype: DType) -> bool {
    dtype.is_plain() && dtype != DType::BOOL && !is_float(dtype)
}

/// Ordinary values, the same for the same `seed`. Integers are from 1 to 9. Floats are eighths, which print briefly and
/// which all but the 8-bit types hold: from -2 to 2 but not 0, or if `is_unit` between 0 and 1.
pub(super) fn generate(dtype: DType, dims: &[usize], is_unit: bool, seed: usize) -> Result<Tensor> {
    let len = dims.iter().product::<usize>() * parts(dtype);
    if dtype == DType::STRING {
        return Tensor::from_strings(dims, STRINGS.iter().cycle().skip(seed).take(len));
    }
    let mut sizes: Vec<f64> = match (is_integer(dtype), is_unit) {
        (true, _) => (1..=9).map(f64::from).collect(),
        (false, true) => (1..8).map(|eighths| f64::from(eighths) / 8.0).collect(),
        (false, false) => (1..=16).map(|eighths| f64::from(eighths) / 8.0).collect(),
    };
    Rng::with_seed(seed as u64).shuffle(&mut sizes);
    let is_negative = |index: usize| !is_integer(dtype) && !is_unit && (index >> (seed % 2)) % 2 == 1;
    let value = |index: usize| sizes[index % sizes.len()] * if is_negative(index) { -1.0 } else { 1.0 };
    numbers::write(dtype, dims, &(0..len).map(value).collect::<Vec<_>>())
}

/// The same values in another type of their family, and else new ones.
pub(super) fn convert(tensor: &Tensor, dtype: DType, seed: usize) -> Result<Tensor> {
    let family = |dtype| (is_integer(dtype), is_float(dtype), parts(dtype));
    match tensor.dtype() {
        own if own == dtype => Ok(tensor.clone()),
        own if family(own) == family(dtype) && (is_integer(own) || is_float(own)) => {
            numbers::write(dtype, tensor.dims(), &numbers::read(tensor)?)
        }
        _ => generate(dtype, tensor.dims(), false, seed),
    }
}

/// A tensor of random elements of `tensor`, which keeps to whatever range the op needs.
pub(super) fn draw(tensor: &Tensor, dims: &[usize], seed: usize) -> Result<Tensor> {
    if tensor.is_empty() {
        return generate(tensor.dtype(), dims, false, seed);
    }
    // A prime number of them repeats with no dimension's period.
    let (mut random, len) = (Rng::with_seed(seed as u64), dims.iter().product::<usize>());
    select(tensor, dims, &(0..len.min(1021)).map(|_| random.usize(..tensor.len())).collect::<Vec<_>>())
}

/// A tensor of the elements at the places `picks`, which repeat until it is full.
pub(super) fn select(tensor: &Tensor, dims: &[usize], picks: &[usize]) -> Result<Tensor> {
    if tensor.dtype() == DType::STRING {
        let strings: Vec<_> = tensor.strings()?.collect();
        return Tensor::from_strings(
            dims,
            picks.iter().map(|index| strings[*index]).cycle().take(dims.iter().product()),
        );
    }
    let (bytes, size) = (tensor.as_bytes()?, tensor.dtype().size());
    let period = picks.iter().map(|index| &bytes[index * size..][..size]).collect::<Vec<_>>().concat();
    let mut selected = Tensor::zeros(tensor.dtype(), dims)?;
    for part in selected.as_mut_bytes()?.chunks_mut(period.len().max(1)) {
        part.copy_from_slice(&period[..part.len()]);
    }
    Ok(selected)
}

/// The tensor with each number changed. `change` gets its position too.
pub(super) fn map(tensor: &Tensor, change: impl Fn(usize, f64) -> f64) -> Result<Tensor> {
    let changed: Vec<_> = numbers::read(tensor)?.into_iter().enumerate().map(|(index, x)| change(index, x)).collect();
    numbers::write(tensor.dtype(), tensor.dims(), &changed)
}

/// Numbers in memory that nobody else holds. Nothing writes to the other types.
pub(super) fn copy(tensor: &Tensor) -> Result<Tensor> {
    let Ok(bytes) = tensor.as_bytes() else { return Ok(tensor.clone()) };
    let mut copy = Tensor::zeros(tensor.dtype(), tensor.dims())?;
    copy.as_mut_bytes()?.copy_from_slice(bytes);
    Ok(copy)
}

/// How two results may differ and still be the same. All NaNs are equal.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Leeway {
    None,
    /// By as much as another order of additions explains.
    Rounding,
}

/// The first place at which the second list of tensors differs from the first.
pub(super) fn difference(names: &[&str], first: &[Tensor], second: &[Tensor], leeway: Leeway) -> Option<String> {
    names.iter().zip(first.iter().zip(second)).find_map(|(name, (a, b))| {
        if a == b || a.dtype() == DType::RESOURCE {
            return None;
        } else if a.dims() != b.dims() {
            return Some(format!("{name} is {b:?}, not {a:?}"));
        }
        let differs = Some(format!("{name} has other contents"));
        let (Ok(xs), Ok(ys)) = (numbers::read(a), numbers::read(b)) else { return differs };
        let largest = xs.iter().filter(|x| x.is_finite()).fold(0.0, |largest, x| x.abs().max(largest));
        let slack = epsilon(a.dtype()).filter(|_| leeway == Leeway::Rounding).map_or(0.0, |e| e.sqrt() * largest);
        let is_same = |(x, y): (&f64, &f64)| x == y || (x - y).abs() <= slack || (x.is_nan() && y.is_nan());
        let Some(index) = xs.iter().zip(&ys).position(|pair| !is_same(pair)) else {
            // Large integers can differ by less than an `f64` shows.
            return differs.filter(|_| !is_float(a.dtype()));
        };
        let [x, y] = [xs[index], ys[index]].map(|number| text(a.dtype(), number));
        Some(format!("{name}{} is {y}, not {x}", position(a, index)))
    })
}

fn text(dtype: DType, number: f64) -> String {
    match dtype {
        DType::BOOL => (number != 0.0).to_string(),
        DType::F64 | DType::COMPLEX128 => format!("{number:?}").to_lowercase(),
        _ if is_float(dtype) => format!("{:?}", number as f32).to_lowercase(),
        _ => number.to_string(),
    }
}

fn cells(tensor: &Tensor) -> Option<Vec<String>> {
    if let Ok(strings) = tensor.strings() {
        return strings.map(|bytes| Some(serde_json::Value::from(str::from_utf8(bytes).ok()?).to_string())).collect();
    }
    Some(numbers::read(tensor).ok()?.into_iter().map(|number| text(tensor.dtype(), number)).collect())
}

/// The tensor as the command line takes it, if that can be written and is short.
pub(super) fn literal(tensor: &Tensor) -> Option<String> {
    fn nest(dims: &[usize], cells: &mut dyn Iterator<Item = String>) -> String {
        let Some((len, inner)) = dims.split_first() else { return cells.next().unwrap_or_default() };
        format!("[{}]", (0..*len).map(|_| nest(inner, cells)).collect::<Vec<_>>().join(","))
    }
    let lists: usize = tensor.dims().iter().rev().skip(1).product();
    let fits = tensor.len() <= MAX_LITERAL && (1..=MAX_LITERAL).contains(&lists) && parts(tensor.dtype()) == 1;
    Some(nest(tensor.dims(), &mut fits.then(|| cells(tensor))??.into_iter()))
}

/// The type, the shape and a few of the values.
pub(super) fn summary(tensor: &Tensor) -> String {
    let some = draw(tensor, &[tensor.len().min(4)], 0).ok().and_then(|some| cells(&some)).unwrap_or_default();
    format!("a {tensor:?}{}{}", if some.is_empty() { "" } else { " of values like " }, some.join(", "))
}

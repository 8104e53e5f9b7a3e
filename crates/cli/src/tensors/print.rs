//! Prints a tensor as nested lists, without the middle of a large one.

use std::io::{self, Write};

use opdock_host::{Complex, DType, Element, Result, TensorView, bf16, f8e4m3fn, f8e5m2, f16};
use opdock_plugin_api::for_types;

use crate::console::Outcome;

/// No more elements than this are shown.
const MAX_SHOWN: usize = 1000;
/// How many items stay at each end of an axis that is cut short.
const EDGE: usize = 3;
const LINE_WIDTH: usize = 100;

/// The positions that are shown along one axis. `None` stands for those left out.
type Axis = Vec<Option<usize>>;

pub(crate) fn print(out: &mut dyn Write, name: &str, tensor: &TensorView) -> Outcome {
    writeln!(out, "{name}: {}{:?}", tensor.dtype(), tensor.dims())?;
    if tensor.is_empty() {
        return Ok(writeln!(out, "[]")?);
    }
    let axes = axes(tensor);
    let indices = axes.iter().zip(tensor.dims()).fold(vec![0], |outer, (axis, dim)| {
        outer.iter().flat_map(|start| axis.iter().flatten().map(move |position| start * dim + position)).collect()
    });
    let cells = cells(tensor, &indices)?;
    let is_grid = tensor.rank() > 1 && tensor.dtype() != DType::STRING;
    let width = if is_grid { cells.iter().map(String::len).max().unwrap_or(0) } else { 0 };
    nest(out, &axes, 0, &mut cells.iter().map(|cell| format!("{cell:>width$}")))?;
    Ok(writeln!(out)?)
}

fn axes(tensor: &TensorView) -> Vec<Axis> {
    let mut room = MAX_SHOWN;
    let shorten = |&dim: &usize| {
        let kept = if tensor.len() <= MAX_SHOWN { dim } else { dim.min(2 * EDGE).min(room) };
        room /= kept;
        let (head, tail) = (0..kept.div_ceil(2), dim - kept / 2..dim);
        head.map(Some).chain((kept < dim).then_some(None)).chain(tail.map(Some)).collect()
    };
    // The inner axes have the first claim to room.
    let mut axes: Vec<Axis> = tensor.dims().iter().rev().map(shorten).collect();
    axes.reverse();
    axes
}

fn nest(out: &mut dyn Write, axes: &[Axis], depth: usize, cells: &mut dyn Iterator<Item = String>) -> io::Result<()> {
    let Some((axis, inner)) = axes.split_first() else { return write!(out, "{}", cells.next().unwrap_or_default()) };
    let new_line = format!(",{}{}", "\n".repeat(inner.len().clamp(1, 2)), " ".repeat(depth + 1));
    let mut column = depth + 1;
    write!(out, "[")?;
    for (index, position) in axis.iter().enumerate() {
        let text = match position {
            None => "...".into(),
            Some(_) if inner.is_empty() => cells.next().unwrap_or_default(),
            Some(_) => String::new(),
        };
        let length = text.chars().count() + ", ".len();
        if index > 0 && (!inner.is_empty() || column + length > LINE_WIDTH) {
            write!(out, "{new_line}")?;
            column = depth + 1;
        } else if index > 0 {
            write!(out, ", ")?;
        }
        write!(out, "{text}")?;
        column += length;
        if position.is_some() && !inner.is_empty() {
            nest(out, inner, depth + 1, cells)?;
        }
    }
    write!(out, "]")
}

/// The text of the elements at `indices`, which ascend.
fn cells(tensor: &TensorView, indices: &[usize]) -> Result<Vec<String>> {
    fn each<T: Element>(tensor: &TensorView, indices: &[usize], show: impl Fn(T) -> String) -> Result<Vec<String>> {
        let values = tensor.as_slice::<T>()?;
        Ok(indices.iter().map(|index| show(values[*index])).collect())
    }
    for_types!(T in [bool, i8, i16, i32, i64, u8, u16, u32, u64, f32, f64] {
        if tensor.dtype() == T::DTYPE {
            return each(tensor, indices, |value: T| plain(value));
        }
    });
    match tensor.dtype() {
        DType::F16 => each(tensor, indices, |value| shortest(value, f16::from_f64)),
        DType::BF16 => each(tensor, indices, |value| shortest(value, bf16::from_f64)),
        DType::F8E4M3FN => each(tensor, indices, |value: f8e4m3fn| plain(value)),
        DType::F8E5M2 => each(tensor, indices, |value: f8e5m2| plain(value)),
        DType::COMPLEX64 => each(tensor, indices, complex::<f32>),
        DType::COMPLEX128 => each(tensor, indices, complex::<f64>),
        DType::STRING => {
            let shown = tensor.strings()?.enumerate().filter(|(index, _)| indices.binary_search(index).is_ok());
            Ok(shown.map(|(_, bytes)| quoted(bytes)).collect())
        }
        other => Ok(vec![format!("<{other}>"); indices.len()]),
    }
}

fn plain(value: impl Element) -> String {
    format!("{value:?}").to_lowercase()
}

/// The fewest digits that read back as `value`. The 16-bit floats print as `f32`s by themselves.
fn shortest<T: Element + Into<f64>>(value: T, round: impl Fn(f64) -> T) -> String {
    let wide: f64 = value.into();
    let mut candidates = (0..5).filter_map(|digits| format!("{wide:.digits$e}").parse().ok());
    plain(candidates.find(|candidate| round(*candidate) == value).unwrap_or(wide))
}

fn complex<T: Element>(value: Complex<T>) -> String {
    let imaginary = plain(value.im);
    format!("{}{}{imaginary}j", plain(value.re), if imaginary.starts_with('-') { "" } else { "+" })
}

/// A string as JSON writes it, with `\xNN` for a byte that is not UTF-8.
fn quoted(bytes: &[u8]) -> String {
    let escape = |chunk: std::str::Utf8Chunk| {
        let json = serde_json::Value::from(chunk.valid()).to_string();
        format!("{}{}", &json[1..json.len() - 1], chunk.invalid().escape_ascii())
    };
    format!("\"{}\"", bytes.utf8_chunks().map(escape).collect::<String>())
}

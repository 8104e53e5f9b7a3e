//! Discrete Fourier transforms along the last axis.

use opdock_plugin_api::element_count;
use opdock_plugin_api::kernel::Workers;
use opdock_plugin_api::prelude::*;

use super::plan::Plan;
use super::{PRECISIONS, read, write};
use crate::declare::{cpu, known, one, op};
use crate::index;
use crate::types::C128;

const COMPLEX: &str = "Tcomplex: {complex64, complex128} = DT_COMPLEX64";

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Forward,
    Inverse,
}

pub(super) fn register(plugin: &mut Plugin) -> Result<()> {
    for (name, direction, doc) in [
        ("FFT", Direction::Forward, "Computes the Fourier transform of each row."),
        ("IFFT", Direction::Inverse, "Computes the inverse Fourier transform of each row."),
    ] {
        op(plugin, &format!("{name}(input: Tcomplex) -> output: Tcomplex"), &[COMPLEX], doc)
            .shape(Shape::like("input"));
        plugin.kernel(cpu(name).compute(move |context: Context, input: AnyInput, output: AnyOutput| {
            let Some(len) = input.dims().last() else { return Err(no_rows()) };
            let mut values = read(&input)?;
            transform(context, &mut values, *len, direction)?;
            write(&values, input.dtype(), input.dims(), output)
        }))?;
    }

    for (name, [from, to], direction, doc) in [
        (
            "RFFT",
            ["Treal", "Tcomplex"],
            Direction::Forward,
            "Gives the frequencies that are not negative of the first fft_length numbers of each row.",
        ),
        ("IRFFT", ["Tcomplex", "Treal"], Direction::Inverse, "Undoes RFFT."),
    ] {
        let attrs = ["Treal: {float, double} = DT_FLOAT", COMPLEX];
        op(plugin, &format!("{name}(input: {from}, fft_length: int32) -> output: {to}"), &attrs, doc).shape(one(
            move |context| {
                real_shape(&context.input("input")?, context.value("fft_length").map(length).transpose()?, direction)
            },
        ));
        for (real, complex) in PRECISIONS {
            let kernel = cpu(name).type_constraint("Treal", &[real]).type_constraint("Tcomplex", &[complex]);
            plugin.kernel(kernel.create(move |attrs| Ok((direction, attrs.get(to)?))).compute(real_transform))?;
        }
    }
    Ok(())
}

fn no_rows() -> Error {
    Error::invalid_argument("input must have at least one dimension")
}

fn length(fft_length: &TensorView) -> Result<usize> {
    match index::vector("fft_length", fft_length)?[..] {
        [len] if len > 0 => Ok(len as usize),
        ref other => {
            Err(Error::invalid_argument(format!("fft_length must be one positive number, but it is {other:?}")))
        }
    }
}

/// How many numbers of each row a real transform takes, and how many it gives.
fn widths(len: usize, direction: Direction) -> [usize; 2] {
    if direction == Direction::Forward { [len, len / 2 + 1] } else { [len / 2 + 1, len] }
}

fn real_shape(input: &Shape, len: Option<usize>, direction: Direction) -> Result<Shape> {
    let Some(dims) = input.dims() else { return Ok(Shape::unknown()) };
    let ((width, rows), widths) = (dims.split_last().ok_or_else(no_rows)?, len.map(|len| widths(len, direction)));
    if let Some((width, [taken, _])) = width.zip(widths) {
        ensure!(width >= taken, "the transform takes {taken} numbers, but a row has {width}");
    }
    Ok(Shape::new([rows, &[widths.map(|[_, given]| given)]].concat()))
}

fn real_transform(
    &(direction, dtype): &(Direction, DType),
    context: Context,
    input: AnyInput,
    fft_length: AnyInput,
    output: AnyOutput,
) -> Result<()> {
    let len = length(&fft_length)?;
    let (dims, [taken, given]) =
        (known(real_shape(&input.dims().into(), Some(len), direction)?)?, widths(len, direction));
    let mut values = Vec::with_capacity(element_count(&dims)? / given * len);
    for row in read(&input)?.chunks_exact(input.dims()[dims.len() - 1]) {
        // The negative frequencies of real numbers mirror the positive ones.
        values.extend(row[..taken].iter().copied().chain((taken..len).map(|at| row[len - at].conj())));
    }
    transform(context, &mut values, len, direction)?;
    write(&values.chunks_exact(len).flat_map(|row| &row[..given]).copied().collect::<Vec<_>>(), dtype, &dims, output)
}

fn transform(context: Context, values: &mut [C128], len: usize, direction: Direction) -> Result<()> {
    if values.is_empty() {
        return Ok(());
    }
    let plan = Plan::new(len);
    context.workers().parallel_rows(values, len, Workers::GRAIN.div_ceil(len), |_, rows| {
        let mut spare = Vec::new();
        for row in rows.chunks_exact_mut(len) {
            plan.transform(row, &mut spare);
            if direction == Direction::Inverse {
                row[1..].reverse();
                row.iter_mut().for_each(|value| *value /= len as f64);
            }
        }
        Ok(())
    })
}

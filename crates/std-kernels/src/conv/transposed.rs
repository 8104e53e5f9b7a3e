//! `Conv2DBackpropInput`, which is also the transposed convolution. A product gives what each pixel adds to each element
//! under its window, and those shares are then summed where the windows overlap.

use opdock_plugin_api::kernel::Workers;
use opdock_plugin_api::prelude::*;

use super::convolution::{ATTRS, check_groups};
use super::staging;
use super::window::{Format, Geometry, Window, four};
use crate::declare::{cpu_for, known, one, op};
use crate::index;
use crate::math::{Number, converted};
use crate::product::{Accumulator, Finish, Left, Matrix, Product, Right, Stacking, Target};

/// About how many shares exist at a time.
const SHARES: usize = 1 << 19;

pub(super) fn register(plugin: &mut Plugin) -> Result<()> {
    let of = |attrs: Attrs| Window::of_convolution(attrs, Format::of(attrs)?);
    let signature = "Conv2DBackpropInput(input_sizes: int32, filter: T, out_backprop: T) -> output: T";
    let doc = "Computes the gradient of Conv2D for its input, which is a transposed convolution.\n\n\
               input_sizes is the shape of that input, or just its height and width.";
    op(plugin, signature, &ATTRS, doc).shape(one(move |context| {
        let (window, gradient) = (of(context.attrs())?, context.input("out_backprop")?);
        match context.value("input_sizes") {
            Some(sizes) => shape(&window, sizes, &context.input("filter")?, &gradient),
            None => Ok(Shape::new([four("out_backprop", &gradient)?[0], None, None, None])),
        }
    }));
    plugin.kernel(cpu_for("Conv2DBackpropInput", dtypes!([f16, bf16, f32, f64, i32])).create(of).compute(
        |window: &Window,
         context: Context,
         sizes: AnyInput,
         filter: AnyInput,
         gradient: AnyInput,
         output: AnyOutput| {
            let dims = known(shape(window, &sizes, &filter.dims().into(), &gradient.dims().into())?)?;
            let dims = window.format.read([0, 1, 2, 3].map(|axis| dims[axis]));
            let geometry = window.over(dims, [filter.dims()[0], filter.dims()[1]])?;
            by_type!(filter.dtype(), T in [f16, bf16, f32, f64, i32] => {
                run::<T>(context, window.format, &geometry, &filter, &gradient, output.typed())
            })
        },
    ))
}

fn shape(window: &Window, sizes: &TensorView, filter: &Shape, gradient: &Shape) -> Result<Shape> {
    let [rows, columns, depth, outputs] = four("the filter", filter)?;
    let [batch, height, width, channels] = match index::sizes("input_sizes", sizes)?[..] {
        [height, width] => [four("out_backprop", gradient)?[0], Some(height), Some(width), depth],
        [a, b, c, d] => window.format.read([a, b, c, d].map(Some)),
        ref other => return Err(Error::invalid_argument(format!("input_sizes must have 2 or 4 sizes, not {other:?}"))),
    };
    check_groups(channels, depth, outputs)?;
    let [rows, columns] = window.outputs([height, width], [rows, columns])?;
    let expected = Shape::new(window.format.write([batch, rows, columns, outputs]));
    ensure!(
        expected.merge(gradient).is_ok(),
        "out_backprop must have the shape of the convolution's output, {expected}, but it has {gradient}"
    );
    Ok(Shape::new(window.format.write([batch, height, width, channels])))
}

fn run<T: Number<Sum: Accumulator>>(
    context: Context,
    format: Format,
    geometry: &Geometry,
    filter: &TensorView,
    gradient: &TensorView,
    output: Output<T>,
) -> Result<()> {
    let (depth, outputs) = (filter.dims()[2], filter.dims()[3]);
    let (filter, gradient) = (converted::<T, T::Sum>(context, filter)?, staging::read::<T>(context, gradient, format)?);
    staging::write(context, output, geometry.input_dims(), format, &|target| {
        let totals = target.into_totals();
        if !filter.is_empty() && !gradient.is_empty() {
            let filter = Matrix::new(filter, filter.len() / outputs, outputs);
            add_shares(context, geometry, filter, depth, gradient, totals)?;
        }
        Ok(totals)
    })
}

fn add_shares<T: Accumulator>(
    context: Context,
    geometry: &Geometry,
    filter: Matrix<T>,
    depth: usize,
    gradient: &[T],
    totals: &mut [T],
) -> Result<()> {
    let Geometry { y, x, channels, .. } = *geometry;
    let (groups, outputs, line_len) = (channels / depth, filter.width(), x.input * channels);
    let shares_per_line = opdock_plugin_api::element_count(&[x.output, groups, filter.height()])?;
    let (lines, band) = (geometry.batch * y.output, SHARES.div_ceil(shares_per_line));
    let room = context.scratch(band.min(lines) * shares_per_line)?;
    for first in (0..lines).step_by(band) {
        let band = first..lines.min(first + band);
        let pixels = Matrix::new(&gradient[first * x.output * outputs..], band.len() * x.output, outputs);
        let operands = |group: usize| {
            let columns = group * (outputs / groups)..(group + 1) * (outputs / groups);
            (Left::Matrix(pixels.columns(columns.clone())), Right::Matrix(filter.columns(columns).transposed()))
        };
        let (stacking, height, finish) = (Stacking::SideBySide, pixels.height(), Finish::default());
        let shares = &*Product { count: groups, stacking, height, operands: &operands, finish }
            .run(context.workers(), Target::over(&mut room[..band.len() * shares_per_line]))?;

        // The lines of the result from the band's first tap to its last.
        let reach = |line: usize, tap| {
            line / y.output * y.input + y.source(line % y.output, tap).clamp(0, y.input as isize - 1) as usize
        };
        let (start, end) = (reach(first, 0), reach(band.end - 1, y.taps - 1) + 1);
        let reached = &mut totals[start * line_len..end * line_len];
        context.workers().parallel_rows(reached, line_len, Workers::GRAIN.div_ceil(line_len), |offset, part| {
            for (line, totals) in (start + offset..).zip(part.chunks_exact_mut(line_len)) {
                for tap in 0..y.taps {
                    let Some(distance) = (line % y.input + y.before).checked_sub(tap * y.dilation) else { break };
                    let (row, source) = (distance / y.stride, line / y.input * y.output + distance / y.stride);
                    if distance.is_multiple_of(y.stride) && row < y.output && band.contains(&source) {
                        let shares = &shares[(source - first) * shares_per_line..][..shares_per_line];
                        add_line(geometry, depth, tap, shares, totals);
                    }
                }
            }
            Ok(())
        })?;
    }
    Ok(())
}

/// Adds the shares of one row of taps, from one line of pixels, to a line of the result.
fn add_line<T: Number>(geometry: &Geometry, depth: usize, tap_y: usize, shares: &[T], totals: &mut [T]) {
    let Geometry { y, x, channels, .. } = *geometry;
    for (pixel, shares) in shares.chunks_exact(y.taps * x.taps * channels).enumerate() {
        for tap in x.taps_inside(pixel) {
            let totals = &mut totals[x.source(pixel, tap) as usize * channels..][..channels];
            for (totals, shares) in totals.chunks_exact_mut(depth).zip(shares.chunks_exact(y.taps * x.taps * depth)) {
                let shares = &shares[(tap_y * x.taps + tap) * depth..];
                totals.iter_mut().zip(shares).for_each(|(total, share)| *total = total.add(*share));
            }
        }
    }
}

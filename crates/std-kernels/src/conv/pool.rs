//! `MaxPool` and `AvgPool`. Neither counts the padding.

use opdock_plugin_api::Dim;
use opdock_plugin_api::prelude::*;

use super::window::{DATA_FORMAT, EXPLICIT_PADDINGS, Format, Geometry, PADDING, Padding, Window, four};
use crate::declare::{FLOAT, cpu_for, known, one, op};
use crate::math::{Convert, Number};

const SIZE: &str = "ksize: list(int) >= 4";
const STRIDES: &str = "strides: list(int) >= 4";
/// How many channels are folded side by side.
const WIDE: usize = 16;

struct Pool {
    window: Window,
    taps: [usize; 2],
    /// How many channels become one. If that is more than 1, the window covers one pixel.
    depth: usize,
}

pub(super) fn register(plugin: &mut Plugin) -> Result<()> {
    let attrs = [
        "T: {half, bfloat16, float, double, int32, int64, uint8, int16, int8, uint16} = DT_FLOAT",
        SIZE,
        STRIDES,
        PADDING,
        EXPLICIT_PADDINGS,
        "data_format: {'NHWC', 'NCHW', 'NCHW_VECT_C'} = 'NHWC'",
    ];
    let of = |attrs: Attrs| Pool::new(attrs, &attrs.get::<Vec<i32>>("explicit_paddings")?);
    let doc = "Gives the largest value in each window. It passes over NaN, as TensorFlow does.";
    op(plugin, "MaxPool(input: T) -> output: T", &attrs, doc)
        .shape(one(move |context| of(context.attrs())?.shape(&context.input("input")?)));
    let types = dtypes!([f16, bf16, f32, f64, i8, i16, i32, i64, u8, u16]);
    plugin.kernel(cpu_for("MaxPool", types).create(of).compute(|pool: &Pool, x: AnyInput, y: AnyOutput| {
        by_type!(x.dtype(), T in [f16, bf16, f32, f64, i8, i16, i32, i64, u8, u16] => {
            let start = if pool.depth > 1 { T::LOWEST } else { T::MIN };
            let larger = |best: T, value: T| if best.is_below(value) { value } else { best };
            pool.run(&x, y.typed(), start, larger, |best, _| best)
        })
    }))?;

    let attrs = [SIZE, STRIDES, "padding: {'SAME', 'VALID'}", DATA_FORMAT, FLOAT];
    let of = |attrs: Attrs| match Pool::new(attrs, &[])? {
        pool @ Pool { depth: 1, .. } => Ok(pool),
        _ => Err(Error::unimplemented("ksize must be 1 for the channels")),
    };
    op(plugin, "AvgPool(value: T) -> output: T", &attrs, "Gives the mean of each window, without its padding.")
        .shape(one(move |context| of(context.attrs())?.shape(&context.input("value")?)));
    plugin.kernel(cpu_for("AvgPool", dtypes!(floats)).create(of).compute(|pool: &Pool, x: AnyInput, y: AnyOutput| {
        by_type!(x.dtype(), T in floats => {
            let add = |total: <T as Float>::Wide, value: T| total + value.widen();
            pool.run(&x, y.typed(), 0.0, add, |total, count| T::narrow(total / (count as u64).convert::<<T as Float>::Wide>()))
        })
    }))
}

impl Pool {
    fn new(attrs: Attrs, explicit: &[i32]) -> Result<Pool> {
        let format = Format::of(attrs)?;
        let [batch, rows, columns, depth] = format.sizes(attrs, "ksize")?;
        let [batch_stride, down, across, depth_stride] = format.sizes(attrs, "strides")?;
        let (taps, mut strides, padding) = ([rows, columns], [down, across], Padding::of(attrs, format, explicit)?);
        if (batch, batch_stride) != (1, 1) {
            return Err(Error::unimplemented("ksize and strides must be 1 for the batch"));
        }
        if depth > 1 {
            if taps != [1, 1] || depth_stride != depth {
                return Err(Error::unimplemented("a window of channels must cover one pixel, and equal its stride"));
            }
            strides = [1, 1];
        }
        if let Padding::Explicit(sizes) = padding {
            let fits = |axis: usize| sizes[axis].iter().all(|size| *size < taps[axis]);
            ensure!(fits(0) && fits(1), "the padding {sizes:?} must be smaller than the window of {taps:?}");
        }
        Ok(Pool { window: Window { format, strides, dilations: [1, 1], padding }, taps, depth })
    }

    fn shape(&self, input: &Shape) -> Result<Shape> {
        let [batch, height, width, channels] = self.window.format.read(four("the input", input)?);
        if let Some(channels) = channels.filter(|channels| !channels.is_multiple_of(self.depth)) {
            return Err(Error::unimplemented(format!("windows of {} do not divide {channels} channels", self.depth)));
        }
        let [height, width] = self.window.outputs([height, width], self.taps.map(Some))?;
        let channels: Dim = channels.map(|channels| channels / self.depth);
        Ok(Shape::new(self.window.format.write([batch, height, width, channels])))
    }

    /// Every case as a window over images whose channels are last.
    fn geometry(&self, dims: &[usize]) -> Result<Geometry> {
        let [batch, height, width, channels] = self.window.format.read([0, 1, 2, 3].map(|axis| dims[axis]));
        let across_channels = Window { strides: [1, self.depth], padding: Padding::NONE, ..self.window };
        match (self.window.format, self.depth) {
            (Format::ChannelsLast, 1) => self.window.over([batch, height, width, channels], self.taps),
            (Format::ChannelsFirst, 1) => self.window.over([batch * channels, height, width, 1], self.taps),
            (Format::ChannelsLast, depth) => across_channels.over([batch, height * width, channels, 1], [1, depth]),
            (Format::ChannelsFirst, depth) => across_channels.over([batch, 1, channels, height * width], [1, depth]),
        }
    }

    /// Folds each window from `start`. `finish` also gets the number of its elements.
    fn run<T: Number, S: Element>(
        &self,
        input: &TensorView,
        output: Output<T>,
        start: S,
        fold: impl Fn(S, T) -> S + Sync,
        finish: impl Fn(S, usize) -> T + Sync,
    ) -> Result<()> {
        let dims = known(self.shape(&input.dims().into())?)?;
        let (geometry, input) = (self.geometry(input.dims())?, input.as_slice::<T>()?);
        let Geometry { y, x, channels, .. } = geometry;
        if input.is_empty() {
            // A window may lie wholly in explicit padding.
            return output.fill(&dims, finish(start, 0)).map(drop);
        }
        output.write_rows(&dims, x.output.saturating_mul(channels), |lines, output| {
            simd::dispatch(
                #[inline(always)]
                || {
                    for (image, row) in lines.map(|line| (line / y.output, line % y.output)) {
                        for pixel in 0..x.output {
                            let (rows, columns) = (y.taps_inside(row), x.taps_inside(pixel));
                            let corner = (image * y.input + y.source(row, rows.start) as usize) * x.input
                                + x.source(pixel, columns.start) as usize;
                            let (size, strides) = ([rows.len(), columns.len()], [x.input * channels, channels]);
                            let (window, finish) =
                                (&input[corner * channels..], |total| finish(total, size[0] * size[1]));
                            for channel in (0..channels / WIDE).map(|chunk| chunk * WIDE) {
                                let totals = fold_window(&window[channel..], size, strides, [start; WIDE], &fold);
                                output.extend_with(WIDE, |lane| finish(totals[lane]));
                            }
                            for channel in channels / WIDE * WIDE..channels {
                                output.push(finish(fold_window(&window[channel..], size, strides, [start], &fold)[0]));
                            }
                        }
                    }
                },
            );
            Ok(())
        })
    }
}

/// Folds `N` neighbouring channels of the window at the start of `values`.
#[inline(always)]
fn fold_window<T: Copy, S: Copy, const N: usize>(
    values: &[T],
    [rows, columns]: [usize; 2],
    [down, across]: [usize; 2],
    mut totals: [S; N],
    fold: &impl Fn(S, T) -> S,
) -> [S; N] {
    for row in 0..rows {
        for column in 0..columns {
            let values = &values[row * down + column * across..][..N];
            totals = std::array::from_fn(|lane| fold(totals[lane], values[lane]));
        }
    }
    totals
}

//! `Conv2D` and `DepthwiseConv2dNative`.

use opdock_plugin_api::prelude::*;
use opdock_plugin_api::{Dim, element_count};

use super::window::{DATA_FORMAT, DILATIONS, EXPLICIT_PADDINGS, Format, Geometry, PADDING, STRIDES, Window, four};
use super::{dense, depthwise, staging};
use crate::declare::{FLOAT, cpu_for, one, op};
use crate::math::{Number, converted};
use crate::product::{Accumulator, Finish, Matrix, Right, Target};

pub(super) const ATTRS: [&str; 7] = [
    "T: {half, bfloat16, float, double, int32}",
    STRIDES,
    "use_cudnn_on_gpu: bool = true",
    PADDING,
    EXPLICIT_PADDINGS,
    DATA_FORMAT,
    DILATIONS,
];

#[derive(Clone, Copy)]
pub(super) struct Convolution {
    pub(super) window: Window,
    /// Whether the filter's last axis counts the outputs for each input channel, and not all of them.
    pub(super) is_depthwise: bool,
}

pub(super) fn register(plugin: &mut Plugin) -> Result<()> {
    let depthwise_attrs = [FLOAT, STRIDES, PADDING, EXPLICIT_PADDINGS, DATA_FORMAT, DILATIONS];
    let (with_int, floats): (&[DType], &[DType]) = (dtypes!([f16, bf16, f32, f64, i32]), dtypes!(floats));
    for (name, is_depthwise, attrs, types, doc) in [
        (
            "Conv2D",
            false,
            &ATTRS[..],
            with_int,
            "Slides a filter of [height, width, input channels, output channels] over images.\n\n\
             If the images have n times the filter's input channels, the channels form n groups.",
        ),
        (
            "DepthwiseConv2dNative",
            true,
            &depthwise_attrs[..],
            floats,
            "Slides a filter of [height, width, channels, multiplier] over each channel by itself.",
        ),
    ] {
        let of = move |attrs: Attrs| {
            Ok(Convolution { window: Window::of_convolution(attrs, Format::of(attrs)?)?, is_depthwise })
        };
        op(plugin, &format!("{name}(input: T, filter: T) -> output: T"), attrs, doc)
            .shape(one(move |context| of(context.attrs())?.shape(&context.input("input")?, &context.input("filter")?)));
        plugin.kernel(cpu_for(name, types).create(of).compute(
            |convolution: &Convolution, context: Context, input: AnyInput, filter: AnyInput, output: AnyOutput| {
                by_type!(input.dtype(), T in [f16, bf16, f32, f64, i32] => {
                    convolution.run::<T>(context, &input, &filter, output.typed())
                })
            },
        ))?;
    }
    Ok(())
}

impl Convolution {
    pub(super) fn shape(&self, input: &Shape, filter: &Shape) -> Result<Shape> {
        let [batch, height, width, channels] = self.window.format.read(four("the input", input)?);
        let [rows, columns, depth, last] = four("the filter", filter)?;
        let outputs = if self.is_depthwise {
            ensure!(
                channels.zip(depth).is_none_or(|(channels, depth)| channels == depth),
                "the input of shape {input} and the filter of shape {filter} differ in their channels"
            );
            channels.or(depth).zip(last).map(|(channels, each)| element_count(&[channels, each])).transpose()?
        } else {
            ensure!(![rows, columns, depth].contains(&Some(0)), "the filter is empty: its shape is {filter}");
            check_groups(channels, depth, last)?;
            last
        };
        let [height, width] = self.window.outputs([height, width], [rows, columns])?;
        Ok(Shape::new(self.window.format.write([batch, height, width, outputs])))
    }

    /// The window's way over the input, and the number of the output's channels.
    pub(super) fn geometry(&self, input: &[usize], filter: &[usize]) -> Result<(Geometry, usize)> {
        self.shape(&input.into(), &filter.into())?;
        let input = self.window.format.read([0, 1, 2, 3].map(|axis| input[axis]));
        let outputs = if self.is_depthwise { filter[2] * filter[3] } else { filter[3] };
        Ok((self.window.over(input, [filter[0], filter[1]])?, outputs))
    }

    fn run<T: Number<Sum: Accumulator>>(
        &self,
        context: Context,
        input: &TensorView,
        filter: &TensorView,
        output: Output<T>,
    ) -> Result<()> {
        let (geometry, outputs) = self.geometry(input.dims(), filter.dims())?;
        let depth = if self.is_depthwise { 1 } else { filter.dims()[2] };
        let (input, values) =
            (staging::read::<T>(context, input, self.window.format)?, converted::<T, T::Sum>(context, filter)?);
        let filter = Filter { values, depth, outputs };
        staging::write(context, output, geometry.output_dims(outputs), self.window.format, &|target| {
            filter.convolve(context, &geometry, input, Finish::default(), target)
        })
    }
}

/// Checks that the input's channels are whole groups of `depth`, which share the output's channels evenly.
pub(super) fn check_groups(channels: Dim, depth: Dim, outputs: Dim) -> Result<()> {
    let (Some(channels), Some(depth)) = (channels, depth) else { return Ok(()) };
    ensure!(
        depth > 0 && channels.is_multiple_of(depth),
        "the input has {channels} channels, which is not a multiple of the filter's {depth}"
    );
    let (groups, outputs) = (channels / depth, outputs.unwrap_or(0));
    ensure!(
        groups == 0 || outputs.is_multiple_of(groups),
        "{groups} groups cannot share the filter's {outputs} output channels"
    );
    Ok(())
}

/// A filter as TensorFlow lays it out. A depthwise one is that of a convolution whose groups have one channel each.
pub(super) struct Filter<'a, T> {
    pub(super) values: &'a [T],
    /// The input channels in a group.
    pub(super) depth: usize,
    pub(super) outputs: usize,
}

impl<T: Accumulator> Filter<'_, T> {
    /// Fills a target that is not empty.
    pub(super) fn convolve<'t>(
        &self,
        context: Context,
        geometry: &Geometry,
        input: &[T],
        finish: Finish<T>,
        target: Target<'t, T>,
    ) -> Result<&'t mut [T]> {
        if self.depth == 1 && geometry.channels > 1 && !input.is_empty() {
            return depthwise::convolve(context, geometry, input, self.values, self.outputs, finish, target);
        }
        let matrix = Matrix::new(self.values, self.values.len() / self.outputs, self.outputs);
        dense::convolve(context.workers(), geometry, input, Right::Matrix(matrix), self.depth, finish, target)
    }
}

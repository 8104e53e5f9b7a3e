//! Brings images to the form that the kernels compute in, which has the channels last and the type of sums, and back.

use opdock_plugin_api::prelude::*;
use opdock_plugin_api::{Layout, element_count};

use super::window::Format;
use crate::math::{Convert, Number, converted};
use crate::product::{Compute, Target, produce};

/// The elements of an image of rank 4.
pub(super) fn read<'a, T: Number>(context: Context<'a>, image: &'a TensorView, format: Format) -> Result<&'a [T::Sum]> {
    let values = converted::<T, T::Sum>(context, image)?;
    let (Format::ChannelsFirst, &[batch, channels, height, width], false) = (format, image.dims(), values.is_empty())
    else {
        return Ok(values);
    };
    let turned = context.scratch(values.len())?;
    transposed(batch, channels, height * width).copy_to(values, 0, turned);
    Ok(turned)
}

/// Has `compute` make an image of these dims, and gives it as the output. It is not called if the image is empty.
pub(super) fn write<T: Number>(
    context: Context,
    output: Output<T>,
    dims: [usize; 4],
    format: Format,
    compute: Compute<T::Sum>,
) -> Result<()> {
    let ([batch, height, width, channels], len) = (dims, element_count(&dims)?);
    if len == 0 {
        return output.copy_from(&format.write(dims), &[]);
    }
    if format == Format::ChannelsLast {
        return produce(context, output, &dims, compute);
    }
    let (values, layout) =
        (&*compute(Target::over(context.scratch(len)?))?, transposed(batch, height * width, channels));
    output.write_rows(&format.write(dims), 1, |positions, output| {
        layout.for_each_run(positions, |start, len, stride| {
            output.extend_with(len, |index| values[start + index * stride as usize].convert());
        });
        Ok(())
    })
}

/// The view of a stack of matrices in which each is transposed.
fn transposed(count: usize, height: usize, width: usize) -> Layout {
    Layout::new(0, [(count, (height * width) as isize), (width, 1), (height, width as isize)])
}

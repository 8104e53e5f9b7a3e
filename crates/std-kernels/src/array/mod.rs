//! Ops that describe tensors or move their elements, without arithmetic.
//!
//! Each op works out its output's shape in one function, on shapes that may be partly unknown. That serves both the shape
//! function and the kernel.

mod describe;
mod fill;
mod gather;
mod join;
mod reshape;
mod slice;
mod strided_slice;
mod transpose;

use opdock_plugin_api::Layout;
use opdock_plugin_api::prelude::*;

pub(crate) fn register(plugin: &mut Plugin) -> Result<()> {
    describe::register(plugin)?;
    fill::register(plugin)?;
    gather::register(plugin)?;
    join::register(plugin)?;
    reshape::register(plugin)?;
    slice::register(plugin)?;
    strided_slice::register(plugin)?;
    transpose::register(plugin)
}

/// Gives a view of `input` as an output, without a copy if that is all of the input in its own order.
fn give_view(input: &TensorView, dims: &[usize], layout: &Layout, output: AnyOutput) -> Result<()> {
    if *layout == Layout::new(0, [(input.len(), 1)]) {
        return output.share(input, dims);
    }
    by_type!(input.dtype(), T in plain => output.typed::<T>().gather(dims, input.as_slice()?, layout))
}

/// The reverse: an output of zeros, of which `input` fills a view.
fn embed(input: &TensorView, dims: &[usize], layout: &Layout, output: AnyOutput) -> Result<()> {
    fn typed<T: Element>(input: &[T], target: &mut [T], layout: &Layout) -> Result<()> {
        let mut rest = input;
        layout.for_each_run(0..input.len(), |start, len, stride| match rest.split_off(..len).unwrap_or_default() {
            run if stride == 1 => target[start..][..len].copy_from_slice(run),
            run => (0..).zip(run).for_each(|(step, value)| target[start.wrapping_add_signed(step * stride)] = *value),
        });
        Ok(())
    }
    by_type!(input.dtype(), T in plain => typed::<T>(input.as_slice()?, output.typed().fill(dims, T::default())?, layout))
}

//! Fourier transforms, and the ops that take complex numbers apart and put them together.

mod complex;
mod fourier;
mod plan;

use opdock_plugin_api::prelude::*;

use crate::math::Convert;
use crate::types::{C64, C128};

pub(crate) fn register(plugin: &mut Plugin) -> Result<()> {
    complex::register(plugin)?;
    fourier::register(plugin)
}

/// Each real type with the complex type that is made of it.
const PRECISIONS: [(DType, DType); 2] = [(DType::F32, DType::COMPLEX64), (DType::F64, DType::COMPLEX128)];

/// The elements of a real or complex tensor, in the one type that this module computes in.
fn read(tensor: &TensorView) -> Result<Vec<C128>> {
    match tensor.dtype() {
        DType::COMPLEX64 => Ok(tensor.as_slice::<C64>()?.iter().map(|z| C128::new(z.re.into(), z.im.into())).collect()),
        DType::COMPLEX128 => Ok(tensor.as_slice()?.to_vec()),
        dtype => {
            by_type!(dtype, T in [f32, f64] => Ok(tensor.as_slice::<T>()?.iter().map(|x| C128::new(x.convert(), 0.0)).collect()))
        }
    }
}

/// Rounds to the type of the output. A real one gets the real parts.
fn write(values: &[C128], dtype: DType, dims: &[usize], output: AnyOutput) -> Result<()> {
    match dtype {
        DType::COMPLEX64 => output
            .typed()
            .copy_from(dims, &values.iter().map(|z| C64::new(z.re as f32, z.im as f32)).collect::<Vec<_>>()),
        DType::COMPLEX128 => output.typed().copy_from(dims, values),
        dtype => {
            by_type!(dtype, T in [f32, f64] => output.typed().copy_from(dims, &values.iter().map(|z| z.re.convert()).collect::<Vec<T>>()))
        }
    }
}

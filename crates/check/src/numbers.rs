//! The elements of tensors of any numeric type as `f64`s. A complex element is two of them.

use opdock_host::{Complex, DType, Element, Error, Result, Tensor, TensorView, bf16, f8e4m3fn, f8e5m2, f16};
use opdock_plugin_api::{Float, Real, for_types, match_type};

/// The distance from 1 to the next number, for a floating-point or complex type.
pub(crate) fn epsilon(dtype: DType) -> Option<f64> {
    match dtype {
        DType::F8E4M3FN => Some(0.125),
        DType::F8E5M2 => Some(0.25),
        DType::F16 => Some(f16::EPSILON.into()),
        DType::BF16 => Some(bf16::EPSILON.into()),
        DType::F32 | DType::COMPLEX64 => Some(f32::EPSILON.into()),
        DType::F64 | DType::COMPLEX128 => Some(f64::EPSILON),
        _ => None,
    }
}

pub(crate) fn is_float(dtype: DType) -> bool {
    epsilon(dtype).is_some()
}

/// How many numbers make one element.
pub(crate) fn parts(dtype: DType) -> usize {
    if dtype == DType::COMPLEX64 || dtype == DType::COMPLEX128 { 2 } else { 1 }
}

pub(crate) fn read(tensor: &TensorView) -> Result<Vec<f64>> {
    for_types!(T in [i64, u64] {
        if tensor.dtype() == T::DTYPE {
            return Ok(tensor.as_slice::<T>()?.iter().map(|value| *value as f64).collect());
        }
    });
    for_types!(T in [f32, f64] {
        if tensor.dtype() == Complex::<T>::DTYPE {
            return Ok(tensor.as_slice::<Complex<T>>()?.iter().flat_map(|z| [z.re, z.im]).map(Real::to_f64).collect());
        }
    });
    for_types!(T in [f8e4m3fn, f8e5m2] {
        if tensor.dtype() == T::DTYPE {
            return Ok(tensor.as_slice::<T>()?.iter().map(|value| value.widen().into()).collect());
        }
    });
    match_type!(tensor.dtype(), T in [bool, i8, i16, i32, u8, u16, u32, f16, bf16, f32, f64] => widen::<T>(tensor))
}

fn widen<T: Element + Into<f64>>(tensor: &TensorView) -> Result<Vec<f64>> {
    Ok(tensor.as_slice::<T>()?.iter().map(|value| (*value).into()).collect())
}

/// Rounds or saturates each number to `dtype`. A positive one is `true`.
pub(crate) fn write(dtype: DType, dims: &[usize], numbers: &[f64]) -> Result<Tensor> {
    let each = numbers.iter().copied();
    for_types!(T in [i8, i16, i32, i64, u8, u16, u32, u64, f32] {
        if dtype == T::DTYPE {
            return Tensor::from_vec(dims, each.map(|number| number as T).collect());
        }
    });
    for_types!(T in [f8e4m3fn, f8e5m2] {
        if dtype == T::DTYPE {
            return Tensor::from_vec(dims, each.map(|number| T::narrow(number as f32)).collect());
        }
    });
    let pairs = numbers.as_chunks::<2>().0.iter();
    match dtype {
        DType::BOOL => Tensor::from_vec(dims, each.map(|number| number > 0.0).collect()),
        DType::F16 => Tensor::from_vec(dims, each.map(f16::from_f64).collect()),
        DType::BF16 => Tensor::from_vec(dims, each.map(bf16::from_f64).collect()),
        DType::F64 => Tensor::from_slice(dims, numbers),
        DType::COMPLEX64 => Tensor::from_vec(dims, pairs.map(|z| Complex::new(z[0] as f32, z[1] as f32)).collect()),
        DType::COMPLEX128 => Tensor::from_vec(dims, pairs.map(|z| Complex::new(z[0], z[1])).collect()),
        _ => Err(Error::invalid_argument(format!("a {dtype} tensor holds no numbers"))),
    }
}

/// Where the number at `index` lies, such as `[1, 0]`; nothing in a scalar.
pub(crate) fn position(tensor: &TensorView, index: usize) -> String {
    let part = if parts(tensor.dtype()) == 1 { "" } else { [".re", ".im"][index % 2] };
    let (mut rest, mut position) = (index / parts(tensor.dtype()), tensor.dims().to_vec());
    for dim in position.iter_mut().rev() {
        (*dim, rest) = (rest % *dim, rest / *dim);
    }
    if position.is_empty() { part.into() } else { format!("{position:?}{part}") }
}

//! Dense copies of arrays in any other layout.

#![allow(unsafe_code)]

use opdock_plugin_api::strides::{Direction, copy};
#[cfg(feature = "formats")]
use opdock_plugin_api::{element_count, ensure};

use super::Tensor;
use crate::{DType, Result};

impl Tensor {
    /// Copies an array whose element at an index lies at the sum of that index times `strides`, counted in elements
    /// from the start of `bytes`, which need not be aligned.
    #[cfg(feature = "formats")]
    pub(crate) fn from_strided_bytes(dtype: DType, dims: &[usize], strides: &[usize], bytes: &[u8]) -> Result<Tensor> {
        super::check_plain(dtype)?;
        ensure!(dims.len() == strides.len(), "the shape {dims:?} and the strides {strides:?} differ in length");
        if element_count(dims)? == 0 {
            return Tensor::zeros(dtype, dims);
        }
        let last = dims
            .iter()
            .zip(strides)
            .fold(0, |last, (dim, stride)| (dim - 1).saturating_mul(*stride).saturating_add(last));
        ensure!(last < bytes.len() / dtype.size(), "the strides {strides:?} reach past the {} bytes", bytes.len());
        let strides: Vec<_> = strides.iter().map(|stride| *stride as isize).collect();
        // SAFETY: the last element, and so every element, lies within the bytes.
        unsafe { gather(dtype, dims, &strides, bytes.as_ptr()) }
    }
}

/// # Safety
/// `dtype` is plain, no dim is 0, and every element that the strides reach from `first` is readable.
pub(super) unsafe fn gather(dtype: DType, dims: &[usize], strides: &[isize], first: *const u8) -> Result<Tensor> {
    // SAFETY: the copy writes every element, from places that the caller vouches for.
    unsafe {
        let tensor = Tensor::uninit(dtype, dims)?;
        copy(Direction::Gather, dtype.size(), dims, strides, first.cast_mut(), tensor.data());
        Ok(tensor)
    }
}

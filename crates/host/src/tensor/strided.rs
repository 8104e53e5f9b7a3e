//! Dense copies of arrays in any other layout.

#![allow(unsafe_code)]

use opdock_plugin_api::{element_count, ensure};

use super::{Tensor, check_plain};
use crate::{DType, Result};

impl Tensor {
    /// Copies an array whose element at an index lies at the sum of that index times `strides`, counted in elements
    /// from the start of `bytes`, which need not be aligned.
    #[cfg(feature = "formats")]
    pub(crate) fn from_strided_bytes(dtype: DType, dims: &[usize], strides: &[usize], bytes: &[u8]) -> Result<Tensor> {
        check_plain(dtype)?;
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

/// Whether these strides, in elements, are those of a dense, row-major array.
pub(super) fn is_dense(dims: &[usize], strides: &[isize]) -> bool {
    let mut expected = 1;
    dims.iter().zip(strides).rev().all(|(&dim, &stride)| {
        let fits = dim == 1 || stride == expected;
        expected = expected.wrapping_mul(dim as isize);
        fits
    })
}

/// # Safety
/// `dtype` is plain, no dim is 0, and every element that the strides reach from `first` is readable.
pub(super) unsafe fn gather(dtype: DType, dims: &[usize], strides: &[isize], first: *const u8) -> Result<Tensor> {
    // SAFETY: the copy writes every element, from places that the caller vouches for.
    unsafe {
        let tensor = Tensor::uninit(dtype, dims)?;
        let copy = match dtype.size() {
            1 => copy::<1>,
            2 => copy::<2>,
            4 => copy::<4>,
            8 => copy::<8>,
            _ => copy::<16>,
        };
        if is_dense(dims, strides) {
            tensor.data().copy_from_nonoverlapping(first, tensor.byte_len());
        } else {
            copy(dims, strides, first, tensor.data());
        }
        Ok(tensor)
    }
}

/// Copies elements of `SIZE` bytes, and gives the end of what it wrote. It recurses once per dimension.
unsafe fn copy<const SIZE: usize>(dims: &[usize], strides: &[isize], from: *const u8, mut to: *mut u8) -> *mut u8 {
    let places = (0..dims[0] as isize)
        .map(|index| from.wrapping_offset(index.wrapping_mul(strides[0]).wrapping_mul(SIZE as isize)));
    // SAFETY: each place is an element of the source, and the target has room for all of them.
    unsafe {
        if dims.len() > 1 {
            return places.fold(to, |to, from| copy::<SIZE>(&dims[1..], &strides[1..], from, to));
        }
        if strides[0] == 1 {
            to.copy_from_nonoverlapping(from, dims[0] * SIZE);
            return to.add(dims[0] * SIZE);
        }
        for from in places {
            to.copy_from_nonoverlapping(from, SIZE);
            to = to.add(SIZE);
        }
        to
    }
}

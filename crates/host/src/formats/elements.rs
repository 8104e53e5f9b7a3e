//! What the formats share in turning stored bytes into elements.

use opdock_plugin_api::element_count;

use crate::{DType, Error, Result};

/// How many bytes a shape takes, at `width` bytes an element.
pub(super) fn byte_count(dims: &[usize], width: usize) -> Result<usize> {
    let count = element_count(dims).map_err(|error| Error::data_loss(error.message()))?;
    count.checked_mul(width).ok_or_else(|| Error::data_loss(format!("a tensor of shape {dims:?} is too large")))
}

/// Makes stored elements valid in memory. NumPy takes any byte but 0 as true, and saves it as it is.
pub(super) fn normalize(dtype: DType, big_endian: bool, bytes: &mut [u8]) {
    if dtype == DType::BOOL {
        bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
    } else if big_endian {
        let parts = if matches!(dtype, DType::COMPLEX64 | DType::COMPLEX128) { 2 } else { 1 };
        bytes.chunks_exact_mut(dtype.size() / parts).for_each(<[u8]>::reverse);
    }
}

pub(super) fn truncated(part: &str) -> Error {
    Error::data_loss(format!("it is truncated: it ends within {part}"))
}

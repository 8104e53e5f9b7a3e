//! The values of attributes as C gives them, to a node or to an eager op. Each is copied.

use std::ffi::{c_char, c_int, c_void};

use opdock_host::{AttrValue, Result};
use opdock_tensorflow_proto::{self as proto, TensorShapeProto};

use crate::arguments::{given, message, slice};
use crate::graph::{shapes, unshared};
use crate::tensor::TF_Tensor;

/// # Safety
/// As for [`slice`].
pub(crate) unsafe fn list<T: Copy>(
    values: *const T,
    len: c_int,
    item: impl Fn(T) -> Result<AttrValue>,
) -> Result<AttrValue> {
    // SAFETY: the same contract.
    unsafe { slice(values, len, "values") }?.iter().copied().map(item).collect::<Result<_>>().map(AttrValue::List)
}

/// [`list`] for items that each have a length.
///
/// # Safety
/// As for [`slice`], on both arrays.
pub(crate) unsafe fn sized_list<T: Copy, L: Copy>(
    values: *const T,
    lengths: *const L,
    len: c_int,
    item: impl Fn(T, L) -> Result<AttrValue>,
) -> Result<AttrValue> {
    // SAFETY: the same contract.
    let pairs = unsafe { slice(values, len, "values")?.iter().zip(slice(lengths, len, "lengths")?) };
    pairs.map(|(value, length)| item(*value, *length)).collect::<Result<_>>().map(AttrValue::List)
}

/// # Safety
/// As for [`slice`].
pub(crate) unsafe fn string(bytes: *const c_void, len: usize) -> Result<AttrValue> {
    // SAFETY: the same contract.
    Ok(AttrValue::String(unsafe { slice(bytes.cast(), len, "a string") }?.to_vec()))
}

/// # Safety
/// As for [`slice`].
pub(crate) unsafe fn shape_proto(bytes: *const c_void, len: usize) -> Result<AttrValue> {
    // SAFETY: the same contract.
    unsafe { message::<TensorShapeProto>(bytes, len, "TensorShapeProto") }?.to_shape().map(Into::into)
}

pub(crate) fn tensor(value: Option<&TF_Tensor>) -> Result<AttrValue> {
    unshared(given(value, "a tensor")?.to_host()?).map(Into::into)
}

/// # Safety
/// As for [`slice`].
pub(crate) unsafe fn function_name(bytes: *const c_char, len: usize) -> Result<AttrValue> {
    // SAFETY: the same contract.
    Ok(AttrValue::Function(String::from_utf8_lossy(unsafe { slice(bytes.cast(), len, "a name") }?).into()))
}

/// # Safety
/// As for [`shapes::shape`].
pub(crate) unsafe fn shape(dims: *const i64, rank: c_int) -> Result<AttrValue> {
    // SAFETY: the same contract.
    unsafe { shapes::shape(dims, rank) }.map(Into::into)
}

/// # Safety
/// As for [`slice`].
pub(crate) unsafe fn value_proto(bytes: *const c_void, len: usize) -> Result<AttrValue> {
    // SAFETY: the same contract.
    unsafe { message::<proto::AttrValue>(bytes, len, "AttrValue") }?.to_value()
}

//! Reads the attributes of a node. A list is written as far as there is room.

use std::ffi::{c_char, c_int, c_void};
use std::ptr;

use opdock_host::{Code, Result, Shape, Tensor};
use opdock_tensorflow_proto::{Message, TensorShapeProto};

use super::attr_values::{list, one};
use super::operation::TF_Operation;
use super::shapes::{dims_of, rank_of};
use super::unshared;
use crate::arguments::{fill, given};
use crate::attr_kinds::pack;
use crate::buffer::TF_Buffer;
use crate::data_type::TF_DataType;
use crate::guard::guard;
use crate::status::TF_Status;
use crate::tensor::TF_Tensor;

// Which of the two codes stands for a missing attr differs from function to function in TensorFlow.
const NOT_FOUND: Code = Code::NOT_FOUND;
const INVALID: Code = Code::INVALID_ARGUMENT;

fn encoded(shape: &Shape) -> Vec<u8> {
    TensorShapeProto::from(shape).encode_to_vec()
}

/// Writes tensors for the caller to delete, and null to the other places.
///
/// # Safety
/// As for [`fill`].
unsafe fn hand_over(places: *mut *mut TF_Tensor, len: c_int, tensors: Result<Vec<Tensor>>) -> Result<()> {
    // SAFETY: the same contract.
    unsafe {
        fill(places, len, "values", std::iter::repeat(ptr::null_mut()))?;
        let tensors = tensors?.into_iter().take(len as usize).map(|tensor| TF_Tensor::from_host(unshared(tensor)?));
        fill(places, len, "values", tensors.collect::<Result<Vec<_>>>()?.into_iter().map(Box::into_raw))
    }
}

/// Reads the first `max_length` bytes of a `string`, and adds no NUL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrString(
    oper: Option<&TF_Operation>,
    attr_name: *const c_char,
    value: *mut c_void,
    max_length: usize,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the caller has this name and this much room.
    guard(status, || unsafe { fill(value.cast(), max_length, "value", one::<Vec<u8>>(oper, attr_name, INVALID)?) });
}

/// Reads a `list(string)` into `storage`, to which `values` then point.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrStringList(
    oper: Option<&TF_Operation>,
    attr_name: *const c_char,
    values: *mut *mut c_void,
    lengths: *mut usize,
    max_values: c_int,
    storage: *mut c_void,
    storage_size: usize,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the caller has this name and this much room.
    guard(status, || unsafe {
        let strings = list::<Vec<u8>>(oper, attr_name, INVALID, max_values)?;
        pack(&strings, values.cast(), storage.cast(), storage_size)?;
        fill(lengths, max_values, "lengths", strings.iter().map(Vec::len))
    });
}

/// Reads an `int`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrInt(
    oper: Option<&TF_Operation>,
    attr_name: *const c_char,
    value: *mut i64,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the caller has this name and this much room.
    guard(status, || unsafe { fill(value, 1, "value", [one(oper, attr_name, NOT_FOUND)?]) });
}

/// Reads a `list(int)`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrIntList(
    oper: Option<&TF_Operation>,
    attr_name: *const c_char,
    values: *mut i64,
    max_values: c_int,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the caller has this name and this much room.
    guard(status, || unsafe { fill(values, max_values, "values", list(oper, attr_name, INVALID, max_values)?) });
}

/// Reads a `float`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrFloat(
    oper: Option<&TF_Operation>,
    attr_name: *const c_char,
    value: *mut f32,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the caller has this name and this much room.
    guard(status, || unsafe { fill(value, 1, "value", [one(oper, attr_name, NOT_FOUND)?]) });
}

/// Reads a `list(float)`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrFloatList(
    oper: Option<&TF_Operation>,
    attr_name: *const c_char,
    values: *mut f32,
    max_values: c_int,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the caller has this name and this much room.
    guard(status, || unsafe { fill(values, max_values, "values", list(oper, attr_name, INVALID, max_values)?) });
}

/// Reads a `bool`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrBool(
    oper: Option<&TF_Operation>,
    attr_name: *const c_char,
    value: *mut u8,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the caller has this name and this much room.
    guard(status, || unsafe { fill(value, 1, "value", [one(oper, attr_name, NOT_FOUND)?]) });
}

/// Reads a `list(bool)`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrBoolList(
    oper: Option<&TF_Operation>,
    attr_name: *const c_char,
    values: *mut u8,
    max_values: c_int,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the caller has this name and this much room.
    guard(status, || unsafe { fill(values, max_values, "values", list(oper, attr_name, INVALID, max_values)?) });
}

/// Reads a `type`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrType(
    oper: Option<&TF_Operation>,
    attr_name: *const c_char,
    value: *mut TF_DataType,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the caller has this name and this much room.
    guard(status, || unsafe { fill(value, 1, "value", [one(oper, attr_name, NOT_FOUND)?]) });
}

/// Reads a `list(type)`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrTypeList(
    oper: Option<&TF_Operation>,
    attr_name: *const c_char,
    values: *mut TF_DataType,
    max_values: c_int,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the caller has this name and this much room.
    guard(status, || unsafe { fill(values, max_values, "values", list(oper, attr_name, INVALID, max_values)?) });
}

/// Reads the first `num_dims` dimensions of a `shape`. An unknown one is -1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrShape(
    oper: Option<&TF_Operation>,
    attr_name: *const c_char,
    value: *mut i64,
    num_dims: c_int,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the caller has this name and this much room.
    guard(status, || unsafe { fill(value, num_dims.max(0), "value", dims_of(&one(oper, attr_name, NOT_FOUND)?)) });
}

/// Reads a `list(shape)` into `storage`, to which `dims` then point. An unknown rank is -1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrShapeList(
    oper: Option<&TF_Operation>,
    attr_name: *const c_char,
    dims: *mut *mut i64,
    num_dims: *mut c_int,
    num_shapes: c_int,
    storage: *mut i64,
    storage_size: c_int,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the caller has this name and this much room.
    guard(status, || unsafe {
        let shapes = list::<Shape>(oper, attr_name, NOT_FOUND, num_shapes)?;
        pack(&shapes.iter().map(dims_of).collect::<Vec<_>>(), dims, storage, storage_size.max(0) as usize)?;
        fill(num_dims, num_shapes, "num_dims", shapes.iter().map(rank_of))
    });
}

/// Reads a `shape` as a TensorShapeProto.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrTensorShapeProto(
    oper: Option<&TF_Operation>,
    attr_name: *const c_char,
    value: Option<&mut TF_Buffer>,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the caller has this name and this much room.
    guard(status, || unsafe { given(value, "value")?.fill(encoded(&one(oper, attr_name, INVALID)?)) });
}

/// Reads a `list(shape)` as TensorShapeProtos, in buffers for the caller to delete.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrTensorShapeProtoList(
    oper: Option<&TF_Operation>,
    attr_name: *const c_char,
    values: *mut *mut TF_Buffer,
    max_values: c_int,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the caller has this name and this much room.
    guard(status, || unsafe {
        let shapes = list(oper, attr_name, INVALID, max_values)?;
        fill(
            values,
            max_values,
            "values",
            shapes.iter().map(|shape| Box::into_raw(Box::new(TF_Buffer::new(encoded(shape))))),
        )
    });
}

/// Reads a `tensor`, as a copy for the caller to delete.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrTensor(
    oper: Option<&TF_Operation>,
    attr_name: *const c_char,
    value: *mut *mut TF_Tensor,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the caller has this name and this much room.
    guard(status, || unsafe { hand_over(value, 1, one(oper, attr_name, NOT_FOUND).map(|tensor| vec![tensor])) });
}

/// Reads a `list(tensor)`, as copies for the caller to delete.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrTensorList(
    oper: Option<&TF_Operation>,
    attr_name: *const c_char,
    values: *mut *mut TF_Tensor,
    max_values: c_int,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the caller has this name and this much room.
    guard(status, || unsafe { hand_over(values, max_values, list(oper, attr_name, NOT_FOUND, max_values)) });
}

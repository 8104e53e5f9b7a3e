//! Sets the attributes of a node that is being described. Each value is copied.

use std::ffi::{c_char, c_int, c_void};

use opdock_host::{AttrValue, Result};
use opdock_tensorflow_proto::widen;

use super::description::{TF_OperationDescription, describe};
use crate::arguments::{given, text};
use crate::attr_readers::{function_name, list, shape, shape_proto, sized_list, string, tensor, value_proto};
use crate::data_type::TF_DataType;
use crate::guard::guard;
use crate::status::TF_Status;
use crate::tensor::TF_Tensor;

/// # Safety
/// As for [`text`].
unsafe fn set(
    desc: Option<&mut TF_OperationDescription>,
    name: *const c_char,
    value: impl FnOnce() -> Result<AttrValue>,
) {
    describe(desc, |desc| {
        // SAFETY: the same contract.
        let name = unsafe { text(name, "attr_name") }?;
        desc.set_attr(name, value().map_err(|error| error.context(format_args!("attr '{name}'")))?)
    });
}

/// [`set`] for a function that reports a bad value at once, and leaves the description as it was.
///
/// # Safety
/// As for [`text`].
unsafe fn try_set(
    desc: Option<&mut TF_OperationDescription>,
    name: *const c_char,
    status: Option<&mut TF_Status>,
    value: impl FnOnce() -> Result<AttrValue>,
) {
    guard(status, || {
        let (desc, value) = (given(desc, "desc")?, value()?);
        // SAFETY: the same contract.
        unsafe { set(Some(desc), name, || Ok(value)) };
        Ok(())
    });
}

/// Sets a `string`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrString(
    desc: Option<&mut TF_OperationDescription>,
    attr_name: *const c_char,
    value: *const c_void,
    length: usize,
) {
    // SAFETY: the caller has this name and this value.
    unsafe { set(desc, attr_name, || string(value, length)) }
}

/// Sets a `list(string)`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrStringList(
    desc: Option<&mut TF_OperationDescription>,
    attr_name: *const c_char,
    values: *const *const c_void,
    lengths: *const usize,
    num_values: c_int,
) {
    // SAFETY: the caller has this name and these values.
    unsafe { set(desc, attr_name, || sized_list(values, lengths, num_values, |bytes, len| string(bytes, len))) }
}

/// Sets an `int`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrInt(
    desc: Option<&mut TF_OperationDescription>,
    attr_name: *const c_char,
    value: i64,
) {
    // SAFETY: the caller has this name.
    unsafe { set(desc, attr_name, || Ok(value.into())) }
}

/// Sets a `list(int)`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrIntList(
    desc: Option<&mut TF_OperationDescription>,
    attr_name: *const c_char,
    values: *const i64,
    num_values: c_int,
) {
    // SAFETY: the caller has this name and these values.
    unsafe { set(desc, attr_name, || list(values, num_values, |value| Ok(value.into()))) }
}

/// Sets a `float`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrFloat(
    desc: Option<&mut TF_OperationDescription>,
    attr_name: *const c_char,
    value: f32,
) {
    // SAFETY: the caller has this name.
    unsafe { set(desc, attr_name, || Ok(widen(value).into())) }
}

/// Sets a `list(float)`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrFloatList(
    desc: Option<&mut TF_OperationDescription>,
    attr_name: *const c_char,
    values: *const f32,
    num_values: c_int,
) {
    // SAFETY: the caller has this name and these values.
    unsafe { set(desc, attr_name, || list(values, num_values, |value| Ok(widen(value).into()))) }
}

/// Sets a `bool`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrBool(
    desc: Option<&mut TF_OperationDescription>,
    attr_name: *const c_char,
    value: u8,
) {
    // SAFETY: the caller has this name.
    unsafe { set(desc, attr_name, || Ok((value != 0).into())) }
}

/// Sets a `list(bool)`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrBoolList(
    desc: Option<&mut TF_OperationDescription>,
    attr_name: *const c_char,
    values: *const u8,
    num_values: c_int,
) {
    // SAFETY: the caller has this name and these values.
    unsafe { set(desc, attr_name, || list(values, num_values, |value| Ok((value != 0).into()))) }
}

/// Sets a `type`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrType(
    desc: Option<&mut TF_OperationDescription>,
    attr_name: *const c_char,
    value: TF_DataType,
) {
    // SAFETY: the caller has this name.
    unsafe { set(desc, attr_name, || Ok(value.to_host()?.into())) }
}

/// Sets a `list(type)`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrTypeList(
    desc: Option<&mut TF_OperationDescription>,
    attr_name: *const c_char,
    values: *const TF_DataType,
    num_values: c_int,
) {
    // SAFETY: the caller has this name and these values.
    unsafe { set(desc, attr_name, || list(values, num_values, |value| Ok(value.to_host()?.into()))) }
}

/// Sets a `func` to the name of a function.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrFuncName(
    desc: Option<&mut TF_OperationDescription>,
    attr_name: *const c_char,
    value: *const c_char,
    length: usize,
) {
    // SAFETY: the caller has this name and this value.
    unsafe { set(desc, attr_name, || function_name(value, length)) }
}

/// Sets a `shape`. -1 stands for an unknown dimension or rank.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrShape(
    desc: Option<&mut TF_OperationDescription>,
    attr_name: *const c_char,
    dims: *const i64,
    num_dims: c_int,
) {
    // SAFETY: the caller has this name and this value.
    unsafe { set(desc, attr_name, || shape(dims, num_dims)) }
}

/// Sets a `list(shape)`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrShapeList(
    desc: Option<&mut TF_OperationDescription>,
    attr_name: *const c_char,
    dims: *const *const i64,
    num_dims: *const c_int,
    num_shapes: c_int,
) {
    // SAFETY: the caller has this name and these values.
    unsafe { set(desc, attr_name, || sized_list(dims, num_dims, num_shapes, |dims, rank| shape(dims, rank))) }
}

/// Sets a `shape` from a TensorShapeProto.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrTensorShapeProto(
    desc: Option<&mut TF_OperationDescription>,
    attr_name: *const c_char,
    proto: *const c_void,
    proto_len: usize,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the caller has this name and this value.
    unsafe { try_set(desc, attr_name, status, || shape_proto(proto, proto_len)) }
}

/// Sets a `list(shape)` from TensorShapeProtos.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrTensorShapeProtoList(
    desc: Option<&mut TF_OperationDescription>,
    attr_name: *const c_char,
    protos: *const *const c_void,
    proto_lens: *const usize,
    num_shapes: c_int,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the caller has this name and these values.
    unsafe {
        try_set(desc, attr_name, status, || {
            sized_list(protos, proto_lens, num_shapes, |bytes, len| shape_proto(bytes, len))
        })
    }
}

/// Sets a `tensor`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrTensor(
    desc: Option<&mut TF_OperationDescription>,
    attr_name: *const c_char,
    value: Option<&TF_Tensor>,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the caller has this name.
    unsafe { try_set(desc, attr_name, status, || tensor(value)) }
}

/// Sets a `list(tensor)`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrTensorList(
    desc: Option<&mut TF_OperationDescription>,
    attr_name: *const c_char,
    values: *const *mut TF_Tensor,
    num_values: c_int,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the caller has this name and these values.
    unsafe { try_set(desc, attr_name, status, || list(values, num_values, |value| tensor(value.as_ref()))) }
}

/// Sets an attr of any kind from an AttrValue.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrValueProto(
    desc: Option<&mut TF_OperationDescription>,
    attr_name: *const c_char,
    proto: *const c_void,
    proto_len: usize,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the caller has this name and this value.
    unsafe { try_set(desc, attr_name, status, || value_proto(proto, proto_len)) }
}

//! Sets the attributes of a node that is being described. Each value is copied.

use std::ffi::{c_char, c_int, c_void};

use opdock_host::{AttrValue, Result};
use opdock_tensorflow_proto::{self as proto, TensorShapeProto};

use super::description::{TF_OperationDescription, describe};
use super::shapes::shape;
use super::unshared;
use crate::arguments::{given, message, slice, text};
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

/// # Safety
/// As for [`slice`].
unsafe fn list<T: Copy>(values: *const T, len: c_int, item: impl Fn(T) -> Result<AttrValue>) -> Result<AttrValue> {
    // SAFETY: the same contract.
    unsafe { slice(values, len, "values") }?.iter().copied().map(item).collect::<Result<_>>().map(AttrValue::List)
}

/// [`list`] for items that each have a length.
///
/// # Safety
/// As for [`slice`], on both arrays.
unsafe fn sized_list<T: Copy, L: Copy>(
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
unsafe fn string(bytes: *const c_void, len: usize) -> Result<AttrValue> {
    // SAFETY: the same contract.
    Ok(AttrValue::String(unsafe { slice(bytes.cast(), len, "a string") }?.to_vec()))
}

/// # Safety
/// As for [`slice`].
unsafe fn shape_proto(bytes: *const c_void, len: usize) -> Result<AttrValue> {
    // SAFETY: the same contract.
    unsafe { message::<TensorShapeProto>(bytes, len, "TensorShapeProto") }?.to_shape().map(Into::into)
}

fn tensor(value: Option<&TF_Tensor>) -> Result<AttrValue> {
    unshared(given(value, "a tensor")?.to_host()?).map(Into::into)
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
    unsafe { set(desc, attr_name, || Ok(value.into())) }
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
    unsafe { set(desc, attr_name, || list(values, num_values, |value| Ok(value.into()))) }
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
    unsafe {
        set(desc, attr_name, || {
            Ok(AttrValue::Function(String::from_utf8_lossy(slice(value.cast(), length, "value")?).into()))
        })
    }
}

/// Makes TF_FinishOperation fail with TF_UNIMPLEMENTED, since a function cannot have attrs to stand for.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrPlaceholder(
    desc: Option<&mut TF_OperationDescription>,
    attr_name: *const c_char,
    placeholder: *const c_char,
) {
    // SAFETY: the caller has this name and this value.
    unsafe {
        set(desc, attr_name, || {
            let value = proto::Value::Placeholder(text(placeholder, "placeholder")?.into());
            proto::AttrValue { value: Some(value) }.to_value()
        })
    }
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
    unsafe { set(desc, attr_name, || Ok(shape(dims, num_dims)?.into())) }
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
    unsafe {
        set(desc, attr_name, || sized_list(dims, num_dims, num_shapes, |dims, rank| Ok(shape(dims, rank)?.into())))
    }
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
    unsafe {
        try_set(desc, attr_name, status, || message::<proto::AttrValue>(proto, proto_len, "AttrValue")?.to_value())
    }
}

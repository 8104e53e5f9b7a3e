//! Sets the attrs of an eager op. Each value is copied, and the first for a name holds.

use std::ffi::{c_char, c_int, c_void};

use opdock_host::{AttrValue, Error, Result};
use opdock_plugin_api::boundary::catch;
use opdock_tensorflow_proto::widen;

use super::op::TFE_Op;
use crate::arguments::{given, text};
use crate::attr_readers::{function_name, list, shape, sized_list, string, tensor, value_proto};
use crate::data_type::TF_DataType;
use crate::guard::{guard, guard_silent};
use crate::status::TF_Status;
use crate::tensor::TF_Tensor;

/// # Safety
/// `op` is null or an op, which `value` may read. As for [`text`] on `name`.
unsafe fn try_set(op: *mut TFE_Op, name: *const c_char, value: impl FnOnce() -> Result<AttrValue>) -> Result<()> {
    // SAFETY: the same contract.
    unsafe {
        let name = text(name, "attr_name")?;
        let value = value().map_err(|error| error.context(format_args!("attr '{name}'")))?;
        given(op.as_mut(), "op").map(|op| op.set_attr(name, value))
    }
}

/// [`try_set`] for a function without a status. A mistake shows at TFE_Execute.
///
/// # Safety
/// The same as there.
unsafe fn set(op: *mut TFE_Op, name: *const c_char, value: impl FnOnce() -> Result<AttrValue>) {
    // SAFETY: the same contract.
    guard_silent("setting an attr", || unsafe {
        if let Err(error) = catch(|| try_set(op, name, value)) {
            given(op.as_mut(), "op")?.mistake.get_or_insert(error);
        }
        Ok(())
    });
}

fn function(op: Option<&TFE_Op>) -> Result<AttrValue> {
    let op = given(op, "a function")?;
    match op.attrs.first() {
        None => Ok(AttrValue::Function(op.name().into())),
        Some((attr, _)) => Err(Error::unimplemented(format!("function '{}' is given the attr '{attr}'", op.name()))),
    }
}

/// Sets a `string`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpSetAttrString(
    op: *mut TFE_Op,
    attr_name: *const c_char,
    value: *const c_void,
    length: usize,
) {
    // SAFETY: the caller has the op, the name and the value.
    unsafe { set(op, attr_name, || string(value, length)) }
}

/// Sets a `list(string)`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpSetAttrStringList(
    op: *mut TFE_Op,
    attr_name: *const c_char,
    values: *const *const c_void,
    lengths: *const usize,
    num_values: c_int,
) {
    // SAFETY: the caller has the op, the name and the value.
    unsafe { set(op, attr_name, || sized_list(values, lengths, num_values, |bytes, len| string(bytes, len))) }
}

/// Sets an `int`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpSetAttrInt(op: *mut TFE_Op, attr_name: *const c_char, value: i64) {
    // SAFETY: the caller has the op, the name and the value.
    unsafe { set(op, attr_name, || Ok(value.into())) }
}

/// Sets a `list(int)`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpSetAttrIntList(
    op: *mut TFE_Op,
    attr_name: *const c_char,
    values: *const i64,
    num_values: c_int,
) {
    // SAFETY: the caller has the op, the name and the value.
    unsafe { set(op, attr_name, || list(values, num_values, |value| Ok(value.into()))) }
}

/// Sets a `float`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpSetAttrFloat(op: *mut TFE_Op, attr_name: *const c_char, value: f32) {
    // SAFETY: the caller has the op, the name and the value.
    unsafe { set(op, attr_name, || Ok(widen(value).into())) }
}

/// Sets a `list(float)`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpSetAttrFloatList(
    op: *mut TFE_Op,
    attr_name: *const c_char,
    values: *const f32,
    num_values: c_int,
) {
    // SAFETY: the caller has the op, the name and the value.
    unsafe { set(op, attr_name, || list(values, num_values, |value| Ok(widen(value).into()))) }
}

/// Sets a `bool`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpSetAttrBool(op: *mut TFE_Op, attr_name: *const c_char, value: u8) {
    // SAFETY: the caller has the op, the name and the value.
    unsafe { set(op, attr_name, || Ok((value != 0).into())) }
}

/// Sets a `list(bool)`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpSetAttrBoolList(
    op: *mut TFE_Op,
    attr_name: *const c_char,
    values: *const u8,
    num_values: c_int,
) {
    // SAFETY: the caller has the op, the name and the value.
    unsafe { set(op, attr_name, || list(values, num_values, |value| Ok((value != 0).into()))) }
}

/// Sets a `type`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpSetAttrType(op: *mut TFE_Op, attr_name: *const c_char, value: TF_DataType) {
    // SAFETY: the caller has the op, the name and the value.
    unsafe { set(op, attr_name, || Ok(value.to_host()?.into())) }
}

/// Sets a `list(type)`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpSetAttrTypeList(
    op: *mut TFE_Op,
    attr_name: *const c_char,
    values: *const TF_DataType,
    num_values: c_int,
) {
    // SAFETY: the caller has the op, the name and the value.
    unsafe { set(op, attr_name, || list(values, num_values, |value| Ok(value.to_host()?.into()))) }
}

/// Sets a `func` to the name of a function.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpSetAttrFunctionName(
    op: *mut TFE_Op,
    attr_name: *const c_char,
    data: *const c_char,
    length: usize,
) {
    // SAFETY: the caller has the op, the name and the value.
    unsafe { set(op, attr_name, || function_name(data, length)) }
}

/// Sets a `func` to the function that another op calls.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpSetAttrFunction(op: *mut TFE_Op, attr_name: *const c_char, value: *const TFE_Op) {
    // SAFETY: the caller has the op, the name and the value.
    unsafe { set(op, attr_name, || function(value.as_ref())) }
}

/// Sets a `list(func)` in the same way.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpSetAttrFunctionList(
    op: *mut TFE_Op,
    attr_name: *const c_char,
    values: *mut *const TFE_Op,
    num_values: c_int,
) {
    // SAFETY: the caller has the op, the name and the value.
    unsafe { set(op, attr_name, || list(values, num_values, |value| function(value.as_ref()))) }
}

/// Sets a `shape`. -1 stands for an unknown dimension or rank.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpSetAttrShape(
    op: *mut TFE_Op,
    attr_name: *const c_char,
    dims: *const i64,
    num_dims: c_int,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the caller has the op, the name and the value.
    guard(status, || unsafe { try_set(op, attr_name, || shape(dims, num_dims)) });
}

/// Sets a `list(shape)`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpSetAttrShapeList(
    op: *mut TFE_Op,
    attr_name: *const c_char,
    dims: *mut *const i64,
    num_dims: *const c_int,
    num_values: c_int,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the caller has the op, the name and the value.
    guard(status, || unsafe {
        try_set(op, attr_name, || sized_list(dims, num_dims, num_values, |dims, rank| shape(dims, rank)))
    });
}

/// Sets a `tensor`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpSetAttrTensor(
    op: *mut TFE_Op,
    attr_name: *const c_char,
    value: Option<&TF_Tensor>,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the caller has the op, the name and the value.
    guard(status, || unsafe { try_set(op, attr_name, || tensor(value)) });
}

/// Sets an attr of any kind from an AttrValue.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpSetAttrValueProto(
    op: *mut TFE_Op,
    attr_name: *const c_char,
    proto: *const c_void,
    proto_len: usize,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the caller has the op, the name and the value.
    guard(status, || unsafe { try_set(op, attr_name, || value_proto(proto, proto_len)) });
}

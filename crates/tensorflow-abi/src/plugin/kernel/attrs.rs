//! The values of a kernel's attributes.

use std::ffi::{c_char, c_int, c_void};

use opdock_host::{AttrValue, Error, Result};
use opdock_tensorflow_proto::{Message, NameAttrList};

use super::construction::TF_OpKernelConstruction;
use crate::arguments::{fill, given, room, text};
use crate::attr_kinds::{Kind, items, pack};
use crate::buffer::TF_Buffer;
use crate::data_type::TF_DataType;
use crate::guard::guard;
use crate::status::TF_Status;
use crate::tensor::TF_Tensor;

type Context<'a> = Option<&'a mut TF_OpKernelConstruction>;

/// All values of an attribute: exactly one unless it is a list.
///
/// # Safety
/// `name` is null or a string.
unsafe fn read<T: Kind>(ctx: Context, name: *const c_char, is_list: bool) -> Result<Vec<T>> {
    // SAFETY: the same contract.
    let name = unsafe { text(name, "attr_name") }?;
    let value = given(ctx, "the context")?.attr(name)?;
    let values = items(value).iter().map(T::of).collect::<Option<_>>();
    values.filter(|_| matches!(value, AttrValue::List(_)) == is_list).ok_or_else(|| {
        let list = if is_list { "a list of " } else { "" };
        Error::invalid_argument(format!("attr '{name}' is {value}, but is read as {list}{}", T::name()))
    })
}

/// Gives as many values as there is room for. `max` is `None` for an attribute that is no list.
///
/// # Safety
/// `name` is null or a string, and `out` is null or has that room.
unsafe fn get<T: Kind, C>(
    ctx: Context,
    name: *const c_char,
    out: *mut C,
    max: Option<c_int>,
    status: Option<&mut TF_Status>,
    convert: fn(T) -> Result<C>,
) {
    // SAFETY: the same contract.
    guard(status, || unsafe {
        let values = read(ctx, name, max.is_some())?.into_iter().take(max.unwrap_or(1).max(0) as usize);
        let values = values.map(convert).collect::<Result<Vec<_>>>()?;
        fill(out, values.len(), "the place for the value", values)
    });
}

fn narrow(value: i64) -> Result<i32> {
    value.try_into().map_err(|_| Error::invalid_argument(format!("the value {value} of an attr is no int32")))
}

/// The length of a list or else -1, and the total length of strings or rank of shapes or else -1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OpKernelConstruction_GetAttrSize(
    ctx: Option<&mut TF_OpKernelConstruction>,
    attr_name: *const c_char,
    list_size: *mut i32,
    total_size: *mut i32,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the name is a string, and each size has its place.
    guard(status, || unsafe {
        let list_size = room(list_size, 1, "list_size")?[0].write(-1);
        let total_size = room(total_size, 1, "total_size")?[0].write(-1);
        let found = given(ctx, "the context")?.attr(text(attr_name, "attr_name")?);
        let value = found.map_err(|error| Error::invalid_argument(error.message()))?;
        let sizes = items(value).iter().map(|item| match item {
            AttrValue::String(bytes) => Some(bytes.len()),
            AttrValue::Shape(shape) => shape.rank(),
            _ => None,
        });
        let total = match value {
            AttrValue::List(items) => {
                *list_size = items.len() as i32;
                let has_sizes = matches!(items.first(), Some(AttrValue::String(_) | AttrValue::Shape(_)));
                has_sizes.then(|| sizes.flatten().sum())
            }
            _ => sizes.sum::<Option<usize>>(),
        };
        *total_size = total.map_or(-1, |total| total as i32);
        Ok(())
    });
}

/// The value of a type attribute.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OpKernelConstruction_GetAttrType(
    ctx: Option<&mut TF_OpKernelConstruction>,
    attr_name: *const c_char,
    val: *mut TF_DataType,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the same contract.
    unsafe { get(ctx, attr_name, val, None, status, Ok) }
}

/// The first `max_vals` values of a list(type) attribute.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OpKernelConstruction_GetAttrTypeList(
    ctx: Option<&mut TF_OpKernelConstruction>,
    attr_name: *const c_char,
    vals: *mut TF_DataType,
    max_vals: c_int,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the same contract.
    unsafe { get(ctx, attr_name, vals, Some(max_vals), status, Ok) }
}

/// The value of an int attribute.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OpKernelConstruction_GetAttrInt32(
    ctx: Option<&mut TF_OpKernelConstruction>,
    attr_name: *const c_char,
    val: *mut i32,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the same contract.
    unsafe { get(ctx, attr_name, val, None, status, narrow) }
}

/// The first `max_vals` values of a list(int) attribute.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OpKernelConstruction_GetAttrInt32List(
    ctx: Option<&mut TF_OpKernelConstruction>,
    attr_name: *const c_char,
    vals: *mut i32,
    max_vals: c_int,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the same contract.
    unsafe { get(ctx, attr_name, vals, Some(max_vals), status, narrow) }
}

/// The value of an int attribute.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OpKernelConstruction_GetAttrInt64(
    ctx: Option<&mut TF_OpKernelConstruction>,
    attr_name: *const c_char,
    val: *mut i64,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the same contract.
    unsafe { get(ctx, attr_name, val, None, status, Ok) }
}

/// The first `max_vals` values of a list(int) attribute.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OpKernelConstruction_GetAttrInt64List(
    ctx: Option<&mut TF_OpKernelConstruction>,
    attr_name: *const c_char,
    vals: *mut i64,
    max_vals: c_int,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the same contract.
    unsafe { get(ctx, attr_name, vals, Some(max_vals), status, Ok) }
}

/// The value of a float attribute.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OpKernelConstruction_GetAttrFloat(
    ctx: Option<&mut TF_OpKernelConstruction>,
    attr_name: *const c_char,
    val: *mut f32,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the same contract.
    unsafe { get(ctx, attr_name, val, None, status, Ok) }
}

/// The first `max_vals` values of a list(float) attribute.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OpKernelConstruction_GetAttrFloatList(
    ctx: Option<&mut TF_OpKernelConstruction>,
    attr_name: *const c_char,
    vals: *mut f32,
    max_vals: c_int,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the same contract.
    unsafe { get(ctx, attr_name, vals, Some(max_vals), status, Ok) }
}

/// The value of a bool attribute.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OpKernelConstruction_GetAttrBool(
    ctx: Option<&mut TF_OpKernelConstruction>,
    attr_name: *const c_char,
    val: *mut u8,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the same contract.
    unsafe { get(ctx, attr_name, val, None, status, Ok) }
}

/// The first `max_vals` values of a list(bool) attribute.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OpKernelConstruction_GetAttrBoolList(
    ctx: Option<&mut TF_OpKernelConstruction>,
    attr_name: *const c_char,
    vals: *mut u8,
    max_vals: c_int,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the same contract.
    unsafe { get(ctx, attr_name, vals, Some(max_vals), status, Ok) }
}

/// The value of a tensor attribute, for the caller to delete.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OpKernelConstruction_GetAttrTensor(
    ctx: Option<&mut TF_OpKernelConstruction>,
    attr_name: *const c_char,
    val: *mut Box<TF_Tensor>,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the same contract.
    unsafe { get(ctx, attr_name, val, None, status, TF_Tensor::from_host) }
}

/// The first `max_vals` values of a list(tensor) attribute, for the caller to delete.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OpKernelConstruction_GetAttrTensorList(
    ctx: Option<&mut TF_OpKernelConstruction>,
    attr_name: *const c_char,
    vals: *mut Box<TF_Tensor>,
    max_vals: c_int,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the same contract.
    unsafe { get(ctx, attr_name, vals, Some(max_vals), status, TF_Tensor::from_host) }
}

/// The first `max_length` bytes of a string attribute, without a terminator.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OpKernelConstruction_GetAttrString(
    ctx: Option<&mut TF_OpKernelConstruction>,
    attr_name: *const c_char,
    val: *mut c_char,
    max_length: usize,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the name is a string, and the caller has this much room.
    guard(status, || unsafe { fill(val.cast(), max_length, "val", read::<Vec<u8>>(ctx, attr_name, false)?.concat()) });
}

/// The first `max_values` strings of a list(string) attribute. They are put in `storage`, without terminators.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OpKernelConstruction_GetAttrStringList(
    ctx: Option<&mut TF_OpKernelConstruction>,
    attr_name: *const c_char,
    values: *mut *mut c_char,
    lengths: *mut usize,
    max_values: c_int,
    storage: *mut c_void,
    storage_size: usize,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the name is a string, and the caller has this much room in each array.
    guard(status, || unsafe {
        let mut strings = read::<Vec<u8>>(ctx, attr_name, true)?;
        strings.truncate(max_values.max(0) as usize);
        pack(&strings, values.cast(), storage.cast(), storage_size)?;
        fill(lengths, strings.len(), "lengths", strings.iter().map(Vec::len))
    });
}

/// The value of a func attribute as a serialised NameAttrList, for the caller to delete.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OpKernelConstruction_GetAttrFunction(
    ctx: Option<&mut TF_OpKernelConstruction>,
    attr_name: *const c_char,
    status: Option<&mut TF_Status>,
) -> Option<Box<TF_Buffer>> {
    guard(status, || {
        // SAFETY: the name is a string.
        let name = unsafe { read::<String>(ctx, attr_name, false) }?.concat();
        Ok(Some(Box::new(TF_Buffer::new(NameAttrList { name, ..NameAttrList::default() }.encode_to_vec()))))
    })
}

//! Reads the arguments of an export, and refuses those that can be seen to be wrong.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::fmt::Display;

use opdock_host::{Error, Result};
use opdock_plugin_api::ensure;
use opdock_tensorflow_proto::Message;

/// What a pointer leads to, unless it is null.
#[inline]
pub(crate) fn given<T>(pointer: Option<T>, name: &str) -> Result<T> {
    pointer.ok_or_else(|| null(name))
}

#[cold]
fn null(name: &str) -> Error {
    Error::invalid_argument(format!("{name} is null"))
}

/// A C string that has to be UTF-8.
///
/// # Safety
/// `string` is null or NUL-terminated, and stays unchanged for `'a`.
#[inline]
pub(crate) unsafe fn text<'a>(string: *const c_char, name: &str) -> Result<&'a str> {
    if string.is_null() {
        return Err(null(name));
    }
    // SAFETY: the caller vouches for the string.
    let string = unsafe { CStr::from_ptr(string) };
    string.to_str().map_err(|_| Error::invalid_argument(format!("{name} is not UTF-8: {string:?}")))
}

/// An array, which may be null if it is empty.
///
/// # Safety
/// `items` is null or leads to `len` values, which stay unchanged for `'a`.
#[inline]
pub(crate) unsafe fn slice<'a, T>(items: *const T, len: impl Length, name: &str) -> Result<&'a [T]> {
    let len = length(items, len, name)?;
    // SAFETY: the caller vouches for the values.
    Ok(if len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(items, len) } })
}

/// An array for results, which the caller need not have initialised.
///
/// # Safety
/// `items` is null or has room for `len` values, which nothing else uses for `'a`.
#[inline]
pub(crate) unsafe fn room<'a, T>(
    items: *mut T,
    len: impl Length,
    name: &str,
) -> Result<&'a mut [std::mem::MaybeUninit<T>]> {
    let len = length(items, len, name)?;
    // SAFETY: the caller vouches for the room.
    Ok(if len == 0 { &mut [] } else { unsafe { std::slice::from_raw_parts_mut(items.cast(), len) } })
}

/// Writes results to an array, as far as there is room.
///
/// # Safety
/// As for [`room`].
#[inline]
pub(crate) unsafe fn fill<T>(
    items: *mut T,
    len: impl Length,
    name: &str,
    values: impl IntoIterator<Item = T>,
) -> Result<()> {
    // SAFETY: the same contract.
    unsafe { room(items, len, name) }?.iter_mut().zip(values).for_each(|(place, value)| _ = place.write(value));
    Ok(())
}

/// An array of C strings that have to be UTF-8.
///
/// # Safety
/// As for [`slice`], and for [`text`] on each item.
pub(crate) unsafe fn texts<'a>(strings: *const *const c_char, len: impl Length, name: &str) -> Result<Vec<&'a str>> {
    // SAFETY: the same contract.
    unsafe { slice(strings, len, name)?.iter().map(|string| text(*string, name)).collect() }
}

/// A serialised protobuf message of the type `what`.
///
/// # Safety
/// As for [`slice`].
pub(crate) unsafe fn message<M: Message + Default>(bytes: *const c_void, len: usize, what: &str) -> Result<M> {
    // SAFETY: the same contract.
    let bytes = unsafe { slice(bytes.cast::<u8>(), len, what) }?;
    M::decode(bytes).map_err(|error| Error::invalid_argument(format!("invalid {what}: {error}")))
}

/// The dims of a tensor, none of which may be negative.
///
/// # Safety
/// As for [`slice`].
#[inline]
pub(crate) unsafe fn dims<'a>(dims: *const i64, rank: c_int) -> Result<&'a [usize]> {
    const { assert!(size_of::<usize>() == size_of::<i64>()) };
    // SAFETY: the same contract.
    let dims = unsafe { slice(dims, rank, "dims") }?;
    ensure!(dims.iter().all(|dim| *dim >= 0), "the shape {dims:?} has a negative dimension");
    // SAFETY: both types have the same size, and the same bits for these values.
    Ok(unsafe { std::slice::from_raw_parts(dims.as_ptr().cast(), dims.len()) })
}

/// An integer in which C gives the length of an array.
pub(crate) trait Length: TryInto<usize> + Copy + Display {}

impl<T: TryInto<usize> + Copy + Display> Length for T {}

#[inline]
fn length<T>(items: *const T, len: impl Length, name: &str) -> Result<usize> {
    match len.try_into() {
        Ok(1..) if items.is_null() => Err(null(name)),
        Ok(len) if len <= isize::MAX as usize / size_of::<T>().max(1) => Ok(len),
        _ => Err(Error::invalid_argument(format!("{name} cannot have the length {len}"))),
    }
}

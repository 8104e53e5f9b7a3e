//! String streams.

use std::ffi::{CString, c_char};
use std::ptr;

use crate::guard::delete;
use crate::status::c_text;

/// Strings to be taken one by one.
// It holds them all, because a stream has no way to report a failure midway, and each string outlasts the next.
pub struct TF_StringStream {
    items: Vec<CString>,
    taken: usize,
}

impl TF_StringStream {
    pub(super) fn new(items: impl IntoIterator<Item: AsRef<[u8]>>) -> Option<Box<TF_StringStream>> {
        Some(Box::new(TF_StringStream { items: items.into_iter().map(c_text).collect(), taken: 0 }))
    }
}

/// Takes the next string, which is valid until TF_StringStreamDone. At the end, gives false and sets `result` to null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_StringStreamNext(list: Option<&mut TF_StringStream>, result: *mut *const c_char) -> bool {
    let next = list.and_then(|list| list.items.get(list.taken).inspect(|_| list.taken += 1));
    if !result.is_null() {
        // SAFETY: the caller has room for the result.
        unsafe { result.write(next.map_or(ptr::null(), |item| item.as_ptr())) };
    }
    next.is_some()
}

/// Deletes a stream and its strings.
#[unsafe(no_mangle)]
pub extern "C" fn TF_StringStreamDone(list: Option<Box<TF_StringStream>>) {
    delete(list);
}

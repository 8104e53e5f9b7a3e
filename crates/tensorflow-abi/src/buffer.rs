//! `tf_buffer.h`.

use std::ffi::c_void;
use std::ptr;

use opdock_host::Result;
use opdock_plugin_api::ensure;
use opdock_tensorflow_proto::Message;

use crate::arguments::{message, slice};
use crate::guard::{Harmless, guard_silent};

/// Bytes, usually a serialised protobuf message, and the function that frees them.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct TF_Buffer {
    /// The first byte.
    pub data: *const c_void,
    /// The number of bytes.
    pub length: usize,
    /// What TF_DeleteBuffer calls, unless it is null.
    pub data_deallocator: Option<unsafe extern "C" fn(data: *mut c_void, length: usize)>,
}

impl Harmless for TF_Buffer {
    fn harmless() -> TF_Buffer {
        TF_Buffer { data: ptr::null(), length: 0, data_deallocator: None }
    }
}

impl TF_Buffer {
    /// A buffer that owns the bytes.
    pub(crate) fn new(bytes: Vec<u8>) -> TF_Buffer {
        unsafe extern "C" fn free(data: *mut c_void, length: usize) {
            // SAFETY: this function only ever goes with a boxed slice of this length.
            drop(unsafe { Box::from_raw(ptr::slice_from_raw_parts_mut(data.cast::<u8>(), length)) });
        }
        let bytes = Box::into_raw(bytes.into_boxed_slice());
        TF_Buffer { data: bytes.cast_const().cast(), length: bytes.len(), data_deallocator: Some(free) }
    }

    /// Gives a result to the caller, whose buffer has to be empty.
    pub(crate) fn fill(&mut self, bytes: Vec<u8>) -> Result<()> {
        ensure!(self.data.is_null(), "the buffer for the result is not empty");
        *self = TF_Buffer::new(bytes);
        Ok(())
    }

    /// # Safety
    /// The buffer describes readable bytes.
    pub(crate) unsafe fn bytes(&self) -> Result<&[u8]> {
        // SAFETY: the same contract.
        unsafe { slice(self.data.cast(), self.length, "the buffer's data") }
    }

    /// # Safety
    /// As for [`bytes`](Self::bytes).
    pub(crate) unsafe fn decode<M: Message + Default>(&self, what: &str) -> Result<M> {
        // SAFETY: the same contract.
        unsafe { message(self.data, self.length, what) }
    }
}

/// A buffer with a copy of the bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_NewBufferFromString(proto: *const c_void, proto_len: usize) -> Option<Box<TF_Buffer>> {
    guard_silent("TF_NewBufferFromString", || {
        // SAFETY: the caller has this many bytes.
        Ok(Some(Box::new(TF_Buffer::new(unsafe { slice(proto.cast::<u8>(), proto_len, "proto") }?.to_vec()))))
    })
}

/// An empty buffer, for a function to fill.
#[unsafe(no_mangle)]
pub extern "C" fn TF_NewBuffer() -> Box<TF_Buffer> {
    Box::new(TF_Buffer::harmless())
}

/// Deletes a buffer and frees its bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_DeleteBuffer(buffer: Option<Box<TF_Buffer>>) {
    if let Some(TF_Buffer { data, length, data_deallocator: Some(free) }) = buffer.as_deref() {
        // SAFETY: the function goes with the bytes.
        unsafe { free(data.cast_mut(), *length) };
    }
}

/// The fields of a buffer, which keeps its bytes.
#[unsafe(no_mangle)]
pub extern "C" fn TF_GetBuffer(buffer: Option<&mut TF_Buffer>) -> TF_Buffer {
    buffer.map_or_else(TF_Buffer::harmless, |buffer| *buffer)
}

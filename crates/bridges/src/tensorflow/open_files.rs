//! Readers and writers as TensorFlow's random-access and writable files.

use std::ffi::c_void;
use std::io::Write;
use std::sync::{Mutex, PoisonError};

use opdock_host::fs::{Reader, Writer};
use opdock_host::{Code, Error, Result};
use opdock_plugin_api::boundary::{array, catch, destroy};

use super::api::{Handle, guard};

/// Each of TensorFlow's structs for a filesystem or a file has one field, which is the plugin's.
pub(super) type Slot<T> = *mut *mut T;

#[repr(C)]
pub(super) struct ReaderTable {
    cleanup: unsafe extern "C" fn(Slot<c_void>),
    read: unsafe extern "C" fn(Slot<Reader>, u64, usize, *mut u8, Handle) -> i64,
}

pub(super) const READER: ReaderTable = ReaderTable { cleanup: cleanup::<Reader>, read };

#[repr(C)]
pub(super) struct WriterTable {
    cleanup: unsafe extern "C" fn(Slot<c_void>),
    append: unsafe extern "C" fn(Slot<WritableFile>, *const u8, usize, Handle),
    tell: unsafe extern "C" fn(Slot<WritableFile>, Handle) -> i64,
    flush: unsafe extern "C" fn(Slot<WritableFile>, Handle),
    sync: unsafe extern "C" fn(Slot<WritableFile>, Handle),
    close: unsafe extern "C" fn(Slot<WritableFile>, Handle),
}

pub(super) const WRITER: WriterTable =
    WriterTable { cleanup: cleanup::<WritableFile>, append, tell, flush, sync, close };

pub(super) unsafe extern "C" fn cleanup<T>(slot: Slot<c_void>) {
    // SAFETY: the slot holds a box of ours, which is not used again.
    unsafe { destroy::<T>(*slot) }
}

unsafe extern "C" fn read(file: Slot<Reader>, offset: u64, len: usize, buffer: *mut u8, status: Handle) -> i64 {
    let mut count = -1;
    // SAFETY: TensorFlow passes our reader, a status, and room for `len` bytes, which may not have been written yet.
    unsafe {
        guard(status, || {
            let buffer = if len == 0 { std::ptr::dangling_mut() } else { buffer };
            buffer.write_bytes(0, len);
            count = (**file).read_at(offset, std::slice::from_raw_parts_mut(buffer, len))? as i64;
            if count < len as i64 {
                Err(Error::new(Code::OUT_OF_RANGE, "the file ends before the last byte that was asked for"))
            } else {
                Ok(())
            }
        });
    }
    count
}

/// A writer, or how closing it went.
pub(super) struct WritableFile(Mutex<Result<Writer, Result<()>>>);

impl WritableFile {
    pub(super) fn new(writer: Writer) -> WritableFile {
        WritableFile(Mutex::new(Ok(writer)))
    }

    fn with<T>(&self, operation: impl FnOnce(&mut Writer) -> Result<T>) -> Result<T> {
        match &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner) {
            Ok(writer) => operation(writer),
            Err(closed) => closed.clone().and(Err(Error::failed_precondition("the file is closed"))),
        }
    }

    fn close(&self) -> Result<()> {
        let mut state = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let outcome = std::mem::replace(&mut *state, Err(Ok(()))).map_or_else(|closed| closed, Writer::close);
        *state = Err(outcome.clone());
        outcome
    }
}

/// TensorFlow's programs count on a file being closed when it is dropped.
impl Drop for WritableFile {
    fn drop(&mut self) {
        if self.0.get_mut().is_ok_and(|state| state.is_ok())
            && let Err(error) = catch(|| self.close())
        {
            let _ = writeln!(std::io::stderr(), "warning: opdock: a file that was never closed is incomplete: {error}");
        }
    }
}

unsafe extern "C" fn append(file: Slot<WritableFile>, bytes: *const u8, len: usize, status: Handle) {
    // SAFETY: TensorFlow passes our file, the bytes and a status.
    unsafe { guard(status, || (**file).with(|writer| writer.append(array(bytes, len)))) };
}

unsafe extern "C" fn tell(file: Slot<WritableFile>, status: Handle) -> i64 {
    // SAFETY: TensorFlow passes our file and a status.
    unsafe { guard(status, || (**file).with(Writer::tell)) }.map_or(-1, |offset| offset as i64)
}

unsafe extern "C" fn flush(file: Slot<WritableFile>, status: Handle) {
    // SAFETY: TensorFlow passes our file and a status.
    unsafe { guard(status, || (**file).with(Writer::flush)) };
}

unsafe extern "C" fn sync(file: Slot<WritableFile>, status: Handle) {
    // SAFETY: TensorFlow passes our file and a status.
    unsafe { guard(status, || (**file).with(Writer::sync)) };
}

unsafe extern "C" fn close(file: Slot<WritableFile>, status: Handle) {
    // SAFETY: TensorFlow passes our file and a status.
    unsafe { guard(status, || (**file).close()) };
}

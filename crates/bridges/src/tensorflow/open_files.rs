//! Readers and writers as TensorFlow's random-access and writable files.

use std::io::Write;
use std::sync::{Mutex, PoisonError};

use opdock_host::fs::{Reader, Writer};
use opdock_host::{Code, Error, Result};
use opdock_plugin_api::boundary::{array, catch, destroy};
use opdock_tensorflow_proto::filesystem::{Object, ReaderOps, WriterOps};

use super::api::{Handle, guard};

pub(super) const READER: ReaderOps = ReaderOps { cleanup: Some(cleanup::<Reader>), read: Some(read) };

pub(super) const WRITER: WriterOps = WriterOps {
    cleanup: Some(cleanup::<WritableFile>),
    append: Some(append),
    tell: Some(tell),
    flush: Some(flush),
    sync: Some(sync),
    close: Some(close),
};

/// What we keep in one of TensorFlow's filesystems or files.
///
/// # Safety
/// The object holds a `T`, which is not cleaned up during `'a`.
pub(super) unsafe fn state<'a, T>(object: Object) -> &'a T {
    // SAFETY: the caller vouches for the object and for its one field.
    unsafe { &*(*object).cast() }
}

pub(super) unsafe extern "C" fn cleanup<T>(slot: Object) {
    // SAFETY: the slot holds a box of ours, which is not used again.
    unsafe { destroy::<T>(*slot) }
}

unsafe extern "C" fn read(file: Object, offset: u64, len: usize, buffer: *mut u8, status: Handle) -> i64 {
    let mut count = -1;
    // SAFETY: TensorFlow passes our reader, a status, and room for `len` bytes, which may not have been written yet.
    unsafe {
        guard(status, || {
            let buffer = if len == 0 { std::ptr::dangling_mut() } else { buffer };
            buffer.write_bytes(0, len);
            count = state::<Reader>(file).read_at(offset, std::slice::from_raw_parts_mut(buffer, len))? as i64;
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

unsafe extern "C" fn append(file: Object, bytes: *const u8, len: usize, status: Handle) {
    // SAFETY: TensorFlow passes our file, the bytes and a status.
    unsafe { guard(status, || state::<WritableFile>(file).with(|writer| writer.append(array(bytes, len)))) };
}

unsafe extern "C" fn tell(file: Object, status: Handle) -> i64 {
    // SAFETY: TensorFlow passes our file and a status.
    unsafe { guard(status, || state::<WritableFile>(file).with(Writer::tell)) }.map_or(-1, |offset| offset as i64)
}

unsafe extern "C" fn flush(file: Object, status: Handle) {
    // SAFETY: TensorFlow passes our file and a status.
    unsafe { guard(status, || state::<WritableFile>(file).with(Writer::flush)) };
}

unsafe extern "C" fn sync(file: Object, status: Handle) {
    // TensorFlow's summary writer syncs where it means to flush, which a file that cannot sync has done all the same.
    let sync = |writer: &mut Writer| match writer.sync() {
        Err(error) if error.code() == Code::UNIMPLEMENTED => writer.flush(),
        synced => synced,
    };
    // SAFETY: TensorFlow passes our file and a status.
    unsafe { guard(status, || state::<WritableFile>(file).with(sync)) };
}

unsafe extern "C" fn close(file: Object, status: Handle) {
    // SAFETY: TensorFlow passes our file and a status.
    unsafe { guard(status, || state::<WritableFile>(file).close()) };
}

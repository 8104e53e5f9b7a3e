//! Files and directories, on every scheme of the host.

use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;
use std::time::SystemTime;

use opdock_host::Result;
use opdock_host::fs::{FileKind, FsPath, WriteMode, Writer};
use opdock_plugin_api::ensure;

use super::stream::TF_StringStream;
use crate::arguments::{given, room, slice};
use crate::guard::guard;
use crate::process::files;
use crate::status::TF_Status;

/// What is known of a file or a directory.
#[repr(C)]
#[derive(Default)]
pub struct TF_FileStatistics {
    /// The size in bytes.
    pub length: i64,
    /// The time of the last change, in nanoseconds since 1970.
    pub mtime_nsec: i64,
    /// Whether it is a directory.
    pub is_directory: bool,
}

/// A file that is open for writing.
pub struct TF_WritableFileHandle(Writer);

/// # Safety
/// `name` is null or a string that stays unchanged for `'a`.
unsafe fn uri<'a>(name: *const c_char) -> Result<&'a FsPath> {
    ensure!(!name.is_null(), "the name of the file is null");
    // SAFETY: the same contract.
    Ok(FsPath::new(unsafe { CStr::from_ptr(name) }.to_bytes()))
}

/// Makes one directory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_CreateDir(dirname: *const c_char, status: Option<&mut TF_Status>) {
    // SAFETY: the name is a string.
    guard(status, || files().create_dir(unsafe { uri(dirname) }?));
}

/// Deletes an empty directory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_DeleteDir(dirname: *const c_char, status: Option<&mut TF_Status>) {
    // SAFETY: the name is a string.
    guard(status, || files().delete_dir(unsafe { uri(dirname) }?));
}

/// Deletes a file, or a link itself.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_DeleteFile(filename: *const c_char, status: Option<&mut TF_Status>) {
    // SAFETY: the name is a string.
    guard(status, || files().delete_file(unsafe { uri(filename) }?));
}

/// Deletes a tree without following links, and counts what a failure has left. One that is missing counts as a directory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_DeleteRecursively(
    dirname: *const c_char,
    undeleted_file_count: *mut i64,
    undeleted_dir_count: *mut i64,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the name is a string, and each count has its place.
    guard(status, || unsafe {
        let left_files = room(undeleted_file_count, 1, "undeleted_file_count")?[0].write(0);
        let left_dirs = room(undeleted_dir_count, 1, "undeleted_dir_count")?[0].write(0);
        let (files, root) = (files(), uri(dirname)?);
        files.delete_tree(root).inspect_err(|_| {
            let is_dir = files.stat(root).map_or(true, |found| found.is_dir());
            let below = files.walk(root).into_iter().flatten().map_while(Result::ok);
            for is_dir in below.map(|entry| entry.metadata.kind == FileKind::DIRECTORY).chain([is_dir]) {
                *(if is_dir { &mut *left_dirs } else { &mut *left_files }) += 1;
            }
        })
    });
}

/// Describes a file or a directory. A failure leaves `stats` as it was.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_FileStat(
    filename: *const c_char,
    stats: Option<&mut MaybeUninit<TF_FileStatistics>>,
    status: Option<&mut TF_Status>,
) {
    guard(status, || {
        // SAFETY: the name is a string.
        let found = files().stat(unsafe { uri(filename) }?)?;
        let age = found.modified.and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok()).unwrap_or_default();
        let (length, mtime_nsec) = (found.size.unwrap_or(0) as i64, age.as_nanos() as i64);
        given(stats, "stats")?.write(TF_FileStatistics { length, mtime_nsec, is_directory: found.is_dir() });
        Ok(())
    });
}

/// The names in a directory, in any order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GetChildren(
    dirname: *const c_char,
    status: Option<&mut TF_Status>,
) -> Option<Box<TF_StringStream>> {
    guard(status, || {
        // SAFETY: the name is a string.
        let names = files().list(unsafe { uri(dirname) }?)?.map(|entry| Ok(entry?.name.into_bytes()));
        names.collect::<Result<Vec<_>>>().map(TF_StringStream::new)
    })
}

/// Creates or empties a file. On a filesystem that cannot write in place, nothing shows until it is closed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_NewWritableFile(
    filename: *const c_char,
    handle: Option<&mut MaybeUninit<Box<TF_WritableFileHandle>>>,
    status: Option<&mut TF_Status>,
) {
    guard(status, || {
        // SAFETY: the name is a string.
        let (handle, files, uri) = (given(handle, "handle")?, files(), unsafe { uri(filename) }?);
        handle.write(Box::new(TF_WritableFileHandle(files.open_writer(uri, WriteMode::TRUNCATE)?)));
        Ok(())
    });
}

/// Adds bytes at the end. After a failure, every later call on the file gives that failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_AppendWritableFile(
    handle: Option<&mut TF_WritableFileHandle>,
    data: *const c_char,
    length: usize,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the caller has this many bytes.
    guard(status, || given(handle, "the file")?.0.append(unsafe { slice(data.cast(), length, "data") }?));
}

/// Passes on what is buffered.
#[unsafe(no_mangle)]
pub extern "C" fn TF_FlushWritableFile(handle: Option<&mut TF_WritableFileHandle>, status: Option<&mut TF_Status>) {
    guard(status, || given(handle, "the file")?.0.flush());
}

/// Flushes, and returns once the bytes would survive a loss of power.
#[unsafe(no_mangle)]
pub extern "C" fn TF_SyncWritableFile(handle: Option<&mut TF_WritableFileHandle>, status: Option<&mut TF_Status>) {
    guard(status, || given(handle, "the file")?.0.sync());
}

/// Finishes the file, and deletes the handle even if that fails.
#[unsafe(no_mangle)]
pub extern "C" fn TF_CloseWritableFile(handle: Option<Box<TF_WritableFileHandle>>, status: Option<&mut TF_Status>) {
    guard(status, || given(handle, "the file")?.0.close());
}

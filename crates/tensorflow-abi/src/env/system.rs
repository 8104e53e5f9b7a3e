//! Temporary names, the clock, threads and shared libraries.

use std::ffi::{c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::thread::{self, JoinHandle};
use std::time::{Duration, SystemTime};

use opdock_host::{Error, Result};
use opdock_plugin_api::boundary::text;
use opdock_plugin_api::ensure;

use super::stream::TF_StringStream;
use crate::arguments::given;
use crate::guard::{guard, guard_silent};
use crate::status::{TF_Status, c_text};

/// What a C thread gets on Linux. Rust's own default is smaller.
const STACK_SIZE: usize = 8 << 20;

/// How a thread is made.
#[repr(C)]
pub struct TF_ThreadOptions {
    /// The size of its stack in bytes, or 0 for the default.
    pub stack_size: usize,
    /// Not used.
    pub guard_size: usize,
    /// Not used.
    pub numa_node: c_int,
}

/// A running thread.
pub struct TF_Thread(JoinHandle<()>);

/// The first of these that exists, as TensorFlow chooses it.
fn temp_dir() -> Result<PathBuf> {
    let named = ["TEST_TMPDIR", "TMPDIR", "TMP"].into_iter().filter_map(std::env::var_os).map(PathBuf::from);
    let folder = named.chain(["/tmp".into()]).find(|folder| folder.is_dir());
    folder.map(|folder| folder.join("")).ok_or_else(|| Error::not_found("there is no folder for temporary files"))
}

/// The folder for temporary files, with a slash at its end.
#[unsafe(no_mangle)]
pub extern "C" fn TF_GetLocalTempDirectories() -> Option<Box<TF_StringStream>> {
    TF_StringStream::new(temp_dir().map(|folder| folder.into_os_string().into_vec()))
}

/// Creates an empty temporary file, and gives its name for the caller to `free`. Gives null if it cannot.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GetTempFileName(extension: *const c_char) -> *mut c_char {
    // SAFETY: both are strings.
    guard_silent("TF_GetTempFileName", || unsafe {
        let extension = text(extension);
        let suffix = if extension.is_empty() { String::new() } else { format!(".{extension}") };
        let file =
            tempfile::Builder::new().prefix("opdock-").suffix(&suffix).disable_cleanup(true).tempfile_in(temp_dir()?)?;
        Ok(libc::strdup(c_text(file.path().as_os_str().as_encoded_bytes()).as_ptr()))
    })
}

fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// The nanoseconds since 1970.
#[unsafe(no_mangle)]
pub extern "C" fn TF_NowNanos() -> u64 {
    now().as_nanos() as u64
}

/// The microseconds since 1970.
#[unsafe(no_mangle)]
pub extern "C" fn TF_NowMicros() -> u64 {
    now().as_micros() as u64
}

/// The seconds since 1970.
#[unsafe(no_mangle)]
pub extern "C" fn TF_NowSeconds() -> u64 {
    now().as_secs()
}

/// Sets the defaults.
#[unsafe(no_mangle)]
pub extern "C" fn TF_DefaultThreadOptions(options: Option<&mut MaybeUninit<TF_ThreadOptions>>) {
    if let Some(options) = options {
        options.write(TF_ThreadOptions { stack_size: 0, guard_size: 0, numa_node: -1 });
    }
}

/// Calls `work_func` on a new thread, which the caller has to join. Gives null if it cannot.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_StartThread(
    options: Option<&TF_ThreadOptions>,
    thread_name: *const c_char,
    work_func: Option<unsafe extern "C" fn(param: *mut c_void)>,
    param: *mut c_void,
) -> Option<Box<TF_Thread>> {
    // SAFETY: the name is a string, and the function is meant to get its parameter on another thread.
    guard_silent("TF_StartThread", || unsafe {
        let (work, param) = (given(work_func, "work_func")?, param.expose_provenance());
        let stack_size = options.map(|options| options.stack_size).filter(|size| *size != 0).unwrap_or(STACK_SIZE);
        let builder = thread::Builder::new().name(text(thread_name).into()).stack_size(stack_size);
        Ok(Some(Box::new(TF_Thread(builder.spawn(move || work(std::ptr::with_exposed_provenance_mut(param)))?))))
    })
}

/// Waits for a thread to end, and deletes it.
#[unsafe(no_mangle)]
pub extern "C" fn TF_JoinThread(thread: Option<Box<TF_Thread>>) {
    guard_silent("TF_JoinThread", || {
        thread.map_or(Ok(()), |thread| thread.0.join()).map_err(|_| Error::internal("the thread has panicked"))
    });
}

/// # Safety
/// `address` is what `dlopen` or `dlsym` has just given on this thread.
unsafe fn found(address: *mut c_void) -> Result<*mut c_void> {
    // SAFETY: the loader's message is null or a string.
    if address.is_null() { Err(Error::not_found(unsafe { text(libc::dlerror()) })) } else { Ok(address) }
}

/// Opens any shared library, as `dlopen` does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_LoadSharedLibrary(
    library_filename: *const c_char,
    status: Option<&mut TF_Status>,
) -> *mut c_void {
    // SAFETY: the name is a string, and whoever names a library asks for its code to run.
    guard(status, || unsafe { found(libc::dlopen(library_filename, libc::RTLD_NOW | libc::RTLD_LOCAL)) })
}

/// The address of a symbol in a library from TF_LoadSharedLibrary.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GetSymbolFromLibrary(
    handle: *mut c_void,
    symbol_name: *const c_char,
    status: Option<&mut TF_Status>,
) -> *mut c_void {
    guard(status, || {
        ensure!(!handle.is_null() && !symbol_name.is_null(), "the library or the name of the symbol is null");
        // SAFETY: the handle is the loader's, and the name is a string.
        unsafe { found(libc::dlsym(handle, symbol_name)) }
    })
}

//! Makes each connection a process of its own, as far as locks go.
//!
//! SQLite locks with `fcntl`, whose locks belong to a table of descriptors. If the program has another copy of SQLite,
//! such as Python's, neither sees the other's locks, and either drops them all by closing the file. So a connection
//! lives on a thread with a table of its own.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::{panic, thread};

use opdock_plugin_api::{Code, Error, Result};

/// Runs `work`, which may use only the descriptors that it opens itself, and closes them all.
pub(crate) fn run<T: Send>(archive: &Path, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    thread::scope(|scope| {
        let own = || if system::leave_process() { work() } else { run_alone(archive, work) };
        let thread = thread::Builder::new().name("sqlar".into()).spawn_scoped(scope, own)?;
        thread.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
    })
}

/// Where a thread can have no table of its own, nothing else in the process may have the archive open.
fn run_alone<T>(archive: &Path, work: impl FnOnce() -> Result<T>) -> Result<T> {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    if let Some(own) = identity(archive)
        && Path::new("/dev/fd").read_dir()?.flatten().any(|open| identity(&open.path()) == Some(own))
    {
        let message = "this process has the archive open in another way; close that, or isolate this plugin";
        return Err(Error::new(Code::UNAVAILABLE, message));
    }
    work()
}

#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
mod system {
    use std::cell::Cell;
    use std::ffi::{c_int, c_uint};
    use std::mem::{MaybeUninit, transmute};
    use std::ptr::null_mut;
    use std::sync::LazyLock;
    use std::sync::atomic::{AtomicU64, Ordering};

    use rusqlite::ffi;

    thread_local! {
        /// The device on which SQLite is to believe that this thread's files are, or 0.
        static DEVICE: Cell<u64> = const { Cell::new(0) };
    }

    /// Gives the calling thread a table with only the standard streams in it, if the system allows that.
    pub(super) fn leave_process() -> bool {
        static NEXT_DEVICE: AtomicU64 = AtomicU64::new(1 << 63);
        static IS_HOOKED: LazyLock<bool> = LazyLock::new(hook_fstat);
        let mut signals = MaybeUninit::uninit();
        // SAFETY: the set is filled before it is read. The descriptors close only in the new table, and nothing on this
        // thread refers to them: not even a signal's handler, since the signals are blocked first.
        let has_left = *IS_HOOKED
            && unsafe {
                libc::sigfillset(signals.as_mut_ptr());
                libc::pthread_sigmask(libc::SIG_BLOCK, signals.as_ptr(), null_mut());
                // Containers tend to forbid `unshare`, and kernels before 5.9 lack `close_range`.
                libc::syscall(libc::SYS_close_range, 3, c_uint::MAX, libc::CLOSE_RANGE_UNSHARE) == 0
                    || libc::unshare(libc::CLONE_FILES) == 0
            };
        if has_left {
            DEVICE.set(NEXT_DEVICE.fetch_add(1, Ordering::Relaxed));
        }
        has_left
    }

    /// SQLite shares locks and descriptors among the connections whose files have one device and inode. Those in
    /// different tables must share nothing.
    fn hook_fstat() -> bool {
        type Fstat = unsafe extern "C" fn(c_int, *mut libc::stat64) -> c_int;
        // SAFETY: the default VFS lives for ever, and casts the pointer back to the type of `fstat`. No connection is
        // open yet, since each waits for this function.
        unsafe {
            let vfs = ffi::sqlite3_vfs_find(null_mut());
            let hook = transmute::<Fstat, unsafe extern "C" fn()>(fstat_on_own_device);
            let set = vfs.as_ref().and_then(|vfs| vfs.xSetSystemCall);
            set.is_some_and(|set| set(vfs, c"fstat".as_ptr(), Some(hook)) == ffi::SQLITE_OK)
        }
    }

    unsafe extern "C" fn fstat_on_own_device(descriptor: c_int, found: *mut libc::stat64) -> c_int {
        // SAFETY: SQLite passes room for the result.
        unsafe {
            let status = libc::fstat64(descriptor, found);
            if status == 0 && DEVICE.get() != 0 {
                (*found).st_dev = DEVICE.get();
            }
            status
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    pub(super) fn leave_process() -> bool {
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn without_a_table_of_its_own_it_keeps_off_a_file_that_is_open() {
        let file = Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml"));
        let open = std::fs::File::open(file).unwrap();
        assert_eq!(run_alone(file, || Ok(1)).unwrap_err().code(), Code::UNAVAILABLE);
        drop(open);
        assert_eq!(run_alone(file, || Ok(1)), Ok(1));
    }
}

//! Gives a write that Ctrl-C interrupts a moment to take back what it has begun, such as the parts of an upload.
//!
//! The process then ends by the signal, as it would have at once. A second signal does not wait.

#![allow(unsafe_code)]

use std::sync::atomic::{AtomicI32, Ordering};

use opdock_host::{Code, Error, Result};

/// The signal that has come, or 0.
static SIGNAL: AtomicI32 = AtomicI32::new(0);

/// Fails once a signal has come.
pub(super) fn check() -> Result<()> {
    match SIGNAL.load(Ordering::Relaxed) {
        0 => Ok(()),
        _ => Err(Error::new(Code::CANCELLED, "it was interrupted")),
    }
}

/// Runs `work`, which calls [`check`] often. After a signal this does not return.
#[cfg(unix)]
pub(super) fn with_time_to_clean_up<T>(work: impl FnOnce() -> T) -> T {
    use std::ffi::c_int;
    use std::{mem, ptr};

    /// How long a server that does not answer, or a pipe that stays silent, can hold up the end.
    const SECONDS: u32 = 3;

    /// The flags restore the default action at the first signal, and let a read that waits return.
    fn catch(signal: c_int, handler: extern "C" fn(c_int)) -> bool {
        // SAFETY: zeros are a valid action, and the handlers below call only what a handler may.
        unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            libc::sigaction(signal, ptr::null(), &mut action);
            let is_default = action.sa_sigaction == libc::SIG_DFL;
            (action.sa_sigaction, action.sa_flags) = (handler as usize, libc::SA_RESETHAND);
            is_default && libc::sigaction(signal, &action, ptr::null_mut()) == 0
        }
    }

    extern "C" fn note(signal: c_int) {
        SIGNAL.store(signal, Ordering::Relaxed);
        catch(libc::SIGALRM, end);
        // SAFETY: it has no preconditions.
        unsafe { libc::alarm(SECONDS) };
    }

    extern "C" fn end(_: c_int) {
        // SAFETY: it has no preconditions, and the signal 0 is none.
        unsafe { libc::raise(SIGNAL.load(Ordering::Relaxed)) };
    }

    let caught: Vec<_> = [libc::SIGINT, libc::SIGTERM].into_iter().filter(|signal| catch(*signal, note)).collect();
    let outcome = work();
    // SAFETY: the default action is what each had before.
    caught.into_iter().for_each(|signal| _ = unsafe { libc::signal(signal, libc::SIG_DFL) });
    end(0);
    outcome
}

#[cfg(not(unix))]
pub(super) fn with_time_to_clean_up<T>(work: impl FnOnce() -> T) -> T {
    work()
}

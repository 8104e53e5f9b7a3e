//! Lets Ctrl-C reach a kernel that polls for cancellation, on whichever thread and in whichever framework it runs.
//!
//! Python's handler for SIGINT only sets a flag that nobody but the interpreter can read. So while Ctrl-C means
//! `KeyboardInterrupt`, a handler of ours counts the signals and passes each on. `signal.signal` removes it, as it should:
//! a program with a handler of its own may want the call to finish.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize, Ordering};
use std::time::{Duration, Instant};
use std::{mem, ptr};

use opdock_host::Interrupts;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

pub(crate) const INTERRUPTS: Interrupts = Interrupts { mark, have_come_since };

/// The mark of a call from another of Python's threads than the main one. Those never get a `KeyboardInterrupt`.
const EXEMPT: u64 = u64::MAX;
/// How often a kernel that polls on the main thread looks whether our handler has been removed.
const RECHECK: Duration = Duration::from_millis(50);

static COUNT: AtomicU64 = AtomicU64::new(0);
static MAIN_THREAD: AtomicUsize = AtomicUsize::new(0);
/// What our handler has taken the place of. It is never freed, since a handler may be reading it.
static PREVIOUS: AtomicPtr<libc::sigaction> = AtomicPtr::new(ptr::null_mut());

/// `getsignal` and `default_int_handler` of the module `_signal`.
static SIGNAL: PyOnceLock<[Py<PyAny>; 2]> = PyOnceLock::new();

thread_local! {
    static IS_EXEMPT: Cell<Option<bool>> = const { Cell::new(None) };
    static CHECKED: Cell<Option<Instant>> = const { Cell::new(None) };
}

fn is_main_thread() -> bool {
    // SAFETY: it has no preconditions.
    (unsafe { libc::pthread_self() }) as usize == MAIN_THREAD.load(Ordering::Relaxed)
}

/// A framework's own threads work for the main one, so their calls are interrupted too.
fn mark() -> u64 {
    let is_exempt = IS_EXEMPT.get().unwrap_or_else(|| {
        // SAFETY: it needs no GIL.
        let is_exempt = !is_main_thread() && !unsafe { ffi::PyGILState_GetThisThreadState() }.is_null();
        IS_EXEMPT.set(Some(is_exempt));
        is_exempt
    });
    if is_exempt { EXEMPT } else { COUNT.load(Ordering::Relaxed) }
}

fn have_come_since(mark: u64) -> bool {
    if mark == EXEMPT {
        return false;
    }
    if is_main_thread() && CHECKED.get().is_none_or(|last| last.elapsed() > RECHECK) {
        CHECKED.set(Some(Instant::now()));
        // Only this thread can take the GIL here: a call may hold it while it waits for its other threads.
        if !is_ours(&current()) {
            Python::try_attach(install);
        }
    }
    COUNT.load(Ordering::Relaxed) != mark
}

/// Starts to count the signals.
pub(crate) fn listen(py: Python) -> PyResult<()> {
    let main_thread = py.import("threading")?.call_method0("main_thread")?.getattr("ident")?;
    MAIN_THREAD.store(main_thread.extract()?, Ordering::Relaxed);
    let get = |name| PyResult::Ok(py.import("_signal")?.getattr(name)?.unbind());
    SIGNAL.get_or_try_init(py, || PyResult::Ok([get("getsignal")?, get("default_int_handler")?]))?;
    install(py);
    Ok(())
}

/// Puts our handler in front of the present one, if Ctrl-C means `KeyboardInterrupt`. This runs no bytecode, so no
/// handler of the program's runs in the middle of a kernel.
fn install(py: Python) {
    let (Some([getsignal, default]), present) = (SIGNAL.get(py), current()) else { return };
    let raises = getsignal.call1(py, (libc::SIGINT,)).is_ok_and(|handler| handler.is(default));
    // Another library's handler that came after ours may pass the signal on to ours, which must not pass it back.
    let may_follow = PREVIOUS.load(Ordering::Acquire).is_null() || is_pythons(&present);
    if raises && may_follow && ![libc::SIG_DFL, libc::SIG_IGN].contains(&present.sa_sigaction) {
        PREVIOUS.store(Box::into_raw(Box::new(present)), Ordering::Release);
        let ours =
            libc::sigaction { sa_sigaction: address(), sa_flags: present.sa_flags | libc::SA_SIGINFO, ..present };
        // SAFETY: the handler has the signature that the flag calls for, and does only what a handler may.
        unsafe { libc::sigaction(libc::SIGINT, &ours, ptr::null_mut()) };
    }
}

type Handler = unsafe extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

unsafe extern "C" fn count_and_pass_on(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the previous action was stored before this handler was installed. It is a function, whose signature its
    // flags tell.
    unsafe {
        let libc::sigaction { sa_sigaction, sa_flags, .. } = *PREVIOUS.load(Ordering::Acquire);
        if sa_flags & libc::SA_SIGINFO == 0 {
            mem::transmute::<usize, unsafe extern "C" fn(c_int)>(sa_sigaction)(signal);
        } else {
            mem::transmute::<usize, Handler>(sa_sigaction)(signal, info, context);
        }
    }
    // Second, so that Python knows of the signal by the time that a kernel has stopped for it.
    COUNT.fetch_add(1, Ordering::Relaxed);
}

fn address() -> usize {
    count_and_pass_on as Handler as usize
}

fn current() -> libc::sigaction {
    // SAFETY: zeros are a valid action, which the call only overwrites.
    unsafe {
        let mut action = mem::zeroed();
        libc::sigaction(libc::SIGINT, ptr::null(), &mut action);
        action
    }
}

fn is_ours(action: &libc::sigaction) -> bool {
    action.sa_sigaction == address()
}

/// Whether the handler lies in the same binary as the interpreter's code.
fn is_pythons(action: &libc::sigaction) -> bool {
    // SAFETY: `dladdr` takes any address, and zeros are a valid answer for it to overwrite.
    let binary = |address: usize| unsafe {
        let mut info: libc::Dl_info = mem::zeroed();
        libc::dladdr(address as *const c_void, &mut info);
        info.dli_fbase
    };
    binary(action.sa_sigaction) == binary(ffi::PyErr_CheckSignals as unsafe extern "C" fn() -> c_int as usize)
}

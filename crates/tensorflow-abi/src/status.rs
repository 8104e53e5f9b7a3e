//! `tf_status.h`.

use std::ffi::{CString, c_char, c_int, c_void};
use std::marker::PhantomPinned;

use opdock_host::{Code, Error, Result};
use opdock_plugin_api::boundary::{c_bytes, text};

/// A status code. The numbers are opdock's too.
pub type TF_Code = c_int;

/// Receives one payload. The strings last for the call.
pub type TF_PayloadVisitor =
    Option<unsafe extern "C" fn(key: *const c_char, value: *const c_char, capture: *mut c_void)>;

/// The outcome of a call: a code and, unless that is TF_OK, a message and payloads.
#[derive(Default)]
pub struct TF_Status(
    Option<Box<Failure>>,
    // Programs share one status between a call and its callbacks. This stops the compiler from taking `&mut` as unique.
    PhantomPinned,
);

struct Failure {
    error: Error,
    /// The message as C sees it.
    message: CString,
}

impl TF_Status {
    #[inline]
    pub(crate) fn clear(&mut self) {
        if self.0.is_some() {
            self.0 = None;
        }
    }

    #[cold]
    pub(crate) fn fail(&mut self, error: Error) {
        self.0 = Some(Box::new(Failure { message: c_text(error.message()), error }));
    }

    /// What a callback left in the status.
    #[inline]
    pub(crate) fn result(&self) -> Result<()> {
        self.0.as_ref().map_or(Ok(()), |failure| Err(failure.error.clone()))
    }

    /// Calls C with a fresh status.
    #[inline]
    pub(crate) fn call<T>(callback: impl FnOnce(*mut TF_Status) -> T) -> Result<T> {
        let mut status = TF_Status::default();
        let value = callback(&raw mut status);
        status.result().map(|()| value)
    }
}

/// A string for C, which would see no further than the first NUL.
pub(crate) fn c_text(bytes: impl AsRef<[u8]>) -> CString {
    CString::new(bytes.as_ref().split(|byte| *byte == 0).next().unwrap_or_default()).unwrap_or_default()
}

/// A status of TF_OK.
#[unsafe(no_mangle)]
pub extern "C" fn TF_NewStatus() -> Box<TF_Status> {
    Box::default()
}

/// Deletes a status.
#[unsafe(no_mangle)]
pub extern "C" fn TF_DeleteStatus(status: Option<Box<TF_Status>>) {
    drop(status);
}

/// Replaces all of a status. The message is copied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetStatus(status: Option<&mut TF_Status>, code: TF_Code, message: *const c_char) {
    let Some(status) = status else { return };
    // SAFETY: the message is a string. It may be the status's own, so it is copied before that is replaced.
    status.0 = (Code(code) != Code::OK).then(|| unsafe {
        Box::new(Failure { error: Error::new(Code(code), text(message)), message: c_text(c_bytes(message)) })
    });
}

/// Attaches a value under a key, in place of what was there. A status of TF_OK takes none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetPayload(status: Option<&mut TF_Status>, key: *const c_char, value: *const c_char) {
    if let Some(TF_Status(Some(failure), _)) = status {
        // SAFETY: both are strings.
        failure.error = unsafe { failure.error.clone().with_payload(text(key), c_bytes(value)) };
    }
}

/// Calls `visitor` for each payload.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_ForEachPayload(
    status: Option<&TF_Status>,
    visitor: TF_PayloadVisitor,
    capture: *mut c_void,
) {
    let (Some(TF_Status(Some(failure), _)), Some(visitor)) = (status, visitor) else { return };
    for (key, value) in failure.error.payloads() {
        // SAFETY: the visitor goes with its capture, and the strings outlive the call.
        unsafe { visitor(c_text(key).as_ptr(), c_text(value).as_ptr(), capture) };
    }
}

/// Sets the code that goes with an `errno`, and a message that starts with `context`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetStatusFromIOError(status: Option<&mut TF_Status>, errno: c_int, context: *const c_char) {
    let Some(status) = status else { return };
    if errno == 0 {
        return status.clear();
    }
    let code = ERRNOS.iter().find(|row| row.1.contains(&errno)).map_or(Code::UNKNOWN, |row| row.0);
    let cause = Error::from(std::io::Error::from_raw_os_error(errno));
    // SAFETY: the context is a string.
    status.fail(Error::new(code, format!("{}; {cause}", unsafe { text(context) })));
}

/// The code that TensorFlow gives each `errno`.
const ERRNOS: [(Code, &[c_int]); 14] = {
    use libc::*;
    [
        (Code::CANCELLED, &[ECANCELED]),
        (
            Code::INVALID_ARGUMENT,
            &[EINVAL, ENAMETOOLONG, E2BIG, EDESTADDRREQ, EDOM, EFAULT, EILSEQ, ENOPROTOOPT, ENOSTR, ENOTSOCK, ENOTTY],
        ),
        (Code::INVALID_ARGUMENT, &[EPROTOTYPE, ESPIPE]),
        (Code::DEADLINE_EXCEEDED, &[ETIMEDOUT, ETIME]),
        (Code::NOT_FOUND, &[ENODEV, ENOENT, ENXIO, ESRCH]),
        (Code::ALREADY_EXISTS, &[EEXIST, EADDRNOTAVAIL, EALREADY]),
        (Code::PERMISSION_DENIED, &[EPERM, EACCES, EROFS]),
        (Code::RESOURCE_EXHAUSTED, &[ENOSPC, EDQUOT, EMFILE, EMLINK, ENFILE, ENOBUFS, ENODATA, ENOMEM, ENOSR, EUSERS]),
        (
            Code::FAILED_PRECONDITION,
            &[
                ENOTEMPTY, EISDIR, ENOTDIR, EADDRINUSE, EBADF, EBUSY, ECHILD, EISCONN, ENOTBLK, ENOTCONN, EPIPE,
                ESHUTDOWN, ETXTBSY,
            ],
        ),
        (Code::ABORTED, &[EDEADLK, ESTALE]),
        (Code::UNAVAILABLE, &[ENONET]),
        (Code::OUT_OF_RANGE, &[EFBIG, EOVERFLOW, ERANGE]),
        (Code::UNIMPLEMENTED, &[ENOSYS, ENOTSUP, EAFNOSUPPORT, EPFNOSUPPORT, EPROTONOSUPPORT, ESOCKTNOSUPPORT, EXDEV]),
        (
            Code::UNAVAILABLE,
            &[
                EAGAIN,
                ECONNREFUSED,
                ECONNABORTED,
                ECONNRESET,
                EINTR,
                EHOSTDOWN,
                EHOSTUNREACH,
                ENETDOWN,
                ENETRESET,
                ENETUNREACH,
                ENOLCK,
                ENOLINK,
            ],
        ),
    ]
};

/// The code of a status.
#[unsafe(no_mangle)]
pub extern "C" fn TF_GetCode(status: Option<&TF_Status>) -> TF_Code {
    status.map_or(Code::INVALID_ARGUMENT, |status| status.0.as_ref().map_or(Code::OK, |failure| failure.error.code())).0
}

/// The message of a status, valid until that changes.
#[unsafe(no_mangle)]
pub extern "C" fn TF_Message(status: Option<&TF_Status>) -> *const c_char {
    status.and_then(|status| status.0.as_ref()).map_or(c"".as_ptr(), |failure| failure.message.as_ptr())
}

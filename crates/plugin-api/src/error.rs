//! The one error type of plugins and hosts.

use std::{fmt, io};

use crate::Code;
use crate::secrets::without_secrets;

/// The result of anything that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A status code and a message that names the thing and the cause. A URI in it shows `***` for its password and query.
#[derive(Clone, PartialEq, Eq)]
pub struct Error(Box<Status>);

#[derive(Clone, PartialEq, Eq)]
struct Status {
    code: Code,
    cause: Option<Cause>,
    message: String,
    payloads: Vec<(String, Vec<u8>)>,
}

/// What an error is about, where a program may have to tell it from others with the same code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// The op exists, but has no kernel for this device and these types.
    NoKernel,
}

const CODE_NAMES: [&str; 17] = [
    "OK",
    "CANCELLED",
    "UNKNOWN",
    "INVALID_ARGUMENT",
    "DEADLINE_EXCEEDED",
    "NOT_FOUND",
    "ALREADY_EXISTS",
    "PERMISSION_DENIED",
    "RESOURCE_EXHAUSTED",
    "FAILED_PRECONDITION",
    "ABORTED",
    "OUT_OF_RANGE",
    "UNIMPLEMENTED",
    "INTERNAL",
    "UNAVAILABLE",
    "DATA_LOSS",
    "UNAUTHENTICATED",
];

impl Code {
    fn name(self) -> Option<&'static str> {
        CODE_NAMES.get(usize::try_from(self.0).ok()?).copied()
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name().unwrap_or("UNKNOWN"))
    }
}

impl fmt::Debug for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

macro_rules! constructors {
    ($($name:ident $code:ident,)*) => {$(
        #[doc = concat!("An error with the code [`Code::", stringify!($code), "`].")]
        #[cold]
        pub fn $name(message: impl Into<String>) -> Error {
            Error::new(Code::$code, message)
        }
    )*};
}

impl Error {
    /// An error with any code. `OK`, and numbers that are no code, become `UNKNOWN`.
    #[cold]
    pub fn new(code: Code, message: impl Into<String>) -> Error {
        let code = if code == Code::OK || code.name().is_none() { Code::UNKNOWN } else { code };
        Error(Box::new(Status { code, cause: None, message: without_secrets(message.into()), payloads: Vec::new() }))
    }

    constructors! {
        invalid_argument INVALID_ARGUMENT,
        not_found NOT_FOUND,
        already_exists ALREADY_EXISTS,
        resource_exhausted RESOURCE_EXHAUSTED,
        failed_precondition FAILED_PRECONDITION,
        unimplemented UNIMPLEMENTED,
        internal INTERNAL,
        data_loss DATA_LOSS,
    }

    /// The status code, which is never `OK`.
    pub fn code(&self) -> Code {
        self.0.code
    }

    /// What the error is about, if that has a name. It does not cross the plugin boundary.
    pub fn cause(&self) -> Option<Cause> {
        self.0.cause
    }

    /// Says what the error is about.
    #[must_use]
    pub fn with_cause(mut self, cause: Cause) -> Error {
        self.0.cause = Some(cause);
        self
    }

    /// The message, without the code.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// Puts `context` and a colon in front of the message.
    #[cold]
    #[must_use]
    pub fn context(mut self, context: impl fmt::Display) -> Error {
        self.0.message = format!("{}: {}", without_secrets(context.to_string()), self.0.message);
        self
    }

    /// Attaches data under a key, in place of what was there. Payloads do not cross the plugin boundary.
    #[must_use]
    pub fn with_payload(mut self, key: impl Into<String>, value: impl Into<Vec<u8>>) -> Error {
        let key = key.into();
        self.0.payloads.retain(|(other, _)| *other != key);
        self.0.payloads.push((key, value.into()));
        self
    }

    /// The attached data, by key.
    pub fn payloads(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.0.payloads.iter().map(|(key, value)| (key.as_str(), value.as_slice()))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.message())
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.code(), self.message())
    }
}

impl std::error::Error for Error {}

/// The first row with a code gives that code's kind.
const IO_KINDS: [(io::ErrorKind, Code); 21] = {
    use io::ErrorKind as Kind;
    [
        (Kind::NotFound, Code::NOT_FOUND),
        (Kind::AlreadyExists, Code::ALREADY_EXISTS),
        (Kind::PermissionDenied, Code::PERMISSION_DENIED),
        (Kind::ReadOnlyFilesystem, Code::PERMISSION_DENIED),
        (Kind::InvalidInput, Code::INVALID_ARGUMENT),
        (Kind::InvalidFilename, Code::INVALID_ARGUMENT),
        (Kind::InvalidData, Code::DATA_LOSS),
        (Kind::UnexpectedEof, Code::DATA_LOSS),
        (Kind::TimedOut, Code::DEADLINE_EXCEEDED),
        (Kind::Unsupported, Code::UNIMPLEMENTED),
        (Kind::StorageFull, Code::RESOURCE_EXHAUSTED),
        (Kind::QuotaExceeded, Code::RESOURCE_EXHAUSTED),
        (Kind::FileTooLarge, Code::RESOURCE_EXHAUSTED),
        (Kind::OutOfMemory, Code::RESOURCE_EXHAUSTED),
        (Kind::ResourceBusy, Code::UNAVAILABLE),
        (Kind::BrokenPipe, Code::CANCELLED),
        (Kind::Other, Code::UNKNOWN),
        (Kind::NotADirectory, Code::FAILED_PRECONDITION),
        (Kind::IsADirectory, Code::FAILED_PRECONDITION),
        (Kind::DirectoryNotEmpty, Code::FAILED_PRECONDITION),
        (Kind::NotSeekable, Code::FAILED_PRECONDITION),
    ]
};

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Error {
        error.downcast().unwrap_or_else(|error| {
            let code = IO_KINDS.iter().find(|(kind, _)| *kind == error.kind()).map_or(Code::UNKNOWN, |row| row.1);
            let text = error.to_string();
            Error::new(code, text.split(" (os error ").next().unwrap_or(&text))
        })
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> io::Error {
        // No one kind stands for all failed preconditions.
        let row = IO_KINDS.iter().find(|(_, code)| *code == error.code() && *code != Code::FAILED_PRECONDITION);
        io::Error::new(row.map_or(io::ErrorKind::Other, |row| row.0), error)
    }
}

/// Returns `INVALID_ARGUMENT` with a formatted message unless the condition holds.
///
/// ```
/// # use opdock_plugin_api::prelude::*;
/// fn check(dims: &[usize]) -> Result<()> {
///     ensure!(dims.len() == 2, "x must be a matrix, but its shape is {dims:?}");
///     Ok(())
/// }
/// assert_eq!(check(&[3]).unwrap_err().code(), Code::INVALID_ARGUMENT);
/// ```
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        match $condition {
            true => {}
            false => return ::core::result::Result::Err($crate::Error::invalid_argument(::std::format!($($message)+))),
        }
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_survives_a_trip_through_io_error() {
        let error = Error::failed_precondition("it is a directory").with_payload("task", "1");
        let back = Error::from(io::Error::from(error.clone()));
        assert_eq!(back, error);
        assert_eq!(back.payloads().collect::<Vec<_>>(), [("task", &b"1"[..])]);
    }

    #[test]
    fn an_error_never_has_the_code_ok_or_an_invented_one() {
        assert_eq!(Error::new(Code::OK, "").code(), Code::UNKNOWN);
        assert_eq!(Error::new(Code(99), "").code(), Code::UNKNOWN);
    }
}

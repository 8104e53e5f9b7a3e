//! Statuses as exceptions. The classes are in `opdock/errors.py`.

use opdock_host::{Cause, Code, Error};
use pyo3::prelude::*;

/// The exception for a status.
#[cold]
pub(crate) fn raise(error: Error) -> PyErr {
    Python::attach(|py| {
        // In Python, NOT_FOUND is a `FileNotFoundError`.
        let code = if error.cause() == Some(Cause::NoKernel) { Code::UNIMPLEMENTED } else { error.code() };
        let arguments = (code.to_string(), error.message());
        let made = py.import("opdock.errors").and_then(|errors| errors.call_method1("_from_status", arguments));
        made.map_or_else(|failure| failure, PyErr::from_value)
    })
}

/// Lets `?` take the host's results.
pub(crate) trait OrRaise<T> {
    fn or_raise(self) -> PyResult<T>;
}

impl<T> OrRaise<T> for opdock_host::Result<T> {
    #[inline]
    fn or_raise(self) -> PyResult<T> {
        self.map_err(raise)
    }
}

/// An exception of the same class, with `context` and a colon in front of its message.
#[cold]
pub(crate) fn in_context(py: Python, error: PyErr, context: &str) -> PyErr {
    let made = py.import("opdock.errors").and_then(|errors| errors.call_method1("_in_context", (error, context)));
    made.map_or_else(|failure| failure, PyErr::from_value)
}

/// The text with `***` for the password and the query of each URI in it.
#[pyfunction]
pub(crate) fn without_secrets(text: &Bound<'_, pyo3::types::PyString>) -> String {
    opdock_plugin_api::boundary::without_secrets(text.to_string_lossy().into_owned())
}

//! The `opdock` command inside the package, in which isolated plugins run too.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::OnceLock;

use pyo3::prelude::*;

/// Runs this very copy of the package, however it was found, and imports nothing from the working directory.
const START: &str =
    "import sys; sys.path.insert(0, sys.argv.pop(1)); from opdock.__main__ import main; sys.exit(main())";

static PROGRAM: OnceLock<Vec<OsString>> = OnceLock::new();

/// Finds out how to start the command, while the module is being imported.
pub(crate) fn locate(py: Python) -> PyResult<()> {
    // An interpreter that another program embeds may know of no executable.
    let python: Option<OsString> = py.import("sys")?.getattr("executable")?.extract()?;
    let Some(python) = python.filter(|path| !path.is_empty()) else { return Ok(()) };
    let package: PathBuf = py.import("opdock")?.getattr("__path__")?.get_item(0)?.extract()?;
    let folder = std::path::absolute(package.parent().unwrap_or(&package))?;
    _ = PROGRAM.set(vec![python, "-P".into(), "-S".into(), "-c".into(), START.into(), folder.into()]);
    Ok(())
}

/// The words that start the command in a new process.
pub(crate) fn program() -> Vec<OsString> {
    PROGRAM.get().cloned().unwrap_or_else(|| vec!["opdock".into()])
}

/// Runs the command, and gives its exit status.
#[pyfunction]
#[allow(unsafe_code)]
pub(crate) fn run_command(py: Python, args: Vec<OsString>) -> u8 {
    // SAFETY: whoever names a plugin asks for its code to run.
    py.detach(|| unsafe { opdock::run(program(), args) })
}

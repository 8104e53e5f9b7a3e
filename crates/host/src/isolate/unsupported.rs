//! Isolation needs sealed shared memory and a signal at the parent's death, which only Linux has.

use std::path::Path;
use std::sync::Arc;

use super::Isolation;
use crate::load::LibraryFile;
use crate::{Error, Host, PluginInfo, Result};

fn unsupported() -> Error {
    Error::unimplemented("a plugin can be isolated on Linux only")
}

pub(crate) fn register(_: &Host, _: &Path, _: LibraryFile, _: Isolation) -> Result<Arc<PluginInfo>> {
    Err(unsupported())
}

/// The child's side of isolation, which this system lacks.
///
/// # Safety
/// It does nothing here.
#[allow(unsafe_code)]
pub unsafe fn serve_isolated() -> Result<()> {
    Err(unsupported())
}

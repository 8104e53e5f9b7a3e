//! The file layer: it sends each URI to its scheme's filesystem, derives what that lacks, and names the URI in errors.

mod bulk;
mod clock;
mod conditional;
mod glob;
mod in_place;
mod layer;
mod local;
mod memo;
mod memory;
mod open_files;
mod pattern;
mod place;
mod pool;
mod scheme;
mod targets;
mod transfer;
mod tree;
mod uri;
mod walk;

use opdock_plugin_api::Plugin;
use tracing::span::EnteredSpan;

pub use self::bulk::{Bulk, ByteRange};
pub(crate) use self::layer::FileLayer;
#[doc(hidden)]
pub use self::local::local_path;
pub use self::pool::BulkEvent;
pub(crate) use self::scheme::Scheme;
pub use self::transfer::{Transfer, TransferJob, TransferKind};
use crate::fs::FsPath;
use crate::{Code, Result};

/// The built-in schemes, which are a plugin like any other.
pub(crate) fn register(plugin: &mut Plugin) -> Result<()> {
    plugin.filesystem("file", |options| options.expect_only(&[]).map(|()| local::Local))?;
    plugin.filesystem("mem", |options| options.expect_only(&[]).map(|()| memory::Memory::default()))
}

/// Covers one call into a filesystem, for whoever is tracing.
#[inline]
fn span(verb: &'static str, uri: &FsPath) -> EnteredSpan {
    tracing::debug_span!("file", verb, uri = %uri.without_secrets()).entered()
}

/// `None` in place of an error with one of these codes.
fn tolerate<T>(result: Result<T>, codes: &[Code]) -> Result<Option<T>> {
    match result {
        Err(error) if codes.contains(&error.code()) => Ok(None),
        result => result.map(Some),
    }
}

/// The codes which say that nothing is at a path: it is missing, or leads through a file.
const ABSENT: &[Code] = &[Code::NOT_FOUND, Code::FAILED_PRECONDITION];

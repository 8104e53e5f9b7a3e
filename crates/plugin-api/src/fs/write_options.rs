//! How a file is opened for writing, beyond its mode.

use super::WriteMode;

/// How a file is opened for writing.
///
/// ```
/// # use opdock_plugin_api::{Result, fs::*};
/// /// Adds a line, or fails with `ABORTED` if another writer came between.
/// fn add_line(files: &Files, uri: &str) -> Result<()> {
///     let old = files.open_reader(uri)?;
///     let options = WriteOptions::new(WriteMode::REPLACE).if_version(old.fingerprint()?);
///     let mut new = files.open_writer_with(uri, &options)?;
///     new.append(&old.read_all()?)?;
///     new.append(b"one more\n")?;
///     new.close()
/// }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct WriteOptions {
    /// The mode.
    pub mode: WriteMode,
    /// The permission bits of a file that does not exist yet, before any umask. A file that is replaced keeps its own.
    /// A filesystem that has no permissions ignores this.
    pub permissions: Option<u32>,
    /// With the mode `REPLACE`, the version that the file must still have. If it is missing or has another, `close` at
    /// the latest fails with `ABORTED` and changes nothing. A filesystem that cannot promise that answers
    /// `UNIMPLEMENTED` at once, and the host then compares the versions just before it closes the file.
    pub version: Option<String>,
    /// How many bytes the caller expects to write. It may turn out otherwise.
    pub size: Option<u64>,
    /// Whether the caller has just seen that the path is no directory and that no file lies above it, so that a
    /// filesystem need not look again.
    pub is_checked: bool,
}

impl WriteOptions {
    /// A mode alone.
    pub fn new(mode: WriteMode) -> WriteOptions {
        WriteOptions { mode, permissions: None, version: None, size: None, is_checked: false }
    }

    /// Adds the permission bits of a new file.
    #[must_use]
    pub fn with_permissions(self, bits: impl Into<Option<u32>>) -> WriteOptions {
        WriteOptions { permissions: bits.into().map(|bits| bits & 0o777), ..self }
    }

    /// Adds how many bytes are expected.
    #[must_use]
    pub fn with_size(self, size: impl Into<Option<u64>>) -> WriteOptions {
        WriteOptions { size: size.into(), ..self }
    }

    /// Says whether the path [`is_checked`](Self::is_checked).
    #[must_use]
    pub fn checked(self, is_checked: bool) -> WriteOptions {
        WriteOptions { is_checked, ..self }
    }

    /// Replaces the file only if it is still what a reader gave as its [`fingerprint`](super::Reader::fingerprint).
    #[must_use]
    pub fn if_version(self, version: impl Into<Option<String>>) -> WriteOptions {
        WriteOptions { version: version.into(), ..self }
    }

    /// Writes the file only if there is still none, and is `ABORTED` otherwise. Unlike the mode `CREATE_NEW`, this works
    /// on every filesystem that can replace, since the host sees to it.
    #[must_use]
    pub fn if_absent(self) -> WriteOptions {
        self.if_version(String::new())
    }
}

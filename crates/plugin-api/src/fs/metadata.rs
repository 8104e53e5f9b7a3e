//! What is known of a file, and what a filesystem can do.

use std::fmt;
use std::ops::BitOr;
use std::time::{Duration, SystemTime};

use super::{Capabilities, FileKind, FsPathBuf, WriteMode};
use crate::abi;

/// What is known of a file or directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Metadata {
    /// What it is.
    pub kind: FileKind,
    /// The size of a file in bytes.
    pub size: Option<u64>,
    /// The time of the last change.
    pub modified: Option<SystemTime>,
}

impl Metadata {
    /// Something of which only the kind is known.
    pub fn new(kind: FileKind) -> Metadata {
        Metadata { kind, size: None, modified: None }
    }

    /// A file of this size.
    pub fn file(size: u64) -> Metadata {
        Metadata { size: Some(size), ..Metadata::new(FileKind::FILE) }
    }

    /// A directory.
    pub fn directory() -> Metadata {
        Metadata::new(FileKind::DIRECTORY)
    }

    /// Adds the time of the last change.
    #[must_use]
    pub fn modified_at(self, time: impl Into<Option<SystemTime>>) -> Metadata {
        Metadata { modified: time.into(), ..self }
    }

    /// Whether this is a directory.
    pub fn is_dir(&self) -> bool {
        self.kind == FileKind::DIRECTORY
    }

    pub(super) fn to_abi(self) -> abi::Metadata {
        let nanos = |span: Duration| i64::try_from(span.as_nanos()).unwrap_or(i64::MAX);
        let since_epoch = self.modified.map(|time| time.duration_since(SystemTime::UNIX_EPOCH));
        abi::Metadata {
            size: self.size.and_then(|size| size.try_into().ok()).unwrap_or(-1),
            modified_ns: since_epoch.map_or(0, |span| span.map_or_else(|before| -nanos(before.duration()), nanos)),
            kind: self.kind,
            reserved: 0,
        }
    }

    pub(super) fn from_abi(raw: abi::Metadata) -> Metadata {
        let span = Duration::from_nanos(raw.modified_ns.unsigned_abs());
        let modified = match raw.modified_ns {
            0 => None,
            1.. => SystemTime::UNIX_EPOCH.checked_add(span),
            _ => SystemTime::UNIX_EPOCH.checked_sub(span),
        };
        Metadata { kind: raw.kind, size: raw.size.try_into().ok(), modified }
    }
}

/// One item of a [`Listing`](super::Listing).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// The name or path.
    pub name: FsPathBuf,
    /// Whatever came with it at no extra cost.
    pub metadata: Metadata,
    /// The [`version`](super::ReadableFile::version) that a reader would give, such as an ETag.
    pub version: Option<String>,
    /// The media type that is stored with the file, such as `text/csv`.
    pub content_type: Option<String>,
}

impl Entry {
    /// An entry of a listing.
    pub fn new(name: impl Into<FsPathBuf>, metadata: Metadata) -> Entry {
        Entry { name: name.into(), metadata, version: None, content_type: None }
    }

    /// Adds the file's version.
    #[must_use]
    pub fn with_version(self, version: impl Into<Option<String>>) -> Entry {
        Entry { version: version.into().filter(|version| !version.is_empty()), ..self }
    }

    /// Adds the file's media type.
    #[must_use]
    pub fn with_content_type(self, content_type: impl Into<Option<String>>) -> Entry {
        Entry { content_type: content_type.into(), ..self }
    }

    /// What the ABI's `Metadata` has no room for, as `KEY=VALUE`.
    #[doc(hidden)]
    pub fn details(&self) -> Vec<String> {
        let details = [("version", &self.version), ("content-type", &self.content_type)];
        details.into_iter().filter_map(|(key, value)| Some(format!("{key}={}", value.as_ref()?))).collect()
    }

    /// Takes what [`details`](Self::details) gives.
    #[doc(hidden)]
    pub fn with_details(self, details: &[String]) -> Entry {
        let get = |start| details.iter().find_map(|detail| detail.strip_prefix(start)).map(String::from);
        self.with_version(get("version=")).with_content_type(get("content-type="))
    }
}

impl Capabilities {
    /// All four write modes.
    pub const ALL_WRITE_MODES: Capabilities = Capabilities(0xf00);

    /// Whether all of `other` is in `self`.
    pub fn contains(self, other: Capabilities) -> bool {
        self.0 & other.0 == other.0
    }

    /// Whether files can be written in this mode.
    pub fn can_write(self, mode: WriteMode) -> bool {
        mode.0 <= WriteMode::APPEND.0 && self.contains(Capabilities(Capabilities::REPLACE.0 << mode.0))
    }
}

impl BitOr for Capabilities {
    type Output = Capabilities;

    fn bitor(self, other: Capabilities) -> Capabilities {
        Capabilities(self.0 | other.0)
    }
}

impl WriteMode {
    /// Whether what is written shows before `close`.
    pub fn is_in_place(self) -> bool {
        self == WriteMode::TRUNCATE || self == WriteMode::APPEND
    }
}

impl fmt::Display for WriteMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["replace", "create new", "truncate", "append"].get(self.0 as usize).unwrap_or(&"unknown"))
    }
}

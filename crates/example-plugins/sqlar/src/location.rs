//! The two halves of a path: the archive's file, and the name inside it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use opdock_plugin_api::fs::{FsPath, FsPathBuf, expand_home};
use opdock_plugin_api::{Code, Error, Result, ensure};

use crate::archive::{Access, Archive};
use crate::tree::{LastLink, Node};

/// The longest name of a member, in bytes.
const MAX_NAME: usize = 4096;

pub(crate) struct Location {
    /// Absolute, so that SQLite never takes it for `:memory:` or a `file:` URI.
    pub(crate) archive: PathBuf,
    pub(crate) member: FsPathBuf,
}

impl Location {
    /// Splits at the first `!` that ends a component.
    pub(crate) fn parse(path: &FsPath) -> Result<Location> {
        let bytes = path.as_bytes();
        let bang = (1..bytes.len()).find(|&at| matches!(bytes[at..], [b'!'] | [b'!', b'/', ..])).ok_or_else(|| {
            Error::invalid_argument("the archive's path must be followed by '!/', as in sqlar:///data/archive.db!/name")
        })?;
        let (archive, member) = (&bytes[..bang], &bytes[bang + 1..]);
        ensure!(member.len() <= MAX_NAME, "the name inside the archive is longer than {MAX_NAME} bytes");
        let archive = expand_home(Path::new(OsStr::from_bytes(archive)))?;
        Ok(Location { archive: std::path::absolute(archive)?, member: member.to_vec().into() })
    }

    /// Whether both are in one existing file, however it is spelt or linked.
    pub(crate) fn same_archive(&self, other: &Location) -> bool {
        let identity = |location: &Location| location.archive.metadata().ok().map(|file| (file.dev(), file.ino()));
        identity(self).is_some_and(|own| Some(own) == identity(other))
    }

    /// Finds the member and runs `work` on it, in one transaction.
    pub(crate) fn visit<T: Send>(
        &self,
        access: Access,
        last_link: LastLink,
        work: impl FnOnce(&Archive, Node) -> Result<T> + Send,
    ) -> Result<T> {
        Archive::transaction(&self.archive, access, |archive| {
            work(archive, Node::find(archive, &self.member, last_link)?)
        })
    }

    /// A visit that only reads, with `None` in place of `NOT_FOUND`.
    pub(crate) fn visit_if_exists<T: Send>(
        &self,
        work: impl FnOnce(&Archive, Node) -> Result<T> + Send,
    ) -> Result<Option<T>> {
        match self.visit(Access::Read, LastLink::Follow, work) {
            Err(error) if error.code() == Code::NOT_FOUND => Ok(None),
            outcome => outcome.map(Some),
        }
    }
}

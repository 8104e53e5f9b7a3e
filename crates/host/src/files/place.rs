//! One URI with the filesystem that it leads to, whose errors then name it.

use std::sync::Arc;

use super::open_files::Origin;
use super::{Scheme, span, tolerate};
use crate::fs::{Filesystem, FsPath, WritableFile, WriteOptions};
use crate::{Code, Error, Result};

/// A URI whose scheme has been found.
pub(super) struct Place<'a> {
    pub(super) scheme: Arc<Scheme>,
    pub(super) uri: &'a FsPath,
    pub(super) path: &'a FsPath,
    pub(super) verb: &'static str,
}

impl Place<'_> {
    /// Runs an operation of the filesystem on the path.
    pub(super) fn run<T>(&self, operation: impl FnOnce(&dyn Filesystem, &FsPath) -> Result<T>) -> Result<T> {
        let _span = span(self.verb, self.uri);
        self.scheme
            .filesystem()
            .and_then(|filesystem| operation(filesystem, self.path))
            .map_err(|error| self.origin().blame(error))
    }

    /// Runs an operation that the filesystem need not have. `None` means that the host has to derive it.
    pub(super) fn offer<T>(&self, operation: impl FnOnce(&dyn Filesystem, &FsPath) -> Result<T>) -> Result<Option<T>> {
        self.run(|filesystem, path| tolerate(operation(filesystem, path), &[Code::UNIMPLEMENTED]))
    }

    /// [`offer`](Self::offer) for an operation from this path to another, which only their common filesystem can have.
    pub(super) fn offer_towards(
        &self,
        target: &Place,
        operation: impl FnOnce(&dyn Filesystem) -> Result<()>,
    ) -> Result<Option<()>> {
        if !self.shares_scheme(target) {
            return Ok(None);
        }
        let _span = span(self.verb, self.uri);
        let outcome = self.scheme.filesystem().and_then(|own| tolerate(operation(own), &[Code::UNIMPLEMENTED]));
        outcome.map_err(|error| {
            let (from, to) = (self.uri, target.uri);
            self.scheme.blame(error).context(format_args!("cannot {} '{from}' to '{to}'", self.verb))
        })
    }

    /// Opens the filesystem's own writer, with what `options` adds to the mode if it takes that.
    pub(super) fn open_writer(&self, options: &WriteOptions) -> Result<Box<dyn WritableFile>> {
        let own = match options.permissions.is_some() || options.size.is_some() || options.is_checked {
            true => self.offer(|filesystem, path| filesystem.open_writer_with(path, options))?,
            false => None,
        };
        own.map_or_else(|| self.run(|filesystem, path| filesystem.open_writer(path, options.mode)), Ok)
    }

    /// Whether the name is a directory's by its form. The system heeds that by itself, but a plugin may drop the slash.
    fn ends_in_slash(&self) -> bool {
        self.path.as_bytes().ends_with(b"/") && !self.scheme.is_local()
    }

    /// Refuses to take `a/` for the file `a`.
    pub(super) fn check_end_slash(&self) -> Result<()> {
        self.run(|filesystem, path| {
            let is_file = self.ends_in_slash() && filesystem.stat(path).is_ok_and(|found| !found.is_dir());
            if is_file { Err(Error::failed_precondition("it is not a directory")) } else { Ok(()) }
        })
    }

    /// Refuses to put a file at `a/`.
    pub(super) fn check_file_name(&self) -> Result<()> {
        if !self.ends_in_slash() {
            return Ok(());
        }
        self.run(|filesystem, path| match filesystem.stat(path) {
            Err(error) if error.code() == Code::INVALID_ARGUMENT => Err(error),
            _ => Err(Error::failed_precondition("a name that ends in '/' is a directory's")),
        })
    }

    pub(super) fn shares_scheme(&self, other: &Place) -> bool {
        Arc::ptr_eq(&self.scheme, &other.scheme)
    }

    pub(super) fn origin(&self) -> Origin {
        Origin { scheme: self.scheme.clone(), uri: self.uri.into(), verb: self.verb }
    }
}

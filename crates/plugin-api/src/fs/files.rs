//! The host's file layer, as programs and kernels use it.

use std::sync::Arc;
use std::time::Duration;

use super::writer::Warn;
use super::{
    Capabilities, Entry, Filesystem, FsPath, FsPathBuf, Listing, Metadata, Reader, WriteMode, WriteOptions, Writer,
};
use crate::{Code, Result};

/// Files of every scheme, by URI. A name without a scheme is local. Cheap to clone, and usable from any thread.
#[derive(Clone)]
pub struct Files {
    layer: Arc<dyn Filesystem>,
    warn: Warn,
}

impl Files {
    /// Wraps a filesystem whose paths are whole URIs.
    #[doc(hidden)]
    pub fn new(layer: Arc<dyn Filesystem>, warn: Warn) -> Files {
        Files { layer, warn }
    }

    /// The whole contents of a file.
    pub fn read(&self, uri: impl AsRef<FsPath>) -> Result<Vec<u8>> {
        self.open_reader_for(uri, 0, u64::MAX)?.read_all()
    }

    /// Replaces a file with `bytes`, or creates it. If this fails, the old contents stay.
    pub fn write(&self, uri: impl AsRef<FsPath>, bytes: impl AsRef<[u8]>) -> Result<()> {
        let mut writer = self.open_writer(uri, WriteMode::REPLACE)?;
        writer.append(bytes.as_ref())?;
        writer.close()
    }

    /// Opens a file for reading.
    pub fn open_reader(&self, uri: impl AsRef<FsPath>) -> Result<Reader> {
        self.layer.open_reader(uri.as_ref()).map(Reader::new)
    }

    /// Opens a file of which `length` bytes at `offset` are read first, which spares a distant store one request. A
    /// negative offset counts from the end. With the length 0, a directory may be `NOT_FOUND`.
    pub fn open_reader_for(&self, uri: impl AsRef<FsPath>, offset: i64, length: u64) -> Result<Reader> {
        match self.layer.open_reader_for(uri.as_ref(), offset, length) {
            Err(error) if error.code() == Code::UNIMPLEMENTED => self.open_reader(uri),
            file => file.map(Reader::new),
        }
    }

    /// Opens a file for writing; `UNIMPLEMENTED` if its filesystem cannot honour the mode. One that can replace files
    /// also takes `TRUNCATE` and `APPEND`, and each flush then replaces the file.
    pub fn open_writer(&self, uri: impl AsRef<FsPath>, mode: WriteMode) -> Result<Writer> {
        Ok(Writer::new(self.layer.open_writer(uri.as_ref(), mode)?, uri.as_ref(), mode, Some(self.warn.clone())))
    }

    /// Opens a file for writing with certain permissions, or on the condition that it has not changed.
    pub fn open_writer_with(&self, uri: impl AsRef<FsPath>, options: &WriteOptions) -> Result<Writer> {
        let file = self.layer.open_writer_with(uri.as_ref(), options)?;
        Ok(Writer::new(file, uri.as_ref(), options.mode, Some(self.warn.clone())))
    }

    /// The nine permission bits of what is at `uri`, if its filesystem keeps any.
    pub fn permissions(&self, uri: impl AsRef<FsPath>) -> Result<Option<u32>> {
        match self.layer.permissions(uri.as_ref()) {
            Err(error) if error.code() == Code::UNIMPLEMENTED => Ok(None),
            bits => bits.map(Some),
        }
    }

    /// Sets the nine permission bits of what is at `uri`; `UNIMPLEMENTED` if its filesystem keeps none.
    pub fn set_permissions(&self, uri: impl AsRef<FsPath>, bits: u32) -> Result<()> {
        self.layer.set_permissions(uri.as_ref(), bits)
    }

    /// Describes what is at `uri`, following links.
    pub fn stat(&self, uri: impl AsRef<FsPath>) -> Result<Metadata> {
        self.layer.stat(uri.as_ref())
    }

    /// Like [`stat`](Self::stat), with `None` in place of `NOT_FOUND`.
    pub fn stat_if_exists(&self, uri: impl AsRef<FsPath>) -> Result<Option<Metadata>> {
        match self.stat(uri) {
            Err(error) if error.code() == Code::NOT_FOUND => Ok(None),
            found => found.map(Some),
        }
    }

    /// Like [`stat`](Self::stat), with the file's version and media type where they come at no extra cost.
    pub fn describe(&self, uri: impl AsRef<FsPath>) -> Result<Entry> {
        self.layer.describe(uri.as_ref())
    }

    /// A URL by which anybody can read the file for a while; `UNIMPLEMENTED` if its filesystem has none.
    pub fn sign(&self, uri: impl AsRef<FsPath>, lifetime: Duration) -> Result<String> {
        self.layer.sign(uri.as_ref(), lifetime)
    }

    /// What the filesystem at `uri` can do.
    pub fn capabilities(&self, uri: impl AsRef<FsPath>) -> Result<Capabilities> {
        self.layer.capabilities(uri.as_ref())
    }

    /// How many operations at once suit the filesystem at `uri`, or 0 if it does not say.
    pub fn concurrency(&self, uri: impl AsRef<FsPath>) -> Result<u32> {
        self.layer.concurrency(uri.as_ref())
    }

    /// Whether two URIs lead to the same file or directory.
    pub fn same_file(&self, first: impl AsRef<FsPath>, second: impl AsRef<FsPath>) -> Result<bool> {
        self.layer.same_file(first.as_ref(), second.as_ref())
    }

    /// Streams the names in a directory, in any order, each with its kind.
    pub fn list(&self, uri: impl AsRef<FsPath>) -> Result<Listing> {
        self.layer.list(uri.as_ref())
    }

    /// Streams all that lies below a directory, as paths relative to it, each directory before its contents. It lists
    /// links and does not follow them.
    pub fn walk(&self, uri: impl AsRef<FsPath>) -> Result<Listing> {
        self.layer.walk(uri.as_ref())
    }

    /// The URIs that match a pattern, sorted. It has `*`, `?`, sets like `[a-c]` and `[!a]`, `\` to escape, and `**`
    /// for any depth.
    pub fn glob(&self, pattern: impl AsRef<FsPath>) -> Result<Vec<FsPathBuf>> {
        let mut uris = self.layer.glob(pattern.as_ref())?.map(|entry| Ok(entry?.name)).collect::<Result<Vec<_>>>()?;
        uris.sort_unstable();
        uris.dedup();
        Ok(uris)
    }

    /// Makes one directory.
    pub fn create_dir(&self, uri: impl AsRef<FsPath>) -> Result<()> {
        self.layer.create_dir(uri.as_ref())
    }

    /// Makes a directory and its parents, where they are missing.
    pub fn create_dirs(&self, uri: impl AsRef<FsPath>) -> Result<()> {
        self.layer.create_dirs(uri.as_ref())
    }

    /// Deletes a file, or a link itself.
    pub fn delete_file(&self, uri: impl AsRef<FsPath>) -> Result<()> {
        self.layer.delete_file(uri.as_ref())
    }

    /// Deletes an empty directory.
    pub fn delete_dir(&self, uri: impl AsRef<FsPath>) -> Result<()> {
        self.layer.delete_dir(uri.as_ref())
    }

    /// Deletes a file, or a directory with all that it holds. Never follows a link.
    pub fn delete_tree(&self, uri: impl AsRef<FsPath>) -> Result<()> {
        self.layer.delete_tree(uri.as_ref())
    }

    /// Copies one file, on one scheme or across two, replacing `to`.
    pub fn copy(&self, from: impl AsRef<FsPath>, to: impl AsRef<FsPath>) -> Result<()> {
        self.layer.copy(from.as_ref(), to.as_ref())
    }

    /// Moves a file or a directory, on one scheme or across two. A source is deleted only after its copy has closed.
    pub fn rename(&self, from: impl AsRef<FsPath>, to: impl AsRef<FsPath>) -> Result<()> {
        self.layer.rename(from.as_ref(), to.as_ref())
    }
}

//! A filesystem in the other process: a plugin's for the parent, and the parent's file layer for a plugin.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use serde_bytes::ByteBuf;

use super::file_server::CHUNK;
use super::message::{self, Batch, FileRequest, PathVerb, PathsVerb, Reply, Request};
use super::{Exchange, Remote};
use crate::Result;
use crate::fs::{
    Capabilities, Entry, FileKind, Filesystem, FsPath, FsPathBuf, Listing, Metadata, ReadableFile, WritableFile,
    WriteMode, WriteOptions,
};

impl Remote {
    fn ask<T: TryFrom<Reply>>(&self, request: FileRequest) -> Result<T> {
        Exchange::new(&self.peer).call(Request::File(self.id, request))
    }

    /// For a file or a listing, which does not come back with a new process.
    fn ask_open<T: TryFrom<Reply>>(&self, request: FileRequest) -> Result<T> {
        self.check().and_then(|()| self.ask(request))
    }
}

/// Its function gives the filesystem for each operation, which after a crash is a new one.
pub(crate) struct RemoteFilesystem<F>(pub(crate) F);

fn bytes(path: &FsPath) -> ByteBuf {
    path.as_bytes().to_vec().into()
}

impl<F: Fn() -> Result<Arc<Remote>>> RemoteFilesystem<F> {
    fn on_path<T: TryFrom<Reply>>(&self, verb: PathVerb, path: &FsPath) -> Result<T> {
        self.0()?.ask(FileRequest::Path(verb, bytes(path)))
    }

    fn on_paths<T: TryFrom<Reply>>(&self, verb: PathsVerb, first: &FsPath, second: &FsPath) -> Result<T> {
        self.0()?.ask(FileRequest::Paths(verb, bytes(first), bytes(second)))
    }

    fn open(&self, verb: PathVerb, path: &FsPath) -> Result<Remote> {
        let filesystem = self.0()?;
        Ok(Remote { id: filesystem.ask(FileRequest::Path(verb, bytes(path)))?, peer: filesystem.peer.clone() })
    }

    fn listing(&self, verb: PathVerb, path: &FsPath) -> Result<Listing> {
        let mut listing = Some(self.open(verb, path)?);
        let next_batch = move || {
            let remote = listing.take()?;
            let batch = remote.ask_open(FileRequest::NextBatch);
            let Batch { entries, failure } =
                batch.unwrap_or_else(|error| Batch { entries: Vec::new(), failure: Some(error.into()) });
            listing = (entries.len() == Batch::FULL && failure.is_none()).then_some(remote);
            let entries = entries.into_iter().map(|(name, metadata, details)| {
                Ok(Entry::new(name.into_vec(), metadata.into()).with_details(&details))
            });
            Some(entries.chain(failure.map(|failure| Err(failure.into()))))
        };
        Ok(Box::new(std::iter::from_fn(next_batch).flatten()))
    }
}

impl<F: Fn() -> Result<Arc<Remote>> + Send + Sync + 'static> Filesystem for RemoteFilesystem<F> {
    fn capabilities(&self, path: &FsPath) -> Result<Capabilities> {
        self.on_path(PathVerb::Capabilities, path).map(|bits: u64| Capabilities(bits as _))
    }

    fn stat(&self, path: &FsPath) -> Result<Metadata> {
        self.on_path::<message::Metadata>(PathVerb::Stat, path).map(Into::into)
    }

    fn list(&self, path: &FsPath) -> Result<Listing> {
        self.listing(PathVerb::List, path)
    }

    fn open_reader(&self, path: &FsPath) -> Result<Box<dyn ReadableFile>> {
        Ok(Box::new(RemoteReader(self.open(PathVerb::OpenReader, path)?, OnceLock::new())))
    }

    fn open_writer(&self, path: &FsPath, mode: WriteMode) -> Result<Box<dyn WritableFile>> {
        Ok(Box::new(RemoteWriter(self.open(PathVerb::OpenWriter { mode: mode.0 }, path)?)))
    }

    fn create_dir(&self, path: &FsPath) -> Result<()> {
        self.on_path(PathVerb::CreateDir, path)
    }

    fn delete_file(&self, path: &FsPath) -> Result<()> {
        self.on_path(PathVerb::DeleteFile, path)
    }

    fn delete_dir(&self, path: &FsPath) -> Result<()> {
        self.on_path(PathVerb::DeleteDir, path)
    }

    fn copy(&self, from: &FsPath, to: &FsPath) -> Result<()> {
        self.on_paths(PathsVerb::Copy, from, to)
    }

    fn rename(&self, from: &FsPath, to: &FsPath) -> Result<()> {
        self.on_paths(PathsVerb::Rename, from, to)
    }

    fn same_file(&self, first: &FsPath, second: &FsPath) -> Result<bool> {
        self.on_paths(PathsVerb::SameFile, first, second)
    }

    fn create_dirs(&self, path: &FsPath) -> Result<()> {
        self.on_path(PathVerb::CreateDirs, path)
    }

    fn delete_tree(&self, path: &FsPath) -> Result<()> {
        self.on_path(PathVerb::DeleteTree, path)
    }

    fn walk(&self, path: &FsPath) -> Result<Listing> {
        self.listing(PathVerb::Walk, path)
    }

    fn glob(&self, pattern: &FsPath) -> Result<Listing> {
        self.listing(PathVerb::Glob, pattern)
    }

    fn container(&self, path: &FsPath) -> Result<Option<FsPathBuf>> {
        Ok(self.on_path::<Option<ByteBuf>>(PathVerb::Container, path)?.map(|uri| uri.into_vec().into()))
    }

    fn open_writer_with(&self, path: &FsPath, options: &WriteOptions) -> Result<Box<dyn WritableFile>> {
        Ok(Box::new(RemoteWriter(self.open(PathVerb::OpenWriterWith(options.into()), path)?)))
    }

    fn permissions(&self, path: &FsPath) -> Result<u32> {
        self.on_path(PathVerb::Permissions, path).map(|bits: u64| bits as u32)
    }

    fn set_permissions(&self, path: &FsPath, bits: u32) -> Result<()> {
        self.on_path(PathVerb::SetPermissions(bits), path)
    }

    fn describe(&self, path: &FsPath) -> Result<Entry> {
        let entry = self.listing(PathVerb::Describe, path)?.next();
        entry.unwrap_or_else(|| Err(self.0()?.peer.distrust("a description without an entry")))
    }

    fn sign(&self, path: &FsPath, lifetime: Duration) -> Result<String> {
        self.on_path(PathVerb::Sign { seconds: lifetime.as_secs() }, path)
    }

    fn open_extender(&self, path: &FsPath, version: &str) -> Result<Box<dyn WritableFile>> {
        Ok(Box::new(RemoteWriter(self.open(PathVerb::OpenExtender { version: version.into() }, path)?)))
    }

    fn concurrency(&self, path: &FsPath) -> Result<u32> {
        self.on_path(PathVerb::Concurrency, path).map(|count: u64| count as u32)
    }

    fn open_reader_for(&self, path: &FsPath, offset: i64, length: u64) -> Result<Box<dyn ReadableFile>> {
        Ok(Box::new(RemoteReader(self.open(PathVerb::OpenReaderFor { offset, length }, path)?, OnceLock::new())))
    }

    fn copy_with(&self, from: &FsPath, to: &FsPath, options: &WriteOptions) -> Result<()> {
        self.on_paths(PathsVerb::CopyWith(options.into()), from, to)
    }
}

/// With its version, once that has been asked. It cannot be mapped, since its memory lies in another process.
struct RemoteReader(Remote, OnceLock<String>);

impl ReadableFile for RemoteReader {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let bytes: ByteBuf = self.0.ask_open(FileRequest::ReadAt { offset, len: buffer.len() })?;
        let target =
            buffer.get_mut(..bytes.len()).ok_or_else(|| self.0.peer.distrust("more bytes than were asked for"))?;
        target.copy_from_slice(&bytes);
        Ok(bytes.len())
    }

    fn size(&self) -> Result<u64> {
        self.0.ask_open(FileRequest::Size)
    }

    fn version(&self) -> Result<&str> {
        let version = self.1.get().cloned().map_or_else(|| self.0.ask_open(FileRequest::Version), Ok)?;
        Ok(self.1.get_or_init(|| version))
    }
}

struct RemoteWriter(Remote);

impl WritableFile for RemoteWriter {
    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        bytes.chunks(CHUNK).try_for_each(|chunk| self.0.ask_open(FileRequest::Append(chunk.to_vec().into())))
    }

    fn close(self: Box<Self>) -> Result<()> {
        self.0.ask_open(FileRequest::Close)
    }

    fn tell(&mut self) -> Result<u64> {
        self.0.ask_open(FileRequest::Tell)
    }

    fn flush(&mut self) -> Result<()> {
        self.0.ask_open(FileRequest::Flush)
    }

    fn sync(&mut self) -> Result<()> {
        self.0.ask_open(FileRequest::Sync)
    }
}

impl From<&WriteOptions> for message::WriteOptions {
    fn from(options: &WriteOptions) -> message::WriteOptions {
        let WriteOptions { mode: WriteMode(mode), permissions, version, size, is_checked, .. } = options.clone();
        message::WriteOptions { mode, permissions, version, size, is_checked }
    }
}

impl From<message::Metadata> for Metadata {
    fn from(message::Metadata { kind, size, modified }: message::Metadata) -> Metadata {
        let epoch = SystemTime::UNIX_EPOCH;
        let time = modified.and_then(|span| span.map_or_else(|ago| epoch.checked_sub(ago), |on| epoch.checked_add(on)));
        let mut metadata = Metadata::new(FileKind(kind)).modified_at(time);
        metadata.size = size;
        metadata
    }
}

//! Answers the other process's requests to a filesystem, and to the files and listings that it opens there.

use std::any::Any;
use std::sync::{Arc, Mutex, MutexGuard, TryLockError};
use std::time::{Duration, SystemTime};

use serde_bytes::ByteBuf;

use super::Peer;
use super::message::{self, Batch, FileRequest, Id, PathVerb, PathsVerb, Reply};
use crate::Result;
use crate::fs::{Entry, Filesystem, FsPath, Listing, Metadata, ReadableFile, WritableFile, WriteMode, WriteOptions};

/// The most bytes of a file in one message.
pub(super) const CHUNK: usize = 1 << 20;

/// `None` once it has been closed. Dropping it before that is an abort.
type Writer = Mutex<Option<Box<dyn WritableFile>>>;

pub(crate) fn export_filesystem(peer: &Peer, filesystem: Arc<dyn Filesystem>) -> Result<Id> {
    peer.export(Arc::new(filesystem))
}

pub(super) fn answer(peer: &Peer, id: Id, request: FileRequest) -> Result<Reply> {
    let (filesystem, reader) = (|| peer.object::<Arc<dyn Filesystem>>(id), || peer.object::<Box<dyn ReadableFile>>(id));
    let closed = || peer.distrust("a request for a file that it has closed");
    let write = |operation: &dyn Fn(&mut dyn WritableFile) -> Result<Reply>| {
        let writer = peer.object::<Writer>(id)?;
        operation(alone(peer, &writer)?.as_deref_mut().ok_or_else(closed)?)
    };
    match request {
        FileRequest::Path(verb, path) => on_path(peer, &**filesystem()?, verb, FsPath::new(&path)),
        FileRequest::Paths(verb, first, second) => {
            let (filesystem, first, second) = (filesystem()?, FsPath::new(&first), FsPath::new(&second));
            match verb {
                PathsVerb::Copy => filesystem.copy(first, second).map(Reply::from),
                PathsVerb::CopyWith(options) => filesystem.copy_with(first, second, &options.into()).map(Reply::from),
                PathsVerb::Rename => filesystem.rename(first, second).map(Reply::from),
                PathsVerb::SameFile => filesystem.same_file(first, second).map(Reply::from),
            }
        }
        FileRequest::ReadAt { offset, len } => {
            let mut bytes = vec![0; len.min(CHUNK)];
            let count = ReadableFile::read_at(&**reader()?, offset, &mut bytes)?;
            bytes.truncate(count);
            Ok(ByteBuf::from(bytes).into())
        }
        FileRequest::Size => ReadableFile::size(&**reader()?).map(Reply::from),
        FileRequest::Version => Ok(ReadableFile::version(&**reader()?)?.to_owned().into()),
        FileRequest::Append(bytes) => write(&|file| file.append(&bytes).map(Reply::from)),
        FileRequest::Tell => write(&|file| file.tell().map(Reply::from)),
        FileRequest::Flush => write(&|file| file.flush().map(Reply::from)),
        FileRequest::Sync => write(&|file| file.sync().map(Reply::from)),
        FileRequest::Close => {
            let file = alone(peer, &*peer.object::<Writer>(id)?)?.take();
            file.ok_or_else(closed)?.close().map(Reply::from)
        }
        FileRequest::NextBatch => {
            let listing = peer.object::<Mutex<Listing>>(id)?;
            Ok(next_batch(&mut *alone(peer, &listing)?).into())
        }
    }
}

/// A writer or a listing is for one call at a time. To wait for it could be to wait for this very thread.
fn alone<'a, T>(peer: &Peer, object: &'a Mutex<T>) -> Result<MutexGuard<'a, T>> {
    match object.try_lock() {
        Ok(guard) => Ok(guard),
        Err(TryLockError::Poisoned(error)) => Ok(error.into_inner()),
        Err(TryLockError::WouldBlock) => Err(peer.distrust("two requests at once for one file")),
    }
}

fn on_path(peer: &Peer, filesystem: &dyn Filesystem, verb: PathVerb, path: &FsPath) -> Result<Reply> {
    let export = |object: Arc<dyn Any + Send + Sync>| peer.export(object).map(Reply::from);
    let stream = |listing: Listing| export(Arc::new(Mutex::new(listing)));
    match verb {
        PathVerb::Capabilities => Ok(u64::from(filesystem.capabilities(path)?.0).into()),
        PathVerb::Stat => Ok(message::Metadata::from(filesystem.stat(path)?).into()),
        PathVerb::List => stream(filesystem.list(path)?),
        PathVerb::OpenReader => export(Arc::new(filesystem.open_reader(path)?)),
        PathVerb::OpenWriter { mode } => {
            export(Arc::new(Writer::new(Some(filesystem.open_writer(path, WriteMode(mode))?))))
        }
        PathVerb::CreateDir => filesystem.create_dir(path).map(Reply::from),
        PathVerb::DeleteFile => filesystem.delete_file(path).map(Reply::from),
        PathVerb::DeleteDir => filesystem.delete_dir(path).map(Reply::from),
        PathVerb::CreateDirs => filesystem.create_dirs(path).map(Reply::from),
        PathVerb::DeleteTree => filesystem.delete_tree(path).map(Reply::from),
        PathVerb::Walk => stream(filesystem.walk(path)?),
        PathVerb::Glob => stream(filesystem.glob(path)?),
        PathVerb::Container => Ok(filesystem.container(path)?.map(|uri| ByteBuf::from(uri.into_bytes())).into()),
        PathVerb::OpenWriterWith(options) => {
            export(Arc::new(Writer::new(Some(filesystem.open_writer_with(path, &options.into())?))))
        }
        PathVerb::Permissions => Ok(u64::from(filesystem.permissions(path)?).into()),
        PathVerb::SetPermissions(bits) => filesystem.set_permissions(path, bits).map(Reply::from),
        PathVerb::Describe => stream(Box::new(std::iter::once(Ok(filesystem.describe(path)?)))),
        PathVerb::Sign { seconds } => filesystem.sign(path, Duration::from_secs(seconds)).map(Reply::from),
        PathVerb::OpenExtender { version } => {
            export(Arc::new(Writer::new(Some(filesystem.open_extender(path, &version)?))))
        }
        PathVerb::Concurrency => Ok(u64::from(filesystem.concurrency(path)?).into()),
        PathVerb::OpenReaderFor { offset, length } => {
            export(Arc::new(filesystem.open_reader_for(path, offset, length)?))
        }
    }
}

fn next_batch(listing: &mut Listing) -> Batch {
    let mut entries = Vec::new();
    let mut add = |entry: Entry| {
        let details = entry.details();
        entries.push((entry.name.into_bytes().into(), entry.metadata.into(), details));
    };
    let outcome = listing.take(Batch::FULL).try_for_each(|entry| entry.map(&mut add));
    Batch { entries, failure: outcome.err().map(Into::into) }
}

impl From<message::WriteOptions> for WriteOptions {
    fn from(message::WriteOptions { mode, permissions, version, size, is_checked }: message::WriteOptions) -> Self {
        let options = WriteOptions::new(WriteMode(mode)).with_permissions(permissions).if_version(version);
        options.with_size(size).checked(is_checked)
    }
}

impl From<Metadata> for message::Metadata {
    fn from(metadata: Metadata) -> message::Metadata {
        let since_epoch = |time: SystemTime| time.duration_since(SystemTime::UNIX_EPOCH).map_err(|ago| ago.duration());
        message::Metadata { kind: metadata.kind.0, size: metadata.size, modified: metadata.modified.map(since_epoch) }
    }
}

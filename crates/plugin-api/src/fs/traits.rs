//! What a filesystem plugin implements.

use std::time::Duration;

use super::{Capabilities, Entry, FsPath, FsPathBuf, Metadata, WriteMode, WriteOptions};
use crate::Result;
use crate::boundary::unsupported;

/// A stream of names that can fail midway. It crosses the ABI in batches, so it can be as long as it likes.
pub type Listing = Box<dyn Iterator<Item = Result<Entry>> + Send>;

/// A filesystem under a URI scheme. A path is all that follows `scheme://`, as typed.
///
/// Three methods make a read-only filesystem, and four more a writable one. The host does the work of the rest, from
/// [`copy`](Self::copy) on, unless the filesystem has a better way. It also names the URI in each error, so a message
/// only has to give the cause.
#[allow(unused_variables)]
pub trait Filesystem: Send + Sync + 'static {
    /// Describes what is at `path`, following links.
    fn stat(&self, path: &FsPath) -> Result<Metadata>;

    /// The names in a directory, in any order, without `.` and `..`.
    fn list(&self, path: &FsPath) -> Result<Listing>;

    /// Opens a file for reading.
    fn open_reader(&self, path: &FsPath) -> Result<Box<dyn ReadableFile>>;

    /// What can be done at `path`. Unless this says otherwise, directories are real and files are written by replacing.
    fn capabilities(&self, path: &FsPath) -> Result<Capabilities> {
        Ok(Capabilities::DIRECTORIES | Capabilities::REPLACE)
    }

    /// Opens a file for writing, in one of the modes that [`capabilities`](Self::capabilities) declares.
    fn open_writer(&self, path: &FsPath, mode: WriteMode) -> Result<Box<dyn WritableFile>> {
        Err(unsupported("writing"))
    }

    /// Makes one directory; `ALREADY_EXISTS` if the name is taken.
    fn create_dir(&self, path: &FsPath) -> Result<()> {
        Err(unsupported("creating a directory"))
    }

    /// Deletes a file, or a link itself; `FAILED_PRECONDITION` for a directory.
    fn delete_file(&self, path: &FsPath) -> Result<()> {
        Err(unsupported("deleting a file"))
    }

    /// Deletes an empty directory; `FAILED_PRECONDITION` for anything else.
    fn delete_dir(&self, path: &FsPath) -> Result<()> {
        Err(unsupported("deleting a directory"))
    }

    /// Copies one file, replacing `to`.
    fn copy(&self, from: &FsPath, to: &FsPath) -> Result<()> {
        Err(unsupported("copy"))
    }

    /// Moves a file onto a file or a free name, or a directory onto an empty directory or a free name.
    fn rename(&self, from: &FsPath, to: &FsPath) -> Result<()> {
        Err(unsupported("rename"))
    }

    /// Whether two paths lead to the same thing. The host's own answer compares their components, so a filesystem with
    /// links, or one that ignores case, has to give its own.
    fn same_file(&self, first: &FsPath, second: &FsPath) -> Result<bool> {
        Err(unsupported("same_file"))
    }

    /// Makes a directory and its parents, where they are missing.
    fn create_dirs(&self, path: &FsPath) -> Result<()> {
        Err(unsupported("create_dirs"))
    }

    /// Deletes a file, or a directory with all that it holds. Never follows a link.
    fn delete_tree(&self, path: &FsPath) -> Result<()> {
        Err(unsupported("delete_tree"))
    }

    /// All that lies below a directory, as paths relative to it, each directory before its contents. Never follows a
    /// link.
    fn walk(&self, path: &FsPath) -> Result<Listing> {
        Err(unsupported("walk"))
    }

    /// The whole paths that match a pattern, in any order.
    fn glob(&self, pattern: &FsPath) -> Result<Listing> {
        Err(unsupported("glob"))
    }

    /// The URI of the file in which `path` is stored, such as an archive. Neither need exist yet. With this, the host
    /// refuses a copy or a move that would destroy that file.
    fn container(&self, path: &FsPath) -> Result<Option<FsPathBuf>> {
        Ok(None)
    }

    /// Like [`open_writer`](Self::open_writer), which the host calls when it has no option but the mode.
    fn open_writer_with(&self, path: &FsPath, options: &WriteOptions) -> Result<Box<dyn WritableFile>> {
        Err(unsupported("writing with options"))
    }

    /// The nine permission bits of what is at `path`, as `chmod` takes them, following links. With these, a copy of
    /// something private is private.
    fn permissions(&self, path: &FsPath) -> Result<u32> {
        Err(unsupported("reading permissions"))
    }

    /// Sets the nine permission bits of what is at `path`, following links.
    fn set_permissions(&self, path: &FsPath, bits: u32) -> Result<()> {
        Err(unsupported("setting permissions"))
    }

    /// Like [`stat`](Self::stat), with the file's version and media type. The entry's name is ignored.
    fn describe(&self, path: &FsPath) -> Result<Entry> {
        Err(unsupported("describe"))
    }

    /// A URL by which anybody can read the file for a while.
    fn sign(&self, path: &FsPath, lifetime: Duration) -> Result<String> {
        Err(unsupported("signing a URL"))
    }

    /// Like [`open_writer_with`](Self::open_writer_with) in the mode `REPLACE` with this version, but the new contents
    /// start with the old ones. With it, the host appends on a filesystem that only replaces, and need not read what is
    /// there.
    fn open_extender(&self, path: &FsPath, version: &str) -> Result<Box<dyn WritableFile>> {
        Err(unsupported("extending a file"))
    }

    /// How many operations at once suit `path`, such as 64 for a distant store. With 0, the host does one at a time
    /// unless its user asks for more. With 1, it always does.
    fn concurrency(&self, path: &FsPath) -> Result<u32> {
        Ok(0)
    }

    /// Like [`open_reader`](Self::open_reader), for a caller that first reads `length` bytes at `offset`, so that one
    /// request can do for both. A negative offset counts from the end. Any other range can still be read. With the
    /// length 0 the caller only looks, and a directory may be `NOT_FOUND`.
    fn open_reader_for(&self, path: &FsPath, offset: i64, length: u64) -> Result<Box<dyn ReadableFile>> {
        Err(unsupported("opening for a range"))
    }

    /// Like [`copy`](Self::copy), with what the caller knows already: the source's size, and whether `to` is checked.
    /// The mode is `REPLACE`, with no version.
    fn copy_with(&self, from: &FsPath, to: &FsPath, options: &WriteOptions) -> Result<()> {
        Err(unsupported("copying with options"))
    }
}

/// A file that is open for reading, from many threads at once. Bytes in memory, such as a `Vec<u8>`, are one.
pub trait ReadableFile: Send + Sync + 'static {
    /// Reads at `offset`, and gives the number of bytes read, which is 0 only at or past the end.
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize>;

    /// The size in bytes; `UNIMPLEMENTED` if it cannot be known before the end is reached.
    fn size(&self) -> Result<u64>;

    /// The whole file as memory.
    ///
    /// # Safety
    /// Nobody changes the file while the memory is in use.
    #[allow(unsafe_code)]
    unsafe fn map(&self) -> Result<&[u8]> {
        Err(unsupported("mapping"))
    }

    /// Text that stands for the contents that were opened, such as an ETag: the same in every process, and another once
    /// they have changed. It is not empty and has no NUL. [`Versioned`](super::Versioned) adds one to any file.
    fn version(&self) -> Result<&str> {
        Err(unsupported("asking a file's version"))
    }
}

impl<B: AsRef<[u8]> + Send + Sync + 'static> ReadableFile for B {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let rest = usize::try_from(offset).ok().and_then(|offset| self.as_ref().get(offset..)).unwrap_or_default();
        let count = rest.len().min(buffer.len());
        buffer[..count].copy_from_slice(&rest[..count]);
        Ok(count)
    }

    fn size(&self) -> Result<u64> {
        Ok(self.as_ref().len() as u64)
    }

    #[allow(unsafe_code)]
    unsafe fn map(&self) -> Result<&[u8]> {
        Ok(self.as_ref())
    }
}

/// A file that is open for writing. Dropping it without [`close`](Self::close) is an abort, which discards what has not
/// shown yet. The host buffers small appends, and makes no call but the abort after an error.
pub trait WritableFile: Send + 'static {
    /// Adds all of `bytes` at the end.
    fn append(&mut self, bytes: &[u8]) -> Result<()>;

    /// Makes the file complete and visible.
    fn close(self: Box<Self>) -> Result<()>;

    /// The offset at which the next byte goes. The host asks only in the mode `APPEND`.
    fn tell(&mut self) -> Result<u64> {
        Err(unsupported("tell"))
    }

    /// Passes on what the file has buffered.
    fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    /// Flushes, and returns once the bytes would survive a loss of power.
    fn sync(&mut self) -> Result<()> {
        Err(unsupported("sync"))
    }
}

//! A file that is open for writing: buffered, and with errors that stick.

use std::io;
use std::sync::Arc;

use super::{FsPath, FsPathBuf, WritableFile, WriteMode};
use crate::{Code, Error, Result};

/// Small appends gather in a buffer of this size before they cross the ABI.
const BUFFER: usize = 128 << 10;

/// Where the warning about a writer that was never closed goes.
pub(super) type Warn = Arc<dyn Fn(&str) + Send + Sync>;

/// A file that is open for writing. Only [`close`](Self::close) says that the write has succeeded.
///
/// After an error, every later call returns that error. Dropping a writer aborts it, with a warning in the log.
#[must_use = "a writer has to be closed"]
pub struct Writer {
    /// The file, or the error that ended it.
    file: Result<Box<dyn WritableFile>>,
    /// Has no capacity before the first small append and after an error, so that the fast path checks one thing.
    buffer: Vec<u8>,
    /// How many bytes have been passed on.
    passed: u64,
    mode: WriteMode,
    uri: FsPathBuf,
    warn: Option<Warn>,
    process: u32,
}

impl Writer {
    /// Wraps a file. Without `warn`, dropping the writer is a quiet abort.
    #[doc(hidden)]
    pub fn new(file: Box<dyn WritableFile>, uri: &FsPath, mode: WriteMode, warn: Option<Warn>) -> Writer {
        Writer {
            file: Ok(file),
            buffer: Vec::new(),
            passed: 0,
            mode,
            uri: uri.into(),
            warn,
            process: std::process::id(),
        }
    }

    /// Adds all of `bytes` at the end.
    #[inline]
    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        if bytes.len() < self.buffer.capacity() - self.buffer.len() {
            self.buffer.extend_from_slice(bytes);
            return Ok(());
        }
        self.append_past_buffer(bytes)
    }

    fn append_past_buffer(&mut self, bytes: &[u8]) -> Result<()> {
        self.drain()?;
        if bytes.len() >= BUFFER / 2 {
            self.passed += bytes.len() as u64;
            return self.attempt(|file, _| file.append(bytes));
        }
        self.buffer.reserve_exact(BUFFER);
        self.buffer.extend_from_slice(bytes);
        Ok(())
    }

    /// The offset at which the next byte goes.
    pub fn tell(&mut self) -> Result<u64> {
        let file = self.file.as_mut().map_err(|error| error.clone())?;
        let passed = if self.mode == WriteMode::APPEND { file.tell()? } else { self.passed };
        Ok(passed + self.buffer.len() as u64)
    }

    /// Passes on all that was appended. In the modes `TRUNCATE` and `APPEND`, readers then see it.
    pub fn flush(&mut self) -> Result<()> {
        self.drain()?;
        self.attempt(|file, _| file.flush())
    }

    /// Flushes, and returns once the bytes would survive a loss of power.
    ///
    /// A filesystem that cannot promise that before `close` answers `UNIMPLEMENTED`, and the writer stays usable.
    pub fn sync(&mut self) -> Result<()> {
        self.drain()?;
        let mut unsupported = Ok(());
        self.attempt(|file, _| match file.sync() {
            Err(error) if error.code() == Code::UNIMPLEMENTED => {
                unsupported = Err(error);
                file.flush()
            }
            synced => synced,
        })?;
        unsupported
    }

    /// Makes the file complete and visible.
    pub fn close(mut self) -> Result<()> {
        self.drain()?;
        std::mem::replace(&mut self.file, Err(Error::internal("closed")))?.close()
    }

    /// Gives up. In the modes `REPLACE` and `CREATE_NEW`, the old contents stay. In the others, what has not been
    /// passed on yet is discarded.
    pub fn abort(mut self) {
        self.warn = None;
    }

    fn drain(&mut self) -> Result<()> {
        self.attempt(|file, buffered| if buffered.is_empty() { Ok(()) } else { file.append(buffered) })?;
        self.passed += self.buffer.len() as u64;
        self.buffer.clear();
        Ok(())
    }

    /// Runs an operation on the file. Its failure aborts the file and takes its place.
    fn attempt(&mut self, operation: impl FnOnce(&mut dyn WritableFile, &[u8]) -> Result<()>) -> Result<()> {
        let file = self.file.as_mut().map_err(|error| error.clone())?;
        operation(&mut **file, &self.buffer).inspect_err(|error| {
            self.buffer = Vec::new();
            self.file = Err(error.clone());
        })
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        // A writer that a forked child inherited belongs to the parent.
        let is_abandoned = self.file.is_ok() && self.process == std::process::id();
        let Some(warn) = self.warn.take().filter(|_| is_abandoned) else { return };
        let outcome = match self.mode.is_in_place().then(|| self.flush()) {
            None => "what was written to it is discarded".into(),
            Some(Ok(())) => "it may be incomplete".into(),
            Some(Err(error)) => error.to_string(),
        };
        warn(&format!("the writer of '{}' was dropped without being closed: {outcome}", self.uri.without_secrets()));
    }
}

impl io::Write for Writer {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        Ok(self.append(bytes)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(Writer::flush(self)?)
    }
}

/// Lets one filesystem hand out a writer of another.
impl WritableFile for Writer {
    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        Writer::append(self, bytes)
    }

    fn close(self: Box<Self>) -> Result<()> {
        Writer::close(*self)
    }

    fn tell(&mut self) -> Result<u64> {
        Writer::tell(self)
    }

    fn flush(&mut self) -> Result<()> {
        Writer::flush(self)
    }

    fn sync(&mut self) -> Result<()> {
        Writer::sync(self)
    }
}

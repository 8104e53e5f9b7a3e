//! Reading a local file: at any offset if it can seek, and in order if it is a pipe or the like.

use std::fs::{File, Metadata};
use std::io::{self, Read, Seek};
use std::path::Path;
use std::sync::{Mutex, OnceLock, PoisonError};

use memmap2::Mmap;

use super::system;
use super::version::version_of;
use crate::fs::ReadableFile;
use crate::{Error, Result};

pub(super) struct LocalReader {
    file: File,
    /// What it was when it was opened.
    opened: Metadata,
    version: OnceLock<String>,
    /// How much has been taken from a file that cannot seek.
    consumed: Option<Mutex<u64>>,
    mapping: OnceLock<Mmap>,
}

impl LocalReader {
    pub(super) fn open(path: &Path) -> Result<LocalReader> {
        let mut file = File::open(path)?;
        let metadata = file.metadata()?;
        if metadata.is_dir() {
            return Err(Error::failed_precondition("it is a directory"));
        }
        let consumed = (!metadata.is_file() && file.stream_position().is_err()).then(Mutex::default);
        Ok(LocalReader { file, opened: metadata, version: OnceLock::new(), consumed, mapping: OnceLock::new() })
    }
}

fn retrying(mut read: impl FnMut() -> io::Result<usize>) -> Result<usize> {
    loop {
        match read() {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            outcome => return Ok(outcome?),
        }
    }
}

impl ReadableFile for LocalReader {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let Some(consumed) = &self.consumed else {
            // The system refuses a range that passes the largest offset, where no file has anything.
            let room =
                usize::try_from((i64::MAX as u64).saturating_sub(offset)).unwrap_or(usize::MAX).min(buffer.len());
            return if room == 0 {
                Ok(0)
            } else {
                retrying(|| system::read_at(&self.file, offset, &mut buffer[..room]))
            };
        };
        let mut consumed = consumed.lock().unwrap_or_else(PoisonError::into_inner);
        let gap =
            offset.checked_sub(*consumed).ok_or_else(|| Error::failed_precondition("it can only be read in order"))?;
        *consumed += io::copy(&mut (&self.file).take(gap), &mut io::sink())?;
        let count = if *consumed == offset { retrying(|| (&self.file).read(buffer))? } else { 0 };
        *consumed += count as u64;
        Ok(count)
    }

    fn size(&self) -> Result<u64> {
        if self.opened.is_file() {
            Ok(self.file.metadata()?.len())
        } else {
            Err(Error::unimplemented("it has no size"))
        }
    }

    fn version(&self) -> Result<&str> {
        if !self.opened.is_file() {
            return Err(Error::unimplemented("it has no version"));
        }
        Ok(self.version.get_or_init(|| version_of(&self.opened)))
    }

    #[allow(unsafe_code)]
    unsafe fn map(&self) -> Result<&[u8]> {
        if let Some(mapping) = self.mapping.get() {
            return Ok(mapping);
        }
        if self.size()? == 0 {
            return Ok(&[]);
        }
        // SAFETY: the caller says that nobody changes the file.
        let mapping = unsafe { Mmap::map(&self.file) }
            .map_err(|error| Error::unimplemented(format!("it cannot be mapped: {error}")))?;
        Ok(self.mapping.get_or_init(|| mapping))
    }
}

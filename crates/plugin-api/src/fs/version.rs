//! Tells one version of a file from another.

use std::hash::Hasher;

use super::{ReadableFile, Reader};
use crate::{Error, Result};

/// A readable file, such as a `Vec<u8>`, together with its [`version`](ReadableFile::version).
pub struct Versioned<F> {
    file: F,
    version: String,
}

impl<F: ReadableFile> Versioned<F> {
    /// Gives `file` a version.
    pub fn new(file: F, version: impl Into<String>) -> Versioned<F> {
        Versioned { file, version: version.into() }
    }
}

impl<F: ReadableFile> ReadableFile for Versioned<F> {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        self.file.read_at(offset, buffer)
    }

    fn size(&self) -> Result<u64> {
        self.file.size()
    }

    #[allow(unsafe_code)]
    unsafe fn map(&self) -> Result<&[u8]> {
        // SAFETY: the caller says that nobody changes the file.
        unsafe { self.file.map() }
    }

    fn version(&self) -> Result<&str> {
        Ok(&self.version)
    }
}

/// The size and a hash of the whole contents.
pub(super) fn digest(reader: &Reader) -> Result<String> {
    #[allow(deprecated, reason = "a plugin and its host must agree, and `DefaultHasher` may change with the compiler")]
    let mut hasher = std::hash::SipHasher::new();
    let (mut buffer, mut size) = (vec![0; 256 << 10], 0);
    while let count @ 1.. = reader.read_at(size, &mut buffer)? {
        hasher.write(&buffer[..count]);
        size += count as u64;
        // Files in /proc claim to be empty.
        if reader.size()?.is_some_and(|claimed| claimed != 0 && size > claimed) {
            return Err(Error::data_loss("the file gives more bytes than its size"));
        }
    }
    Ok(format!("digest-{size}-{:016x}", hasher.finish()))
}

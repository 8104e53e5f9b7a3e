//! A member that is open for reading, and its version.

use std::hash::{DefaultHasher, Hasher};
use std::sync::OnceLock;

use opdock_plugin_api::Result;
use opdock_plugin_api::fs::ReadableFile;

pub(crate) struct Reader {
    bytes: Vec<u8>,
    version: OnceLock<String>,
}

impl Reader {
    pub(crate) fn new(bytes: Vec<u8>) -> Reader {
        Reader { bytes, version: OnceLock::new() }
    }
}

/// Only the bytes tell two versions apart: a row's time is in seconds, and its id is used again.
pub(crate) fn version_of(bytes: &[u8]) -> String {
    let mut hasher = DefaultHasher::new();
    hasher.write(bytes);
    format!("{:x}-{:016x}", bytes.len(), hasher.finish())
}

impl ReadableFile for Reader {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        self.bytes.read_at(offset, buffer)
    }

    fn size(&self) -> Result<u64> {
        self.bytes.size()
    }

    #[allow(unsafe_code)]
    unsafe fn map(&self) -> Result<&[u8]> {
        Ok(&self.bytes)
    }

    fn version(&self) -> Result<&str> {
        Ok(self.version.get_or_init(|| version_of(&self.bytes)))
    }
}

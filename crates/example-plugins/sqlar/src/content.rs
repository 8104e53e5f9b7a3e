//! A member's bytes as they are stored: compressed with zlib if that makes them fewer, else as they are.

use std::io::{Read, Write};

use flate2::Compression;
use flate2::bufread::ZlibDecoder;
use flate2::write::ZlibEncoder;
use opdock_plugin_api::{Error, Result};

/// The largest member. SQLite refuses a row of more than 10^9 bytes, name included.
const MAX_SIZE: u64 = 999_000_000;
/// No zlib stream expands by more than this.
const MAX_RATIO: u64 = 1032;

/// The columns `sz` and `data`. The data is compressed unless it has that size.
pub(crate) struct Content {
    pub(crate) size: i64,
    pub(crate) data: Vec<u8>,
}

impl Content {
    pub(crate) fn pack(bytes: Vec<u8>) -> Result<Content> {
        check_size(bytes.len() as u64)?;
        // Large members are mostly tensors, on which more effort takes seconds and saves little.
        let level = if bytes.len() > 1 << 20 { Compression::fast() } else { Compression::default() };
        let mut encoder = ZlibEncoder::new(Vec::new(), level);
        encoder.write_all(&bytes)?;
        let packed = encoder.finish()?;
        Ok(Content { size: bytes.len() as i64, data: if packed.len() < bytes.len() { packed } else { bytes } })
    }

    /// Takes memory only as the data yields bytes, so a size that lies costs nothing.
    pub(crate) fn unpack(self) -> Result<Vec<u8>> {
        let (stated, stored) = (self.size, self.data.len() as u64);
        let corrupt =
            |cause: &str| Error::data_loss(format!("the member is corrupt: its size is {stated}, but {cause}"));
        let size = u64::try_from(stated).map_err(|_| corrupt("only a link's can be negative"))?;
        if size == stored {
            return Ok(self.data);
        }
        if size > stored * MAX_RATIO {
            return Err(corrupt(&format!("{stored} bytes of data cannot hold that much")));
        }
        check_size(size)?;
        let mut bytes = Vec::new();
        match ZlibDecoder::new(&self.data[..]).take(size + 1).read_to_end(&mut bytes) {
            Ok(count) if count as u64 == size => Ok(bytes),
            Ok(count) if count as u64 > size => Err(corrupt("its data holds more")),
            Ok(count) => Err(corrupt(&format!("its data holds {count} bytes"))),
            Err(error) => Err(corrupt(&format!("its {stored} bytes of data do not decompress ({error})"))),
        }
    }
}

pub(crate) fn check_size(size: u64) -> Result<()> {
    if size > MAX_SIZE {
        return Err(Error::resource_exhausted(format!("a member of an archive can have at most {MAX_SIZE} bytes")));
    }
    Ok(())
}

//! A member's bytes as they are stored: compressed with zlib if that makes them fewer, else as they are.

use std::io::{Read, Write};

use flate2::Compression;
use flate2::bufread::ZlibDecoder;
use flate2::write::{DeflateEncoder, ZlibEncoder};
use opdock_plugin_api::{Error, Result};

/// The largest member. SQLite refuses a row of more than 10^9 bytes, name included.
const MAX_SIZE: u64 = 999_000_000;
/// No zlib stream expands by more than this.
const MAX_RATIO: u64 = 1032;

const ZLIB_HEADER: [u8; 2] = [0x78, 0x9c];
/// The end of a stream that can be continued, before its checksum: three empty blocks, of which the last is final. No
/// compressor ends a stream in this way.
const OPEN_END: &[u8] = b"\0\0\0\xff\xff\0\0\0\xff\xff\x01\0\0\xff\xff";

/// The columns `sz` and `data`. The data is compressed unless it has that size.
pub(crate) struct Content {
    pub(crate) size: i64,
    pub(crate) data: Vec<u8>,
    /// The bytes that follow those, if some have been flushed since the row was written.
    pub(crate) tail: Vec<u8>,
}

impl Content {
    pub(crate) fn pack(bytes: Vec<u8>) -> Result<Content> {
        check_size(bytes.len() as u64)?;
        let mut encoder = ZlibEncoder::new(Vec::new(), level_for(&bytes));
        encoder.write_all(&bytes)?;
        Ok(Content::smaller_of(encoder.finish()?, bytes))
    }

    fn smaller_of(packed: Vec<u8>, bytes: Vec<u8>) -> Content {
        let size = bytes.len() as i64;
        Content { size, data: if packed.len() < bytes.len() { packed } else { bytes }, tail: Vec::new() }
    }

    /// The content with its tail and `more` in its data. It compresses only those, except each time the size doubles.
    pub(crate) fn extend(mut self, more: &[u8]) -> Result<Content> {
        self.tail.extend_from_slice(more);
        let size = self.size.saturating_add(self.tail.len() as i64);
        if self.size > 0 && size.ilog2() == self.size.ilog2() {
            if self.data.len() as i64 == self.size {
                self.data.append(&mut self.tail);
                return Ok(Content { size, ..self });
            }
            if let Some((stream, checksum)) = self.data.split_last_chunk()
                && let Some(stream) = stream.strip_suffix(OPEN_END)
            {
                let data = continue_stream(stream, u32::from_be_bytes(*checksum), &self.tail)?;
                if (data.len() as i64) < size {
                    return Ok(Content { size, data, tail: Vec::new() });
                }
            }
        }
        let bytes = self.unpack()?;
        Ok(Content::smaller_of(continue_stream(&ZLIB_HEADER, 1, &bytes)?, bytes))
    }

    pub(crate) fn unpack(mut self) -> Result<Vec<u8>> {
        let mut tail = std::mem::take(&mut self.tail);
        let mut bytes = self.unpack_data()?;
        bytes.append(&mut tail);
        Ok(bytes)
    }

    /// Takes memory only as the data yields bytes, so a size that lies costs nothing.
    fn unpack_data(self) -> Result<Vec<u8>> {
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

/// Large members are mostly tensors, on which more effort takes seconds and saves little.
fn level_for(bytes: &[u8]) -> Compression {
    if bytes.len() > 1 << 20 { Compression::fast() } else { Compression::default() }
}

/// Adds `bytes` to the start of a zlib stream, whose bytes so far have `checksum`, and gives it an [`OPEN_END`].
fn continue_stream(start: &[u8], checksum: u32, bytes: &[u8]) -> Result<Vec<u8>> {
    let mut encoder = DeflateEncoder::new(start.to_vec(), level_for(bytes));
    encoder.write_all(bytes)?;
    // This ends a block at a whole byte, without making it the final one.
    encoder.flush()?;
    let mut stream = std::mem::take(encoder.get_mut());
    stream.extend(OPEN_END);
    stream.extend(zlib_rs::adler32::adler32(checksum, bytes).to_be_bytes());
    Ok(stream)
}

pub(crate) fn check_size(size: u64) -> Result<()> {
    if size > MAX_SIZE {
        return Err(Error::resource_exhausted(format!("a member of an archive can have at most {MAX_SIZE} bytes")));
    }
    Ok(())
}

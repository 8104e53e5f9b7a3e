//! NumPy's `.npz` format: a zip archive with a member `NAME.npy` for each array.

use std::collections::HashSet;
use std::io::{self, BufReader, Read, Write};

use opdock_plugin_api::ensure;
use opdock_plugin_api::fs::{Reader, Writer};
use zip::result::ZipError;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::npy::{self, Encoder, Length};
use super::{Archive, in_tensor, mistaken, seekable_size, start_of};
use crate::{Error, Result, Tensor, TensorView};

/// A member that exceeds both of these is taken for a zip bomb.
const BOMB_SIZE: u64 = 1 << 30;
const BOMB_RATIO: u64 = 100;
const EXTENSION: &str = ".npy";

pub(super) struct Npz {
    zip: ZipArchive<BufReader<Reader>>,
    size: u64,
    /// Each array's name, and its position among all the members.
    arrays: Vec<(String, usize)>,
}

impl Npz {
    pub(super) fn open(reader: Reader) -> Result<Npz> {
        let size = seekable_size(&reader)?;
        // The search for a zip archive's directory consumes the reader.
        let start = start_of(&reader);
        let zip = ZipArchive::new(BufReader::new(reader)).map_err(|error| match error {
            ZipError::InvalidArchive(_) if !start.starts_with(b"PK") => mistaken(&start).unwrap_or(convert(error)),
            _ => convert(error),
        })?;
        if zip.has_duplicate_names() {
            return Err(Error::data_loss("two of its members have the same name"));
        }
        let mut arrays = Vec::new();
        for (index, name) in zip.file_names().enumerate() {
            arrays.extend(name.map_err(convert)?.strip_suffix(EXTENSION).map(|name| (name.to_owned(), index)));
        }
        Ok(Npz { zip, size, arrays })
    }
}

impl Archive for Npz {
    fn names(&self) -> Vec<String> {
        self.arrays.iter().map(|(name, _)| name.clone()).collect()
    }

    fn read(&mut self, index: usize) -> Result<Tensor> {
        let member = self.zip.by_index(self.arrays[index].1).map_err(convert)?;
        let (size, stored) = (member.size(), member.compressed_size());
        let is_compressed = member.compression() != CompressionMethod::Stored;
        if stored > self.size || (!is_compressed && size != stored) {
            let claim = format!("it claims {size} bytes, stored as {stored}, in an archive of {}", self.size);
            return Err(Error::data_loss(claim));
        }
        if size > BOMB_SIZE && size / BOMB_RATIO > stored {
            return Err(Error::resource_exhausted(format!(
                "{stored} bytes would expand to {size}, like a zip bomb: over 1 GiB, the limit is {BOMB_RATIO} times; \
                 if the array is real, save it uncompressed"
            )));
        }
        npy::read(&mut Member(member), if is_compressed { Length::Claimed(size) } else { Length::Present(size) })
    }
}

/// Reports a wrong checksum and a broken deflate stream as damage.
struct Member<R>(R);

impl<R: Read> Read for Member<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|error| convert(ZipError::Io(error)).into())
    }
}

/// Writes the members of `old` that `tensors` do not replace, still compressed as they were, and then `tensors`.
pub(super) fn write(writer: &mut Writer, old: Option<Reader>, tensors: &[(&str, &TensorView)]) -> Result<()> {
    let names: Vec<_> = tensors.iter().map(|(name, _)| format!("{name}{EXTENSION}")).collect();
    let mut zip = ZipWriter::new_stream(FailsAtClose(writer));
    if let Some(mut old) = old.map(Npz::open).transpose()? {
        zip.set_raw_comment(old.zip.comment().into()).map_err(convert)?;
        let new: HashSet<_> = names.iter().collect();
        for index in 0..old.zip.len() {
            let member = old.zip.by_index_raw(index).map_err(convert)?;
            let name = member.name().map_err(convert)?.into_owned();
            if !new.contains(&name) {
                zip.raw_copy_file(member).map_err(convert)?;
            }
        }
    }
    for (member, (name, tensor)) in names.iter().zip(tensors) {
        ensure!(member.len() <= usize::from(u16::MAX), "a name of {} bytes is too long for a zip archive", name.len());
        let encoder = Encoder::new(tensor).map_err(in_tensor(name))?;
        let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
        zip.start_file(member, options.large_file(encoder.size() >= u64::from(u32::MAX))).map_err(convert)?;
        encoder.write(&mut zip)?;
    }
    zip.finish().map(drop).map_err(convert)
}

/// Leaves a write error to `Writer::close`, which repeats it. A `ZipWriter` that sees one prints it when dropped.
struct FailsAtClose<'a>(&'a mut Writer);

impl Write for FailsAtClose<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        _ = self.0.append(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn convert(error: ZipError) -> Error {
    match error {
        ZipError::Io(error) => {
            error.downcast().unwrap_or_else(|error| Error::data_loss(format!("the zip archive is damaged: {error}")))
        }
        ZipError::InvalidArchive(cause) => Error::data_loss(format!("it is truncated, or no zip archive: {cause}")),
        other => Error::unimplemented(other.to_string()),
    }
}

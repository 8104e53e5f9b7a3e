//! `opdock fs cat`.

use std::ffi::OsString;
use std::io::{Read, Seek, SeekFrom, Take};

use opdock_host::fs::{Files, FsPath, Reader};
use opdock_host::{Bulk, Error, Result};
use same_file::Handle;

use super::{CHUNK, Output, feeds_itself};
use crate::console::Outcome;

/// How much of each distant file is read while those before it are still printed.
const AHEAD: u64 = 256 << 10;

#[derive(clap::Args)]
pub(crate) struct Cat {
    /// The files
    #[arg(value_name = "URI", required = true)]
    uris: Vec<OsString>,

    /// Start this many bytes into each file
    #[arg(long, value_name = "N", default_value_t = 0)]
    offset: u64,

    /// Copy at most this many bytes of each file
    #[arg(long, value_name = "N")]
    length: Option<u64>,

    /// Copy these ranges of each file, in their order
    #[arg(long, value_name = "OFFSET:LENGTH", value_delimiter = ',', value_parser = parse_range)]
    #[arg(conflicts_with_all = ["offset", "length"])]
    range: Vec<(u64, u64)>,
}

fn parse_range(text: &str) -> std::result::Result<(u64, u64), &'static str> {
    let numbers = text.split_once(':').and_then(|(offset, length)| offset.parse().ok().zip(length.parse().ok()));
    numbers.ok_or("it has to be two whole numbers with a colon between them, such as 1024:512")
}

impl Cat {
    pub(super) fn execute(self, bulk: &Bulk, out: &mut Output) -> Outcome {
        let (files, mut buffer) = (&bulk.files(), vec![0; CHUNK]);
        let ranges =
            if self.range.is_empty() { vec![(self.offset, self.length.unwrap_or(u64::MAX))] } else { self.range };
        let pieces = self
            .uris
            .iter()
            .flat_map(|uri| ranges.iter().map(|&(offset, length)| Piece { uri: uri.as_ref(), offset, length }));
        let pieces: Vec<_> = pieces.collect();
        // Any other file may be a pipe, which has to wait for its turn.
        let is_distant = |uri: &FsPath| pieces.len() > 1 && files.concurrency(uri).is_ok_and(|count| count > 1);
        let fetch = |piece: &Piece| is_distant(piece.uri).then(|| piece.open_ahead(files));
        out.show_each(bulk, &pieces, fetch, |out, piece, opened| {
            if feeds_itself(Handle::stdout(), piece.uri) {
                let message = format!("cannot read '{}': it is also standard output", piece.uri);
                return Err(Error::failed_precondition(message).into());
            }
            let (start, mut rest) = opened.unwrap_or_else(|| Ok((Vec::new(), piece.open(files, u64::MAX)?)))?;
            out.stream.write_all(&start)?;
            while let count @ 1.. = rest.read(&mut buffer).map_err(Error::from)? {
                out.stream.write_all(&buffer[..count])?;
                // The next read may wait for a long time, if the file is a pipe.
                out.stream.flush()?;
            }
            Ok(())
        })
    }
}

/// One range of one file.
struct Piece<'a> {
    uri: &'a FsPath,
    offset: u64,
    length: u64,
}

impl AsRef<FsPath> for Piece<'_> {
    fn as_ref(&self) -> &FsPath {
        self.uri
    }
}

impl Piece<'_> {
    /// Up to `first` bytes are asked for at once.
    fn open(&self, files: &Files, first: u64) -> Result<Take<Reader>> {
        let offset = self.offset.try_into().unwrap_or(i64::MAX);
        let mut reader = files.open_reader_for(self.uri, offset, self.length.clamp(1, first))?;
        reader.seek(SeekFrom::Start(self.offset))?;
        Ok(reader.take(self.length))
    }

    /// The start of the range, and the rest.
    fn open_ahead(&self, files: &Files) -> Result<(Vec<u8>, Take<Reader>)> {
        let mut range = self.open(files, AHEAD)?;
        let mut start = vec![0; range.get_ref().size()?.unwrap_or(AHEAD).min(self.length).min(AHEAD) as usize];
        let count = range.read(&mut start)?;
        start.truncate(count);
        Ok((start, range))
    }
}

//! A readable file over one answer, for a server that cannot give ranges. What has arrived is kept, so that it can be
//! read in any order and never mixes two versions.

use std::io::{Read, Seek, SeekFrom, Write};
use std::sync::Mutex;

use flate2::write::MultiGzDecoder;
use http_body_util::BodyExt;
use object_store::client::HttpResponseBody;
use opdock_plugin_api::fs::ReadableFile;
use opdock_plugin_api::{Error, Result};
use tempfile::SpooledTempFile;

use crate::failure;
use crate::runtime::Spawner;

/// More than this goes to a temporary file.
const IN_MEMORY: usize = 8 << 20;
/// So much is decompressed at once, and may grow a thousand times.
const PIECE: usize = 8 << 10;

pub(super) struct Spool {
    size: Option<u64>,
    download: Mutex<Download>,
    spawner: Spawner,
}

struct Download {
    /// What is still to come: nothing at the end, and the error after one.
    rest: Result<Option<HttpResponseBody>>,
    decoder: Option<MultiGzDecoder<Vec<u8>>>,
    kept: SpooledTempFile,
    length: u64,
}

impl Spool {
    pub(super) fn new(size: Option<u64>, is_gzipped: bool, body: HttpResponseBody, spawner: Spawner) -> Spool {
        let decoder = is_gzipped.then(|| MultiGzDecoder::new(Vec::new()));
        let download = Download { rest: Ok(Some(body)), decoder, kept: SpooledTempFile::new(IN_MEMORY), length: 0 };
        Spool { size, download: Mutex::new(download), spawner }
    }
}

impl Download {
    async fn reach(&mut self, end: u64) -> Result<()> {
        while self.length < end
            && let Some(body) = self.rest.as_mut().map_err(|error| error.clone())?
        {
            let outcome = match body.frame().await {
                Some(Ok(frame)) => self.take(&frame.into_data().unwrap_or_default()),
                Some(Err(error)) => Err(failure::of_transport(&error)),
                None => self.finish(),
            };
            if let Err(error) = outcome {
                self.rest = Err(error);
            }
        }
        Ok(())
    }

    fn take(&mut self, bytes: &[u8]) -> Result<()> {
        for piece in bytes.chunks(PIECE) {
            let Some(decoder) = &mut self.decoder else { return self.keep(bytes) };
            decoder.write_all(piece).map_err(damaged)?;
            let decoded = std::mem::take(decoder.get_mut());
            self.keep(&decoded)?;
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        self.rest = Ok(None);
        self.decoder.take().map_or(Ok(()), |decoder| self.keep(&decoder.finish().map_err(damaged)?))
    }

    fn keep(&mut self, bytes: &[u8]) -> Result<()> {
        let written = self.kept.seek(SeekFrom::End(0)).and_then(|_| self.kept.write_all(bytes));
        written.map_err(|error| Error::from(error).context("cannot keep it in a temporary file"))?;
        self.length += bytes.len() as u64;
        Ok(())
    }
}

fn damaged(error: std::io::Error) -> Error {
    Error::data_loss(format!("the server says that it compresses it with gzip, but that is damaged: {error}"))
}

impl ReadableFile for Spool {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let mut download = self.download.lock().map_err(|_| Error::internal("an earlier read panicked"))?;
        self.spawner.run(download.reach(offset.saturating_add(buffer.len() as u64)))?;
        let count = download.length.saturating_sub(offset).min(buffer.len() as u64) as usize;
        if count > 0 {
            download.kept.seek(SeekFrom::Start(offset))?;
            download.kept.read_exact(&mut buffer[..count])?;
        }
        Ok(count)
    }

    fn size(&self) -> Result<u64> {
        self.size.ok_or_else(|| Error::unimplemented("the server does not tell the size"))
    }
}

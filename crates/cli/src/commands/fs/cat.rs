//! `opdock fs cat`.

use std::ffi::OsString;
use std::io::{Read, Seek, SeekFrom};

use opdock_host::Error;
use opdock_host::fs::Files;
use same_file::Handle;

use super::{CHUNK, Output, feeds_itself};
use crate::console::Outcome;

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
}

impl Cat {
    pub(super) fn execute(self, files: &Files, out: &mut Output) -> Outcome {
        let mut buffer = vec![0; CHUNK];
        out.each(&self.uris, |out, uri| {
            if feeds_itself(Handle::stdout(), uri.as_ref()) {
                let message = format!("cannot read '{}': it is also standard output", uri.display());
                return Err(Error::failed_precondition(message).into());
            }
            let mut reader = files.open_reader(uri)?;
            reader.seek(SeekFrom::Start(self.offset)).map_err(Error::from)?;
            let mut range = reader.take(self.length.unwrap_or(u64::MAX));
            while let count @ 1.. = range.read(&mut buffer).map_err(Error::from)? {
                out.stream.write_all(&buffer[..count])?;
                // The next read may wait for a long time, if the file is a pipe.
                out.stream.flush()?;
            }
            Ok(())
        })
    }
}

//! `opdock fs cat`.

use std::ffi::OsString;
use std::io::Write;

use opdock_host::fs::Files;

use crate::console::Outcome;

const CHUNK: usize = 1 << 20;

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
    pub(super) fn execute(self, files: &Files, out: &mut dyn Write) -> Outcome {
        let mut buffer = vec![0; CHUNK];
        let end = self.offset.saturating_add(self.length.unwrap_or(u64::MAX));
        for uri in &self.uris {
            let reader = files.open_reader(uri)?;
            for offset in (self.offset..end).step_by(CHUNK) {
                let wanted = (end - offset).min(CHUNK as u64) as usize;
                let count = reader.read_at(offset, &mut buffer[..wanted])?;
                out.write_all(&buffer[..count])?;
                if count < wanted {
                    break;
                }
            }
        }
        Ok(())
    }
}

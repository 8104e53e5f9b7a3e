//! `opdock fs put`.

use std::ffi::OsString;
use std::io::{self, ErrorKind, Read};

use opdock_host::fs::{Files, FsPath, WriteMode};
use opdock_host::{Error, Result};
use same_file::Handle;

use super::{CHUNK, Output, feeds_itself, interrupt};
use crate::console::Outcome;

#[derive(clap::Args)]
pub(crate) struct Put {
    /// The file, which changes only once all of the input has arrived
    uri: OsString,

    /// Add to the end of the file, in place
    #[arg(short, long)]
    append: bool,
}

impl Put {
    pub(super) fn execute(self, files: &Files, out: &mut Output) -> Outcome {
        out.each([&self.uri], |_, uri| Ok(interrupt::with_time_to_clean_up(|| self.write(files, uri.as_ref()))?))
    }

    fn write(&self, files: &Files, uri: &FsPath) -> Result<()> {
        if self.append && feeds_itself(Handle::stdin(), uri) {
            return Err(Error::failed_precondition(format!("cannot append to '{uri}': it is also standard input")));
        }
        let mut writer = files.open_writer(uri, if self.append { WriteMode::APPEND } else { WriteMode::REPLACE })?;
        let (mut input, mut buffer) = (io::stdin().lock(), vec![0; CHUNK]);
        loop {
            let read = input.read(&mut buffer);
            // Ctrl-C also ends whatever writes to the pipe, and that end is not the input's.
            if let Err(error) = interrupt::check() {
                writer.abort();
                return Err(error);
            }
            match read {
                Ok(0) => return writer.close(),
                Ok(count) => writer.append(&buffer[..count])?,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => {
                    writer.abort();
                    return Err(Error::from(error).context(format_args!("cannot read standard input for '{uri}'")));
                }
            }
        }
    }
}

//! `opdock fs ls`.

use std::ffi::OsString;
use std::io::Write;
use std::time::{Duration, SystemTime};

use opdock_host::Result;
use opdock_host::fs::{Entry, FileKind, Files, FsPath, Metadata};

use crate::console::Outcome;

/// The start of the year 10000, which RFC 3339 cannot write.
const END_OF_DATES: Duration = Duration::from_secs(253_402_300_800);

#[derive(clap::Args)]
pub(crate) struct Ls {
    /// A directory, or a file to show alone
    #[arg(default_value = ".")]
    uri: OsString,

    /// Also show the size in bytes and the time of the last change
    #[arg(short, long)]
    long: bool,

    /// List all that lies below the directory
    #[arg(short, short_alias = 'R', long)]
    recursive: bool,
}

impl Ls {
    pub(super) fn execute(self, files: &Files, out: &mut dyn Write) -> Outcome {
        let mut entries = self.entries(files)?;
        entries.sort_unstable_by(|first, second| first.name.cmp(&second.name));
        for Entry { name, metadata, .. } in entries {
            if self.long {
                write!(out, "{}  ", details(&metadata))?;
            }
            out.write_all(name.as_bytes())?;
            out.write_all(if metadata.is_dir() { b"/\n" } else { b"\n" })?;
        }
        Ok(())
    }

    fn entries(&self, files: &Files) -> Result<Vec<Entry>> {
        let uri: &FsPath = self.uri.as_ref();
        let metadata = files.stat(uri)?;
        if !metadata.is_dir() {
            return Ok(vec![Entry::new(uri, metadata)]);
        }
        let complete = |entry: Result<Entry>| {
            let mut entry = entry?;
            // A listing carries only what costs the filesystem nothing. An entry may be gone by now.
            if self.long && entry.metadata.kind == FileKind::FILE && entry.metadata.size.is_none() {
                entry.metadata = files.stat_if_exists(uri.join(&entry.name))?.unwrap_or(entry.metadata);
            }
            Ok(entry)
        };
        if self.recursive { files.walk(uri) } else { files.list(uri) }?.map(complete).collect()
    }
}

fn details(metadata: &Metadata) -> String {
    let size = metadata.size.filter(|_| !metadata.is_dir()).map_or("-".into(), |size| size.to_string());
    let dates = SystemTime::UNIX_EPOCH..SystemTime::UNIX_EPOCH + END_OF_DATES;
    let time = metadata.modified.filter(|time| dates.contains(time));
    format!("{size:>12}  {:20}", time.map_or("-".into(), |time| humantime::format_rfc3339_seconds(time).to_string()))
}

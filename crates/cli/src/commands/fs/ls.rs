//! `opdock fs ls`.

use std::ffi::OsString;

use opdock_host::Result;
use opdock_host::fs::{Capabilities, Entry, FileKind, Files, FsPath, Metadata};

use super::output::{Output, modified};
use crate::console::Outcome;

#[derive(clap::Args)]
pub(crate) struct Ls {
    /// Directories, or files to show alone
    #[arg(value_name = "URI", default_value = ".")]
    uris: Vec<OsString>,

    /// Also show the size in bytes and the time of the last change
    #[arg(short, long)]
    long: bool,

    /// List all that lies below a directory
    #[arg(short, short_alias = 'R', long)]
    recursive: bool,
}

impl Ls {
    pub(super) fn execute(self, files: &Files, out: &mut Output) -> Outcome {
        // Whether the last operand to be shown was a directory. An empty line sets each directory apart.
        let mut previous = None;
        out.each(&self.uris, |out, uri| {
            let uri: &FsPath = uri.as_ref();
            let metadata = files.stat(uri)?;
            let is_dir = metadata.is_dir();
            let entries = if is_dir { self.entries(files, uri)? } else { vec![Entry::new(uri, metadata)] };
            if previous.replace(is_dir).is_some_and(|was_dir| was_dir || is_dir) {
                writeln!(out.stream)?;
            }
            if is_dir && self.uris.len() > 1 {
                out.line("", uri, ":")?;
            }
            for Entry { name, metadata, .. } in entries {
                let details = if self.long { details(&metadata) } else { String::new() };
                out.line(&details, &name, if metadata.is_dir() { "/" } else { "" })?;
            }
            Ok(())
        })
    }

    fn entries(&self, files: &Files, uri: &FsPath) -> Result<Vec<Entry>> {
        // A directory that is only a prefix has no time to ask for.
        let has_directories = self.long && files.capabilities(uri)?.contains(Capabilities::DIRECTORIES);
        let lacks_details = |metadata: Metadata| match metadata.kind {
            FileKind::FILE => self.long && metadata.size.is_none(),
            FileKind::DIRECTORY => has_directories && metadata.modified.is_none(),
            _ => false,
        };
        let complete = |entry: Result<Entry>| {
            let mut entry = entry?;
            // A listing carries only what costs the filesystem nothing. An entry may be gone by now.
            if lacks_details(entry.metadata) {
                entry.metadata = files.stat_if_exists(uri.join(&entry.name))?.unwrap_or(entry.metadata);
            }
            Ok(entry)
        };
        let listing = if self.recursive { files.walk(uri) } else { files.list(uri) }?;
        let mut entries = listing.map(complete).collect::<Result<Vec<_>>>()?;
        entries.sort_unstable_by(|first, second| first.name.cmp(&second.name));
        Ok(entries)
    }
}

fn details(metadata: &Metadata) -> String {
    let size = metadata.size.filter(|_| !metadata.is_dir()).map_or("-".into(), |size| size.to_string());
    format!("{size:>12}  {:20}  ", modified(metadata).as_deref().unwrap_or("-"))
}

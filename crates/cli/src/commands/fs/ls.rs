//! `opdock fs ls`.

use std::ffi::OsString;

use opdock_host::fs::{Capabilities, Entry, FileKind, FsPath, Metadata};
use opdock_host::{Bulk, BulkEvent, Result};

use super::output::{Output, modified, without_secrets};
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
    pub(super) fn execute(self, bulk: &Bulk, out: &mut Output) -> Outcome {
        // Whether the last operand to be shown was a directory. An empty line sets each directory apart.
        let mut previous = None;
        let fetch = |uri: &OsString| match bulk.files().stat(uri)? {
            metadata if metadata.is_dir() => Result::<_>::Ok((true, self.entries(bulk, uri.as_ref())?)),
            metadata => Ok((false, vec![Entry::new(without_secrets(uri), metadata)])),
        };
        out.show_each(bulk, &self.uris, fetch, |out, uri, fetched| {
            let (is_dir, entries) = fetched?;
            if previous.replace(is_dir).is_some_and(|was_dir| was_dir || is_dir) {
                writeln!(out.stream)?;
            }
            if is_dir && self.uris.len() > 1 {
                out.line("", &without_secrets(uri), ":")?;
            }
            for Entry { name, metadata, .. } in entries {
                let details = if self.long { details(&metadata) } else { String::new() };
                out.line(&details, &name, if metadata.is_dir() { "/" } else { "" })?;
            }
            Ok(())
        })
    }

    fn entries(&self, bulk: &Bulk, uri: &FsPath) -> Result<Vec<Entry>> {
        let files = bulk.files();
        // A directory that is only a prefix has no time to ask for.
        let has_directories = self.long && files.capabilities(uri)?.contains(Capabilities::DIRECTORIES);
        let lacks_details = |metadata: Metadata| match metadata.kind {
            FileKind::FILE => self.long && metadata.size.is_none(),
            FileKind::DIRECTORY => has_directories && metadata.modified.is_none(),
            _ => false,
        };
        let listing = if self.recursive { files.walk(uri) } else { files.list(uri) }?;
        let mut entries = listing.collect::<Result<Vec<_>>>()?;
        // A listing carries only what costs the filesystem nothing. An entry may be gone by now.
        let mut bare: Vec<_> = entries.iter_mut().filter(|entry| lacks_details(entry.metadata)).collect();
        let uris: Vec<_> = bare.iter().map(|entry| uri.join(&entry.name)).collect();
        bulk.for_each(
            &uris,
            |index| files.stat_if_exists(&uris[index]),
            |event| {
                if let BulkEvent::Done { index, outcome } = event {
                    bare[index].metadata = outcome?.unwrap_or(bare[index].metadata);
                }
                Ok(())
            },
        )?;
        entries.sort_unstable_by(|first, second| first.name.cmp(&second.name));
        Ok(entries)
    }
}

fn details(metadata: &Metadata) -> String {
    let size = metadata.size.filter(|_| !metadata.is_dir()).map_or("-".into(), |size| size.to_string());
    format!("{size:>12}  {:20}  ", modified(metadata).as_deref().unwrap_or("-"))
}

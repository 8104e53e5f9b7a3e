//! `opdock fs stat`.

use std::ffi::OsString;

use opdock_host::Bulk;
use opdock_host::fs::FileKind;
use serde_json::json;

use super::output::{Output, modified, without_secrets};
use crate::console::Outcome;
use crate::escape::escape_json;

#[derive(clap::Args)]
pub(crate) struct Stat {
    /// The files or directories
    #[arg(value_name = "URI", required = true)]
    uris: Vec<OsString>,

    /// Print a line of JSON for each
    #[arg(long)]
    json: bool,
}

impl Stat {
    pub(super) fn execute(self, bulk: &Bulk, out: &mut Output) -> Outcome {
        let files = bulk.files();
        out.show_each(
            bulk,
            &self.uris,
            |uri| files.stat(uri),
            |out, uri, metadata| {
                let (uri, metadata) = (&without_secrets(uri), metadata?);
                let (is_dir, modified) = (metadata.is_dir(), modified(&metadata));
                let size = metadata.size.filter(|_| !is_dir);
                let kind = match metadata.kind {
                    FileKind::FILE => "file",
                    FileKind::DIRECTORY => "directory",
                    _ => "special",
                };
                if self.json {
                    let (uri, size) = (uri.to_string(), if is_dir { Some(0) } else { size });
                    let report =
                        json!({"uri": uri, "kind": kind, "is_dir": is_dir, "size": size, "modified": modified});
                    return Ok(writeln!(out.stream, "{}", escape_json(report))?);
                }
                let size = size.map(|size| format!(", {size} bytes")).unwrap_or_default();
                let modified = modified.map(|time| format!(", modified {time}")).unwrap_or_default();
                Ok(out.line("", uri, &format!(": {kind}{size}{modified}"))?)
            },
        )
    }
}

//! The arguments that say which graph a command works on.

use std::ffi::OsString;

use opdock_graph::MetaGraph;
use opdock_host::fs::FsPath;
use opdock_host::{Host, Result};

#[derive(clap::Args)]
pub(super) struct Source {
    /// A binary GraphDef, or the folder of a SavedModel, on any scheme
    file: OsString,

    /// Use this signature of a SavedModel [default for run: serving_default, or else the only one]
    #[arg(long, value_name = "NAME")]
    pub(super) signature: Option<String>,

    /// Take the SavedModel's graph that has exactly these tags [default: the only one, or else serve]
    #[arg(long, value_name = "TAG,...", value_delimiter = ',')]
    tags: Option<Vec<String>>,
}

impl Source {
    pub(super) fn uri(&self) -> &FsPath {
        FsPath::new(self.file.as_encoded_bytes())
    }

    /// The graph of a SavedModel, or nothing for a `GraphDef`.
    pub(super) fn meta_graph(&self, host: &Host) -> Result<Option<MetaGraph>> {
        if self.signature.is_none() && self.tags.is_none() && !MetaGraph::is_at(host.files(), self.uri()) {
            return Ok(None);
        }
        let tags: Option<Vec<_>> =
            self.tags.as_ref().map(|tags| tags.iter().map(|tag| tag.trim()).filter(|tag| !tag.is_empty()).collect());
        MetaGraph::read(host.files(), self.uri(), tags.as_deref()).map(Some)
    }
}

//! Graphs and functions as TensorFlow's `GraphDef` and `FunctionDef`.

mod export;
mod function;
mod import;
mod names;
mod nodes;
mod raise;
mod survey;

use opdock_host::fs::FsPath;
use opdock_host::{Host, Result};

pub(crate) use self::function::instantiate;
pub use self::import::ImportOptions;
pub(crate) use self::survey::is_importable;
use crate::Graph;
use crate::proto::GraphDef;

/// The version of the format in TensorFlow 2.22.
const VERSION: i32 = 2474;
/// The annotation in which TensorFlow keeps the shapes of a node's outputs, or that of a function's input.
const OUTPUT_SHAPES: &str = "_output_shapes";

impl Graph {
    /// Reads a binary `GraphDef` from a file on any scheme.
    pub fn load(host: &Host, uri: impl AsRef<FsPath>) -> Result<Graph> {
        Graph::from_def(host, &GraphDef::read(host.files(), &uri)?)
            .map_err(|error| error.context(uri.as_ref().without_secrets()))
    }

    /// Writes it as a binary `GraphDef`. If that fails, the file stays as it was.
    pub fn save(&self, uri: impl AsRef<FsPath>) -> Result<()> {
        self.host().files().write(uri, self.to_def()?.to_bytes()?)
    }
}

//! Graphs, and the way from and to their bytes.

use std::io::Read;

use opdock_host::fs::{Files, FsPath, identify};
use opdock_host::{Error, Result};
use opdock_plugin_api::ensure;
use prost::Message;
use prost::bytes::Bytes;

use crate::wire::{Field, fields};
use crate::{AttrEntry, EXPORT_FROM_KERAS, FunctionDef, FunctionDefLibrary, is_keras};

/// A graph.
#[derive(Clone, PartialEq, Message)]
pub struct GraphDef {
    /// Its nodes, in any order.
    #[prost(message, repeated, tag = "1")]
    pub node: Vec<NodeDef>,
    /// The functions that it can call.
    #[prost(message, required, tag = "2")]
    pub library: FunctionDefLibrary,
    /// Who wrote it, and who can read it.
    #[prost(message, required, tag = "4")]
    pub versions: VersionDef,
}

/// A node.
#[derive(Clone, PartialEq, Message)]
pub struct NodeDef {
    /// Its name.
    #[prost(string, tag = "1")]
    pub name: String,
    /// The name of its op or function.
    #[prost(string, tag = "2")]
    pub op: String,
    /// Its inputs as `node` or `node:index`, and then its control inputs as `^node`.
    #[prost(string, repeated, tag = "3")]
    pub input: Vec<String>,
    /// The device that is requested for it.
    #[prost(string, tag = "4")]
    pub device: String,
    /// Its attributes.
    #[prost(message, repeated, tag = "5")]
    pub attr: Vec<AttrEntry>,
}

impl NodeDef {
    /// The names that may stand for functions: that of its op, and those in its attrs.
    pub fn callees(&self) -> impl Iterator<Item = &str> {
        let in_attrs = self.attr.iter().flat_map(|attr| attr.value.functions());
        [self.op.as_str()].into_iter().chain(in_attrs.map(|function| function.name.as_str()))
    }
}

/// The node in an input such as `node`, `^node`, `node:1` or `node:output:1`.
pub fn node_name(input: &str) -> &str {
    let input = input.strip_prefix('^').unwrap_or(input);
    input.split_once(':').map_or(input, |parts| parts.0)
}

/// Versions of the format.
#[derive(Clone, PartialEq, Message)]
pub struct VersionDef {
    /// That of the writer.
    #[prost(int32, tag = "1")]
    pub producer: i32,
    /// The least that a reader has to have.
    #[prost(int32, tag = "2")]
    pub min_consumer: i32,
}

impl GraphDef {
    /// The most bytes in a protobuf.
    pub const MAX_BYTES: usize = i32::MAX as usize;
    /// The most nodes that [`from_bytes`](Self::from_bytes) takes.
    pub const MAX_NODES: usize = 1 << 24;

    /// Reads a file in the binary format, on any scheme.
    pub fn read(files: &Files, uri: impl AsRef<FsPath>) -> Result<GraphDef> {
        let reader = files.open_reader(&uri)?;
        let read = || {
            GraphDef::check_size(reader.size()?.unwrap_or(0))?;
            let mut bytes = Vec::new();
            reader.take(GraphDef::MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
            GraphDef::from_bytes(bytes)
        };
        read().map_err(|error| error.context(uri.as_ref().without_secrets()))
    }

    /// Decodes the binary format. Tensors in the result share `bytes`. An error says where the damage is.
    pub fn from_bytes(bytes: impl Into<Bytes>) -> Result<GraphDef> {
        let bytes = bytes.into();
        GraphDef::check_size(bytes.len() as u64)?;
        // The version of its schema, and then a MetaGraphDef.
        if bytes.starts_with(b"\x08\x01\x12") {
            return Err(Error::invalid_argument("this is a SavedModel, and not a GraphDef; load its folder as one"));
        }
        ensure!(!is_keras(&bytes), "{EXPORT_FROM_KERAS}");
        GraphDef::check_node_count(&bytes)?;
        GraphDef::decode(bytes.clone()).map_err(|error| {
            Error::invalid_argument(match locate_damage(&bytes) {
                _ if let Some(kind) = identify(&bytes) => {
                    format!("this is not a GraphDef in the binary format: it is {kind}")
                }
                Some((place, true)) => format!("the GraphDef is cut short {place}"),
                Some((place, false)) => format!("the GraphDef is damaged {place}: {error}"),
                None => format!("this is not a GraphDef in the binary format: {error}"),
            })
        })
    }

    pub(crate) fn check_node_count(bytes: &[u8]) -> Result<()> {
        if fields(bytes).filter(|field| field.tag == 1).nth(GraphDef::MAX_NODES).is_some() {
            return Err(Error::resource_exhausted(format!("the GraphDef has more than {} nodes", GraphDef::MAX_NODES)));
        }
        Ok(())
    }

    fn check_size(bytes: u64) -> Result<()> {
        if bytes <= GraphDef::MAX_BYTES as u64 {
            return Ok(());
        }
        Err(Error::resource_exhausted(format!("a GraphDef has less than 2 GiB, but this has {bytes} bytes")))
    }

    /// Encodes it, unless it is too large for anybody to decode.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        GraphDef::check_size(self.encoded_len() as u64).map_err(|error| {
            let largest = self.all_nodes().max_by_key(|node| node.encoded_len()).map_or("", |node| &node.name);
            Error::new(error.code(), format!("{error}; its largest node is '{largest}'"))
        })?;
        Ok(self.encode_to_vec())
    }

    /// Its own nodes, and then those of its functions.
    pub fn all_nodes(&self) -> impl Iterator<Item = &NodeDef> {
        self.node.iter().chain(self.library.function.iter().flat_map(|function| &function.node_def))
    }
}

/// Where the first thing that does not decode is, and whether the bytes end in it.
fn locate_damage(bytes: &[u8]) -> Option<(String, bool)> {
    fn is_damaged<M: Message + Default>(field: &Field) -> bool {
        field.is_cut || M::decode(field.contents).is_err()
    }
    let name =
        |field: &Field| Some(field.first()?.contents).and_then(|name| str::from_utf8(name).ok()).map(str::to_owned);
    let mut place = None;
    for field in fields(bytes) {
        let here = match field.tag {
            1 if is_damaged::<NodeDef>(&field) => {
                let name = field.first().filter(|name| !name.is_cut).and_then(|_| name(&field));
                name.map(|name| format!("in node '{name}'")).or(place)
            }
            1 => {
                place = name(&field).map(|name| format!("after node '{name}'"));
                continue;
            }
            2 if is_damaged::<FunctionDefLibrary>(&field) => {
                let function = fields(field.contents).filter(|field| field.tag == 1).find(is_damaged::<FunctionDef>);
                let name = function.and_then(|function| name(&function.first()?));
                Some(name.map_or("in its library".into(), |name| format!("in function '{name}'")))
            }
            _ if field.is_cut => place,
            _ => continue,
        };
        return Some((here?, field.is_cut));
    }
    Some((place?, false))
}

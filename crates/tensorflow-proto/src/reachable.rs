//! Decodes a graph without the functions that nothing calls. They are most of what Keras 2 saves.

use std::collections::HashMap;

use opdock_host::{Error, Result};
use prost::bytes::Bytes;
use prost::{DecodeError, Message};

use crate::wire::fields;
use crate::{FunctionDef, FunctionDefLibrary, GraphDef, NodeDef, VersionDef};

/// A `GraphDef` whose functions are still bytes.
#[derive(Message)]
struct LazyGraph {
    #[prost(message, repeated, tag = "1")]
    node: Vec<NodeDef>,
    #[prost(message, required, tag = "2")]
    library: LazyLibrary,
    #[prost(message, required, tag = "4")]
    versions: VersionDef,
}

#[derive(Message)]
struct LazyLibrary {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    function: Vec<Bytes>,
}

impl GraphDef {
    /// Like [`from_bytes`](Self::from_bytes), but it skips the functions that no node reaches, such as gradients.
    pub fn reachable_from_bytes(bytes: Bytes) -> Result<GraphDef> {
        GraphDef::check_node_count(&bytes)?;
        // Decoding all of it finds the place of the damage.
        decode(bytes.clone()).map_err(|error| {
            GraphDef::from_bytes(bytes).err().unwrap_or_else(|| Error::invalid_argument(error.to_string()))
        })
    }
}

fn decode(bytes: Bytes) -> Result<GraphDef, DecodeError> {
    let LazyGraph { node, library, versions } = LazyGraph::decode(bytes)?;
    let mut unseen: HashMap<&[u8], Vec<&Bytes>> = HashMap::new();
    for function in &library.function {
        let name = fields(function).find(|field| field.tag == 1).and_then(|signature| signature.first());
        unseen.entry(name.map_or(&[], |name| name.contents)).or_default().push(function);
    }
    let mut callees_of = |nodes: &[NodeDef]| -> Vec<&Bytes> {
        nodes.iter().flat_map(NodeDef::callees).filter_map(|name| unseen.remove(name.as_bytes())).flatten().collect()
    };
    let (mut pending, mut function) = (callees_of(&node), Vec::new());
    while let Some(encoded) = pending.pop() {
        let decoded = FunctionDef::decode(encoded.clone())?;
        pending.extend(callees_of(&decoded.node_def));
        function.push(decoded);
    }
    Ok(GraphDef { node, library: FunctionDefLibrary { function, gradient: Vec::new() }, versions })
}

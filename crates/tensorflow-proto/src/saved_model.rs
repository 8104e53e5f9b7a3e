//! The messages in `saved_model.pb`.

use prost::Message;
use prost::bytes::Bytes;

use crate::TensorShapeProto;

/// The whole file.
#[derive(Clone, PartialEq, Message)]
pub struct SavedModel {
    /// It has always been 1.
    #[prost(int64, tag = "1")]
    pub saved_model_schema_version: i64,
    /// Each is an encoded [`MetaGraphDef`].
    #[prost(bytes = "bytes", repeated, tag = "2")]
    pub meta_graphs: Vec<Bytes>,
}

/// A graph, and what it takes to use it.
#[derive(Clone, PartialEq, Message)]
pub struct MetaGraphDef {
    /// What tells it from the others in the file.
    #[prost(message, required, tag = "1")]
    pub meta_info_def: MetaInfoDef,
    /// An encoded [`GraphDef`](crate::GraphDef).
    #[prost(bytes = "bytes", tag = "2")]
    pub graph_def: Bytes,
    /// How its variables are restored. A graph without any may have none.
    #[prost(message, optional, tag = "3")]
    pub saver_def: Option<SaverDef>,
    /// Named lists, in which TensorFlow 1 keeps the assets and the init op.
    #[prost(message, repeated, tag = "4")]
    pub collection_def: Vec<CollectionEntry>,
    /// The ways to call it.
    #[prost(message, repeated, tag = "5")]
    pub signature_def: Vec<SignatureEntry>,
    /// The files that it reads.
    #[prost(message, repeated, tag = "6")]
    pub asset_file_def: Vec<AssetFileDef>,
}

/// Facts about a [`MetaGraphDef`].
#[derive(Clone, PartialEq, Message)]
pub struct MetaInfoDef {
    /// What it is for, such as `serve`.
    #[prost(string, repeated, tag = "4")]
    pub tags: Vec<String>,
}

/// The nodes that restore a graph's variables.
#[derive(Clone, PartialEq, Message)]
pub struct SaverDef {
    /// The tensor that is fed the prefix of the checkpoint's files.
    #[prost(string, tag = "1")]
    pub filename_tensor_name: String,
    /// The node to run.
    #[prost(string, tag = "3")]
    pub restore_op_name: String,
}

/// A collection with its name.
#[derive(Clone, PartialEq, Message)]
pub struct CollectionEntry {
    /// The name.
    #[prost(string, tag = "1")]
    pub key: String,
    /// The collection.
    #[prost(message, required, tag = "2")]
    pub value: CollectionDef,
}

/// A list, whose items are all in one of the fields.
#[derive(Clone, PartialEq, Message)]
pub struct CollectionDef {
    /// Nodes or tensors.
    #[prost(message, optional, tag = "1")]
    pub node_list: Option<NodeList>,
    /// Messages.
    #[prost(message, optional, tag = "5")]
    pub any_list: Option<AnyList>,
}

/// Nodes or tensors.
#[derive(Clone, PartialEq, Message)]
pub struct NodeList {
    /// Their names.
    #[prost(string, repeated, tag = "1")]
    pub value: Vec<String>,
}

/// Messages of any type.
#[derive(Clone, PartialEq, Message)]
pub struct AnyList {
    /// The messages.
    #[prost(message, repeated, tag = "1")]
    pub value: Vec<Any>,
}

/// A message of any type.
#[derive(Clone, PartialEq, Message)]
pub struct Any {
    /// Its bytes.
    #[prost(bytes = "bytes", tag = "2")]
    pub value: Bytes,
}

/// A signature with its name.
#[derive(Clone, PartialEq, Message)]
pub struct SignatureEntry {
    /// The name, such as `serving_default`.
    #[prost(string, tag = "1")]
    pub key: String,
    /// The signature.
    #[prost(message, required, tag = "2")]
    pub value: SignatureDef,
}

/// Names for the tensors that one use of a graph feeds and fetches.
#[derive(Clone, PartialEq, Message)]
pub struct SignatureDef {
    /// What is fed.
    #[prost(message, repeated, tag = "1")]
    pub inputs: Vec<TensorInfoEntry>,
    /// What is fetched.
    #[prost(message, repeated, tag = "2")]
    pub outputs: Vec<TensorInfoEntry>,
}

/// An input or an output with its name.
#[derive(Clone, PartialEq, Message)]
pub struct TensorInfoEntry {
    /// The name in the signature.
    #[prost(string, tag = "1")]
    pub key: String,
    /// What it stands for.
    #[prost(message, required, tag = "2")]
    pub value: TensorInfo,
}

/// A tensor of a graph, or a value that consists of several.
#[derive(Clone, PartialEq, Message)]
pub struct TensorInfo {
    /// As `node:0`. It is empty for a value of several tensors.
    #[prost(string, tag = "1")]
    pub name: String,
    /// The number of its type.
    #[prost(int32, tag = "2")]
    pub dtype: i32,
    /// Its shape.
    #[prost(message, optional, tag = "3")]
    pub tensor_shape: Option<TensorShapeProto>,
    /// The tensors of a sparse one.
    #[prost(message, optional, tag = "4")]
    pub coo_sparse: Option<CooSparse>,
    /// The tensors of any other value, such as a ragged one.
    #[prost(message, optional, tag = "5")]
    pub composite_tensor: Option<CompositeTensor>,
}

/// The three tensors of a sparse one.
#[derive(Clone, PartialEq, Message)]
pub struct CooSparse {
    /// The elements that are stored.
    #[prost(string, tag = "1")]
    pub values_tensor_name: String,
    /// Where they are.
    #[prost(string, tag = "2")]
    pub indices_tensor_name: String,
    /// The shape of the whole.
    #[prost(string, tag = "3")]
    pub dense_shape_tensor_name: String,
}

/// A value that consists of several tensors.
#[derive(Clone, PartialEq, Message)]
pub struct CompositeTensor {
    /// The tensors.
    #[prost(message, repeated, tag = "2")]
    pub components: Vec<TensorInfo>,
}

/// A file in the folder `assets`.
#[derive(Clone, PartialEq, Message)]
pub struct AssetFileDef {
    /// The tensor that is to hold its path.
    #[prost(message, required, tag = "1")]
    pub tensor_info: TensorInfo,
    /// Its name in that folder.
    #[prost(string, tag = "2")]
    pub filename: String,
}

impl TensorInfoEntry {
    /// Each tensor in it, with a name for the signature: `x` itself, `x.values` and the like if it is sparse, and
    /// otherwise `x.0`, `x.1` and so on.
    pub fn flattened(&self) -> Vec<(String, TensorInfo)> {
        const INT64: i32 = 9;
        let part = |suffix: &str, name: &String, dtype| {
            (format!("{}.{suffix}", self.key), TensorInfo { name: name.clone(), dtype, ..TensorInfo::default() })
        };
        match (&self.value.coo_sparse, &self.value.composite_tensor) {
            (Some(sparse), _) => vec![
                part("indices", &sparse.indices_tensor_name, INT64),
                part("values", &sparse.values_tensor_name, self.value.dtype),
                part("dense_shape", &sparse.dense_shape_tensor_name, INT64),
            ],
            (_, Some(composite)) => {
                let numbered = composite.components.iter().enumerate();
                numbered.map(|(index, info)| (format!("{}.{index}", self.key), info.clone())).collect()
            }
            _ => vec![(self.key.clone(), self.value.clone())],
        }
    }
}

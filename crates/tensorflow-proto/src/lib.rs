//! The protobuf messages of TensorFlow that opdock reads and writes, and their conversions to the host's types.
//!
//! Each message has TensorFlow's name and the fields that matter here. Decoding skips the others. A map is a list of
//! entries, which is the same on the wire and takes far less memory.
//!
//! ```
//! use opdock_host::Tensor;
//! use opdock_tensorflow_proto::{Message, TensorProto};
//!
//! let tensor = Tensor::from_slice(&[2], &[1.5_f32, 2.5])?;
//! let bytes = TensorProto::from_tensor(&tensor)?.encode_to_vec();
//! assert_eq!(TensorProto::decode(&bytes[..]).unwrap().to_tensor()?, tensor);
//! # Ok::<(), opdock_host::Error>(())
//! ```

#![warn(unreachable_pub)]
#![forbid(unsafe_code)]

mod attr;
pub mod cluster;
mod config;
mod data_type;
#[doc(hidden)]
pub mod filesystem;
mod floats;
mod function;
mod graph;
mod keras;
mod op;
mod reachable;
mod saved_model;
#[doc(hidden)]
pub mod service;
mod shape;
mod tensor;
mod wire;

pub use prost::Message;
pub use prost::bytes::Bytes;

pub use crate::attr::{AttrEntry, AttrValue, ListValue, NameAttrList, Value};
pub use crate::config::{ConfigProto, DeviceCount, DeviceStepStats, NodeExecStats, RunMetadata, RunOptions, StepStats};
pub use crate::data_type::{dtype_from_number, dtype_number};
pub use crate::floats::{exact_name, merge_exact, narrow, read_attr, widen};
pub use crate::function::{ArgAttrEntry, ArgAttrs, FunctionDef, FunctionDefLibrary, GradientDef, NameEntry};
pub use crate::graph::{GraphDef, NodeDef, VersionDef, node_name};
#[doc(hidden)]
pub use crate::keras::{EXPORT_FROM_KERAS, is_keras};
pub use crate::op::{ArgDef, AttrDef, KernelDef, KernelList, OpDef, OpList};
pub use crate::saved_model::{
    Any, AnyList, AssetFileDef, CollectionDef, CollectionEntry, CompositeTensor, CooSparse, MetaGraphDef, MetaInfoDef,
    NodeList, SavedModel, SaverDef, SignatureDef, SignatureEntry, TensorInfo, TensorInfoEntry,
};
pub use crate::shape::{Dim, TensorShapeProto};
pub use crate::tensor::TensorProto;

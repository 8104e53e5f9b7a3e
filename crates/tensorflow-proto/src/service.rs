//! What a client and a worker say to each other: `tensorflow.eager.EagerService`, and one call of
//! `tensorflow.WorkerService`.

use prost::{Message, Oneof};

use crate::cluster::{DeviceAttributes, ServerDef};
use crate::{AttrEntry, FunctionDef, TensorProto, TensorShapeProto};

/// Makes the context that holds a client's tensors and functions.
#[derive(Clone, PartialEq, Message)]
pub struct CreateContextRequest {
    /// The cluster, and the worker's place in it.
    #[prost(message, required, tag = "1")]
    pub server_def: ServerDef,
    /// How long the context outlives the last call for it.
    #[prost(int64, tag = "3")]
    pub keep_alive_secs: i64,
    /// The devices that the worker is to know of.
    #[prost(message, repeated, tag = "6")]
    pub cluster_device_attributes: Vec<DeviceAttributes>,
    /// The client's choice, and the same on all its workers.
    #[prost(fixed64, tag = "7")]
    pub context_id: u64,
    /// How often the cluster has been updated.
    #[prost(fixed64, tag = "8")]
    pub context_view_id: u64,
}

/// The answer to a [`CreateContextRequest`].
#[derive(Clone, PartialEq, Message)]
pub struct CreateContextResponse {
    /// The worker's own devices.
    #[prost(message, repeated, tag = "2")]
    pub device_attributes: Vec<DeviceAttributes>,
}

/// Tells a context that the cluster has changed.
#[derive(Clone, PartialEq, Message)]
pub struct UpdateContextRequest {
    /// The cluster, and the worker's place in it.
    #[prost(message, required, tag = "1")]
    pub server_def: ServerDef,
    /// If there are none, only the view is counted up.
    #[prost(message, repeated, tag = "2")]
    pub cluster_device_attributes: Vec<DeviceAttributes>,
    /// The context.
    #[prost(fixed64, tag = "3")]
    pub context_id: u64,
    /// One more than before.
    #[prost(fixed64, tag = "4")]
    pub context_view_id: u64,
}

/// Asks whether a context is there, and keeps it from expiring.
#[derive(Clone, PartialEq, Message)]
pub struct KeepAliveRequest {
    /// The context.
    #[prost(fixed64, tag = "1")]
    pub context_id: u64,
}

/// The answer to a [`KeepAliveRequest`].
#[derive(Clone, PartialEq, Message)]
pub struct KeepAliveResponse {
    /// The last update that the context has seen.
    #[prost(fixed64, tag = "1")]
    pub context_view_id: u64,
}

/// Frees a context and all that it holds.
#[derive(Clone, PartialEq, Message)]
pub struct CloseContextRequest {
    /// The context.
    #[prost(fixed64, tag = "1")]
    pub context_id: u64,
    /// A context that has seen a later update stays.
    #[prost(fixed64, tag = "2")]
    pub context_view_id: u64,
}

/// Work for a context. The worker does the items in order, and stops at the first that fails.
#[derive(Clone, PartialEq, Message)]
pub struct EnqueueRequest {
    /// The context.
    #[prost(fixed64, tag = "1")]
    pub context_id: u64,
    /// The items.
    #[prost(message, repeated, tag = "3")]
    pub queue: Vec<QueueItem>,
}

/// One piece of work.
#[derive(Clone, PartialEq, Message)]
pub struct QueueItem {
    /// What it is.
    #[prost(oneof = "Item", tags = "1, 2, 3, 4, 6, 8")]
    pub item: Option<Item>,
}

/// The kinds of [`QueueItem`].
#[derive(Clone, PartialEq, Oneof)]
pub enum Item {
    /// Frees a tensor.
    #[prost(message, tag = "1")]
    HandleToDecref(RemoteTensorHandle),
    /// Runs an op or a function.
    #[prost(message, tag = "2")]
    Operation(Operation),
    /// Stores tensors.
    #[prost(message, tag = "3")]
    SendTensor(SendTensorOp),
    /// Stores a function.
    #[prost(message, tag = "4")]
    RegisterFunction(Box<RegisterFunctionOp>),
    /// Waits for the items before it.
    #[prost(message, tag = "6")]
    SyncRemoteExecutorForStream(()),
    /// Frees a function.
    #[prost(message, tag = "8")]
    RemoveFunction(RemoveFunctionOp),
}

/// A tensor on a worker.
#[derive(Clone, PartialEq, Message)]
pub struct RemoteTensorHandle {
    /// The item that made it.
    #[prost(int64, tag = "1")]
    pub op_id: i64,
    /// Which of that item's outputs it is.
    #[prost(int32, tag = "2")]
    pub output_num: i32,
    /// Its device, by which a worker tells its own tensors from those of others.
    #[prost(string, tag = "3")]
    pub device: String,
}

/// A call of an op or a function.
#[derive(Clone, PartialEq, Message)]
pub struct Operation {
    /// The id under which the outputs are kept, or [`Operation::IN_REPLY`].
    #[prost(int64, tag = "1")]
    pub id: i64,
    /// The op or the function.
    #[prost(string, tag = "2")]
    pub name: String,
    /// All its attributes, since the worker infers none.
    #[prost(message, repeated, tag = "5")]
    pub attrs: Vec<AttrEntry>,
    /// Where it runs.
    #[prost(string, tag = "6")]
    pub device: String,
    /// Its inputs.
    #[prost(message, repeated, tag = "10")]
    pub op_inputs: Vec<OperationInput>,
}

impl Operation {
    /// The id that has the outputs sent back and not kept.
    pub const IN_REPLY: i64 = -1;
}

/// An input of an [`Operation`].
#[derive(Clone, PartialEq, Message)]
pub struct OperationInput {
    /// The tensor.
    #[prost(message, required, tag = "1")]
    pub remote_handle: RemoteTensorHandle,
}

/// Tensors for a worker to keep.
#[derive(Clone, PartialEq, Message)]
pub struct SendTensorOp {
    /// The id under which they are kept.
    #[prost(int64, tag = "1")]
    pub op_id: i64,
    /// The tensors.
    #[prost(message, repeated, tag = "2")]
    pub tensors: Vec<TensorProto>,
    /// Where they go.
    #[prost(string, tag = "3")]
    pub device_name: String,
}

/// A function for a worker to keep.
#[derive(Clone, PartialEq, Message)]
pub struct RegisterFunctionOp {
    /// The function.
    #[prost(message, required, tag = "1")]
    pub function_def: FunctionDef,
}

/// A function for a worker to forget.
#[derive(Clone, PartialEq, Message)]
pub struct RemoveFunctionOp {
    /// Its name.
    #[prost(string, tag = "1")]
    pub function_name: String,
}

/// The answer to an [`EnqueueRequest`] of which no item failed.
#[derive(Clone, PartialEq, Message)]
pub struct EnqueueResponse {
    /// One for each item.
    #[prost(message, repeated, tag = "1")]
    pub queue_response: Vec<QueueResponse>,
}

/// What an item gave.
#[derive(Clone, PartialEq, Message)]
pub struct QueueResponse {
    /// The shape of each output of an operation that keeps them.
    #[prost(message, repeated, tag = "1")]
    pub shape: Vec<TensorShapeProto>,
    /// Each output of one that does not.
    #[prost(message, repeated, tag = "2")]
    pub tensor: Vec<TensorProto>,
}

/// Takes a tensor that a `_Send` op has put out.
#[derive(Clone, PartialEq, Message)]
pub struct RecvTensorRequest {
    /// For an eager op, the id of its context.
    #[prost(int64, tag = "1")]
    pub step_id: i64,
    /// `SENDER;INCARNATION;RECEIVER;NAME;0:0`, with the incarnation in hexadecimal.
    #[prost(string, tag = "2")]
    pub rendezvous_key: String,
}

/// The answer to a [`RecvTensorRequest`].
#[derive(Clone, PartialEq, Message)]
pub struct RecvTensorResponse {
    /// The tensor.
    #[prost(message, required, tag = "1")]
    pub tensor: TensorProto,
}

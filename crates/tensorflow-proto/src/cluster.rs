//! Clusters, their tasks and their devices.

use prost::Message;
use prost::bytes::Bytes;

/// A cluster, and the place in it of one task.
#[derive(Clone, PartialEq, Message)]
pub struct ServerDef {
    /// All the tasks.
    #[prost(message, required, tag = "1")]
    pub cluster: ClusterDef,
    /// The job of this task.
    #[prost(string, tag = "2")]
    pub job_name: String,
    /// The number of this task in its job.
    #[prost(int32, tag = "3")]
    pub task_index: i32,
    /// An encoded `ConfigProto`.
    #[prost(bytes = "bytes", tag = "4")]
    pub default_session_config: Bytes,
    /// `grpc`.
    #[prost(string, tag = "5")]
    pub protocol: String,
}

/// The jobs of a cluster.
#[derive(Clone, PartialEq, Message)]
pub struct ClusterDef {
    /// In no order.
    #[prost(message, repeated, tag = "1")]
    pub job: Vec<JobDef>,
}

/// Tasks that share a name.
#[derive(Clone, PartialEq, Message)]
pub struct JobDef {
    /// The name.
    #[prost(string, tag = "1")]
    pub name: String,
    /// Their numbers may have gaps.
    #[prost(message, repeated, tag = "2")]
    pub tasks: Vec<TaskEntry>,
}

/// A task's address.
#[derive(Clone, PartialEq, Message)]
pub struct TaskEntry {
    /// Its number.
    #[prost(int32, tag = "1")]
    pub key: i32,
    /// `HOST:PORT`.
    #[prost(string, tag = "2")]
    pub value: String,
}

/// The part of a `ConfigProto` that keeps clients apart. Appended to an encoded one, it overrides that part.
#[derive(Clone, PartialEq, Message)]
pub struct SessionIsolation {
    /// Whether a client has resources of its own, and devices that go by the names that it gives them.
    #[prost(bool, tag = "15")]
    pub isolate_session_state: bool,
}

/// A device.
#[derive(Clone, PartialEq, Message)]
pub struct DeviceAttributes {
    /// Its whole name.
    #[prost(string, tag = "1")]
    pub name: String,
    /// Such as `CPU`.
    #[prost(string, tag = "2")]
    pub device_type: String,
    /// Differs each time that its task is started.
    #[prost(fixed64, tag = "6")]
    pub incarnation: u64,
}

/// The payload of a status that says which task has failed.
#[derive(Clone, PartialEq, Message)]
pub struct CoordinationServiceError {
    /// The task.
    #[prost(message, required, tag = "4")]
    pub source_task: CoordinatedTask,
}

impl CoordinationServiceError {
    /// The key of the payload.
    pub const KEY: &str = "type.googleapis.com/tensorflow.CoordinationServiceError";
}

/// A task.
#[derive(Clone, PartialEq, Message)]
pub struct CoordinatedTask {
    /// Its job.
    #[prost(string, tag = "1")]
    pub job_name: String,
    /// Its number.
    #[prost(int32, tag = "2")]
    pub task_id: i32,
}

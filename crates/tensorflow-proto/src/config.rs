//! The settings of sessions, eager contexts and runs, and what a run reports.

use prost::Message;

use crate::GraphDef;

/// The settings of a session or of an eager context.
#[derive(Clone, PartialEq, Message)]
pub struct ConfigProto {
    /// How many devices of each type there are.
    #[prost(message, repeated, tag = "1")]
    pub device_count: Vec<DeviceCount>,
    /// Whether an op may run elsewhere if the device that it asks for does not exist.
    #[prost(bool, tag = "7")]
    pub allow_soft_placement: bool,
    /// The time limit of a run that sets none, if it is above 0.
    #[prost(int64, tag = "11")]
    pub operation_timeout_in_ms: i64,
}

impl ConfigProto {
    /// How many CPU devices it asks for, which may be nonsense. The default is one.
    pub fn cpu_count(&self) -> i32 {
        self.device_count.iter().rfind(|entry| entry.key == "CPU").map_or(1, |entry| entry.value)
    }
}

/// The number of devices of one type.
#[derive(Clone, PartialEq, Message)]
pub struct DeviceCount {
    /// The type, such as `CPU`.
    #[prost(string, tag = "1")]
    pub key: String,
    /// The number.
    #[prost(int32, tag = "2")]
    pub value: i32,
}

/// The settings of one run.
#[derive(Clone, PartialEq, Message)]
pub struct RunOptions {
    /// Anything but 0 asks for [`RunMetadata::step_stats`].
    #[prost(int32, tag = "1")]
    pub trace_level: i32,
    /// The time limit, if it is above 0.
    #[prost(int64, tag = "2")]
    pub timeout_in_ms: i64,
    /// Asks for [`RunMetadata::partition_graphs`].
    #[prost(bool, tag = "5")]
    pub output_partition_graphs: bool,
}

/// What a run reports besides its results.
#[derive(Clone, PartialEq, Message)]
pub struct RunMetadata {
    /// When each node ran.
    #[prost(message, optional, tag = "1")]
    pub step_stats: Option<StepStats>,
    /// The graph that each device was given.
    #[prost(message, repeated, tag = "3")]
    pub partition_graphs: Vec<GraphDef>,
}

/// When the nodes of a run ran.
#[derive(Clone, PartialEq, Message)]
pub struct StepStats {
    /// For each device.
    #[prost(message, repeated, tag = "1")]
    pub dev_stats: Vec<DeviceStepStats>,
}

/// When the nodes on one device ran.
#[derive(Clone, PartialEq, Message)]
pub struct DeviceStepStats {
    /// The device's name.
    #[prost(string, tag = "1")]
    pub device: String,
    /// For each node.
    #[prost(message, repeated, tag = "2")]
    pub node_stats: Vec<NodeExecStats>,
}

/// When a node ran.
#[derive(Clone, PartialEq, Message)]
pub struct NodeExecStats {
    /// The node's name.
    #[prost(string, tag = "1")]
    pub node_name: String,
    /// Its start, since 1970.
    #[prost(int64, tag = "2")]
    pub all_start_micros: i64,
    /// The end of its kernel, since its start.
    #[prost(int64, tag = "4")]
    pub op_end_rel_micros: i64,
    /// Its end, since its start.
    #[prost(int64, tag = "5")]
    pub all_end_rel_micros: i64,
    /// As `name = Op(input, input)`.
    #[prost(string, tag = "8")]
    pub timeline_label: String,
    /// Its start, since 1970.
    #[prost(int64, tag = "13")]
    pub all_start_nanos: i64,
    /// The end of its kernel, since its start.
    #[prost(int64, tag = "15")]
    pub op_end_rel_nanos: i64,
    /// Its end, since its start.
    #[prost(int64, tag = "16")]
    pub all_end_rel_nanos: i64,
}

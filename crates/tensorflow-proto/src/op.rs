//! The declarations of ops and of kernels.

use opdock_host::schema::{ArgSchema, ArgType, AttrSchema};
use opdock_host::{AttrValue as HostValue, KernelInfo, OpSchema, Result};
use prost::Message;

use crate::{AttrEntry, AttrValue, dtype_number};

/// Ops.
#[derive(Clone, PartialEq, Message)]
pub struct OpList {
    /// The ops.
    #[prost(message, repeated, tag = "1")]
    pub op: Vec<OpDef>,
}

/// The signature of an op or of a function.
#[derive(Clone, PartialEq, Message)]
pub struct OpDef {
    /// Its name.
    #[prost(string, tag = "1")]
    pub name: String,
    /// Its inputs.
    #[prost(message, repeated, tag = "2")]
    pub input_arg: Vec<ArgDef>,
    /// Its outputs.
    #[prost(message, repeated, tag = "3")]
    pub output_arg: Vec<ArgDef>,
    /// Its attributes.
    #[prost(message, repeated, tag = "4")]
    pub attr: Vec<AttrDef>,
    /// What it does.
    #[prost(string, tag = "6")]
    pub description: String,
    /// Whether it has effects or changing results.
    #[prost(bool, tag = "17")]
    pub is_stateful: bool,
    /// The names of a function's control outputs.
    #[prost(string, repeated, tag = "20")]
    pub control_output: Vec<String>,
}

/// An input or an output.
#[derive(Clone, PartialEq, Message)]
pub struct ArgDef {
    /// Its name.
    #[prost(string, tag = "1")]
    pub name: String,
    /// The number of its type, or 0 if an attribute has that.
    #[prost(int32, tag = "3")]
    pub r#type: i32,
    /// The attribute that has its type.
    #[prost(string, tag = "4")]
    pub type_attr: String,
    /// The attribute that has the number of its tensors.
    #[prost(string, tag = "5")]
    pub number_attr: String,
    /// The attribute that has the type of each of its tensors.
    #[prost(string, tag = "6")]
    pub type_list_attr: String,
}

/// The declaration of an attribute.
#[derive(Clone, PartialEq, Message)]
pub struct AttrDef {
    /// Its name.
    #[prost(string, tag = "1")]
    pub name: String,
    /// Its kind, such as `list(int)`.
    #[prost(string, tag = "2")]
    pub r#type: String,
    /// Its value unless one is given.
    #[prost(message, optional, tag = "3")]
    pub default_value: Option<AttrValue>,
    /// Whether `minimum` counts.
    #[prost(bool, tag = "5")]
    pub has_minimum: bool,
    /// The least value of an int, or the least length of a list.
    #[prost(int64, tag = "6")]
    pub minimum: i64,
    /// A list of the types or strings that it may have.
    #[prost(message, optional, tag = "7")]
    pub allowed_values: Option<AttrValue>,
}

/// Kernels.
#[derive(Clone, PartialEq, Message)]
pub struct KernelList {
    /// The kernels.
    #[prost(message, repeated, tag = "1")]
    pub kernel: Vec<KernelDef>,
}

/// What decides whether a kernel is chosen.
#[derive(Clone, PartialEq, Message)]
pub struct KernelDef {
    /// The op that it implements.
    #[prost(string, tag = "1")]
    pub op: String,
    /// The type of device that it runs on.
    #[prost(string, tag = "2")]
    pub device_type: String,
    /// Type attributes, each with a list of the types that the kernel handles.
    #[prost(message, repeated, tag = "3")]
    pub constraint: Vec<AttrEntry>,
    /// The inputs and outputs that lie in host memory.
    #[prost(string, repeated, tag = "4")]
    pub host_memory_arg: Vec<String>,
    /// What a node has to ask for to get this kernel, unless it is empty.
    #[prost(string, tag = "5")]
    pub label: String,
    /// The highest wins.
    #[prost(int32, tag = "6")]
    pub priority: i32,
}

impl OpDef {
    /// Converts the host's schema of an op. Its `mut` inputs are also its first outputs, and an optional input is a list.
    pub fn new(schema: &OpSchema) -> Result<OpDef> {
        Ok(OpDef {
            name: schema.tensorflow_name(),
            input_arg: schema.inputs.iter().map(|arg| ArgDef::new(arg.name.clone(), arg)).collect::<Result<_>>()?,
            output_arg: schema.results.iter().map(|arg| ArgDef::new(arg.result_name(), arg)).collect::<Result<_>>()?,
            attr: schema.attrs.iter().map(AttrDef::new).collect::<Result<_>>()?,
            description: schema.doc.clone(),
            is_stateful: schema.is_stateful,
            control_output: Vec::new(),
        })
    }
}

impl ArgDef {
    fn new(name: String, arg: &ArgSchema) -> Result<ArgDef> {
        let number_attr = arg.number_attr.clone().unwrap_or_default();
        let untyped = ArgDef { name, number_attr, ..ArgDef::default() };
        Ok(match &arg.dtype {
            ArgType::Fixed(dtype) => ArgDef { r#type: dtype_number(*dtype)?, ..untyped },
            ArgType::Attr(attr) => ArgDef { type_attr: attr.clone(), ..untyped },
            ArgType::ListAttr(attr) => ArgDef { type_list_attr: attr.clone(), ..untyped },
            _ => untyped,
        })
    }
}

impl AttrDef {
    fn new(attr: &AttrSchema) -> Result<AttrDef> {
        let convert = |value: &HostValue| AttrEntry::new(&attr.name, value).map(|entry| entry.value);
        let allowed = (!attr.allowed.is_empty()).then(|| HostValue::List(attr.allowed.clone()));
        Ok(AttrDef {
            name: attr.name.clone(),
            r#type: attr.type_name(),
            // A default that the message cannot hold still applies to a node that leaves the attr out.
            default_value: attr.default.as_ref().and_then(|default| convert(default).ok()),
            has_minimum: attr.minimum.is_some(),
            minimum: attr.minimum.unwrap_or(0),
            allowed_values: allowed.as_ref().map(convert).transpose()?,
        })
    }
}

impl KernelDef {
    /// Converts the host's description of a kernel.
    pub fn new(kernel: &KernelInfo) -> Result<KernelDef> {
        let constraints = kernel.constraints.iter().map(|(name, types)| AttrEntry::new(name, &types.clone().into()));
        Ok(KernelDef {
            op: kernel.op.clone(),
            device_type: kernel.device.to_string(),
            constraint: constraints.collect::<Result<_>>()?,
            host_memory_arg: kernel.host_memory.clone(),
            label: String::new(),
            priority: kernel.priority,
        })
    }
}

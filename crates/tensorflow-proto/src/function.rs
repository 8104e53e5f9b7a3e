//! Functions.

use prost::Message;

use crate::{AttrEntry, NodeDef, OpDef};

/// The functions of a graph.
#[derive(Clone, PartialEq, Message)]
pub struct FunctionDefLibrary {
    /// The functions, in any order.
    #[prost(message, repeated, tag = "1")]
    pub function: Vec<FunctionDef>,
    /// Which is the gradient of which.
    #[prost(message, repeated, tag = "2")]
    pub gradient: Vec<GradientDef>,
}

/// Says that one function is the gradient of another.
#[derive(Clone, PartialEq, Message)]
pub struct GradientDef {
    /// The function that is differentiated.
    #[prost(string, tag = "1")]
    pub function_name: String,
    /// Its gradient.
    #[prost(string, tag = "2")]
    pub gradient_func: String,
}

/// A function. In it, a tensor is the name of an input, or `node:output:index` with the name of the op's output.
#[derive(Clone, PartialEq, Message)]
pub struct FunctionDef {
    /// Its name, inputs and outputs.
    #[prost(message, required, tag = "1")]
    pub signature: OpDef,
    /// Its body, in any order.
    #[prost(message, repeated, tag = "3")]
    pub node_def: Vec<NodeDef>,
    /// The tensor for each output.
    #[prost(message, repeated, tag = "4")]
    pub ret: Vec<NameEntry>,
    /// Annotations.
    #[prost(message, repeated, tag = "5")]
    pub attr: Vec<AttrEntry>,
    /// The node for each control output.
    #[prost(message, repeated, tag = "6")]
    pub control_ret: Vec<NameEntry>,
    /// Annotations of the inputs.
    #[prost(message, repeated, tag = "7")]
    pub arg_attr: Vec<ArgAttrEntry>,
}

impl FunctionDef {
    /// Sorts the entries of its maps, whose order means nothing, so that equal functions compare equal.
    #[must_use]
    pub fn with_sorted_maps(mut self) -> FunctionDef {
        let of_inputs = self.arg_attr.iter_mut().map(|entry| &mut entry.value.attr);
        for attrs in self.node_def.iter_mut().map(|node| &mut node.attr).chain(of_inputs).chain([&mut self.attr]) {
            attrs.sort_by(|a, b| a.key.cmp(&b.key));
        }
        for names in [&mut self.ret, &mut self.control_ret] {
            names.sort_by(|a, b| a.key.cmp(&b.key));
        }
        self.arg_attr.sort_by_key(|entry| entry.key);
        self
    }
}

/// An entry of a map from names to names.
#[derive(Clone, PartialEq, Message)]
pub struct NameEntry {
    /// The name in the signature.
    #[prost(string, tag = "1")]
    pub key: String,
    /// What it stands for in the body.
    #[prost(string, tag = "2")]
    pub value: String,
}

/// The annotations of one input.
#[derive(Clone, PartialEq, Message)]
pub struct ArgAttrEntry {
    /// The index of the input.
    #[prost(uint32, tag = "1")]
    pub key: u32,
    /// Its annotations.
    #[prost(message, required, tag = "2")]
    pub value: ArgAttrs,
}

/// A set of annotations.
#[derive(Clone, PartialEq, Message)]
pub struct ArgAttrs {
    /// The annotations.
    #[prost(message, repeated, tag = "1")]
    pub attr: Vec<AttrEntry>,
}

//! Nodes, and the small values that stand for a node or for one of its outputs.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use opdock_host::schema::Signature;
use opdock_host::{AttrValue, DType, Error, OpSchema, Shape, Tensor, TensorSpec};

use super::Operator;
use crate::{Function, list};

/// Stands for a node. Any other graph refuses it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId {
    pub(super) graph: u32,
    pub(super) index: u32,
}

impl NodeId {
    /// How many nodes the graph had before this one.
    pub fn index(self) -> usize {
        self.index as usize
    }

    /// One of the node's outputs, with lists flattened.
    pub fn output(self, index: usize) -> Output {
        Output { node: self, index }
    }
}

/// A tensor in a graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Output {
    /// The node that gives it.
    pub node: NodeId,
    /// Which of the node's outputs it is, with lists flattened.
    pub index: usize,
}

/// A node as it was when the graph gave it out. It is cheap to clone, and does not follow later changes.
#[derive(Clone)]
pub struct Node(pub(super) Arc<NodeData>);

#[derive(Clone)]
pub(super) struct NodeData {
    pub(super) id: NodeId,
    pub(super) name: Arc<str>,
    pub(super) operator: Operator,
    pub(super) inputs: Vec<Output>,
    pub(super) controls: Vec<NodeId>,
    /// A function that is called like an op has none.
    pub(super) signature: Option<Signature>,
    pub(super) annotations: Vec<(String, AttrValue)>,
    pub(super) device: String,
    /// What the user has said of the outputs' shapes, by index. It outlasts a new inference.
    pub(super) declared: Vec<(usize, Shape)>,
    pub(super) specs: Vec<TensorSpec>,
}

impl Node {
    /// What stands for it in its graph.
    pub fn id(&self) -> NodeId {
        self.0.id
    }

    /// Its name, which no other node of the graph has.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The full name of its op, or that of the function that it calls like an op.
    pub fn op(&self) -> &str {
        self.0.operator.name()
    }

    /// The same as a `GraphDef` has it, where `llm.RmsNorm` is `Llm>RmsNorm`.
    pub fn tensorflow_op(&self) -> String {
        self.schema().map_or_else(|| self.op().into(), |schema| schema.tensorflow_name())
    }

    /// The schema of its op. A function that is called like an op has none.
    pub fn schema(&self) -> Option<&Arc<OpSchema>> {
        self.0.operator.schema()
    }

    /// The function that it calls, like an op or through `PartitionedCall` or `StatefulPartitionedCall`.
    pub fn function(&self) -> Option<&Function> {
        if let Operator::Call(function, _) = &self.0.operator { Some(function) } else { None }
    }

    /// All functions that it may run: the one that it calls, a loop's condition and body, or a conditional's branches.
    pub fn functions(&self) -> &[Function] {
        self.0.operator.functions()
    }

    /// Whether its op, or any op in its [`functions`](Self::functions), has effects or changing results.
    pub fn is_stateful(&self) -> bool {
        match self.functions() {
            [] => self.schema().is_some_and(|schema| schema.is_stateful),
            functions => functions.iter().any(Function::is_stateful),
        }
    }

    /// Its inputs, with lists flattened.
    pub fn inputs(&self) -> &[Output] {
        &self.0.inputs
    }

    /// The nodes that run before it although it takes nothing from them.
    pub fn control_inputs(&self) -> &[NodeId] {
        &self.0.controls
    }

    /// One of its outputs, with lists flattened.
    pub fn output(&self, index: usize) -> Output {
        self.0.id.output(index)
    }

    /// All of its outputs. The first are its op's `mut` inputs, as it has changed them.
    pub fn outputs(&self) -> impl ExactSizeIterator<Item = Output> + use<> {
        let id = self.0.id;
        (0..self.0.specs.len()).map(move |index| id.output(index))
    }

    /// The type and shape of each output, and its value if that is known already.
    pub fn specs(&self) -> &[TensorSpec] {
        &self.0.specs
    }

    /// Every attribute in the op's schema, those that were inferred or left to their defaults included.
    pub fn attrs(&self) -> impl Iterator<Item = (&str, &AttrValue)> {
        let declared = self.schema().map(|schema| &schema.attrs[..]).unwrap_or_default();
        declared.iter().map(|attr| attr.name.as_str()).zip(self.attr_values())
    }

    /// The attributes whose names start with an underscore. No kernel sees them.
    pub fn annotations(&self) -> impl Iterator<Item = (&str, &AttrValue)> {
        self.0.annotations.iter().map(|(name, value)| (name.as_str(), value))
    }

    /// The attribute or annotation of this name.
    pub fn attr(&self, name: &str) -> Option<&AttrValue> {
        self.attrs().chain(self.annotations()).find(|attr| attr.0 == name).map(|attr| attr.1)
    }

    /// The device that was requested for it. May be empty.
    pub fn device(&self) -> &str {
        &self.0.device
    }

    pub(crate) fn operator(&self) -> &Operator {
        &self.0.operator
    }

    /// Whether it is a collective, or calls a function that has one.
    pub(crate) fn has_collective(&self) -> bool {
        matches!(self.operator(), Operator::Collective(_)) || self.functions().iter().any(|f| f.needs().has_collective)
    }

    /// Whether it is an `Identity` or the like of tensor lists, which no kernel takes. The executor gives its inputs.
    pub(crate) fn forwards_lists(&self) -> bool {
        let types = self.0.signature.iter().flat_map(|signature| signature.inputs.iter().flatten());
        list::is_forwarded(self.op(), types.copied())
    }

    /// The type of each output, which its attributes settle.
    pub(crate) fn output_types(&self) -> impl Iterator<Item = DType> {
        self.0.signature.iter().flat_map(|signature| signature.results.iter().flatten()).copied()
    }

    pub(crate) fn attr_values(&self) -> &[AttrValue] {
        self.0.signature.as_ref().map_or(&[], |signature| &signature.attrs)
    }

    /// The attributes in the form that the host takes.
    pub(crate) fn host_attrs(&self) -> Vec<(&str, AttrValue)> {
        self.attrs().map(|(name, value)| (name, value.clone())).collect()
    }

    /// The same outside a function, where a variable without a shared name takes that of its node and so outlasts a run.
    pub(crate) fn session_attrs(&self) -> Vec<(&str, AttrValue)> {
        let mut attrs = self.host_attrs();
        if self.op() == "VarHandleOp" {
            let unnamed = attrs.iter_mut().filter(|attr| **attr == ("shared_name", "".into()));
            unnamed.for_each(|attr| attr.1 = self.name().into());
        }
        attrs
    }

    /// The name of each input in the schema of its op or function, with the indices of its tensors.
    pub fn input_ranges(&self) -> impl Iterator<Item = (&str, Range<usize>)> {
        let of_op = self.resolved().into_iter().flat_map(|(schema, signature)| {
            schema.inputs.iter().enumerate().map(|(index, arg)| (arg.name.as_str(), signature.input_span(index)))
        });
        of_op.chain(self.ranges_of_call(Function::input_names))
    }

    /// The same for each output. That of a `mut` input has the input's name.
    pub fn output_ranges(&self) -> impl Iterator<Item = (&str, Range<usize>)> {
        let of_op = self.resolved().into_iter().flat_map(|(schema, signature)| {
            schema.results.iter().enumerate().map(|(index, arg)| (arg.name.as_str(), signature.result_span(index)))
        });
        of_op.chain(self.ranges_of_call(Function::output_names))
    }

    /// The same with the names of a `GraphDef`, where a `mut` input `cache` gives `cache_out`.
    pub fn tensorflow_output_ranges(&self) -> impl Iterator<Item = (String, Range<usize>)> {
        self.output_ranges().enumerate().map(|(index, (name, range))| {
            (self.schema().map_or_else(|| name.into(), |schema| schema.results[index].result_name()), range)
        })
    }

    fn resolved(&self) -> Option<(&OpSchema, &Signature)> {
        Some((self.schema()?, self.0.signature.as_ref()?))
    }

    fn ranges_of_call(&self, names: fn(&Function) -> &[String]) -> impl Iterator<Item = (&str, Range<usize>)> {
        let names = self.function().filter(|_| self.schema().is_none()).into_iter().flat_map(names);
        names.enumerate().map(|(index, name)| (name.as_str(), index..index + 1))
    }

    /// The tensor of a `Const`.
    pub(crate) fn constant(&self) -> Option<&Tensor> {
        match (self.op() == "Const").then(|| self.attr("value"))? {
            Some(AttrValue::Tensor(value)) => Some(value),
            _ => None,
        }
    }

    /// The nodes that it waits for: first those of its inputs, and then its control inputs.
    pub(crate) fn predecessor(&self, position: usize) -> Option<NodeId> {
        let NodeData { inputs, controls, .. } = &*self.0;
        inputs.get(position).map(|input| input.node).or_else(|| controls.get(position - inputs.len()).copied())
    }

    #[cold]
    pub(crate) fn blame(&self, error: Error) -> Error {
        error.context(format_args!("node '{}'", self.name()))
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.name(), self.op())
    }
}

//! Writes graphs and functions as TensorFlow's messages.

use std::collections::BTreeMap;

use opdock_host::{AttrValue, Result, TensorSpec};
use opdock_plugin_api::ensure;

use super::{OUTPUT_SHAPES, VERSION};
use crate::graph::{Operator, Store};
use crate::proto::{
    ArgAttrEntry, ArgAttrs, ArgDef, AttrEntry, FunctionDef, FunctionDefLibrary, GradientDef, GraphDef, NameEntry,
    NodeDef, OpDef, VersionDef, dtype_number,
};
use crate::{Function, Graph, Library, Node, NodeId, Output};

impl Graph {
    /// Its nodes, its library and every function that those call.
    pub fn to_def(&self) -> Result<GraphDef> {
        let store = self.read();
        let node = store.nodes().iter().map(|node| graph_node_def(&store, node));
        let callees = store.nodes().iter().flat_map(Node::functions).cloned().collect();
        Ok(GraphDef {
            node: node.collect::<Result<_>>()?,
            library: self.library().to_def_with(callees)?,
            versions: self.versions(),
        })
    }

    /// One node, as [`to_def`](Self::to_def) writes it.
    pub fn node_def(&self, node: NodeId) -> Result<NodeDef> {
        let store = self.read();
        graph_node_def(&store, store.node(node)?)
    }

    /// The versions that [`to_def`](Self::to_def) writes.
    pub fn versions(&self) -> VersionDef {
        VersionDef { producer: VERSION, min_consumer: 0 }
    }
}

impl Library {
    /// Its functions, and every function that they call. One that was imported is written as it was read.
    pub fn to_def(&self) -> Result<FunctionDefLibrary> {
        self.to_def_with(Vec::new())
    }

    /// One of its functions, without those that it calls.
    pub fn function_def(&self, name: &str) -> Result<FunctionDef> {
        self.imported(name).map_or_else(|| self.get(name)?.to_def(), |def| Ok((*def).clone()))
    }

    /// The signature of one of its functions, or of an op.
    pub fn op_def(&self, name: &str) -> Result<OpDef> {
        if self.contains(name) { Ok(self.function_def(name)?.signature) } else { OpDef::new(&*self.schema(name)?) }
    }

    fn to_def_with(&self, mut pending: Vec<Function>) -> Result<FunctionDefLibrary> {
        let (mut defs, mut gradient) = (BTreeMap::new(), Vec::new());
        for name in self.names() {
            match self.unchecked(&name) {
                Some(def) => _ = defs.insert(name.clone(), (*def).clone()),
                None => pending.extend(self.find(&name)?),
            }
            gradient
                .extend(self.gradient(&name).map(|gradient_func| GradientDef { function_name: name, gradient_func }));
        }
        let mut written = BTreeMap::<String, Vec<Function>>::new();
        while let Some(function) = pending.pop() {
            let namesakes = written.entry(function.name().into()).or_default();
            if !namesakes.iter().any(|other| other.is(&function)) {
                let name = function.name();
                let is_own = self.unchecked(name).is_none() && self.find(name)?.is_some_and(|own| own.is(&function));
                let def = if is_own { self.function_def(name)? } else { function.to_def()? };
                ensure!(defs.get(name).is_none_or(|other| *other == def), "two different functions are named '{name}'");
                defs.insert(name.into(), def);
                pending.extend(function.body().read().nodes().iter().flat_map(Node::functions).cloned());
                namesakes.push(function);
            }
        }
        Ok(FunctionDefLibrary { function: defs.into_values().collect(), gradient })
    }
}

impl Function {
    /// The function alone, without those that it calls.
    pub fn to_def(&self) -> Result<FunctionDef> {
        self.check_holds_no_device_value()?;
        self.describe(&self.body().read()).map_err(|error| self.blame(error))
    }

    fn describe(&self, body: &Store) -> Result<FunctionDef> {
        let is_input = |node: &Node| matches!(node.operator(), Operator::Placeholder(_));
        let tensor = |tensor: Output| {
            let node = &body.nodes()[tensor.node.index()];
            match node.tensorflow_output_ranges().find(|(_, range)| range.contains(&tensor.index) && !is_input(node)) {
                Some((output, range)) => format!("{}:{output}:{}", node.name(), tensor.index - range.start),
                None => node.name().into(),
            }
        };
        let nodes = body.nodes().iter().filter(|node| !is_input(node));
        let node_def = nodes.map(|node| node_def(body, node, node.host_attrs(), tensor)).collect::<Result<_>>()?;
        let returned = |(name, output): (&String, &Output)| NameEntry { key: name.clone(), value: tensor(*output) };
        let controls: Vec<String> =
            self.control_outputs().iter().map(|id| body.nodes()[id.index()].name().into()).collect();
        let shape = |(key, spec): (u32, &TensorSpec)| {
            let attr = vec![AttrEntry::new(OUTPUT_SHAPES, &[spec.shape.clone()].into())?];
            Ok(ArgAttrEntry { key, value: ArgAttrs { attr } })
        };
        let shaped = (0..).zip(self.input_specs()).filter(|(_, spec)| spec.shape.rank().is_some());
        Ok(FunctionDef {
            node_def,
            ret: self.output_names().iter().zip(self.outputs()).map(returned).collect(),
            control_ret: controls.iter().map(|name| NameEntry { key: name.clone(), value: name.clone() }).collect(),
            arg_attr: shaped.map(shape).collect::<Result<_>>()?,
            attr: Vec::new(),
            signature: OpDef {
                name: self.name().into(),
                input_arg: arg_defs(self.input_names(), self.input_specs())?,
                output_arg: arg_defs(self.output_names(), self.output_specs())?,
                attr: Vec::new(),
                description: self.doc().into(),
                is_stateful: self.is_stateful(),
                control_output: controls,
            },
        })
    }
}

fn arg_defs(names: &[String], specs: &[TensorSpec]) -> Result<Vec<ArgDef>> {
    names
        .iter()
        .zip(specs)
        .map(|(name, spec)| Ok(ArgDef { name: name.clone(), r#type: dtype_number(spec.dtype)?, ..ArgDef::default() }))
        .collect()
}

fn graph_node_def(store: &Store, node: &Node) -> Result<NodeDef> {
    let tensor = |input: Output| match input.index {
        0 => store.nodes()[input.node.index()].name().into(),
        _ => store.label(input),
    };
    node_def(store, node, node.session_attrs(), tensor)
}

fn node_def(
    store: &Store,
    node: &Node,
    attrs: Vec<(&str, AttrValue)>,
    tensor: impl Fn(Output) -> String,
) -> Result<NodeDef> {
    let controls = node.control_inputs().iter().map(|control| format!("^{}", store.nodes()[control.index()].name()));
    let declared = node.schema().map_or(&[][..], |schema| &schema.attrs);
    let annotations = node.annotations().map(|(name, value)| AttrEntry::new(name, value));
    let attr = AttrEntry::of_call(declared, attrs.iter().map(|(_, value)| value))
        .and_then(|entries| entries.into_iter().map(Ok).chain(annotations).collect());
    Ok(NodeDef {
        name: node.name().into(),
        op: node.tensorflow_op(),
        input: node.inputs().iter().copied().map(tensor).chain(controls).collect(),
        device: node.device().into(),
        attr: attr.map_err(|error| node.blame(error))?,
    })
}

//! Makes a function out of a part of a graph.

use std::sync::{Arc, OnceLock};

use foldhash::{HashMap, HashSet};
use opdock_host::{Error, Result, TensorSpec};
use opdock_plugin_api::ensure;

use super::{Arguments, Definition, Function, MAX_DEPTH, Needs};
use crate::graph::{Draft, Name, Operator, Store};
use crate::plan::StatefulKernels;
use crate::{Graph, Node, NodeId, Output, Value};

/// A function that has not been made yet. Any mistake in it shows at [`finish`](Self::finish).
#[must_use]
pub struct FunctionBuilder<'g> {
    graph: &'g Graph,
    name: String,
    doc: String,
    inputs: Vec<Output>,
    outputs: Vec<Output>,
    output_names: Option<Vec<String>>,
    control_outputs: Vec<NodeId>,
    nodes: Option<Vec<NodeId>>,
    is_pruned: bool,
    captures: Vec<(NodeId, Value)>,
}

impl<'g> FunctionBuilder<'g> {
    pub(super) fn new(name: &str, graph: &'g Graph) -> FunctionBuilder<'g> {
        let (inputs, outputs, control_outputs, captures) = Default::default();
        let (name, doc) = (name.into(), String::new());
        FunctionBuilder {
            graph,
            name,
            doc,
            inputs,
            outputs,
            output_names: None,
            control_outputs,
            nodes: None,
            is_pruned: false,
            captures,
        }
    }

    /// Adds inputs. Any tensor can be one, and a call has to give it a value of its type and shape.
    pub fn inputs(mut self, inputs: impl IntoIterator<Item = Output>) -> Self {
        self.inputs.extend(inputs);
        self
    }

    /// Adds outputs.
    pub fn outputs(mut self, outputs: impl IntoIterator<Item = Output>) -> Self {
        self.outputs.extend(outputs);
        self
    }

    /// Names the outputs, with letters, digits and underscores. Without this, they are named after their nodes.
    pub fn output_names(self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        FunctionBuilder { output_names: Some(names.into_iter().map(Into::into).collect()), ..self }
    }

    /// Adds nodes that each call runs, whether an output needs them or not. Stateful nodes run without being named.
    pub fn control_outputs(mut self, nodes: impl IntoIterator<Item = NodeId>) -> Self {
        self.control_outputs.extend(nodes);
        self
    }

    /// Keeps the function to these nodes. Without this it has every stateful node of the graph that is not an input.
    pub fn nodes(self, nodes: impl IntoIterator<Item = NodeId>) -> Self {
        FunctionBuilder { nodes: Some(nodes.into_iter().collect()), ..self }
    }

    /// Leaves out the stateful nodes that no output or control output needs, as a session's run does.
    pub fn pruned(self) -> Self {
        FunctionBuilder { is_pruned: true, ..self }
    }

    /// Says what it does.
    pub fn doc(self, doc: &str) -> Self {
        FunctionBuilder { doc: doc.into(), ..self }
    }

    pub(crate) fn captures(self, captures: Vec<(NodeId, Value)>) -> Self {
        FunctionBuilder { captures, ..self }
    }

    /// Copies the nodes that it needs. Later changes to the graph do not reach it.
    pub fn finish(self) -> Result<Function> {
        let definition = self.define(&self.graph.read());
        definition.map(Arc::new).map(Function).map_err(|error| error.context(format_args!("function '{}'", self.name)))
    }

    fn define(&self, source: &Store) -> Result<Definition> {
        // TensorFlow puts Python's name for a function in its own, which may be `<lambda>` or in any script.
        let is_unprintable = |letter: char| letter.is_whitespace() || letter.is_control();
        ensure!(!self.name.is_empty() && !self.name.contains(is_unprintable), "a name is not empty, and has no spaces");
        let nodes = self.select(source)?;
        let callees = nodes.iter().flat_map(|node| node.functions().iter().map(move |callee| (callee.0.depth, node)));
        let deepest = callees.max_by_key(|callee| callee.0);
        if let Some((MAX_DEPTH.., node)) = deepest {
            return Err(node.blame(Error::resource_exhausted(format!("calls nest more than {MAX_DEPTH} deep"))));
        }

        let mut names = ArgumentNames::default();
        let given_names =
            self.output_names.as_deref().map(|given| names.reserve(given, self.outputs.len())).transpose()?;
        names.taken.extend(nodes.iter().map(|node| node.name().into()));
        let body = Graph::new(source.host());
        let mut copy = Copy { body: &body, inputs: HashMap::default(), nodes: HashMap::default(), last_stateful: None };
        let mut inputs = Arguments::default();
        for input in &self.inputs {
            let (name, spec) = (names.like(source.node(input.node)?.name()), source.spec(*input)?);
            let placeholder = body.placeholder(&name, spec.dtype, spec.shape.clone())?;
            ensure!(copy.inputs.insert(*input, placeholder).is_none(), "'{}' is an input twice", source.label(*input));
            inputs.push(name, placeholder, spec);
        }
        nodes.iter().try_for_each(|node| copy.add(node))?;

        let mut outputs = Arguments::default();
        for (index, output) in self.outputs.iter().enumerate() {
            let node = source.node(output.node)?;
            let name = given_names.map_or_else(|| names.like(node.name()), |given| given[index].clone());
            outputs.push(name, copy.tensor(*output), &body.spec(copy.tensor(*output))?);
        }
        let mut control_outputs: Vec<_> = self.control_outputs.iter().filter_map(|node| copy.node(*node)).collect();
        control_outputs.extend(copy.last_stateful);
        control_outputs.sort_unstable();
        control_outputs.dedup();
        let (is_stateful, depth) = (copy.last_stateful.is_some(), 1 + deepest.map_or(0, |callee| callee.0));
        let captures = self.captures.iter().filter_map(|(id, value)| Some((copy.node(*id)?, value.clone()))).collect();
        body.freeze();
        let (name, doc, plan) = (self.name.clone(), self.doc.clone(), OnceLock::new());
        let (needs, kernels) = (Needs::of(&body.nodes(), &captures), StatefulKernels::of_function());
        Ok(Definition {
            name,
            doc,
            body,
            inputs,
            outputs,
            control_outputs,
            is_stateful,
            depth,
            needs,
            program: OnceLock::new(),
            plan,
            kernels,
            captures,
        })
    }

    /// The nodes of the body, in the order in which they run.
    fn select<'s>(&self, source: &'s Store) -> Result<Vec<&'s Node>> {
        self.inputs.iter().chain(&self.outputs).try_for_each(|tensor| source.spec(*tensor).map(drop))?;
        self.control_outputs.iter().chain(self.nodes.iter().flatten()).try_for_each(|id| source.node(*id).map(drop))?;
        let inputs: HashSet<_> = self.inputs.iter().copied().collect();
        let input_nodes: HashSet<_> = self.inputs.iter().map(|input| input.node).collect();
        let listed: Option<HashSet<_>> = self.nodes.as_ref().map(|nodes| nodes.iter().copied().collect());
        let is_inside = |id: NodeId| listed.as_ref().is_none_or(|listed| listed.contains(&id));

        let stateful = source.nodes().iter().filter(|node| node.is_stateful() && !self.is_pruned).map(Node::id);
        let roots = (self.outputs.iter().filter(|output| !inputs.contains(output)).map(|output| output.node))
            .chain(self.control_outputs.iter().copied())
            .chain(stateful.filter(|id| is_inside(*id) && !input_nodes.contains(id)));
        let mut nodes = source.needed(roots, |tensor| inputs.contains(&tensor));
        let is_placeholder = |node: &Node| matches!(node.operator(), Operator::Placeholder(_));
        // A control edge may lead to an input, which is there before anything runs.
        nodes.retain(|node| !(is_placeholder(node) && input_nodes.contains(&node.id())));
        for node in &nodes {
            let is_captured = || self.captures.iter().any(|(id, _)| *id == node.id());
            ensure!(
                !is_placeholder(node) || is_captured(),
                "it needs the placeholder '{}', which is not an input",
                node.name()
            );
            ensure!(is_inside(node.id()), "it needs '{}', which is neither one of its nodes nor an input", node.name());
        }
        Ok(nodes)
    }
}

impl Arguments {
    fn push(&mut self, name: String, tensor: Output, spec: &TensorSpec) {
        self.names.push(name);
        self.tensors.push(tensor);
        self.specs.push(TensorSpec::new(spec.dtype, spec.shape.clone()));
    }
}

/// The body so far, and where the source's tensors and nodes are in it.
struct Copy<'a> {
    body: &'a Graph,
    inputs: HashMap<Output, Output>,
    nodes: HashMap<NodeId, NodeId>,
    last_stateful: Option<NodeId>,
}

impl Copy<'_> {
    fn tensor(&self, source: Output) -> Output {
        self.inputs.get(&source).copied().unwrap_or_else(|| self.nodes[&source.node].output(source.index))
    }

    fn node(&self, source: NodeId) -> Option<NodeId> {
        self.nodes.get(&source).copied()
    }

    fn add(&mut self, node: &Node) -> Result<()> {
        let inputs = node.inputs().iter().map(|input| self.tensor(*input)).collect();
        let controls = node.control_inputs().iter().filter_map(|control| self.node(*control));
        let controls = controls.chain(self.last_stateful.filter(|_| node.is_stateful())).collect();
        let draft = Draft { inputs, controls, ..Draft::like(node) };
        let id = self.body.write()?.add(Name::Exactly(node.name().into()), node.operator().clone(), draft)?.id();
        self.nodes.insert(node.id(), id);
        if node.is_stateful() {
            self.last_stateful = Some(id);
        }
        Ok(())
    }
}

/// Gives out names for inputs and outputs that TensorFlow takes, and that no node has.
#[derive(Default)]
struct ArgumentNames {
    taken: HashSet<String>,
    numbered: usize,
}

impl ArgumentNames {
    fn reserve<'a>(&mut self, names: &'a [String], count: usize) -> Result<&'a [String]> {
        ensure!(names.len() == count, "it has {count} outputs, but {} names for them", names.len());
        for name in names {
            ensure!(name.to_ascii_lowercase() == plain(name), "the name '{name}' of an output has to be like y_1");
            ensure!(self.taken.insert(name.clone()), "two outputs are named '{name}'");
        }
        Ok(names)
    }

    fn like(&mut self, node: &str) -> String {
        let stem = plain(node);
        let mut name = stem.clone();
        while !self.taken.insert(name.clone()) {
            self.numbered += 1;
            name = format!("{stem}_{}", self.numbered);
        }
        name
    }
}

/// The nearest name of lower-case letters, digits and underscores that starts with a letter.
fn plain(name: &str) -> String {
    let letters = name.chars().skip_while(|letter| !letter.is_ascii_alphabetic());
    let name: String = letters.map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '_' }).collect();
    if name.is_empty() { "arg".into() } else { name }
}

//! The nodes of a graph, by index and by name. Nodes refer to each other by index, so nothing here recurses.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use foldhash::{HashMap, HashSet};
use opdock_host::{AttrValue, Code, Error, Host, Result, Shape, TensorSpec};
use opdock_plugin_api::ensure;

use super::node::NodeData;
use super::order::topological;
use super::{Node, NodeId, Operator, Output};
use crate::proto::GraphDef;

/// The most nodes in a graph, and the most tensors.
const MAX_SIZE: usize = GraphDef::MAX_NODES;

pub(crate) enum Name {
    Exactly(String),
    /// With a number at the end if it is taken.
    Like(String),
}

impl Name {
    pub(super) fn as_str(&self) -> &str {
        let (Name::Exactly(name) | Name::Like(name)) = self;
        name
    }
}

/// A node that has not been checked.
#[derive(Default)]
pub(crate) struct Draft {
    pub(crate) inputs: Vec<Output>,
    pub(crate) controls: Vec<NodeId>,
    pub(crate) attrs: Vec<(String, AttrValue)>,
    pub(crate) device: String,
    /// What is known of the shapes of outputs besides what inference finds.
    pub(crate) declared: Vec<(usize, Shape)>,
}

impl Draft {
    /// All of a node but its edges.
    pub(crate) fn like(node: &Node) -> Draft {
        let attrs = node.attrs().chain(node.annotations()).map(|(name, value)| (name.into(), value.clone())).collect();
        Draft { attrs, device: node.device().into(), declared: node.0.declared.clone(), ..Draft::default() }
    }
}

pub(crate) struct Store {
    id: u32,
    pub(super) host: Host,
    pub(super) nodes: Vec<Node>,
    by_name: HashMap<Arc<str>, u32>,
    /// The last number that was put after each name.
    suffixes: HashMap<String, usize>,
    pub(super) tensors: usize,
}

impl Store {
    pub(super) fn new(host: &Host) -> Store {
        static GRAPHS: AtomicU32 = AtomicU32::new(0);
        let (id, host) = (GRAPHS.fetch_add(1, Ordering::Relaxed), host.clone());
        Store { id, host, nodes: Vec::new(), by_name: HashMap::default(), suffixes: HashMap::default(), tensors: 0 }
    }

    pub(crate) fn host(&self) -> &Host {
        &self.host
    }

    pub(crate) fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    pub(crate) fn node(&self, id: NodeId) -> Result<&Node> {
        let node = self.nodes.get(id.index()).filter(|_| id.graph == self.id);
        node.ok_or_else(|| Error::invalid_argument("the node belongs to another graph"))
    }

    pub(crate) fn find(&self, name: &str) -> Option<&Node> {
        self.by_name.get(name).map(|index| &self.nodes[*index as usize])
    }

    pub(crate) fn spec(&self, output: Output) -> Result<&TensorSpec> {
        let node = self.node(output.node)?;
        node.specs().get(output.index).ok_or_else(|| {
            let (name, op, count) = (node.name(), node.op(), node.specs().len());
            Error::new(
                Code::OUT_OF_RANGE,
                format!("node '{name}' ({op}) has no output {}; it has {count}", output.index),
            )
        })
    }

    /// The name of a tensor of this graph, as `node:0`.
    pub(crate) fn label(&self, output: Output) -> String {
        format!("{}:{}", self.nodes[output.node.index()].name(), output.index)
    }

    pub(crate) fn add(&mut self, name: Name, operator: Operator, draft: Draft) -> Result<&Node> {
        let name: Arc<str> = match name {
            Name::Exactly(name) => name.into(),
            Name::Like(name) => self.free_name(name).into(),
        };
        let node = self.check(&name, operator, draft).map_err(|error| error.context(format_args!("node '{name}'")))?;
        self.tensors += node.specs().len();
        self.by_name.insert(name, node.id().index);
        Ok(self.nodes.push_mut(node))
    }

    fn check(&self, name: &Arc<str>, operator: Operator, draft: Draft) -> Result<Node> {
        let Draft { inputs, mut controls, mut attrs, device, declared } = draft;
        check_name(name)?;
        ensure!(!self.by_name.contains_key(name), "the graph already has a node of this name");
        for control in &controls {
            self.node(*control).map_err(|error| error.context("a control input"))?;
        }
        let mut seen = HashSet::default();
        controls.retain(|control| seen.insert(*control));
        let annotations = attrs.extract_if(.., |(name, _)| name.starts_with('_')).collect();
        let signature = self.resolve(&operator, &inputs, attrs)?;
        let id = NodeId { graph: self.id, index: self.nodes.len() as u32 };
        let (name, specs) = (name.clone(), Vec::new());
        let data = NodeData { id, name, operator, inputs, controls, signature, annotations, device, declared, specs };
        let mut node = Node(Arc::new(data));
        Arc::make_mut(&mut node.0).specs = self.infer(&node)?;
        if self.nodes.len() >= MAX_SIZE || self.tensors + node.specs().len() > MAX_SIZE {
            return Err(Error::resource_exhausted(format!(
                "a graph has at most {MAX_SIZE} nodes, and as many tensors"
            )));
        }
        Ok(node)
    }

    fn free_name(&mut self, name: String) -> String {
        if !self.by_name.contains_key(name.as_str()) {
            return name;
        }
        let suffix = self.suffixes.entry(name.clone()).or_default();
        loop {
            *suffix += 1;
            let numbered = format!("{name}_{suffix}");
            if !self.by_name.contains_key(numbered.as_str()) {
                return numbered;
            }
        }
    }

    /// Takes back the newest nodes, before anybody has seen them.
    pub(crate) fn truncate(&mut self, len: usize) {
        for node in self.nodes.drain(len..) {
            self.by_name.remove(node.name());
            self.tensors -= node.specs().len();
        }
    }

    /// The nodes that have to run for `roots` to run, when the tensors for which `is_given` holds need no computing.
    /// Each comes after those that it waits for, and they are otherwise in the order in which they were added.
    pub(crate) fn needed(&self, roots: impl Iterator<Item = NodeId>, is_given: impl Fn(Output) -> bool) -> Vec<&Node> {
        let edge = |index: usize, position: usize| {
            let node = &self.nodes[index];
            let is_cut = node.inputs().get(position).is_some_and(|input| is_given(*input));
            node.predecessor(position).map(|other| (!is_cut).then_some(other.index()))
        };
        let sort = |roots: Vec<usize>| topological(self.nodes.len(), roots, edge).expect("a graph has no cycle");
        let mut needed = sort(roots.map(NodeId::index).collect());
        needed.sort_unstable();
        sort(needed).into_iter().map(|index| &self.nodes[index]).collect()
    }
}

/// Names are TensorFlow's, which also lets one start with an underscore in a function.
pub(crate) fn check_name(name: &str) -> Result<()> {
    let is_allowed = |(position, byte): (usize, u8)| {
        byte.is_ascii_alphanumeric() || b"._".contains(&byte) || (position > 0 && b"-/>".contains(&byte))
    };
    ensure!(
        !name.is_empty() && name.bytes().enumerate().all(is_allowed),
        "a name has only letters, digits, '.' and '_', and after the first of those also '-', '/' and '>'"
    );
    Ok(())
}

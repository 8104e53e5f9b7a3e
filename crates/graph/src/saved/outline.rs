//! Which nodes and functions of a `GraphDef` need which, so that a part of it can be imported.

use foldhash::HashMap;
use opdock_host::Host;

use crate::exchange::is_importable;
use crate::proto::{FunctionDefLibrary, GraphDef, NodeDef, node_name};

/// Its vertices are the nodes and then the functions. They may form cycles.
pub(super) struct Outline<'d> {
    def: &'d GraphDef,
    nodes: HashMap<&'d str, usize>,
    functions: HashMap<&'d str, usize>,
    /// What each vertex takes, waits for or calls.
    needs: Vec<Vec<usize>>,
}

/// A set of vertices.
pub(super) struct Part(Vec<bool>);

impl<'d> Outline<'d> {
    pub(super) fn new(def: &'d GraphDef) -> Outline<'d> {
        let nodes: HashMap<_, _> = def.node.iter().map(|node| node.name.as_str()).zip(0..).collect();
        let names = def.library.function.iter().map(|function| function.signature.name.as_str());
        let functions: HashMap<_, _> = names.zip(def.node.len()..).collect();
        let callees =
            |body: &'d [NodeDef]| body.iter().flat_map(NodeDef::callees).filter_map(|name| functions.get(name));
        let mut needs: Vec<Vec<_>> = bodies(def).map(|body| callees(body).copied().collect()).collect();
        for (node, needs) in def.node.iter().zip(&mut needs) {
            needs.extend(node.input.iter().filter_map(|input| nodes.get(node_name(input))));
        }
        // Two nodes of one name stay together, so that the import reports them.
        for (vertex, node) in def.node.iter().enumerate() {
            let last = nodes[node.name.as_str()];
            needs[last].extend((last != vertex).then_some(vertex));
        }
        Outline { def, nodes, functions, needs }
    }

    /// Whether the node of this name, or of this tensor, is in `part`.
    pub(super) fn has(&self, part: &Part, name: &str) -> bool {
        self.nodes.get(node_name(name)).is_some_and(|vertex| part.0[*vertex])
    }

    /// These nodes or tensors, and all that they need.
    pub(super) fn reached_from(&self, names: &[String]) -> Part {
        Part(spread(&self.needs, names.iter().filter_map(|name| self.nodes.get(node_name(name)).copied())))
    }

    /// All that needs no missing op.
    pub(super) fn runnable(&self, host: &Host) -> Part {
        let mut known = HashMap::default();
        let mut is_missing = |node: &'d NodeDef| {
            let is_known = || self.functions.contains_key(node.op.as_str()) || is_importable(host, &node.op);
            !*known.entry(&node.op).or_insert_with(is_known)
        };
        let mut users = vec![Vec::new(); self.needs.len()];
        for (vertex, needs) in self.needs.iter().enumerate() {
            needs.iter().for_each(|needed| users[*needed].push(vertex));
        }
        let lacking = bodies(self.def).enumerate().filter(|(_, body)| body.iter().any(&mut is_missing));
        Part(spread(&users, lacking.map(|(vertex, _)| vertex)).into_iter().map(|is_blocked| !is_blocked).collect())
    }

    pub(super) fn needed_by(&self, names: &[String]) -> GraphDef {
        self.subgraph(&self.reached_from(names))
    }

    pub(super) fn subgraph(&self, part: &Part) -> GraphDef {
        fn chosen<T: Clone>(items: &[T], marks: &[bool]) -> Vec<T> {
            items.iter().zip(marks).filter(|(_, is_in)| **is_in).map(|(item, _)| item.clone()).collect()
        }
        let (nodes, functions) = part.0.split_at(self.def.node.len());
        let library =
            FunctionDefLibrary { function: chosen(&self.def.library.function, functions), gradient: Vec::new() };
        GraphDef { node: chosen(&self.def.node, nodes), library, versions: self.def.versions.clone() }
    }
}

/// The nodes of each vertex.
fn bodies(def: &GraphDef) -> impl Iterator<Item = &[NodeDef]> {
    def.node.iter().map(std::slice::from_ref).chain(def.library.function.iter().map(|function| &function.node_def[..]))
}

/// Marks the vertices that `starts` lead to.
fn spread(edges: &[Vec<usize>], starts: impl Iterator<Item = usize>) -> Vec<bool> {
    let (mut marks, mut pending) = (vec![false; edges.len()], Vec::from_iter(starts));
    while let Some(vertex) = pending.pop() {
        if !std::mem::replace(&mut marks[vertex], true) {
            pending.extend(&edges[vertex]);
        }
    }
    marks
}

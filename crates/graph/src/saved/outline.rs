//! Which nodes and functions of a `GraphDef` need which, so that a part of it can be imported.

use foldhash::{HashMap, HashSet};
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
        let starts = names.iter().filter_map(|name| Some((*self.nodes.get(node_name(name))?, ())));
        Part(spread(&self.needs, starts).iter().map(Option::is_some).collect())
    }

    /// All that needs no missing op.
    pub(super) fn runnable(&self, host: &Host) -> Part {
        Part(self.missing_ops(host, |_| true).iter().map(Option::is_none).collect())
    }

    /// Each branch of a conditional that needs a missing op outside its own conditionals: its position in the library,
    /// and the op.
    pub(super) fn lacking_branches(&self, host: &Host) -> Vec<(usize, String)> {
        let is_conditional = |node: &&NodeDef| ["If", "Case"].contains(&node.op.trim_start_matches("Stateless"));
        let names = self.def.all_nodes().filter(is_conditional).flat_map(NodeDef::callees);
        let branches: HashSet<_> = names.filter_map(|name| self.functions.get(name).copied()).collect();
        if branches.is_empty() {
            return Vec::new();
        }
        let missing = self.missing_ops(host, |vertex| !branches.contains(&vertex));
        branches.iter().filter_map(|vertex| Some((vertex - self.def.node.len(), missing[*vertex]?.into()))).collect()
    }

    /// For each vertex, a missing op that it has, or that it needs through vertices for which `is_followed` holds.
    fn missing_ops(&self, host: &Host, is_followed: impl Fn(usize) -> bool) -> Vec<Option<&'d str>> {
        let mut known = HashMap::default();
        let mut is_missing = |op: &&'d str| {
            !*known.entry(*op).or_insert_with(|| self.functions.contains_key(op) || is_importable(host, op))
        };
        let mut users = vec![Vec::new(); self.needs.len()];
        for (vertex, needs) in self.needs.iter().enumerate() {
            needs.iter().filter(|needed| is_followed(**needed)).for_each(|needed| users[*needed].push(vertex));
        }
        let own = bodies(self.def).map(|body| body.iter().map(|node| node.op.as_str()).find(&mut is_missing));
        spread(&users, own.enumerate().filter_map(|(vertex, op)| Some((vertex, op?))))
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

/// Gives each vertex the mark of a start that leads to it.
fn spread<M: Copy>(edges: &[Vec<usize>], starts: impl Iterator<Item = (usize, M)>) -> Vec<Option<M>> {
    let (mut marks, mut pending) = (vec![None; edges.len()], Vec::from_iter(starts));
    while let Some((vertex, mark)) = pending.pop() {
        if marks[vertex].is_none() {
            marks[vertex] = Some(mark);
            pending.extend(edges[vertex].iter().map(|next| (*next, mark)));
        }
    }
    marks
}

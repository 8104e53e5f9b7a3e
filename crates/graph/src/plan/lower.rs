//! Prunes a graph to what a run needs, and prepares each op.

use std::sync::Arc;

use foldhash::HashMap;
use opdock_host::{AttrValue, Error, PreparedOp, Result, Tensor};
use opdock_plugin_api::ensure;

use super::program::{Instruction, Origin, Program, Source};
use super::{Action, StatefulKernels, kernels};
use crate::collective::Reduce;
use crate::graph::{Operator, Store};
use crate::{Node, NodeId, Output};

/// What a run gives and wants.
#[derive(Hash)]
pub(crate) struct Request<'a> {
    pub(crate) feeds: &'a [Output],
    pub(crate) fetches: &'a [Output],
    pub(crate) targets: &'a [NodeId],
}

struct Compiler<'a> {
    store: &'a Store,
    program: Program,
    fed: HashMap<Output, usize>,
    /// For each node of the graph, what has become of it.
    places: Vec<Place<'a>>,
    stateful: &'a StatefulKernels,
    /// Nodes without state that have the same op and attributes share a kernel.
    stateless: HashMap<(&'a str, &'a [AttrValue]), PreparedOp>,
}

#[derive(Clone, Copy)]
enum Place<'a> {
    Pruned,
    Constant(&'a Tensor),
    Instruction(usize),
}

impl Program {
    pub(crate) fn lower(store: &Store, request: &Request, stateful: &StatefulKernels) -> Result<Program> {
        let (mut feeds, mut fed) = (Vec::new(), HashMap::default());
        for (value, feed) in request.feeds.iter().enumerate() {
            let spec = store.spec(*feed).map_err(|error| error.context(format_args!("feed {value}")))?;
            ensure!(fed.insert(*feed, value).is_none(), "'{}' is fed twice", store.label(*feed));
            feeds.push((store.label(*feed), spec.clone()));
        }
        for (index, fetch) in request.fetches.iter().enumerate() {
            store.spec(*fetch).map_err(|error| error.context(format_args!("fetch {index}")))?;
        }
        for (index, target) in request.targets.iter().enumerate() {
            store.node(*target).map_err(|error| error.context(format_args!("target {index}")))?;
        }
        let roots = request.fetches.iter().filter(|fetch| !fed.contains_key(fetch)).map(|fetch| fetch.node);
        let nodes = store.needed(roots.chain(request.targets.iter().copied()), |tensor| fed.contains_key(&tensor));
        check_placeholders(&nodes, &fed)?;

        let (program, places) = (Program::new(store.host(), feeds), vec![Place::Pruned; store.nodes().len()]);
        let mut compiler = Compiler { store, program, fed, places, stateful, stateless: HashMap::default() };
        nodes.iter().try_for_each(|node| compiler.add(node).map_err(|error| node.blame(error)))?;
        let fetches = request.fetches.iter().map(|fetch| compiler.source(*fetch)).collect();
        Ok(Program { fetches, ..compiler.program })
    }
}

fn check_placeholders(nodes: &[&Node], fed: &HashMap<Output, usize>) -> Result<()> {
    let placeholders = nodes.iter().filter(|node| matches!(node.operator(), Operator::Placeholder(_)));
    let describe = |node: &&Node| format!("'{}' ({}{})", node.name(), node.specs()[0].dtype, node.specs()[0].shape);
    let unfed: Vec<_> = placeholders.filter(|node| !fed.contains_key(&node.output(0))).map(describe).collect();
    match &unfed[..] {
        [] => Ok(()),
        [one] => Err(Error::invalid_argument(format!("the placeholder {one} has to be fed"))),
        many => Err(Error::invalid_argument(format!("the placeholders {} have to be fed", many.join(", ")))),
    }
}

impl<'a> Compiler<'a> {
    fn add(&mut self, node: &'a Node) -> Result<()> {
        if let Some(value) = node.constant().filter(|_| node.control_inputs().is_empty()) {
            self.places[node.id().index()] = Place::Constant(value);
            return Ok(());
        }
        let action = match node.operator() {
            Operator::Kernel(_) if node.forwards_lists() => Action::Forward,
            Operator::Kernel(schema) if schema.has_mut_inputs() => Action::InPlace(self.kernel(node)?),
            Operator::Kernel(_) => Action::Kernel(self.kernel(node)?),
            Operator::Call(function, _) => function.program().map(|_| Action::Call(function.clone()))?,
            Operator::Flow(flow, _) => flow.prepare().map(|()| Action::Flow(Arc::new((flow.clone(), Vec::new()))))?,
            Operator::List(op, _) => Action::List(op),
            Operator::Collective(_) => {
                let reduce = Reduce::new(&[node.specs()[0].dtype], &node.host_attrs())?;
                Action::Reduce(Arc::new((reduce, self.program.host.clone())))
            }
            // A placeholder is here only because something waits for it. Its value is the feed.
            Operator::Placeholder(_) | Operator::WithDefault(_) => Action::Forward,
        };
        let inputs = node.inputs().iter().map(|input| self.source(*input)).collect();
        let waits = node.control_inputs().iter().filter_map(|control| match self.places[control.index()] {
            Place::Instruction(index) => Some(index),
            Place::Pruned | Place::Constant(_) => None,
        });
        let (waits, origin) = (waits.collect(), Origin { node: node.clone(), call: None });
        let results = self.program.add_values(node.specs().iter().map(|spec| spec.shape.clone()));
        self.places[node.id().index()] = Place::Instruction(self.program.instructions.len());
        self.program.instructions.push(Instruction { action, inputs, waits, results, origin });
        Ok(())
    }

    fn kernel(&mut self, node: &'a Node) -> Result<PreparedOp> {
        if node.is_stateful() {
            return self.stateful.of(self.store, node);
        }
        let key = (node.op(), node.attr_values());
        if let Some(op) = self.stateless.get(&key) {
            return Ok(op.clone());
        }
        let op = kernels::prepare(self.store, node, &node.host_attrs())?;
        // Tensors of one shape all have the same hash.
        if !node.attr_values().iter().any(|value| matches!(value, AttrValue::Tensor(_))) {
            self.stateless.insert(key, op.clone());
        }
        Ok(op)
    }

    fn source(&self, tensor: Output) -> Source {
        match (self.fed.get(&tensor), self.places[tensor.node.index()]) {
            (Some(feed), _) => Source::Value(*feed),
            (None, Place::Constant(value)) => Source::Constant(value.clone()),
            (None, Place::Instruction(at)) => Source::Value(self.program.instructions[at].results.start + tensor.index),
            (None, Place::Pruned) => unreachable!("a node comes after those that it needs"),
        }
    }
}

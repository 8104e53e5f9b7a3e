//! Prunes a graph to what a run needs, prepares each op, and works out when each value is last used.

use foldhash::HashMap;
use opdock_host::{AttrValue, Error, PreparedOp, Result};
use opdock_plugin_api::ensure;

use super::profile::Branches;
use super::{Action, Operand, Plan, StatefulKernels, Step, kernels};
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
    plan: Plan,
    fed: HashMap<Output, u32>,
    /// For each node of the graph, what has become of it.
    places: Vec<Place>,
    stateful: &'a StatefulKernels,
    /// Nodes without state that have the same op and attributes share a kernel.
    stateless: HashMap<(&'a str, &'a [AttrValue]), PreparedOp>,
}

#[derive(Clone, Copy)]
enum Place {
    Pruned,
    Constant(u32),
    Step(u32),
}

impl Plan {
    pub(crate) fn compile(store: &Store, request: &Request, stateful: &StatefulKernels) -> Result<Plan> {
        let (mut feeds, mut fed) = (Vec::new(), HashMap::default());
        for (value, feed) in (0..).zip(request.feeds) {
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

        let (host, uses) = (store.host().clone(), vec![0; feeds.len()]);
        let (steps, operands, fetches, constants) = Default::default();
        let plan = Plan { host, feeds, steps, operands, fetches, constants, uses, branches: None };
        let places = vec![Place::Pruned; store.nodes().len()];
        let mut compiler = Compiler { store, plan, fed, places, stateful, stateless: HashMap::default() };
        nodes.iter().try_for_each(|node| compiler.add(node).map_err(|error| node.blame(error)))?;
        Ok(compiler.finish(request.fetches))
    }
}

fn check_placeholders(nodes: &[&Node], fed: &HashMap<Output, u32>) -> Result<()> {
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
            self.places[node.id().index()] = Place::Constant(self.plan.constants.len() as u32);
            self.plan.constants.push(value.clone());
            return Ok(());
        }
        let action = match node.operator() {
            Operator::Kernel(_) if node.forwards_lists() => Action::Forward,
            Operator::Kernel(schema) if schema.has_mut_inputs() => Action::InPlace(self.kernel(node)?),
            Operator::Kernel(_) => Action::Kernel(self.kernel(node)?),
            Operator::Call(function, _) => function.plan().map(|_| Action::Call(function.clone()))?,
            Operator::Flow(flow, _) => flow.prepare().map(|()| Action::Flow(flow.clone()))?,
            Operator::List(op, _) => Action::List(op),
            Operator::Collective(_) => {
                let reduce = Reduce::new(&[node.specs()[0].dtype], &node.host_attrs())?;
                Action::Reduce(Box::new((reduce, self.plan.host.clone())))
            }
            // A placeholder is here only because something waits for it. Its value is the feed.
            Operator::Placeholder(_) | Operator::WithDefault(_) => Action::Forward,
        };
        let (first_operand, first_result) = (self.plan.operands.len(), self.plan.uses.len());
        for input in node.inputs() {
            let operand = self.operand(*input);
            self.plan.operands.push(operand);
        }
        self.plan.uses.resize(first_result + node.specs().len(), 0);
        let (operands, results) = (first_operand..self.plan.operands.len(), first_result..self.plan.uses.len());
        self.places[node.id().index()] = Place::Step(self.plan.steps.len() as u32);
        self.plan.steps.push(Step { action, operands, results, node: node.clone() });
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

    fn operand(&mut self, tensor: Output) -> Operand {
        let value = match (self.fed.get(&tensor), self.places[tensor.node.index()]) {
            (Some(feed), _) => *feed as usize,
            (None, Place::Constant(index)) => return Operand::Constant(index),
            (None, Place::Step(step)) => self.plan.steps[step as usize].results.start + tensor.index,
            (None, Place::Pruned) => unreachable!("a node comes after those that it needs"),
        };
        self.plan.uses[value] += 1;
        Operand::Value(value as u32)
    }

    fn finish(mut self, fetches: &[Output]) -> Plan {
        self.plan.fetches = fetches.iter().map(|fetch| self.operand(*fetch)).collect();
        let Compiler { mut plan, fed, places, .. } = self;
        let mut uses_left = plan.uses.clone();
        for operand in plan.operands.iter_mut().chain(&mut plan.fetches) {
            if let Operand::Value(value) = *operand {
                uses_left[value as usize] -= 1;
                if uses_left[value as usize] == 0 {
                    *operand = Operand::LastUse(value);
                }
            }
        }
        let predecessors = |step: usize| {
            let node = &plan.steps[step].node;
            let computed = node.inputs().iter().filter(|input| !fed.contains_key(input)).map(|input| input.node);
            let nodes = computed.chain(node.control_inputs().iter().copied());
            nodes.filter_map(|node| if let Place::Step(step) = places[node.index()] { Some(step) } else { None })
        };
        // A thread that helps with another run could otherwise wait there for the very member whose work it has left.
        let may_branch = plan.host.threads() > 1 && !plan.steps.iter().any(|step| step.node.has_collective());
        let branches = may_branch.then(|| Branches::find(plan.steps.len(), predecessors)).flatten();
        Plan { branches, ..plan }
    }
}

//! Goes through a function node by node, for those who cannot run it as one plan.

use foldhash::HashMap;
use opdock_host::{DType, DeviceName, Result};

use super::Function;
use crate::graph::Operator;
use crate::{Context, Node, NodeId, Value};

/// What the nodes of a function, and those of the functions that it calls, ask of the place where it runs.
pub(crate) struct Needs {
    /// The different requests for devices.
    pub(crate) devices: Result<Vec<DeviceName>>,
    pub(crate) has_collective: bool,
    pub(crate) holds_local_variable: bool,
    /// Whether it was traced over a value that has to stay on its custom device. No plan can run it then.
    pub(crate) holds_device_value: bool,
    /// Whether a call has to be placed even if its inputs are all on the default device.
    pub(crate) placement: bool,
}

impl Needs {
    pub(super) fn of(nodes: &[Node], captures: &HashMap<NodeId, Value>) -> Needs {
        let callees = || nodes.iter().flat_map(Node::functions).map(Function::needs);
        let requests = nodes.iter().filter(|node| !node.device().is_empty());
        let own = requests.map(|node| node.device().parse().map(|name| vec![name]).map_err(|error| node.blame(error)));
        let devices =
            own.chain(callees().map(|needs| needs.devices.clone())).collect::<Result<Vec<_>>>().map(|lists| {
                let mut names = lists.concat();
                names.sort();
                names.dedup();
                names
            });
        let holds_variable = nodes.iter().filter_map(Node::constant).any(|value| value.dtype() == DType::RESOURCE);
        let holds_device_value =
            captures.values().any(Value::stays_on_device) || callees().any(|needs| needs.holds_device_value);
        Needs {
            has_collective: nodes.iter().any(Node::has_collective),
            holds_local_variable: holds_variable || callees().any(|needs| needs.holds_local_variable),
            holds_device_value,
            placement: holds_device_value || !devices.as_ref().is_ok_and(Vec::is_empty),
            devices,
        }
    }
}

impl Function {
    /// Gives the op or the call of one of its nodes to `context`, with a request for `device`.
    pub(crate) fn run_node(
        &self,
        node: &Node,
        context: &dyn Context,
        device: &str,
        inputs: &[&Value],
    ) -> Result<Vec<Value>> {
        if let Some(callee) = node.function() {
            return context.call_on(device, callee, inputs);
        }
        if let Operator::Flow(..) = node.operator() {
            return context.execute_flow(device, node, inputs);
        }
        // An op may have no kernel in this process, and still run on its device.
        match node.is_stateful().then(|| self.0.kernels.of(&self.body().read(), node)) {
            Some(Ok(kernel)) => context.execute_node(device, node, &kernel, inputs),
            _ => context.execute_on(device, node.op(), inputs, &node.host_attrs()),
        }
    }

    /// Computes the outputs in order, with `run` for each node that is an op or a call.
    pub(crate) fn walk(
        &self,
        inputs: &[&Value],
        run: impl Fn(&Node, &[&Value]) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        let shapes = inputs.iter().map(|input| Ok((input.dtype(), input.shape()?))).collect::<Result<Vec<_>>>()?;
        self.check_inputs(shapes.into_iter())?;
        let nodes = self.body().nodes();
        let mut last_uses: HashMap<_, _> =
            nodes.iter().flat_map(|node| node.inputs().iter().map(|input| (*input, node.id()))).collect();
        self.outputs().iter().for_each(|output| _ = last_uses.remove(output));
        let mut values: HashMap<_, _> =
            self.inputs().iter().zip(inputs).map(|(at, &input)| (*at, input.clone())).collect();
        for node in &nodes {
            let inputs: Vec<_> = node.inputs().iter().map(|input| &values[input]).collect();
            let outputs = match (node.operator(), node.constant()) {
                _ if self.captured(node.id()).is_some() => self.captured(node.id()).into_iter().cloned().collect(),
                (_, Some(constant)) => vec![constant.clone().into()],
                (Operator::Placeholder(_) | Operator::WithDefault(_), _) => inputs.into_iter().cloned().collect(),
                _ => run(node, &inputs).map_err(|error| self.blame(node.blame(error)))?,
            };
            values.extend(node.outputs().zip(outputs));
            for spent in node.inputs().iter().filter(|input| last_uses.get(input) == Some(&node.id())) {
                values.remove(spent);
            }
        }
        Ok(self.outputs().iter().map(|output| values[output].clone()).collect())
    }
}

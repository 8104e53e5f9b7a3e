//! Loops, conditionals and ops on tensor lists in an eager context. They are not queued, and wait for their inputs.

use opdock_host::{Result, Shape};

use super::Eager;
use crate::context::{Attrs, borrowed, cloned};
use crate::graph::{Operator, control_op};
use crate::{Context, Function, Graph, Node, Value, list};

impl Eager {
    #[inline]
    pub(super) fn is_control(&self, op: &str, inputs: &[&Value]) -> bool {
        list::is_forwarded(op, inputs.iter().map(|input| input.dtype()))
            || (control_op(op).is_some() && !self.host().has_op(op))
    }

    /// The op is checked by making a node of it.
    #[inline(never)]
    pub(super) fn execute_control(&self, op: &str, inputs: &[&Value], attrs: Attrs) -> Result<Vec<Value>> {
        let graph = Graph::with_library(&self.library);
        let stand_in = |(index, input): (usize, &&Value)| {
            input.check_not_traced()?;
            graph.placeholder(&format!("input_{index}"), input.dtype(), Shape::unknown())
        };
        let node = graph.add(op, &inputs.iter().enumerate().map(stand_in).collect::<Result<Vec<_>>>()?, attrs)?;
        self.run_control(&node, inputs).map_err(|error| error.context(format_args!("op {op}")))
    }

    /// Each call of a function is placed on its own.
    pub(super) fn run_control(&self, node: &Node, inputs: &[&Value]) -> Result<Vec<Value>> {
        match node.operator() {
            Operator::Flow(flow, _) => {
                let eager = self.synchronous()?;
                let call = |function: &Function, inputs: Vec<Value>| eager.call(function, &borrowed(&inputs));
                flow.run(node, self.call_context(), cloned(inputs), Value::tensor, call)
            }
            Operator::List(op, _) => {
                let tensors = inputs.iter().map(|input| input.tensor().cloned()).collect::<Result<_>>()?;
                Ok(op.run(node, tensors)?.into_iter().map(Value::from).collect())
            }
            _ => inputs.iter().map(|input| input.tensor().cloned().map(Value::from)).collect(),
        }
    }
}

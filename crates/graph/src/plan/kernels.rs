//! The kernels of nodes. That of a stateful node outlives every plan, so that its state is never dropped.

use std::sync::Mutex;

use foldhash::HashMap;
use opdock_host::{AttrValue, Error, PreparedOp, Result};

use crate::context::Attrs;
use crate::graph::Store;
use crate::{Node, NodeId, sync};

/// The kernel of each stateful node of a session or a function.
pub(crate) struct StatefulKernels {
    /// A node whose attributes are changed gets another kernel, and the first one back with the first values.
    by_node: Mutex<HashMap<(NodeId, Vec<AttrValue>), PreparedOp>>,
    is_of_session: bool,
}

impl StatefulKernels {
    pub(crate) fn of_session() -> StatefulKernels {
        StatefulKernels { by_node: Mutex::default(), is_of_session: true }
    }

    pub(crate) fn of_function() -> StatefulKernels {
        StatefulKernels { by_node: Mutex::default(), is_of_session: false }
    }

    pub(crate) fn of(&self, store: &Store, node: &Node) -> Result<PreparedOp> {
        let (key, mut by_node) = ((node.id(), node.attr_values().to_vec()), sync::lock(&self.by_node));
        if let Some(op) = by_node.get(&key) {
            return Ok(op.clone());
        }
        let op = prepare(store, node, &if self.is_of_session { node.session_attrs() } else { node.host_attrs() })?;
        by_node.insert(key, op.clone());
        Ok(op)
    }
}

/// A new kernel for a node of `store`.
pub(super) fn prepare(store: &Store, node: &Node, attrs: Attrs) -> Result<PreparedOp> {
    let types = node.inputs().iter().map(|input| Ok(store.spec(*input)?.dtype)).collect::<Result<Vec<_>>>()?;
    let op = store.host().prepare(node.op(), &types, attrs)?;
    if !op.outputs().map(|output| output.1).eq(node.specs().iter().map(|spec| spec.dtype)) {
        return Err(Error::failed_precondition(format!("a plugin has replaced op {} with another", node.op())));
    }
    Ok(op)
}

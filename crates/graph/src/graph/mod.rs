//! Graphs: nodes that are checked, and whose types and shapes are inferred, as they are added.

mod builder;
mod edit;
mod infer;
mod node;
mod operator;
mod order;
mod store;

use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, RwLock, RwLockReadGuard, RwLockWriteGuard};

use opdock_host::{AttrValue, DType, Error, Host, Result, Shape, Tensor, TensorSpec};

pub use self::builder::NodeBuilder;
pub(crate) use self::infer::{check_fit, described};
pub use self::node::{Node, NodeId, Output};
pub(crate) use self::operator::{EXECUTOR_OPS, Operator, PLACEHOLDER, control_op, executor_op, is_op};
pub(crate) use self::order::topological;
pub(crate) use self::store::{Draft, Name, Store, check_name};
use crate::{Function, Library, sync};

/// Ops and the tensors that flow between them. Clones are the same graph, and any thread may add to it at any time.
#[derive(Clone)]
pub struct Graph(Arc<Shared>);

struct Shared {
    library: Library,
    store: RwLock<Store>,
    /// Counts the changes to nodes that already exist. A plan from before one is stale.
    revision: AtomicU64,
    is_frozen: AtomicBool,
}

impl Graph {
    /// An empty graph over the ops of `host`, with an empty library of functions.
    pub fn new(host: &Host) -> Graph {
        Graph::with_library(&Library::new(host))
    }

    /// An empty graph that shares a library, and uses its host.
    pub fn with_library(library: &Library) -> Graph {
        let store = RwLock::new(Store::new(library.host()));
        Graph(Arc::new(Shared { library: library.clone(), store, revision: 0.into(), is_frozen: false.into() }))
    }

    /// The host whose ops the nodes are.
    pub fn host(&self) -> &Host {
        self.0.library.host()
    }

    /// The functions that nodes can call by name.
    pub fn library(&self) -> &Library {
        &self.0.library
    }

    /// Starts a node. `op` names an op of the host or a function in the library.
    pub fn op(&self, op: &str) -> NodeBuilder<'_> {
        NodeBuilder::new(self, op, None)
    }

    /// Starts a node that calls `function`, which is added to the library unless it is there.
    pub fn call(&self, function: &Function) -> NodeBuilder<'_> {
        NodeBuilder::new(self, function.name(), Some(function.clone()))
    }

    /// Adds a node in one step, with the arguments of [`Host::call`].
    pub fn add(&self, op: &str, inputs: &[Output], attrs: &[(&str, AttrValue)]) -> Result<Node> {
        self.op(op).inputs(inputs.iter().copied()).attrs(attrs.iter().cloned()).finish()
    }

    /// Adds a tensor that each run has to feed.
    pub fn placeholder(&self, name: &str, dtype: DType, shape: Shape) -> Result<Output> {
        self.op(PLACEHOLDER).name(name).attr("dtype", dtype).attr("shape", shape).output()
    }

    /// Adds a `Const`, which is one of the standard ops.
    pub fn constant(&self, value: Tensor) -> Result<Output> {
        self.op("Const").attr("dtype", value.dtype()).attr("value", value).output()
    }

    /// A node as it is now.
    pub fn node(&self, id: NodeId) -> Result<Node> {
        self.read().node(id).cloned()
    }

    /// All nodes, in the order in which they were added.
    pub fn nodes(&self) -> Vec<Node> {
        self.nodes_from(0)
    }

    /// The nodes that were added after the first `count`.
    pub fn nodes_from(&self, count: usize) -> Vec<Node> {
        self.read().nodes().get(count..).unwrap_or_default().to_vec()
    }

    /// The number of nodes.
    pub fn len(&self) -> usize {
        self.read().nodes().len()
    }

    /// Whether there are no nodes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The node of this name.
    pub fn find(&self, name: &str) -> Result<Node> {
        self.read().find(name).cloned().ok_or_else(|| Error::not_found(format!("the graph has no node '{name}'")))
    }

    /// The tensor of this name: `node:1`, or `node` for a node's first output.
    pub fn tensor(&self, name: &str) -> Result<Output> {
        let (node, index) = split_tensor_name(name);
        let output = self.find(node)?.output(index);
        self.read().spec(output).map(|_| output)
    }

    /// The type and shape of a tensor, and its value if that is known already.
    pub fn spec(&self, output: Output) -> Result<TensorSpec> {
        self.read().spec(output).cloned()
    }

    /// The nodes that `outputs` depend on, by data or by control, their own included. Each comes after its inputs.
    pub fn ancestors(&self, outputs: &[Output]) -> Result<Vec<Node>> {
        let store = self.read();
        outputs.iter().try_for_each(|output| store.spec(*output).map(drop))?;
        Ok(store.needed(outputs.iter().map(|output| output.node), |_| false).into_iter().cloned().collect())
    }

    pub(crate) fn read(&self) -> RwLockReadGuard<'_, Store> {
        sync::read(&self.0.store)
    }

    pub(crate) fn write(&self) -> Result<RwLockWriteGuard<'_, Store>> {
        if self.0.is_frozen.load(Ordering::Relaxed) {
            return Err(Error::failed_precondition("the graph is the body of a function, and cannot be changed"));
        }
        Ok(sync::write(&self.0.store))
    }

    pub(crate) fn freeze(&self) {
        self.0.is_frozen.store(true, Ordering::Relaxed);
    }

    pub(crate) fn revision(&self) -> u64 {
        self.0.revision.load(Ordering::Acquire)
    }
}

/// The node and the index in `node:1` or `node`.
pub(crate) fn split_tensor_name(name: &str) -> (&str, usize) {
    name.rsplit_once(':').and_then(|(node, index)| Some((node, index.parse().ok()?))).unwrap_or((name, 0))
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Graph").field("nodes", &self.len()).finish_non_exhaustive()
    }
}

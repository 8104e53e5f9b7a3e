//! Adds the nodes and functions of a `GraphDef` to a graph.

use opdock_host::{Error, Host, Result};
use opdock_plugin_api::ensure;

use super::nodes::Importer;
use super::{VERSION, survey};
use crate::proto::{FunctionDefLibrary, GraphDef};
use crate::{Graph, Library, NodeId, Output};

/// How the nodes of a `GraphDef` join a graph.
#[derive(Clone, Debug)]
#[must_use]
pub struct ImportOptions {
    pub(super) prefix: String,
    pub(super) renames: bool,
    pub(super) renames_prefix: bool,
    pub(super) extends: bool,
    pub(super) allows_missing: bool,
    pub(super) device: String,
    pub(super) inputs: Vec<(String, Output)>,
    pub(super) mapped_controls: Vec<(String, NodeId)>,
    pub(super) required: Vec<String>,
    pub(super) controls: Vec<NodeId>,
    constant_limit: usize,
}

impl Default for ImportOptions {
    fn default() -> ImportOptions {
        ImportOptions {
            prefix: String::new(),
            renames: false,
            renames_prefix: false,
            extends: false,
            allows_missing: false,
            device: String::new(),
            inputs: Vec::new(),
            mapped_controls: Vec::new(),
            required: Vec::new(),
            controls: Vec::new(),
            constant_limit: GraphDef::MAX_BYTES,
        }
    }
}

impl ImportOptions {
    /// Nodes keep their names and their inputs.
    pub fn new() -> ImportOptions {
        ImportOptions::default()
    }

    /// Names each node `prefix/name`.
    pub fn prefix(self, prefix: &str) -> ImportOptions {
        let prefix = if prefix.is_empty() || prefix.ends_with('/') { prefix.into() } else { format!("{prefix}/") };
        ImportOptions { prefix, ..self }
    }

    /// Puts a number after a name that the graph already has, which is otherwise an error.
    pub fn rename_clashes(self) -> ImportOptions {
        ImportOptions { renames: true, ..self }
    }

    /// Puts a number after the prefix if a node of the graph has it, or is named like it.
    pub fn rename_prefix(self) -> ImportOptions {
        ImportOptions { renames_prefix: true, ..self }
    }

    /// Looks in the graph for a node that the `GraphDef` names as an input and does not have.
    pub fn extend(self) -> ImportOptions {
        ImportOptions { extends: true, ..self }
    }

    /// Requests this device for the nodes that request none.
    pub fn default_device(self, device: &str) -> ImportOptions {
        ImportOptions { device: device.into(), ..self }
    }

    /// Gives the nodes `replacement`, which is in the graph, wherever they take the `GraphDef`'s tensor of this name.
    pub fn map_input(mut self, tensor: &str, replacement: Output) -> ImportOptions {
        self.inputs.push((tensor.into(), replacement));
        self
    }

    /// Makes the nodes wait for `replacement`, which is in the graph, wherever they wait for the node of this name.
    pub fn map_control_input(mut self, node: &str, replacement: NodeId) -> ImportOptions {
        self.mapped_controls.push((node.into(), replacement));
        self
    }

    /// Lets the `GraphDef` lack a tensor that is mapped, which is otherwise an error.
    pub fn allow_missing_mapped(self) -> ImportOptions {
        ImportOptions { allows_missing: true, ..self }
    }

    /// Makes it an error if the `GraphDef` lacks this tensor, or this node if the name is `^node`.
    pub fn require(mut self, name: &str) -> ImportOptions {
        self.required.push(name.into());
        self
    }

    /// Makes the new nodes wait for one that is in the graph.
    pub fn control_input(mut self, node: NodeId) -> ImportOptions {
        self.controls.push(node);
        self
    }

    /// The most memory that all constants together may take, since a few bytes can stand for a huge one. The default is
    /// 2 GiB, which is all that a `GraphDef` could hold.
    pub fn constant_limit(self, bytes: usize) -> ImportOptions {
        ImportOptions { constant_limit: bytes, ..self }
    }
}

impl Graph {
    /// A graph with the nodes and functions of `def`.
    pub fn from_def(host: &Host, def: &GraphDef) -> Result<Graph> {
        let graph = Graph::new(host);
        graph.import(def, &ImportOptions::new()).map(|_| graph)
    }

    /// Adds the nodes and functions of `def`, and gives the new node for each of `def.node`. It adds all or nothing.
    ///
    /// Loops and conditionals that are made of `Switch` and `Merge` become `While`, `If` and `Case` nodes, each of which
    /// is given for the nodes inside it.
    pub fn import(&self, def: &GraphDef, options: &ImportOptions) -> Result<Vec<NodeId>> {
        let needed = def.versions.min_consumer;
        ensure!(needed <= VERSION, "the GraphDef needs a reader of version {needed}, and this is {VERSION}");
        survey::check_constants(&def.node, &def.library, options.constant_limit)?;
        let staged = self.library().stage(&def.library)?;
        survey::check_ops(&staged, &def.node)?;

        let mut store = self.write()?;
        let old_len = store.nodes().len();
        // Until version 22, a placeholder of any shape was written as a scalar.
        let importer =
            Importer { library: &staged, callers: &[], options, has_old_placeholders: def.versions.producer < 22 };
        let outcome = importer.add(&mut store, &def.node).and_then(|ids| self.library().merge(&staged).map(|()| ids));
        outcome.inspect_err(|_: &Error| store.truncate(old_len))
    }
}

impl Library {
    /// Adds all of the functions in `def`, or none. Each is checked when it is first asked for, so one that is never
    /// called does no harm, and those that it calls can be added later.
    pub fn import(&self, def: &FunctionDefLibrary) -> Result<()> {
        survey::check_constants(&[], def, GraphDef::MAX_BYTES)?;
        self.merge(&self.stage(def)?)
    }
}

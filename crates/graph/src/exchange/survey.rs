//! Checks that look at a whole `GraphDef` before any node is made of it.

use std::collections::BTreeMap;

use foldhash::HashSet;
use opdock_host::{Error, Host, Result};

use super::raise;
use crate::Library;
use crate::graph::{control_op, is_op};
use crate::proto::{FunctionDefLibrary, NodeDef};

const WITHOUT_XLA: &str = "export it as TensorFlow's own ops: with Keras, load it under KERAS_BACKEND=tensorflow and call \
    `model.export(FOLDER)`; a function from jax2tf has to be written in TensorFlow or Keras";

/// Checks that the tensors in all attributes together take at most `limit` bytes.
pub(super) fn check_constants(nodes: &[NodeDef], library: &FunctionDefLibrary, limit: usize) -> Result<()> {
    let mut total = 0_usize;
    for node in nodes.iter().chain(library.function.iter().flat_map(|function| &function.node_def)) {
        // A tensor that makes no sense is reported if its node is ever made.
        for size in node.attr.iter().flat_map(|attr| attr.value.tensors()).filter_map(|tensor| tensor.memory().ok()) {
            total = total.saturating_add(size);
            if total > limit {
                return Err(Error::resource_exhausted(format!(
                    "node '{}': with its tensor of {size} bytes, the constants pass the limit of {limit} bytes",
                    node.name
                )));
            }
        }
    }
    Ok(())
}

/// Lists every op that `nodes`, or the functions that they reach, need and the host lacks.
pub(super) fn check_ops(library: &Library, nodes: &[NodeDef]) -> Result<()> {
    let mut survey = Survey { library, seen: HashSet::default(), pending: Vec::new(), missing: BTreeMap::new() };
    survey.visit(nodes, None);
    while let Some(name) = survey.pending.pop() {
        if let Some(function) = library.unchecked(&name) {
            survey.visit(&function.node_def, Some(&name));
        }
    }
    if let Some((op, place)) = survey.missing.iter().find(|(op, _)| op.starts_with("Xla")) {
        return Err(Error::unimplemented(format!("the model is wrapped in XLA: it has {op} ({place}); {WITHOUT_XLA}")));
    }
    let listed: Vec<_> = survey.missing.iter().map(|(op, place)| format!("{op} ({place})")).collect();
    let (count, remedy) = match listed.len() {
        0 => return Ok(()),
        1 => ("an op is".into(), "the plugin that declares it"),
        count => (format!("{count} ops are"), "the plugins that declare them"),
    };
    let failures = library.host().failures();
    let notes: String = failures.iter().map(|failure| format!("\nnote: {}", failure.error)).collect();
    Err(Error::not_found(format!("{count} missing: {}; load {remedy}{notes}", listed.join(", "))))
}

/// Whether the host, the executor or the importer has an op of this name.
pub(crate) fn is_importable(host: &Host, op: &str) -> bool {
    is_op(host, op) || control_op(op).is_some() || raise::OPS.contains(&op)
}

struct Survey<'a> {
    library: &'a Library,
    /// The functions that are pending or have been visited.
    seen: HashSet<String>,
    pending: Vec<String>,
    /// Each with the first node that needs it.
    missing: BTreeMap<String, String>,
}

impl Survey<'_> {
    fn visit(&mut self, nodes: &[NodeDef], function: Option<&str>) {
        let host = self.library.host();
        for node in nodes.iter().filter(|node| !host.has_op(&node.op)) {
            if self.library.contains(&node.op) {
                self.reach(&node.op);
            } else if !is_importable(host, &node.op) {
                let within = function.map_or(String::new(), |name| format!(" of function '{name}'"));
                self.missing.entry(node.op.clone()).or_insert_with(|| format!("node '{}'{within}", node.name));
            }
            node.attr.iter().flat_map(|attr| attr.value.functions()).for_each(|callee| self.reach(&callee.name));
        }
    }

    fn reach(&mut self, function: &str) {
        if self.seen.insert(function.into()) {
            self.pending.push(function.into());
        }
    }
}

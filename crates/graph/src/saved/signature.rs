//! Signatures: the names under which a SavedModel takes and gives tensors.

use std::collections::BTreeMap;

use opdock_host::{Error, Result, Tensor};

use super::listed;
use crate::graph::{Operator, check_fit};
use crate::proto::{SignatureDef, TensorInfoEntry};
use crate::{Graph, Output};

/// Names for the tensors that one use of a [`SavedModel`](crate::SavedModel) feeds and fetches.
///
/// A sparse `x` is `x.indices`, `x.values` and `x.dense_shape`. The parts of a ragged one are `x.0`, `x.1` and so on.
#[derive(Clone, Debug)]
pub struct Signature {
    graph: Graph,
    name: String,
    inputs: BTreeMap<String, Output>,
    outputs: BTreeMap<String, Output>,
}

/// The names in the graph of all that it feeds and fetches.
pub(super) fn tensors(def: &SignatureDef) -> Vec<String> {
    def.inputs.iter().chain(&def.outputs).flat_map(TensorInfoEntry::flattened).map(|(_, info)| info.name).collect()
}

impl Signature {
    pub(super) fn new(graph: &Graph, name: &str, def: &SignatureDef) -> Result<Signature> {
        let resolve = |kind: &str, entries: &[TensorInfoEntry]| {
            let tensors = entries.iter().flat_map(TensorInfoEntry::flattened).map(|(name, info)| {
                let tensor =
                    graph.tensor(&info.name).map_err(|error| error.context(format_args!("{kind} '{name}'")))?;
                Ok((name, tensor))
            });
            tensors.collect::<Result<_>>()
        };
        let (inputs, outputs) = (resolve("input", &def.inputs)?, resolve("output", &def.outputs)?);
        Ok(Signature { graph: graph.clone(), name: name.into(), inputs, outputs })
    }

    /// Its name in the model.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The tensor for each input, by name.
    pub fn inputs(&self) -> impl Iterator<Item = (&str, Output)> {
        self.inputs.iter().map(|(name, tensor)| (name.as_str(), *tensor))
    }

    /// The tensor for each output, by name.
    pub fn outputs(&self) -> impl Iterator<Item = (&str, Output)> {
        self.outputs.iter().map(|(name, tensor)| (name.as_str(), *tensor))
    }

    /// The tensor for one input.
    pub fn input(&self, name: &str) -> Result<Output> {
        self.find("input", &self.inputs, name)
    }

    /// The tensor for one output.
    pub fn output(&self, name: &str) -> Result<Output> {
        self.find("output", &self.outputs, name)
    }

    /// Checks what a run would, and names a wrong or missing input as the signature does.
    pub fn check_feeds(&self, feeds: &[(Output, Tensor)], fetches: &[Output]) -> Result<()> {
        let (store, mut unfed) = (self.graph.read(), Vec::new());
        let feed = |tensor: Output| feeds.iter().find(|feed| feed.0 == tensor).map(|feed| &feed.1);
        for (name, tensor) in self.inputs() {
            match feed(tensor) {
                Some(value) => check_fit(store.spec(tensor)?, value.dtype(), &value.dims().into())
                    .map_err(|error| error.context(format_args!("input '{name}' of signature '{}'", self.name)))?,
                None => unfed.push((name, tensor)),
            }
        }
        if unfed.is_empty() {
            return Ok(());
        }
        fetches.iter().try_for_each(|fetch| store.spec(*fetch).map(drop))?;
        let roots = fetches.iter().filter(|fetch| feed(**fetch).is_none()).map(|fetch| fetch.node);
        let mut needed = store.needed(roots, |tensor| feed(tensor).is_some());
        needed.retain(|node| matches!(node.operator(), Operator::Placeholder(_)));
        unfed.retain(|(_, tensor)| needed.iter().any(|node| node.id() == tensor.node));
        if unfed.is_empty() {
            return Ok(());
        }
        let names = listed(unfed.iter().map(|(name, _)| *name));
        Err(Error::invalid_argument(format!("signature '{}' needs a feed for {names}", self.name)))
    }

    fn find(&self, kind: &str, tensors: &BTreeMap<String, Output>, name: &str) -> Result<Output> {
        tensors.get(name).copied().ok_or_else(|| {
            let all = listed(tensors.keys().map(String::as_str));
            Error::not_found(format!("signature '{}' has no {kind} '{name}'; it has {all}", self.name))
        })
    }
}

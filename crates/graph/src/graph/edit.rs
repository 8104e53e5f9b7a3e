//! Changes to nodes that are already in a graph.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use opdock_host::schema::AttrKind;
use opdock_host::{AttrValue, Code, Error, Result, Shape};
use opdock_plugin_api::ensure;

use super::node::NodeData;
use super::{Draft, Graph, Node, NodeId, Operator, Output, Store, check_fit};
use crate::Function;

impl Graph {
    /// Makes `source` an input of `node` in place of the one at `position`. It has the same type and a compatible shape.
    ///
    /// Shapes are inferred again from there on, and sessions see the change in their next run. It takes time in
    /// proportion to the graph's size. After a failure the graph is as it was.
    pub fn rewire(&self, node: NodeId, position: usize, source: Output) -> Result<()> {
        self.edit(node, |store, data| {
            let count = data.inputs.len();
            let missing = || Error::new(Code::OUT_OF_RANGE, format!("it has no input {position}; it has {count}"));
            let input = data.inputs.get_mut(position).ok_or_else(missing)?;
            let new = store.spec(source)?;
            let in_input = |error: Error| error.context(format_args!("input {position}"));
            check_fit(store.spec(*input)?, new.dtype, &new.shape).map_err(in_input)?;
            *input = source;
            store.check_no_cycle(source.node, node)
        })
    }

    /// Makes `node` wait for `control`. What [`rewire`](Self::rewire) says of sessions, time and failure holds here too.
    pub fn add_control_input(&self, node: NodeId, control: NodeId) -> Result<()> {
        self.edit(node, |store, data| {
            if !data.controls.contains(&store.node(control)?.id()) {
                data.controls.push(control);
            }
            store.check_no_cycle(control, node)
        })
    }

    /// Lets `node` run as soon as it has its inputs.
    pub fn clear_control_inputs(&self, node: NodeId) -> Result<()> {
        self.edit(node, |_, data| {
            data.controls.clear();
            Ok(())
        })
    }

    /// Records another request for a device.
    pub fn set_device(&self, node: NodeId, device: &str) -> Result<()> {
        self.edit(node, |_, data| {
            data.device = device.into();
            Ok(())
        })
    }

    /// Sets an attribute or an annotation. With `None`, an annotation goes, and an attribute gets its default or what
    /// follows from the inputs. What [`rewire`](Self::rewire) says of shapes, sessions and failure holds here too.
    pub fn set_attr(&self, node: NodeId, name: &str, value: Option<AttrValue>) -> Result<()> {
        self.edit(node, |store, data| {
            let old = store.node(node)?;
            let mut attrs = Draft::like(old).attrs;
            attrs.retain(|attr| attr.0 != name);
            attrs.extend(value.map(|value| (name.into(), value)));
            data.annotations = attrs.extract_if(.., |(name, _)| name.starts_with('_')).collect();
            if old.schema().and_then(|schema| schema.attr(name)).is_some_and(|attr| attr.kind == AttrKind::FUNCTION) {
                data.operator = Operator::find(self.host(), old.op(), &attrs, |name| self.library().find(name))?;
            }
            data.signature = store.resolve(&data.operator, &data.inputs, attrs)?;
            Ok(())
        })
    }

    /// Adds to what is known of a tensor's shape, where inference cannot tell. Runs check it only if the tensor is fed.
    pub fn set_shape(&self, output: Output, shape: Shape) -> Result<()> {
        self.read().spec(output)?;
        self.edit(output.node, |_, data| {
            data.declared.push((output.index, shape));
            Ok(())
        })
    }

    /// Makes a call call `function`, which does the same and has further outputs. No other node's shapes can change.
    pub(crate) fn extend_call(&self, id: NodeId, function: &Function) -> Result<()> {
        self.library().add(function)?;
        let mut store = self.write()?;
        let mut node = store.node(id)?.clone();
        let kept = node.attrs().filter(|attr| attr.0 != "Tout").map(|(name, value)| match name {
            "f" => (name.into(), AttrValue::Function(function.name().into())),
            _ => (name.into(), value.clone()),
        });
        let operator = Operator::Call(function.clone(), node.schema().cloned());
        let signature = store.resolve(&operator, node.inputs(), kept.collect())?;
        let data = Arc::make_mut(&mut node.0);
        data.specs.extend_from_slice(&function.output_specs()[data.specs.len()..]);
        (data.operator, data.signature) = (operator, signature);
        store.swap(node);
        self.0.revision.fetch_add(1, Ordering::Release);
        Ok(())
    }

    fn edit(&self, id: NodeId, change: impl FnOnce(&Store, &mut NodeData) -> Result<()>) -> Result<()> {
        let mut store = self.write()?;
        let mut node = store.node(id)?.clone();
        change(&store, Arc::make_mut(&mut node.0)).map_err(|error| node.blame(error))?;
        let mut replaced = Vec::new();
        if let Err(error) = store.replace(node, &mut replaced) {
            replaced.into_iter().rev().for_each(|old| drop(store.swap(old)));
            return Err(error);
        }
        self.0.revision.fetch_add(1, Ordering::Release);
        Ok(())
    }
}

impl Store {
    /// Checks that `node` may wait for `source`.
    fn check_no_cycle(&self, source: NodeId, node: NodeId) -> Result<()> {
        let is_acyclic = self.needed([source].into_iter(), |_| false).iter().all(|other| other.id() != node);
        ensure!(is_acyclic, "an edge from '{}' would make a cycle", self.node(source)?.name());
        Ok(())
    }

    fn swap(&mut self, node: Node) -> Node {
        let place = &mut self.nodes[node.id().index()];
        self.tensors = self.tensors + node.specs().len() - place.specs().len();
        std::mem::replace(place, node)
    }

    /// Puts in a changed node, and infers again wherever that makes a difference. `replaced` collects the old nodes.
    fn replace(&mut self, node: Node, replaced: &mut Vec<Node>) -> Result<()> {
        let id = node.id();
        replaced.push(self.swap(node));
        if !self.refresh(id, replaced)? {
            return Ok(());
        }
        let mut has_changed = vec![false; self.nodes.len()];
        has_changed[id.index()] = true;
        let order: Vec<_> = self.needed(self.nodes.iter().map(Node::id), |_| false).into_iter().map(Node::id).collect();
        for id in order {
            if self.nodes[id.index()].inputs().iter().any(|input| has_changed[input.node.index()]) {
                has_changed[id.index()] = self.refresh(id, replaced)?;
            }
        }
        Ok(())
    }

    /// Infers a node's outputs again, and says whether they have changed.
    fn refresh(&mut self, id: NodeId, replaced: &mut Vec<Node>) -> Result<bool> {
        let mut node = self.nodes[id.index()].clone();
        let specs = self.infer(&node).map_err(|error| node.blame(error))?;
        let has_changed = specs != node.specs();
        if has_changed {
            Arc::make_mut(&mut node.0).specs = specs;
            replaced.push(self.swap(node));
        }
        Ok(has_changed)
    }
}

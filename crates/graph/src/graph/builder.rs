//! Describes a node piece by piece.

use opdock_host::{AttrValue, Result};
use opdock_plugin_api::ensure;

use super::{Draft, Graph, Name, Node, NodeId, Operator, Output};
use crate::Function;
use crate::context::owned;

/// A node that is not in its graph yet. Any mistake in it shows at [`finish`](Self::finish).
#[must_use]
pub struct NodeBuilder<'g> {
    graph: &'g Graph,
    op: String,
    function: Option<Function>,
    name: Name,
    draft: Draft,
    /// How many tensors each input of the schema has, if they were given that way.
    lengths: Option<Vec<usize>>,
}

impl<'g> NodeBuilder<'g> {
    pub(super) fn new(graph: &'g Graph, op: &str, function: Option<Function>) -> NodeBuilder<'g> {
        NodeBuilder {
            graph,
            op: op.into(),
            function,
            name: Name::Like(op.into()),
            draft: Draft::default(),
            lengths: None,
        }
    }

    /// Names it. The name has to be free. Without one, it is named after its op: `Mul`, `Mul_1` and so on.
    pub fn name(self, name: &str) -> Self {
        NodeBuilder { name: Name::Exactly(name.into()), ..self }
    }

    /// Names it, with a number at the end if the name is taken.
    pub fn name_like(self, name: &str) -> Self {
        NodeBuilder { name: Name::Like(name.into()), ..self }
    }

    /// Gives it its next input.
    pub fn input(self, input: Output) -> Self {
        self.inputs([input])
    }

    /// Gives it the tensors of each input in the schema: none for an optional one that is absent, and all of a list.
    pub fn grouped_inputs(mut self, groups: &[&[Output]]) -> Self {
        (self.draft.inputs, self.lengths) = (groups.concat(), Some(groups.iter().map(|group| group.len()).collect()));
        self
    }

    /// Gives it its next inputs, in the order of the schema and with lists flattened. The last optional ones may be
    /// left out.
    pub fn inputs(mut self, inputs: impl IntoIterator<Item = Output>) -> Self {
        self.draft.inputs.extend(inputs);
        self
    }

    /// Makes it wait for another node.
    pub fn control_input(mut self, node: NodeId) -> Self {
        self.draft.controls.push(node);
        self
    }

    /// Sets an attribute, or an annotation if the name starts with an underscore. Types and the lengths of lists follow
    /// from the inputs.
    pub fn attr(mut self, name: &str, value: impl Into<AttrValue>) -> Self {
        self.draft.attrs.push((name.into(), value.into()));
        self
    }

    /// Sets several attributes.
    pub fn attrs<'a>(self, attrs: impl IntoIterator<Item = (&'a str, AttrValue)>) -> Self {
        attrs.into_iter().fold(self, |builder, (name, value)| builder.attr(name, value))
    }

    /// Records a request for a device.
    pub fn device(mut self, device: &str) -> Self {
        self.draft.device = device.into();
        self
    }

    /// Checks the node, infers the types and shapes of its outputs, and adds it. After a failure the graph is as it was.
    pub fn finish(self) -> Result<Node> {
        self.finish_if(|_| Ok(()))
    }

    /// [`finish`](Self::finish) for a node with exactly one output, which it gives.
    pub fn output(self) -> Result<Output> {
        let has_one = |node: &Node| {
            ensure!(node.specs().len() == 1, "expected one output, but {} has {}", node.op(), node.specs().len());
            Ok(())
        };
        self.finish_if(has_one).map(|node| node.output(0))
    }

    fn finish_if(self, check: impl FnOnce(&Node) -> Result<()>) -> Result<Node> {
        let NodeBuilder { graph, op, function, name, mut draft, lengths } = self;
        let library = graph.library();
        let operator = match &function {
            Some(function) => Operator::Call(function.clone(), None),
            None => Operator::find(graph.host(), &op, &draft.attrs, |name| library.find(name))
                .map_err(|error| error.context(format_args!("node '{}'", name.as_str())))?,
        };
        if let Some((schema, lengths)) = operator.schema().zip(lengths) {
            let types = draft.inputs.iter().map(|input| Ok(graph.spec(*input)?.dtype)).collect::<Result<Vec<_>>>()?;
            let attrs = draft.attrs.iter().map(|(name, value)| (name.as_str(), value.clone())).collect();
            let attrs = schema.with_lengths(&types, &lengths, attrs);
            draft.attrs = owned(&attrs.map_err(|error| error.context(format_args!("node '{}'", name.as_str())))?);
        }
        let mut store = graph.write()?;
        let node = store.add(name, operator, draft)?.clone();
        check(&node).and_then(|()| function.iter().try_for_each(|function| library.add(function))).map_err(
            |error| {
                store.truncate(node.id().index());
                node.blame(error)
            },
        )?;
        Ok(node)
    }
}

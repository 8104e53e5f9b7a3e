//! Programs: prepared ops in order, in the form that is easy to rewrite. A plan is a program laid out for running.

use std::ops::Range;
use std::sync::Arc;

use opdock_host::{Error, Host, Shape, Tensor, TensorSpec};
use smallvec::SmallVec;

use super::Action;
use crate::Node;

pub(crate) struct Program {
    pub(super) host: Host,
    /// The name and the spec of each feed. They are the first values.
    pub(super) feeds: Vec<(String, TensorSpec)>,
    /// Each comes after those that it waits for.
    pub(super) instructions: Vec<Instruction>,
    pub(super) fetches: Vec<Source>,
    /// What is known of the shape of each value.
    pub(super) shapes: Vec<Shape>,
}

#[derive(Clone)]
pub(super) struct Instruction {
    pub(super) action: Action,
    pub(super) inputs: SmallVec<[Source; 2]>,
    /// The instructions that run before it although it takes nothing from them.
    pub(super) waits: SmallVec<[usize; 2]>,
    /// The values that it gives.
    pub(super) results: Range<usize>,
    pub(super) origin: Origin,
}

#[derive(Clone)]
pub(super) enum Source {
    Constant(Tensor),
    Value(usize),
}

/// The node that an instruction stands for.
#[derive(Clone)]
pub(super) struct Origin {
    pub(super) node: Node,
    /// The call whose function has the node, if that was inlined.
    pub(super) call: Option<Arc<Origin>>,
}

impl Program {
    /// A program that has only its feeds.
    pub(super) fn new(host: &Host, feeds: Vec<(String, TensorSpec)>) -> Program {
        let shapes = feeds.iter().map(|(_, spec)| spec.shape.clone()).collect();
        Program { host: host.clone(), feeds, instructions: Vec::new(), fetches: Vec::new(), shapes }
    }

    /// Numbers new values of these shapes.
    pub(super) fn add_values(&mut self, shapes: impl IntoIterator<Item = Shape>) -> Range<usize> {
        let first = self.shapes.len();
        self.shapes.extend(shapes);
        first..self.shapes.len()
    }

    pub(super) fn shape(&self, source: &Source) -> Shape {
        match source {
            Source::Constant(tensor) => tensor.dims().into(),
            Source::Value(value) => self.shapes[*value].clone(),
        }
    }

    /// For each value, how many inputs and fetches it is.
    pub(super) fn uses(&self) -> Vec<u32> {
        let mut uses = vec![0; self.shapes.len()];
        let sources = self.instructions.iter().flat_map(|instruction| &instruction.inputs).chain(&self.fetches);
        sources.filter_map(Source::value).for_each(|value| uses[value] += 1);
        uses
    }

    /// For each value, the instruction that gives it. A feed has none.
    pub(super) fn producers(&self) -> Vec<Option<usize>> {
        let mut producers = vec![None; self.shapes.len()];
        for (index, instruction) in self.instructions.iter().enumerate() {
            producers[instruction.results.clone()].fill(Some(index));
        }
        producers
    }
}

impl Source {
    pub(super) fn value(&self) -> Option<usize> {
        if let Source::Value(value) = self { Some(*value) } else { None }
    }

    pub(super) fn constant(&self) -> Option<&Tensor> {
        if let Source::Constant(tensor) = self { Some(tensor) } else { None }
    }
}

impl Origin {
    /// Names the node in an error, and each call that leads to it.
    #[cold]
    pub(super) fn blame(&self, error: Error) -> Error {
        let calls = std::iter::successors(self.call.as_deref(), |call| call.call.as_deref());
        calls.fold(self.node.blame(error), |error, Origin { node, .. }| {
            node.blame(node.function().into_iter().fold(error, |error, function| function.blame(error)))
        })
    }
}

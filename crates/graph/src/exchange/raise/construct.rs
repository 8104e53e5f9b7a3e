//! Makes the functions of a loop or a conditional that has been raised.

use opdock_host::{AttrValue, Error, Result, Shape, TensorSpec};

use super::Constructs;
use crate::exchange::ImportOptions;
use crate::exchange::nodes::{Importer, select};
use crate::flow::{Flow, FlowKind, LOWERED, OUTPUT_SHAPES};
use crate::graph::{Draft, Operator, Store};
use crate::proto::{NodeDef, node_name};
use crate::{Function, Graph};

pub(in crate::exchange) struct Construct {
    pub(super) kind: FlowKind,
    /// The names by which all parts know their arguments.
    pub(super) arguments: Vec<String>,
    /// For each variable of a loop, whether the body changes it. The further arguments are what the parts capture.
    pub(super) changes: Vec<bool>,
    /// In the order of a [`Flow`]'s functions.
    pub(super) parts: Vec<Part>,
}

/// What becomes one function.
pub(super) struct Part {
    pub(super) defs: Vec<NodeDef>,
    /// Its outputs, and as `^node` the nodes that it runs besides.
    pub(super) results: Vec<String>,
}

impl Construct {
    /// The operator of the node of this name. `draft` has its inputs, and gets its attrs.
    pub(in crate::exchange) fn build(
        &self,
        outer: &Importer,
        constructs: &Constructs,
        node: &str,
        store: &Store,
        draft: &mut Draft,
    ) -> Result<Operator> {
        let is_loop = self.kind == FlowKind::While;
        let mut specs = Vec::new();
        for (index, input) in draft.inputs.iter().skip(usize::from(!is_loop)).enumerate() {
            let (spec, changes) = (store.spec(*input)?, self.changes.get(index) == Some(&true));
            specs.push(TensorSpec::new(spec.dtype, if changes { Shape::unknown() } else { spec.shape.clone() }));
        }
        if specs.len() != self.arguments.len() {
            return Err(Error::invalid_argument("a Switch or an Enter takes a list of tensors, and not one"));
        }
        // The parts find their arguments among the nodes that their graphs already have.
        let (options, mut functions) = (ImportOptions::new().extend(), Vec::new());
        for index in 0..self.parts.len() {
            let name = self.function_name(outer, node, index);
            let callers = [outer.callers, &[&name]].concat();
            let importer = Importer { callers: &callers, options: &options, ..*outer };
            let function = self.function(&importer, constructs, index, &name, &specs)?;
            outer.library.add(&function)?;
            functions.push(function);
        }
        if is_loop {
            // Without them, TensorFlow would take each variable to keep its shape.
            let shapes: Vec<_> = specs.into_iter().map(|spec| spec.shape).collect();
            draft.attrs.push((OUTPUT_SHAPES.into(), shapes.into()));
        }
        draft.attrs.push((LOWERED.into(), AttrValue::Bool(true)));
        let flow = Flow { kind: self.kind, functions };
        let schema = flow.schema();
        Ok(Operator::Flow(flow, schema))
    }

    /// A name that the library does not have, such as `while_LoopCond_While_body`.
    fn function_name(&self, importer: &Importer, node: &str, part: usize) -> String {
        let role = match self.kind {
            FlowKind::While => ["cond", "body"][part].into(),
            FlowKind::If => ["then", "else"][part].into(),
            FlowKind::Case => part.to_string(),
        };
        let stem = format!("{node}_{role}").replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
        let numbered = (1_u64..).map(|number| format!("{stem}_{number}"));
        [stem.clone()].into_iter().chain(numbered).find(|name| !importer.library.contains(name)).unwrap_or_default()
    }

    fn function(
        &self,
        importer: &Importer,
        constructs: &Constructs,
        part: usize,
        name: &str,
        specs: &[TensorSpec],
    ) -> Result<Function> {
        let (Part { defs, results }, graph) = (&self.parts[part], Graph::new(importer.library.host()));
        let arguments = self.arguments.iter().zip(specs);
        let inputs = arguments.map(|(name, spec)| graph.placeholder(name, spec.dtype, spec.shape.clone()));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        importer.add_raised(&mut *graph.write()?, defs, constructs)?;

        let (mut outputs, mut controls) = (Vec::new(), Vec::new());
        for result in results {
            let node = graph.find(node_name(result))?;
            if result.starts_with('^') { controls.push(node.id()) } else { outputs.extend(select(&node, result)?) }
        }
        if (self.kind, part) == (FlowKind::While, 1) {
            outputs.extend(&inputs[self.changes.len()..]);
        }
        Function::builder(name, &graph).inputs(inputs).outputs(outputs).control_outputs(controls).pruned().finish()
    }
}

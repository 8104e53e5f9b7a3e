//! Loops and conditionals: nodes that run functions.

mod infer;
mod run;

use std::sync::{Arc, LazyLock};

use opdock_host::schema::AttrKind;
use opdock_host::{AttrValue, OpSchema, Result};

use crate::Function;

/// The annotation under which TensorFlow runs a node as `Switch` and `Merge`. Its predicate then has to be a scalar.
pub(crate) const LOWERED: &str = "_lower_using_switch_merge";
/// The attr with what the maker of a node knows of the shapes of its outputs.
pub(crate) const OUTPUT_SHAPES: &str = "output_shapes";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum FlowKind {
    /// Its functions are the condition and the body. Each takes all inputs, and the body gives their next values.
    While,
    /// Its first input chooses the first function if it is true, and else the second. That takes the other inputs.
    If,
    /// Its first input is the index of a function, and any other number stands for the last.
    Case,
}

#[derive(Clone)]
pub(crate) struct Flow {
    pub(crate) kind: FlowKind,
    pub(crate) functions: Vec<Function>,
}

/// Each op comes in two forms, which differ only to TensorFlow. Here its functions say whether a node is stateful.
static OPS: LazyLock<Vec<(FlowKind, Arc<OpSchema>)>> = LazyLock::new(|| {
    let (inputs, outputs, shapes) =
        ("Tin: list(type) >= 0", "Tout: list(type) >= 0", "output_shapes: list(shape) = []");
    let ops: [(_, _, &[&str], _, &[&str]); 3] = [
        (
            FlowKind::While,
            "While",
            &["input: T"],
            "output: T",
            &["T: list(type) >= 0", "cond: func", "body: func", shapes, "parallel_iterations: int = 10"],
        ),
        (
            FlowKind::If,
            "If",
            &["cond: Tcond", "input: Tin"],
            "output: Tout",
            &["Tcond: type", inputs, outputs, "then_branch: func", "else_branch: func", shapes],
        ),
        (
            FlowKind::Case,
            "Case",
            &["branch_index: int32", "input: Tin"],
            "output: Tout",
            &[inputs, outputs, "branches: list(func) >= 1", shapes],
        ),
    ];
    let both_forms = |(kind, name, inputs, output, attrs)| {
        [("", true), ("Stateless", false)].map(|(prefix, is_stateful)| {
            let schema = OpSchema::parse(&format!("{prefix}{name}"), inputs, &[output], attrs);
            let mut schema = schema.expect("the executor's schemas are valid");
            schema.is_stateful = is_stateful;
            (kind, Arc::new(schema))
        })
    };
    ops.into_iter().flat_map(both_forms).collect()
});

pub(crate) fn find(name: &str) -> Option<(FlowKind, &'static Arc<OpSchema>)> {
    OPS.iter().find(|op| op.1.name == name).map(|op| (op.0, &op.1))
}

pub(crate) fn schemas() -> impl Iterator<Item = &'static Arc<OpSchema>> {
    OPS.iter().map(|op| &op.1)
}

impl Flow {
    /// The schema of the op that TensorFlow would use for it.
    pub(crate) fn schema(&self) -> Arc<OpSchema> {
        let is_stateful = self.functions.iter().any(Function::is_stateful);
        let op = OPS.iter().find(|op| op.0 == self.kind && op.1.is_stateful == is_stateful);
        op.expect("each kind has both forms").1.clone()
    }

    /// Replaces the attrs that follow from the functions, and takes out those that follow from the inputs.
    pub(crate) fn derive_attrs<'a>(&self, schema: &'a OpSchema, attrs: &mut Vec<(&'a str, AttrValue)>) {
        let is_derived =
            |name: &str| schema.attr(name).is_some_and(|it| [AttrKind::FUNCTION, AttrKind::TYPE].contains(&it.kind));
        attrs.retain(|attr| !is_derived(attr.0));
        let mut names = self.functions.iter().map(|function| AttrValue::Function(function.name().into()));
        for attr in schema.attrs.iter().filter(|attr| attr.kind == AttrKind::FUNCTION) {
            let value = if attr.is_list { Some(AttrValue::List(names.by_ref().collect())) } else { names.next() };
            attrs.extend(value.map(|value| (attr.name.as_str(), value)));
        }
        if self.kind != FlowKind::While {
            attrs.push((
                "Tout",
                self.functions[0].output_specs().iter().map(|spec| spec.dtype).collect::<Vec<_>>().into(),
            ));
        }
    }

    /// Whether it is a loop whose body gives this variable back unchanged.
    pub(crate) fn is_invariant(&self, variable: usize) -> bool {
        let (FlowKind::While, [_, body]) = (self.kind, &self.functions[..]) else { return false };
        let (store, mut tensor) = (body.body().read(), body.outputs()[variable]);
        loop {
            let node = &store.nodes()[tensor.node.index()];
            match node.inputs().get(tensor.index).filter(|_| matches!(node.op(), "Identity" | "IdentityN")) {
                Some(input) => tensor = *input,
                None => return tensor == body.inputs()[variable],
            }
        }
    }

    /// Chooses the kernels of all its functions, so that a run fails before it has begun if one is missing.
    pub(crate) fn prepare(&self) -> Result<()> {
        self.functions.iter().try_for_each(|function| function.program().map(drop))
    }
}

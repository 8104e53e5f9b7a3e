//! Variables as constants. A model's weights are variables, which a plan for inference only reads.

use foldhash::HashSet;
use opdock_host::{Context, DType, Outputs, PreparedOp, Tensor};

use super::standard::Standard;
use crate::plan::Action;
use crate::plan::program::{Instruction, Program};

/// The standard ops that take a resource and change no variable.
const READERS: [&str; 12] = [
    "DisableCopyOnRead",
    "Identity",
    "IdentityN",
    "LookupTableExportV2",
    "LookupTableFindV2",
    "LookupTableSizeV2",
    "ReadVariableOp",
    "ResourceGather",
    "ResourceGatherNd",
    "StopGradient",
    "VarIsInitializedOp",
    "VariableShape",
];

/// Whether nothing in the program, or in a function that it runs, can change a variable.
pub(super) fn are_only_read(program: &Program, standard: &Standard) -> bool {
    let (mut pending, mut seen) = (vec![program], HashSet::default());
    while let Some(program) = pending.pop() {
        for instruction in &program.instructions {
            if may_write(instruction, standard) {
                return false;
            }
            let bodies = instruction.origin.node.functions().iter().filter_map(|function| function.program().ok());
            pending.extend(bodies.filter(|body| seen.insert(std::ptr::from_ref(*body))));
        }
    }
    true
}

fn may_write(instruction: &Instruction, standard: &Standard) -> bool {
    let (Action::Kernel(op) | Action::InPlace(op)) = &instruction.action else {
        // Another member of a collective may be meant to write first.
        return matches!(instruction.action, Action::Reduce(_));
    };
    let takes_resource = op.signature().inputs.iter().flatten().any(|dtype| *dtype == DType::RESOURCE);
    match standard.op(instruction) {
        // A plugin's stateful kernel can open a variable by its name.
        "" => takes_resource || op.schema().is_stateful,
        name => takes_resource && !READERS.contains(&name),
    }
}

/// The values that some variables had. It holds them, so a variable that changes has to move to other memory.
#[derive(Default)]
pub(crate) struct Snapshot {
    reads: Vec<Read>,
    has_handles: bool,
    seen: HashSet<(Option<usize>, Option<usize>)>,
}

struct Read {
    op: PreparedOp,
    handle: Tensor,
    /// `None` if the variable had none.
    value: Option<Tensor>,
}

fn run(op: &PreparedOp, context: &Context, inputs: &[&Tensor]) -> Option<Tensor> {
    let views: smallvec::SmallVec<[_; 1]> = inputs.iter().map(|input| input.view()).collect();
    op.call_in(context, &views).and_then(Outputs::one).ok()
}

impl Snapshot {
    /// The result of a stateful standard op on constants, if that is a named variable's handle or a variable's value.
    pub(super) fn fold(&mut self, op: &PreparedOp, context: &Context, inputs: &[&Tensor]) -> Option<Tensor> {
        match (op.schema().name.as_str(), inputs) {
            ("VarHandleOp", []) => {
                // A variable without a name is a new one each time.
                let (first, second) = (run(op, context, &[])?, run(op, context, &[])?);
                self.has_handles = true;
                (first.resource_id() == second.resource_id()).then_some(first)
            }
            ("ReadVariableOp", [handle]) => {
                let value = run(op, context, inputs);
                if self.seen.insert((handle.resource_id(), value.as_ref().map(|value| value.as_ptr().addr()))) {
                    self.reads.push(Read { op: op.clone(), handle: (*handle).clone(), value: value.clone() });
                }
                value
            }
            _ => None,
        }
    }

    pub(super) fn has_resources(&self) -> bool {
        self.has_handles || !self.is_empty()
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.reads.is_empty()
    }

    /// Whether each variable still has its value.
    pub(crate) fn is_current(&self, context: &Context) -> bool {
        self.reads.iter().all(|Read { op, handle, value }| match (run(op, context, &[handle]), value) {
            (Some(now), Some(then)) => now.as_ptr() == then.as_ptr() && now.dims() == then.dims(),
            (now, then) => now.is_none() && then.is_none(),
        })
    }
}

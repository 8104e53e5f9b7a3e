//! Runs standard kernels on constants ahead of time, within a budget of memory.

use foldhash::{HashMap, HashSet};
use opdock_host::{Context, PreparedOp, Tensor, TensorSpec};

use super::Snapshot;
use super::standard::Standard;
use crate::plan::Action;
use crate::plan::program::{Instruction, Origin, Program, Source};

/// A result may be this many bytes larger than twice its inputs, so that a large `Fill` stays in the run.
const MAX_GROWTH: usize = 1 << 20;
/// The bytes of folded results that a plan may keep, besides twice the bytes of the constants that they come from.
const ALLOWANCE: usize = 64 << 20;
/// Results this small are folded whatever is left.
const SMALL: usize = 256;

pub(super) struct Folder<'a> {
    pub(super) context: &'a Context,
    /// `None` if variables are not taken for constants.
    snapshot: Option<Snapshot>,
    /// By their address, the results that have memory of their own, with the instruction that made each.
    made: HashMap<usize, Origin>,
    /// The addresses of the constants that the budget has taken into account.
    counted: HashSet<usize>,
    bytes_left: usize,
}

fn address(tensor: &Tensor) -> usize {
    tensor.as_ptr().addr()
}

fn bytes(tensor: &Tensor) -> usize {
    tensor.len() * tensor.dtype().size()
}

impl<'a> Folder<'a> {
    pub(super) fn new(context: &'a Context, snapshot: Option<Snapshot>) -> Folder<'a> {
        Folder { context, snapshot, made: HashMap::default(), counted: HashSet::default(), bytes_left: ALLOWANCE }
    }

    pub(super) fn into_snapshot(self) -> Snapshot {
        self.snapshot.unwrap_or_default()
    }

    /// The instruction's results, if they are the same in every run. A failure is left for a run to report.
    pub(super) fn fold(&mut self, standard: &Standard, instruction: &Instruction) -> Option<Vec<Source>> {
        let op = standard.kernel(instruction)?;
        let inputs: Vec<_> = instruction.inputs.iter().map(Source::constant).collect::<Option<_>>()?;
        if op.schema().is_stateful {
            return Some(vec![Source::Constant(self.snapshot.as_mut()?.fold(op, self.context, &inputs)?)]);
        }
        for input in inputs.iter().filter(|input| !self.made.contains_key(&address(input))) {
            self.bytes_left += if self.counted.insert(address(input)) { 2 * bytes(input) } else { 0 };
        }
        let limit = (2 * inputs.iter().copied().map(bytes).sum::<usize>() + MAX_GROWTH).min(self.bytes_left).max(SMALL);
        result_bytes(standard, op, instruction, &inputs).filter(|bytes| *bytes <= limit)?;
        let views: Vec<_> = inputs.iter().map(|input| input.view()).collect();
        let results = op.call_in(self.context, &views).ok()?;
        let note = |result: Tensor| {
            if !result.is_empty() && inputs.iter().all(|input| address(input) != address(&result)) {
                self.made.insert(address(&result), instruction.origin.clone());
                // A result that has been freed may have had this address.
                self.counted.remove(&address(&result));
            }
            Source::Constant(result)
        };
        Some(results.into_iter().map(note).collect())
    }

    /// Counts a constant that stays in the plan.
    pub(super) fn keep(&mut self, tensor: &Tensor) {
        if self.made.contains_key(&address(tensor)) && self.counted.insert(address(tensor)) {
            self.bytes_left = self.bytes_left.saturating_sub(bytes(tensor));
        }
    }

    /// Lets each run give its own copy of a folded result, which the caller may change as it may any computed one.
    pub(super) fn copy_folded_fetches(&self, program: &mut Program) {
        for index in 0..program.fetches.len() {
            let fetch = program.fetches[index].clone();
            let Some(origin) = fetch.constant().and_then(|tensor| self.made.get(&address(tensor))) else { continue };
            let results = program.add_values([program.shape(&fetch)]);
            program.fetches[index] = Source::Value(results.start);
            let (inputs, waits, origin) = ([fetch].into_iter().collect(), Default::default(), origin.clone());
            program.instructions.push(Instruction { action: Action::Copy, inputs, waits, results, origin });
        }
    }
}

/// The size of the results by the op's shape function, if that knows it.
fn result_bytes(standard: &Standard, op: &PreparedOp, instruction: &Instruction, inputs: &[&Tensor]) -> Option<usize> {
    let inputs: Vec<_> = inputs.iter().copied().map(TensorSpec::from).collect();
    let specs = standard.host.infer_shapes(&op.schema().name, &inputs, &instruction.origin.node.host_attrs()).ok()?;
    specs.iter().try_fold(0_usize, |total, spec| {
        let size = spec.shape.known_dims()?.into_iter().try_fold(spec.dtype.size(), usize::checked_mul)?;
        total.checked_add(size)
    })
}

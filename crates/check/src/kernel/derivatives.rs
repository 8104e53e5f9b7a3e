//! Gives an op and its gradient or tangent op to the comparison with finite differences.

use opdock_host::schema::{RuleKind, Source, Wiring};
use opdock_host::{Error, PreparedOp, Result, Tensor};

use super::sample::{Sample, call, has_state, prepare, result_names};
use super::trial::{Check, Trial};
use super::values;
use crate::Outcome;
use crate::gradient::Checker;

/// Larger variations add time and little else.
pub(super) const MAX_SIZE: usize = 40;

/// Checks the rules that the op declares. A tangent that follows from the gradient op's gradient is checked as that.
pub(super) fn check(trial: &mut Trial, sample: &Sample) {
    for (kind, check) in [(RuleKind::Gradient, Check::Gradient), (RuleKind::Tangent, Check::Tangent)] {
        if sample.schema.rule(kind).is_none() || !trial.is_ready_for(check) {
            continue;
        } else if has_state(&sample.schema) {
            trial.leave_out(check, "finite differences need an op without state".into());
            continue;
        }
        trial.announce(check, sample);
        match compare(trial, sample, kind) {
            Ok(Outcome::Failed { expected, actual, reproduction }) => {
                trial.fail_after(check, sample, reproduction, expected, actual);
            }
            Ok(outcome) => trial.record(check, outcome),
            Err(error) => {
                let expected = format!("a {kind} for each call that the op takes");
                trial.fail(check, sample, expected, format_args!("{}: {error}", error.code()));
            }
        }
    }
}

/// A rule, and the call that it is applied to.
struct Rule<'a> {
    wiring: Wiring,
    op: PreparedOp,
    inputs: &'a [Tensor],
    results: Vec<Tensor>,
}

impl Rule<'_> {
    /// What the rule's op gives for the input or the result at each of the places `wanted`.
    fn apply(&self, seeds: &[Tensor], wanted: &[usize]) -> Result<Vec<Option<Tensor>>> {
        // A rule's op that writes to its inputs is reported under its own name, and should not spoil these.
        let gather = |source: &Source| match *source {
            Source::Input(index) => values::copy(&self.inputs[index]),
            Source::Result(index) => values::copy(&self.results[index]),
            Source::Seed(index) => values::copy(&seeds[index]),
            _ => Err(Error::unimplemented("the rule has an input of an unknown kind")),
        };
        let outputs = call(&self.op, &self.wiring.inputs.iter().map(gather).collect::<Result<Vec<_>>>()?)?;
        let output_for = |place: &usize| self.wiring.outputs.iter().position(|target| *target == Some(*place));
        Ok(wanted.iter().map(|place| Some(outputs[output_for(place)?].clone())).collect())
    }

    /// The inputs that the rule differentiates.
    fn covered(&self, kind: RuleKind) -> Vec<usize> {
        let is_covered = |input: &usize| match kind {
            RuleKind::Gradient => self.wiring.outputs.contains(&Some(*input)),
            RuleKind::Tangent => self.wiring.inputs.contains(&Source::Seed(*input)),
        };
        (0..self.inputs.len()).filter(is_covered).collect()
    }
}

fn compare(trial: &Trial, sample: &Sample, kind: RuleKind) -> Result<Outcome> {
    let host = trial.rig.host;
    let forward = sample.prepare(host)?;
    let wiring = host.wire(kind, &sample.schema, &sample.signature)?;
    let op = prepare(host, &wiring.op, &wiring.signature)?;
    let rule = Rule { wiring, op, inputs: &sample.inputs, results: call(&forward, &sample.inputs)? };

    // The checker sees only the inputs that are differentiated.
    let moved = rule.covered(kind);
    let among_inputs = |tensors: &[Tensor]| {
        let mut all = sample.inputs.clone();
        moved.iter().zip(tensors).for_each(|(index, tensor)| all[*index] = tensor.clone());
        all
    };
    let function = |xs: &[Tensor]| call(&forward, &among_inputs(xs));
    let (names, xs) = (sample.input_names(), moved.iter().map(|index| sample.inputs[*index].clone()));
    let checker = Checker::new().names(moved.iter().map(|index| names[*index]), result_names(&forward));
    match kind {
        RuleKind::Gradient => checker.check(&Vec::from_iter(xs), function, |_, dys| rule.apply(dys, &moved)),
        RuleKind::Tangent => {
            let all = Vec::from_iter(0..rule.results.len());
            checker.check_tangent(&Vec::from_iter(xs), function, |dxs| rule.apply(&among_inputs(dxs), &all))
        }
    }
}

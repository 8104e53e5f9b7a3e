//! The checks of one op as they run, and what each has found so far.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;

use opdock_host::{Code, Error, OpSchema, Result, Tensor};

use super::{Rig, Sample, memory, reproduction, shapes};
use crate::{Case, Outcome};

/// In the order of the report. Those up to `Large` are kinds of input, and the others hold for inputs of any kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Check {
    Ordinary,
    Types,
    Attrs,
    Optional,
    Numbers,
    Empty,
    Scalars,
    Nan,
    Odd,
    Mismatched,
    Indices,
    Large,
    Shapes,
    Unwritten,
    Bounds,
    Inputs,
    Repeat,
    Threads,
    Reuse,
    Strides,
    Batch,
    Gradient,
    Tangent,
}

impl Check {
    /// Its name in the report, such as `Affine/empty`.
    pub(super) fn case(self, op: &str) -> String {
        format!("{op}/{}", format!("{self:?}").to_lowercase())
    }
}

pub(super) struct Refusal {
    pub(super) sample: Sample,
    pub(super) cause: String,
}

pub(super) struct Trial<'a> {
    pub(super) rig: &'a Rig<'a>,
    pub(super) schema: Arc<OpSchema>,
    /// The latest call, if it was refused.
    pub(super) refusal: Option<Refusal>,
    /// What the search gives its calls as their [`Sample::maker`].
    pub(super) maker: Option<Arc<Sample>>,
    outcomes: BTreeMap<Check, Outcome>,
}

/// Whether an error says that the op does not take these inputs, and not that it broke on them.
pub(super) fn is_refusal(error: &Error) -> bool {
    use Code as C;
    [
        C::INVALID_ARGUMENT,
        C::OUT_OF_RANGE,
        C::UNIMPLEMENTED,
        C::FAILED_PRECONDITION,
        C::NOT_FOUND,
        C::RESOURCE_EXHAUSTED,
    ]
    .contains(&error.code())
}

impl<'a> Trial<'a> {
    pub(super) fn new(rig: &'a Rig<'a>, schema: Arc<OpSchema>) -> Trial<'a> {
        Trial { rig, schema, refusal: None, maker: None, outcomes: BTreeMap::new() }
    }

    /// Whether a check has found a fault, here or by ending an earlier process.
    pub(super) fn has_failed(&self, check: Check) -> bool {
        matches!(self.outcomes.get(&check), Some(Outcome::Failed { .. }))
            || self.rig.journal.is_settled(&check.case(&self.schema.name))
    }

    /// Says what to blame if the process ends now.
    pub(super) fn announce(&self, check: Check, sample: &Sample) {
        self.rig.journal.announce(&check.case(&self.schema.name), self.steps(sample));
    }

    pub(super) fn steps(&self, sample: &Sample) -> Vec<String> {
        reproduction::steps(sample, &self.rig.journal.program)
    }

    /// The first failure holds, and a check that passed on some call was exercised.
    pub(super) fn record(&mut self, check: Check, outcome: Outcome) {
        let rank = |outcome: &Outcome| match outcome {
            Outcome::NotExercised(_) => 0,
            Outcome::Passed => 1,
            Outcome::Failed { .. } => 2,
        };
        if self.outcomes.get(&check).is_none_or(|known| rank(known) < rank(&outcome)) {
            self.outcomes.insert(check, outcome);
        }
    }

    pub(super) fn pass(&mut self, check: Check) {
        self.record(check, Outcome::Passed);
    }

    pub(super) fn fail(&mut self, check: Check, sample: &Sample, expected: impl Display, actual: impl Display) {
        self.fail_after(check, sample, Vec::new(), expected, actual);
    }

    /// Fails a check for what happens in further `steps` after the call.
    pub(super) fn fail_after(
        &mut self,
        check: Check,
        sample: &Sample,
        steps: Vec<String>,
        expected: impl Display,
        actual: impl Display,
    ) {
        let reproduction = [self.steps(sample), steps].concat();
        self.record(
            check,
            Outcome::Failed { expected: expected.to_string(), actual: actual.to_string(), reproduction },
        );
    }

    /// Fails an op for which there is no call to show.
    pub(super) fn fail_uncalled(&mut self, expected: String, actual: &str) {
        self.record(Check::Ordinary, self.rig.uncalled(&self.schema.name, expected, actual.into()));
    }

    /// Gives the reason why a check is not exercised, unless it passes or fails on another call.
    pub(super) fn refused(&mut self, check: Check, reason: &str) {
        self.record(check, Outcome::NotExercised(reason.into()));
    }

    /// Passes the check unless there is a `fault`.
    pub(super) fn judge(&mut self, check: Check, sample: &Sample, expected: &str, fault: Option<String>) {
        match fault {
            Some(actual) => self.fail(check, sample, expected, actual),
            None => self.pass(check),
        }
    }

    /// Reports a check as not exercised, even if a part of it has passed.
    pub(super) fn leave_out(&mut self, check: Check, reason: String) {
        if !self.has_failed(check) {
            self.outcomes.insert(check, Outcome::NotExercised(reason));
        }
    }

    /// Whether `check` can go ahead with calls in ordinary memory, whose results it compares.
    pub(super) fn is_ready_for(&mut self, check: Check) -> bool {
        let earlier = [Check::Unwritten, Check::Bounds, Check::Inputs, Check::Repeat];
        let blocker = earlier.into_iter().find(|other| self.has_failed(*other));
        if let Some(blocker) = blocker {
            self.leave_out(check, format!("{} has to pass first", blocker.case(&self.schema.name)));
        }
        blocker.is_none() && !self.has_failed(check)
    }

    /// Makes a call of the kind `check`, with the checks that hold for every call. Gives the results, if there are any.
    pub(super) fn exercise(&mut self, check: Check, sample: &Sample) -> Result<Option<Vec<Tensor>>> {
        self.refusal = None;
        if self.has_failed(check) && check != Check::Ordinary {
            return Ok(None);
        }
        self.announce(check, sample);
        let outputs = match sample.prepare(self.rig.host) {
            Ok(op) if op.kernel().plugin != self.rig.plugin.name => {
                Err(Error::not_found(format!("the kernel of plugin '{}' takes this call", op.kernel().plugin)))
            }
            Ok(op) => memory::check(self, sample, &op)?.inspect(|outputs| shapes::check(self, sample, &op, outputs)),
            Err(error) => Err(error),
        };
        match outputs {
            Ok(outputs) => {
                self.pass(check);
                return Ok(Some(outputs));
            }
            Err(error) if is_refusal(&error) => {
                let cause = cause(&error).to_string();
                // These inputs are meant to be wrong.
                if matches!(check, Check::Mismatched | Check::Indices | Check::Shapes) {
                    self.pass(check);
                } else {
                    self.refused(check, &format!("it refuses such inputs ({cause})"));
                }
                self.refusal = Some(Refusal { sample: sample.clone(), cause });
            }
            Err(error) => self.fail(check, sample, "a result, or a refusal such as INVALID_ARGUMENT", describe(&error)),
        }
        Ok(None)
    }

    pub(super) fn finish(self) {
        for (check, outcome) in self.outcomes {
            self.rig.journal.settle(Case { name: check.case(&self.schema.name), outcome });
        }
    }
}

/// The message of an error, without the name of the op that the host puts before it.
pub(super) fn cause(error: &Error) -> &str {
    let message = error.message();
    message.strip_prefix("op ").and_then(|rest| rest.split_once(": ")).map_or(message, |parts| parts.1)
}

pub(super) fn describe(error: &Error) -> String {
    format!("{}: {}", error.code(), cause(error))
}

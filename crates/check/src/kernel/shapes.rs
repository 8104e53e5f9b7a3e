//! Compares the outputs of a call with what the op's shape function says.

use opdock_host::{Shape, Tensor, TensorSpec};

use super::Sample;
use super::trial::{Check, Trial, describe};
use crate::Outcome;

type Knowledge = (&'static str, fn(&Tensor) -> TensorSpec);

/// A graph knows any of this much about an input.
const KNOWLEDGE: [Knowledge; 4] = [
    ("", |input| input.into()),
    (" without the inputs' values", |input| TensorSpec::new(input.dtype(), input.dims().into())),
    (" with only the inputs' ranks", |input| TensorSpec::new(input.dtype(), Shape::new(vec![None; input.rank()]))),
    (" with inputs of unknown rank", |input| TensorSpec::new(input.dtype(), Shape::unknown())),
];

pub(super) fn check(trial: &mut Trial, sample: &Sample, names: &[&str], outputs: &[Tensor]) {
    if trial.has_failed(Check::Shapes) || outputs.is_empty() {
        return;
    }
    trial.announce(Check::Shapes, sample);
    let mut says_something = false;
    for (how, known) in KNOWLEDGE {
        let declared = match sample.infer(trial.rig.host, known) {
            Ok(declared) => declared,
            Err(error) => {
                let actual =
                    format!("the kernel gives a result, but the shape function{how} says {}", describe(&error));
                return trial.fail(Check::Shapes, sample, "that both take the same inputs", actual);
            }
        };
        for ((name, output), shape) in names.iter().zip(outputs).zip(declared) {
            says_something |= shape.rank().is_some();
            if shape.merge(&output.dims().into()).is_err() {
                let expected = format!("the shape {shape} for {name}, as the shape function says{how}");
                return trial.fail(Check::Shapes, sample, expected, format_args!("{:?}", output.dims()));
            }
        }
    }
    let silent = Outcome::NotExercised("it has no shape function, or one that says nothing".into());
    trial.record(Check::Shapes, if says_something { Outcome::Passed } else { silent });
}

/// Fails an op whose outputs for `sample` have other dims than `usual`, which are for inputs of the same shapes, unless
/// it says that they may. A framework that allocates outputs beforehand relies on that.
pub(super) fn check_independence(trial: &mut Trial, sample: &Sample, outputs: &[Tensor], usual: &[Tensor]) {
    let Some((own, other)) = outputs.iter().zip(usual).find(|(own, other)| own.dims() != other.dims()) else { return };
    let declared = sample.infer(trial.rig.host, KNOWLEDGE[0].1);
    let is_foreseen = declared.is_ok_and(|shapes| shapes.iter().all(|shape| shape.known_dims().is_some()));
    if !is_foreseen && !trial.schema.has_data_dependent_shape {
        let expected = "shapes that do not depend on the data, since the op does not declare that they do";
        trial.fail(Check::Shapes, sample, expected, format_args!("{own:?} here, and {other:?} for other values"));
    }
}

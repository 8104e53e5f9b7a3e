//! Compares what a kernel takes and gives with what the op's shape function says.

use opdock_host::{PreparedOp, Result, Shape, Tensor, TensorSpec};

use super::sample::{changed_count, result_names};
use super::trial::{Check, Trial, describe};
use super::{Sample, values};

type Knowledge = (&'static str, fn(&Tensor) -> TensorSpec);

/// A graph knows any of this much about an input.
const KNOWLEDGE: [Knowledge; 4] = [
    ("", |input| input.into()),
    (" without the inputs' values", |input| TensorSpec::new(input.dtype(), input.dims().into())),
    (" with only the inputs' ranks", |input| TensorSpec::new(input.dtype(), Shape::new(vec![None; input.rank()]))),
    (" with inputs of unknown rank", |input| TensorSpec::new(input.dtype(), Shape::unknown())),
];

pub(super) fn check(trial: &mut Trial, sample: &Sample, op: &PreparedOp, results: &[Tensor]) {
    let changed = changed_count(op);
    let has_outputs = results.len() > changed;
    if trial.has_failed(Check::Shapes) || !(has_outputs || sample.schema.has_shape_function) {
        return;
    }
    trial.announce(Check::Shapes, sample);
    let (names, mut says_something) = (result_names(op), !has_outputs);
    for (how, known) in KNOWLEDGE {
        let declared = match sample.infer(trial.rig.host, known) {
            Ok(declared) => declared,
            Err(error) => {
                let actual =
                    format!("the kernel gives a result, but the shape function{how} says {}", describe(&error));
                let expected = match op.kernel().checks_shapes && how.is_empty() {
                    true => "a refusal, since the kernel says that it checks shapes as the shape function does",
                    false => "that both take the same inputs",
                };
                return trial.fail(Check::Shapes, sample, expected, actual);
            }
        };
        for ((name, output), shape) in names.iter().zip(results).zip(declared).skip(changed) {
            says_something |= shape.rank().is_some();
            if shape.merge(&output.dims().into()).is_err() {
                let expected = format!("the shape {shape} for {name}, as the shape function says{how}");
                return trial.fail(Check::Shapes, sample, expected, format_args!("{:?}", output.dims()));
            }
        }
    }
    if says_something {
        trial.pass(Check::Shapes);
    } else {
        trial.refused(Check::Shapes, "it has no shape function, or one that says nothing");
    }
}

/// The host does not run the shape function before a kernel that says that it checks shapes itself. Such a kernel gets
/// the calls near `seed` that the shape function refuses.
pub(super) fn check_claim(trial: &mut Trial, seed: &Sample) -> Result<()> {
    if !makes_claim(trial, seed) {
        return Ok(());
    }
    for (index, input) in seed.inputs.iter().enumerate().filter(|(index, _)| !seed.arg(*index).is_scalar) {
        let is_alike = |other: &Tensor| other.dims() == input.dims();
        // Inputs of one shape change together too, which gets past the comparison of their shapes.
        let leads_others =
            seed.inputs.iter().position(is_alike) == Some(index) && seed.inputs[index + 1..].iter().any(is_alike);
        for dims in nearby_dims(input.dims()) {
            let mut samples = vec![seed.with_input(index, values::draw(input, &dims, index)?)];
            if leads_others {
                samples.push(seed.map(|own, x| if is_alike(x) { values::draw(x, &dims, own) } else { Ok(x.clone()) })?);
            }
            for sample in &samples {
                if trial.has_failed(Check::Shapes) {
                    return Ok(());
                }
                trial.announce(Check::Shapes, sample);
                if sample.infer(trial.rig.host, KNOWLEDGE[0].1).is_err() {
                    trial.exercise(Check::Shapes, sample)?;
                }
            }
        }
    }
    Ok(())
}

/// The same for one call that the shape function has refused.
pub(super) fn try_claim(trial: &mut Trial, refused: &Sample) -> Result<()> {
    if makes_claim(trial, refused) {
        trial.exercise(Check::Shapes, refused)?;
    }
    Ok(())
}

fn makes_claim(trial: &Trial, sample: &Sample) -> bool {
    sample.schema.has_shape_function && trial.rig.kernels(&sample.schema.name).any(|kernel| kernel.checks_shapes)
}

/// Each dim a little off, other ranks, and the same elements in another shape.
fn nearby_dims(dims: &[usize]) -> Vec<Vec<usize>> {
    let mut all = vec![vec![], vec![dims.iter().product()], dims.iter().rev().copied().collect()];
    all.extend([[&[1], dims].concat(), [&[2], dims].concat(), [dims, &[1]].concat()]);
    for (axis, dim) in dims.iter().enumerate() {
        for replacement in [&[dim + 1][..], &[dim.saturating_sub(1)], &[1], &[0], &[]] {
            all.push([&dims[..axis], replacement, &dims[axis + 1..]].concat());
        }
    }
    all.retain(|other| other != dims);
    // Empty ones come last, since a failure shows the first call that has it.
    all.sort_by_key(|dims| (dims.contains(&0), dims.clone()));
    all.dedup();
    all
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

//! Whether a kernel gives the same results for any layout of its `strided` inputs, and leaves the gaps in them alone.

use opdock_host::{PreparedOp, Result, Tensor};

use super::Sample;
use super::memory::{self, LOUD};
use super::sample::{has_state, result_names};
use super::trial::{Check, Trial, describe};
use super::values::{self, Leeway, difference};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Layout {
    Dense,
    /// Dense rows with a gap after each, and after each larger part, as in a slice of a larger tensor.
    Padded,
    /// Every second element.
    Spaced,
    Transposed,
    Reversed,
    /// One item stands for all along the first axis.
    Broadcast,
}

impl Layout {
    pub(super) fn strides(self, dims: &[usize]) -> Vec<isize> {
        let (mut next, gap) = match self {
            Layout::Padded => (1, 3),
            Layout::Spaced => (2, 0),
            Layout::Reversed => (-1, 0),
            _ => (1, 0),
        };
        let mut strides = vec![0; dims.len()];
        for step in 0..dims.len() {
            let axis = if self == Layout::Transposed { step } else { dims.len() - 1 - step };
            strides[axis] = if self == Layout::Broadcast && axis == 0 { 0 } else { next };
            next = next * dims[axis] as isize + gap;
        }
        strides
    }
}

/// Gives each layout to each strided input alone, and to all together.
pub(super) fn check(trial: &mut Trial, sample: &Sample) -> Result<()> {
    if sample.schema.inputs.iter().all(|arg| !arg.is_strided) || !trial.is_ready_for(Check::Strides) {
        return Ok(());
    }
    trial.refused(Check::Strides, "no strided input had several elements");
    trial.announce(Check::Strides, sample);
    let Ok(op) = sample.prepare(trial.rig.host) else { return Ok(()) };
    let Ok(usual) = memory::run(trial.rig.host, sample, &op, LOUD)?.results else { return Ok(()) };
    for layout in [Layout::Padded, Layout::Spaced, Layout::Transposed, Layout::Reversed, Layout::Broadcast] {
        let takes_it = |index: &usize| {
            let arg = sample.arg(*index);
            arg.is_strided && sample.inputs[*index].len() > 1 && !(arg.is_mut && layout == Layout::Broadcast)
        };
        let all: Vec<_> = (0..sample.inputs.len()).filter(takes_it).collect();
        for group in all.chunks(1).chain((all.len() > 1).then_some(&all[..])) {
            let (mut laid_out, mut expected) = (sample.clone(), Ok(usual.clone()));
            if layout == Layout::Broadcast {
                laid_out = sample.map(|index, x| if group.contains(&index) { broadcast(x) } else { Ok(x.clone()) })?;
                trial.announce(Check::Strides, &laid_out);
                expected = memory::run(trial.rig.host, &laid_out, &op, LOUD)?.results;
            }
            laid_out.strides =
                group.iter().map(|index| (*index, layout.strides(sample.inputs[*index].dims()))).collect();
            if let Ok(expected) = expected {
                compare(trial, &op, &laid_out, &expected)?;
            }
        }
    }
    Ok(())
}

/// The first item, at each position of the first axis.
fn broadcast(tensor: &Tensor) -> Result<Tensor> {
    values::select(tensor, tensor.dims(), &Vec::from_iter(0..tensor.len() / tensor.dims()[0]))
}

fn compare(trial: &mut Trial, op: &PreparedOp, sample: &Sample, dense: &[Tensor]) -> Result<()> {
    trial.announce(Check::Strides, sample);
    let run = memory::run(trial.rig.host, sample, op, LOUD)?;
    let change = match &run.results {
        Ok(_) if has_state(&sample.schema) => None,
        Ok(results) => difference(&result_names(op), dense, results, Leeway::Rounding),
        Err(error) => Some(describe(error)),
    };
    trial.judge(Check::Strides, sample, "the results of a dense input in any layout", change);
    trial.judge(Check::Strides, sample, "no write but to the results", run.overrun.or(run.change));
    Ok(())
}

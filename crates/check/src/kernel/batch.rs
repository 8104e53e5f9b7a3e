//! Whether an op keeps its batch rule: a part of a batch gives that part of the results.

use opdock_host::{PreparedOp, Result, Tensor};

use super::Sample;
use super::sample::{call, has_state, result_names};
use super::trial::{Check, Trial, describe};
use super::values::{self, Leeway, difference};

/// The size of the axis that is put in front, as `vmap` puts one. No call that the search finds has it.
const COPIES: usize = 5;
/// A larger sample gets no further axis.
const MAX_SIZE: usize = 1000;

pub(super) fn check(trial: &mut Trial, sample: &Sample) -> Result<()> {
    if !sample.schema.has_batch_rule() || !trial.is_ready_for(Check::Batch) {
        return Ok(());
    } else if has_state(&sample.schema) {
        trial.leave_out(Check::Batch, "results can be compared only for an op without state".into());
        return Ok(());
    }
    let Some(dims) = batch_dims(sample) else {
        trial.refused(Check::Batch, "its inputs were not found to have the same batch axes");
        return Ok(());
    };
    trial.announce(Check::Batch, sample);
    let Ok(op) = sample.prepare(trial.rig.host) else { return Ok(()) };
    compare(trial, &op, sample, &dims)?;
    if sample.size() <= MAX_SIZE {
        let stacked = |x: &Tensor| [&[COPIES], x.dims()].concat();
        let mut larger = map_batched(sample, |index, x| values::draw(x, &stacked(x), index))?;
        trial.announce(Check::Batch, &larger);
        if call(&op, &larger.inputs).is_err() {
            // The op may need some order among the values of an item.
            larger = map_batched(sample, |_, x| values::select(x, &stacked(x), &Vec::from_iter(0..x.len())))?;
        }
        compare(trial, &op, &larger, &[&[COPIES], &dims[..]].concat())?;
    }
    Ok(())
}

/// The axes before the items, if each input of the rule has the same, and no input is empty.
fn batch_dims(sample: &Sample) -> Option<Vec<usize>> {
    let mut all = Vec::new();
    for (index, input) in sample.inputs.iter().enumerate() {
        if let Some(item_rank) = sample.arg(index).item_rank {
            all.push(Some(&input.dims()[..input.rank().checked_sub(item_rank)?]).filter(|_| !input.is_empty())?);
        }
    }
    all.first().filter(|first| all.iter().all(|other| other == *first)).map(|first| first.to_vec())
}

fn map_batched(sample: &Sample, change: impl Fn(usize, &Tensor) -> Result<Tensor>) -> Result<Sample> {
    sample.map(|index, x| if sample.arg(index).item_rank.is_some() { change(index, x) } else { Ok(x.clone()) })
}

/// Compares the results of a batch with those of its first and its last slice along each axis.
fn compare(trial: &mut Trial, op: &PreparedOp, batch: &Sample, dims: &[usize]) -> Result<()> {
    const ANY_BATCH: &str = "a result for any batch axes, since the op has a batch rule";
    trial.announce(Check::Batch, batch);
    let names = result_names(op);
    let whole = match call(op, &batch.inputs) {
        Ok(whole) => whole,
        Err(error) => {
            trial.fail(Check::Batch, batch, ANY_BATCH, describe(&error));
            return Ok(());
        }
    };
    if let Some((name, result)) = names.iter().zip(&whole).find(|(_, result)| !result.dims().starts_with(dims)) {
        let expected = format!("the batch axes {dims:?} first in each result, as the batch rule says");
        trial.fail(Check::Batch, batch, expected, format_args!("{name} is {result:?}"));
        return Ok(());
    }
    for (axis, position) in dims.iter().enumerate().flat_map(|(axis, dim)| [(axis, 0), (axis, dim - 1)]) {
        let part = map_batched(batch, |_, x| slice(x, axis, position))?;
        let expected = whole.iter().map(|result| slice(result, axis, position)).collect::<Result<Vec<_>>>()?;
        trial.announce(Check::Batch, &part);
        match call(op, &part.inputs).map(|alone| difference(&names, &expected, &alone, Leeway::Rounding)) {
            Ok(None) => trial.pass(Check::Batch),
            Ok(Some(change)) => {
                let expected = "items that are independent, as the batch rule says";
                let actual = format!("for position {position} of axis {axis} alone, {change}");
                trial.fail_after(Check::Batch, batch, trial.steps(&part), expected, actual);
            }
            Err(error) => trial.fail(Check::Batch, &part, ANY_BATCH, describe(&error)),
        }
    }
    Ok(())
}

/// One position along an axis, which stays with a size of 1.
fn slice(tensor: &Tensor, axis: usize, position: usize) -> Result<Tensor> {
    let mut dims = tensor.dims().to_vec();
    let (size, inner) = (std::mem::replace(&mut dims[axis], 1), dims[axis + 1..].iter().product::<usize>());
    let picks: Vec<_> = (0..tensor.len()).filter(|index| index / inner % size == position).collect();
    values::select(tensor, &dims, &picks)
}

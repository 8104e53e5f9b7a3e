//! What a kernel does to memory. A call runs several times, with other bytes in its outputs and around its inputs.

use opdock_host::{Context, DType, Host, PreparedOp, Result, Shape, Tensor};

use super::guarded::{self, Guarded};
use super::sample::{Sample, has_state, output_names, views};
use super::trial::{Check, Trial, describe};
use super::values::{Leeway, difference};
use crate::numbers::{parts, position};

/// The bytes in the outputs, and those around the inputs.
type Fills = (u8, u8);

const USUAL: Fills = (0xa5, 0x3c);
const OTHER_OUTPUTS: Fills = (0x5a, USUAL.1);
const OTHER_MARGINS: Fills = (USUAL.0, 0xc3);

/// Runs a call, and gives what the op made of it. The outer error is the check's own.
pub(super) fn check(trial: &mut Trial, sample: &Sample, op: &PreparedOp) -> Result<Result<Vec<Tensor>>> {
    let first = match run(trial, sample, op, USUAL)? {
        Ok(outputs) => outputs,
        failed => return Ok(failed),
    };
    let names = output_names(op);
    let compare = |other: &Result<Vec<Tensor>>| match other {
        Ok(outputs) => difference(&names, &first, outputs, Leeway::None),
        Err(error) => Some(describe(error)),
    };

    let second = run(trial, sample, op, OTHER_OUTPUTS)?;
    let change = compare(&second);
    let mut gap = None;
    if change.is_some() && unwritten(&names, &first, &second).is_some() {
        // A random output can have both fills by chance, but hardly twice.
        let third = run(trial, sample, op, USUAL)?.unwrap_or_default();
        gap = unwritten(&names, &third, &run(trial, sample, op, OTHER_OUTPUTS)?);
    }
    let is_whole = gap.is_none();
    if first.iter().any(|output| output.dtype().is_plain() && !output.is_empty()) {
        trial.judge(Check::Unwritten, sample, "all of each output written", gap);
    }
    if let Some((name, _)) =
        names.iter().zip(&first).find(|(_, y)| y.dtype() == DType::BOOL && y.as_slice::<bool>().is_err())
        && is_whole
    {
        trial.fail(Check::Types, sample, format_args!("only 0 and 1 in the bool output {name}"), "another byte");
    }
    if has_state(&trial.schema) {
        return Ok(Ok(first));
    }

    let stray = compare(&run(trial, sample, op, OTHER_MARGINS)?);
    let unstable = compare(&run(trial, sample, op, USUAL)?);
    if unstable.is_none() {
        if let Some(change) = change {
            let actual =
                format!("it reads an output or scratch memory before writing it: with other bytes there, {change}");
            trial.fail(Check::Unwritten, sample, "results that depend on the inputs alone", actual);
        }
        if let Some(stray) = stray {
            let actual = format!("with other bytes around the inputs, {stray}");
            trial.fail(Check::Bounds, sample, "no read outside the inputs", actual);
        }
    }
    let unstable = unstable.map(|difference| format!("in a later run, {difference}"));
    trial.judge(Check::Repeat, sample, "the same results in each run, since the op is not stateful", unstable);
    Ok(Ok(first))
}

/// Runs a call once, and looks at the margins and the inputs.
fn run(trial: &mut Trial, sample: &Sample, op: &PreparedOp, fills: Fills) -> Result<Result<Vec<Tensor>>> {
    let (mut inputs, mut regions) = (Vec::new(), Vec::new());
    let names = sample.input_names();
    for (name, input) in names.iter().zip(&sample.inputs) {
        if input.dtype().is_plain() {
            let (copy, block) = guarded::input(input, fills.1)?;
            regions.push((format!("input {name}"), block.size, block));
            inputs.push(copy);
        } else {
            inputs.push(Tensor::from_strings(input.dims(), input.strings()?)?);
        }
    }
    let allocator = Guarded::new(fills.0);
    let context = Context::new();
    let pass = |(index, input): (usize, &Tensor)| match sample.is_variable(index) {
        true => variable(trial.rig.host, &context, input),
        false => Ok(input.clone()),
    };
    let passed = inputs.iter().enumerate().map(pass).collect::<Result<Vec<_>>>();
    let outputs = passed.and_then(|passed| op.call_in(&context.with_allocator(allocator.clone()), &views(&passed)));
    let outputs = outputs.map(|outputs| outputs.into_iter().collect::<Vec<_>>());

    for block in allocator.blocks() {
        let mut named = op.outputs().zip(outputs.as_deref().unwrap_or_default());
        regions.push(match named.find(|(_, output)| output.as_ptr().addr() == block.address().addr().get()) {
            Some(((name, _), y)) => (format!("output {name}, which is {y:?}"), y.len() * y.dtype().size(), block),
            None if outputs.is_ok() => ("scratch memory".into(), block.size, block),
            None => ("an output or scratch memory".into(), block.size, block),
        });
    }
    let trespass =
        regions.iter().find_map(|(name, size, block)| Some(format!("it writes {} of {name}", block.trespass(*size)?)));
    let change =
        difference(&names, &sample.inputs, &inputs, Leeway::None).map(|change| format!("afterwards, {change}"));
    // A call that was refused shows a fault, but not the absence of one.
    for (check, expected, fault) in [
        (Check::Bounds, "no write outside the outputs", trespass),
        (Check::Inputs, "inputs that stay as they are", change),
    ] {
        if outputs.is_ok() || fault.is_some() {
            trial.judge(check, sample, expected, fault);
        }
    }
    Ok(outputs)
}

/// A new variable that holds `value`, from the standard ops.
fn variable(host: &Host, context: &Context, value: &Tensor) -> Result<Tensor> {
    let attrs = [("dtype", value.dtype().into()), ("shape", Shape::from(value.dims()).into())];
    let handle = host.prepare("VarHandleOp", &[], &attrs)?.call_in(context, &[])?.one()?;
    host.prepare("AssignVariableOp", &[DType::RESOURCE, value.dtype()], &[])?.call_in(context, &[&handle, value])?;
    Ok(handle)
}

/// Where the outputs of two runs both still have their fills.
fn unwritten(names: &[&str], first: &[Tensor], second: &Result<Vec<Tensor>>) -> Option<String> {
    names.iter().zip(first).zip(second.as_ref().ok()?).find_map(|((name, a), b)| {
        let pairs = a.as_bytes().ok()?.iter().zip(b.as_bytes().ok()?);
        let mut left = pairs.enumerate().filter(|(_, pair)| *pair == (&USUAL.0, &OTHER_OUTPUTS.0)).map(|byte| byte.0);
        let start = position(a, left.next()? * parts(a.dtype()) / a.dtype().size());
        Some(format!(
            "{} bytes of {name}, which is {a:?}, are not written, the first in {name}{start}",
            left.count() + 1
        ))
    })
}

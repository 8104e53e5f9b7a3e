//! Gives an op and its gradient op to the gradient checker.

use opdock_host::schema::{Gradient, GradientInput};
use opdock_host::{Error, Result, Tensor};

use super::sample::{Sample, call, has_state, output_names, views};
use super::trial::{Check, Trial};
use crate::Outcome;
use crate::gradient::Checker;

/// Larger variations add time and little else.
const MAX_SIZE: usize = 40;

pub(super) fn check(trial: &mut Trial, sample: &Sample, is_seed: bool) {
    let is_wanted = matches!(sample.schema.gradient, Gradient::Op { .. }) && (is_seed || sample.size() <= MAX_SIZE);
    if !is_wanted || !trial.is_ready_for(Check::Gradient) {
        return;
    }
    if has_state(&sample.schema) {
        return trial.leave_out(Check::Gradient, "finite differences need an op without state".into());
    }
    trial.announce(Check::Gradient, sample);
    match compare(trial, sample) {
        Ok(Outcome::Failed { expected, actual, reproduction }) => {
            let reproduction = [trial.steps(sample), reproduction].concat();
            trial.record(Check::Gradient, Outcome::Failed { expected, actual, reproduction });
        }
        Ok(outcome) => trial.record(Check::Gradient, outcome),
        Err(error) => {
            let actual = format!("{}: {error}", error.code());
            trial.fail(Check::Gradient, sample, "a gradient for each call that the op takes", actual);
        }
    }
}

fn compare(trial: &Trial, sample: &Sample) -> Result<Outcome> {
    let Gradient::Op { name, inputs: sources, outputs: targets } = &sample.schema.gradient else {
        return Err(Error::internal("the op has no gradient op"));
    };
    let (host, args) = (trial.rig.host, sample.args());
    let (forward, backward) = (sample.prepare(host)?, host.op(name)?);
    let shared = backward.attrs.iter().filter_map(|attr| Some((attr.name.as_str(), sample.attr(&attr.name)?.clone())));
    let (attrs, outputs) = (shared.collect::<Vec<_>>(), output_names(&forward));

    // The checker sees only the inputs that are differentiated, in the order of the gradient op's outputs.
    let of_arg = |arg: usize| (0..args.len()).filter(|index| args[*index] == arg).collect::<Vec<_>>();
    let of_output =
        |arg: usize| (0..outputs.len()).filter(|i| outputs[*i] == sample.schema.outputs[arg].name).collect();
    let moved: Vec<_> = targets.iter().flat_map(|arg| of_arg(*arg)).collect();
    let pick =
        |tensors: &[Tensor], indices: Vec<usize>| indices.iter().map(|i| tensors[*i].clone()).collect::<Vec<_>>();
    let function = |xs: &[Tensor]| {
        let mut inputs = sample.inputs.clone();
        moved.iter().zip(xs).for_each(|(index, x)| inputs[*index] = x.clone());
        call(&forward, &inputs)
    };
    let results = call(&forward, &sample.inputs)?;
    let gradient = |_: &[Tensor], gradients: &[Tensor]| {
        let gather = |source: &GradientInput| match *source {
            GradientInput::Input(arg) => Ok(pick(&sample.inputs, of_arg(arg))),
            GradientInput::Output(arg) => Ok(pick(&results, of_output(arg))),
            GradientInput::OutputGradient(arg) => Ok(pick(gradients, of_output(arg))),
            _ => Err(Error::unimplemented("the gradient op has an input of an unknown kind")),
        };
        let inputs = sources.iter().map(gather).collect::<Result<Vec<_>>>()?.concat();
        // A gradient op that writes to its inputs is reported under its own name, and should not spoil these.
        let inputs = inputs.iter().map(super::values::copy).collect::<Result<Vec<_>>>()?;
        Ok(host.call(name, &views(&inputs), &attrs)?.into_iter().map(Some).collect())
    };
    let names = sample.input_names();
    let checker = Checker::new().names(moved.iter().map(|index| names[*index]), outputs.iter().copied());
    checker.check(&pick(&sample.inputs, moved.clone()), function, gradient)
}

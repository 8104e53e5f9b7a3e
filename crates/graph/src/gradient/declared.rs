//! Gradients that a plugin declares as another op.

use opdock_host::schema::{RuleKind, Source};
use opdock_host::{DType, Error, OpSchema, Result};

use super::Backward;
use crate::Value;
use crate::context::borrowed;

pub(super) fn apply(step: &Backward, forward: &OpSchema) -> Result<Vec<Option<Value>>> {
    let signature = step.signature().ok_or_else(|| Error::invalid_argument("its inputs do not fit its schema"))?;
    let wiring = step.context.host().wire(RuleKind::Gradient, forward, signature)?;
    let mut wanted = (0..step.inputs.len()).filter(|input| step.wanted[*input]);
    // Every gradient that is missing has this code here.
    wanted.try_for_each(|input| wiring.check_covers(input)).map_err(|error| Error::not_found(error.message()))?;
    let is_left_out =
        |input: &usize| step.inputs[*input].dtype() == DType::RESOURCE && !wiring.outputs.contains(&Some(*input));
    // Only here does a resource have a gradient: that of its variable.
    if let Some(input) = (0..step.inputs.len()).filter(|input| step.wanted[*input]).find(is_left_out) {
        let name = &forward.inputs[signature.input_arg(input)].name;
        return Err(Error::not_found(format!("{} gives no gradient for input '{name}'", wiring.op.name)));
    }
    let argument = |source: &Source| match *source {
        Source::Input(index) => Ok(step.inputs[index].clone()),
        Source::Result(index) => Ok(step.outputs[index].clone()),
        Source::Seed(index) => step.output_gradient(index),
        other => Err(Error::internal(format!("a gradient cannot take {other:?}"))),
    };
    let arguments = wiring.inputs.iter().map(argument).collect::<Result<Vec<_>>>()?;
    let attrs = wiring.op.named_attrs(&wiring.signature);
    let results = step.context.execute(&wiring.op.name, &borrowed(&arguments), &attrs)?;

    let mut gradients = vec![None; step.inputs.len()];
    for (input, result) in wiring.outputs.iter().zip(results).filter_map(|(input, result)| Some(((*input)?, result))) {
        gradients[input] = Some(result);
    }
    Ok(gradients)
}

//! Gradients that a plugin declares as another op.

use std::ops::Range;

use opdock_host::schema::{ArgSchema, ArgType, Gradient, GradientInput};
use opdock_host::{AttrValue, Error, OpSchema, Result};
use opdock_plugin_api::ensure;

use super::Backward;
use crate::Value;

pub(super) fn apply(step: &Backward, forward: &OpSchema) -> Result<Vec<Option<Value>>> {
    let Gradient::Op { name, inputs, outputs } = &forward.gradient else { return Ok(vec![None; step.inputs.len()]) };
    let (input_spans, output_spans) = (spans(step, &forward.inputs), spans(step, &forward.outputs));
    let mut arguments = Vec::new();
    for input in inputs {
        match *input {
            GradientInput::Input(arg) => arguments.extend_from_slice(&step.inputs[input_spans[arg].clone()]),
            GradientInput::Output(arg) => arguments.extend_from_slice(&step.outputs[output_spans[arg].clone()]),
            GradientInput::OutputGradient(arg) => {
                for output in output_spans[arg].clone() {
                    arguments.push(step.output_gradient(output)?);
                }
            }
            other => return Err(Error::unimplemented(format!("{name} takes {other:?}"))),
        }
    }
    let schema = step.context.host().op(name)?;
    let attrs: Vec<_> =
        schema.attrs.iter().filter_map(|attr| Some((&*attr.name, step.attr(&attr.name)?.clone()))).collect();
    let results = step.context.execute(name, &arguments.iter().collect::<Vec<_>>(), &attrs)?;

    let places: Vec<_> = outputs.iter().flat_map(|arg| input_spans[*arg].clone()).collect();
    ensure!(results.len() == places.len(), "{name} has {} outputs, for {} inputs", results.len(), places.len());
    let mut gradients = vec![None; step.inputs.len()];
    places.into_iter().zip(results).for_each(|(place, result)| gradients[place] = Some(result));
    // Leaving an input out says nothing of its gradient, so it cannot stand for zeros.
    let forgotten = |arg: &usize| input_spans[*arg].clone().any(|at| step.wanted[at] && gradients[at].is_none());
    if let Some(arg) = (0..input_spans.len()).find(forgotten) {
        return Err(Error::not_found(format!("{name} gives no gradient for input '{}'", forward.inputs[arg].name)));
    }
    Ok(gradients)
}

/// Where the tensors of each argument, which may be a list, lie among all.
fn spans(step: &Backward, args: &[ArgSchema]) -> Vec<Range<usize>> {
    let span = |end: &mut usize, arg: &ArgSchema| {
        let (start, types) = (*end, if let ArgType::ListAttr(attr) = &arg.dtype { Some(attr) } else { None });
        *end += match types.or(arg.number_attr.as_ref()).and_then(|attr| step.attr(attr)) {
            Some(AttrValue::Int(count)) => *count as usize,
            Some(AttrValue::List(types)) => types.len(),
            _ => 1,
        };
        Some(start..*end)
    };
    args.iter().scan(0, span).collect()
}

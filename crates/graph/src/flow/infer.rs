//! Checks a loop or a conditional against its functions, and works out what it gives.

use opdock_host::{AttrValue, DType, Result, Shape, TensorSpec};
use opdock_plugin_api::ensure;

use super::{Flow, FlowKind, OUTPUT_SHAPES};
use crate::{Function, Node};

impl Flow {
    pub(crate) fn infer(&self, node: &Node, inputs: &[TensorSpec]) -> Result<Vec<TensorSpec>> {
        let arguments = if self.kind == FlowKind::While { inputs } else { &inputs[1..] };
        for function in &self.functions {
            function.check_inputs(arguments.iter().map(|input| (input.dtype, input.shape.clone())))?;
        }
        let mut specs = match (self.kind, &self.functions[..]) {
            (FlowKind::While, [condition, body]) => {
                let count = condition.outputs().len();
                ensure!(count == 1, "the condition '{}' has to give one tensor, but gives {count}", condition.name());
                check_types(body, inputs, "the loop's variables are")?;
                let variable = |(index, (first, next)): (usize, (&TensorSpec, _))| {
                    either(first, if self.is_invariant(index) { first } else { next })
                };
                inputs.iter().zip(body.output_specs()).enumerate().map(variable).collect()
            }
            (_, branches) => {
                let mut specs = branches[0].output_specs().to_vec();
                for branch in &branches[1..] {
                    check_types(branch, &specs, "the first branch gives")?;
                    specs.iter_mut().zip(branch.output_specs()).for_each(|(spec, other)| *spec = either(spec, other));
                }
                specs
            }
        };
        let Some(AttrValue::List(said)) = node.attr(OUTPUT_SHAPES) else { return Ok(specs) };
        let (shapes, outputs) = (said.len(), specs.len());
        ensure!(
            shapes == 0 || shapes == outputs,
            "{OUTPUT_SHAPES} has {shapes} shapes, but there are {outputs} outputs"
        );
        for (index, (spec, shape)) in specs.iter_mut().zip(said).enumerate() {
            // What TensorFlow says of a resource may describe the variable and not the handle.
            if let AttrValue::Shape(shape) = shape
                && spec.dtype != DType::RESOURCE
            {
                spec.shape = spec.shape.merge(shape).map_err(|error| error.context(format_args!("output {index}")))?;
            }
        }
        Ok(specs)
    }
}

fn check_types(function: &Function, expected: &[TensorSpec], whose: &str) -> Result<()> {
    let types = |specs: &[TensorSpec]| specs.iter().map(|spec| spec.dtype).collect::<Vec<_>>();
    let (given, expected) = (types(function.output_specs()), types(expected));
    ensure!(given == expected, "function '{}' gives {given:?}, but {whose} {expected:?}", function.name());
    Ok(())
}

/// What is known of a tensor that may be either of two, which have one type.
fn either(first: &TensorSpec, second: &TensorSpec) -> TensorSpec {
    let shape = match first.shape.dims().zip(second.shape.dims()).filter(|(a, b)| a.len() == b.len()) {
        Some((first, second)) => Shape::new(first.iter().zip(second).map(|(a, b)| a.filter(|_| a == b))),
        None => Shape::unknown(),
    };
    TensorSpec::new(first.dtype, shape)
}

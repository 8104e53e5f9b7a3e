//! Runs a loop or a conditional, on the tensors of a plan or on the values of an eager context.

use opdock_host::{AttrValue, Cancellation, Code, Context, DType, Error, Result, Tensor};
use opdock_plugin_api::ensure;

use super::{Flow, FlowKind, LOWERED};
use crate::{Function, Node};

impl Flow {
    /// `read` gives the contents of a value. A loop hands its variables over to `call`, which may then write over them.
    pub(crate) fn run<V: Clone>(
        &self,
        node: &Node,
        context: &Context,
        mut values: Vec<V>,
        read: impl Fn(&V) -> Result<&Tensor>,
        call: impl Fn(&Function, Vec<V>) -> Result<Vec<V>>,
    ) -> Result<Vec<V>> {
        let branch = match self.kind {
            FlowKind::If => usize::from(!is_true(node, read(&values.remove(0))?)?),
            FlowKind::Case => {
                let index: i32 = read(&values.remove(0))?.scalar().map_err(|error| error.context("branch_index"))?;
                usize::try_from(index).unwrap_or(usize::MAX).min(self.functions.len() - 1)
            }
            FlowKind::While => {
                let (condition, body, mut iteration) = (&self.functions[0], &self.functions[1], 0_u64);
                loop {
                    let blame = |error: Error| error.context(format_args!("iteration {iteration}"));
                    // Kernels look for themselves, but the functions may have none.
                    if context.cancellation().is_some_and(Cancellation::is_cancelled) {
                        return Err(blame(Error::new(Code::CANCELLED, "the run was cancelled")));
                    }
                    let goes_on = call(condition, values.clone()).and_then(|results| is_true(node, read(&results[0])?));
                    if !goes_on.map_err(blame)? {
                        return Ok(values);
                    }
                    values = call(body, values).map_err(blame)?;
                    iteration += 1;
                }
            }
        };
        call(&self.functions[branch], values)
    }
}

/// As in TensorFlow, a scalar is true unless it is zero or an empty string, and any other tensor unless it is empty.
fn is_true(node: &Node, predicate: &Tensor) -> Result<bool> {
    if predicate.rank() > 0 {
        let is_lowered = node.attr(LOWERED) == Some(&AttrValue::Bool(true));
        ensure!(!is_lowered, "the predicate has to be a scalar, but has the shape {:?}", predicate.dims());
        return Ok(!predicate.is_empty());
    }
    match predicate.dtype() {
        DType::BOOL => predicate.scalar(),
        DType::STRING => Ok(predicate.strings()?.any(|text| !text.is_empty())),
        DType::F32 => Ok(predicate.scalar::<f32>()? != 0.0),
        DType::F64 => Ok(predicate.scalar::<f64>()? != 0.0),
        dtype => {
            let is_integer = dtype.is_plain() && !dtype.is_float() && !dtype.is_complex();
            ensure!(is_integer, "a scalar of {dtype} cannot be a predicate");
            Ok(predicate.as_bytes()?.iter().any(|byte| *byte != 0))
        }
    }
}

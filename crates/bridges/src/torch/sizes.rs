//! Checks the sizes that a traced graph has assumed for an op's outputs.
//!
//! A shape function takes numbers, so the symbolic size of an output is fitted to samples of it. The graph carries what
//! was fitted, such as `d0,1*d1/2+3,?`: a sum for each dim of the outputs, or `?`, where `dN` is the N-th of all the dims
//! of the inputs.

use opdock_host::{Error, Result};

/// Fails unless the dims of the outputs, in a row, are what `assumed` gives for those of the inputs.
pub(super) fn check(op: &str, assumed: &str, inputs: &[usize], outputs: &[usize]) -> Result<()> {
    let formulas: Vec<_> = assumed.split_terminator(',').collect();
    let holds = |(formula, size): (&&str, &usize)| *formula == "?" || evaluate(formula, inputs) == Some(*size as i128);
    if formulas.len() == outputs.len() && formulas.iter().zip(outputs).all(holds) {
        return Ok(());
    }
    Err(Error::failed_precondition(format!(
        "op {op} gives the sizes {outputs:?} for the sizes {inputs:?}, but the graph was traced with '{assumed}', \
         which held for all that were tried; compile or export it with static shapes"
    )))
}

fn evaluate(formula: &str, dims: &[usize]) -> Option<i128> {
    let term = |term: &str| {
        let Some((factor, rest)) = term.split_once('d') else { return term.parse::<i64>().ok().map(i128::from) };
        let factor = factor.strip_suffix('*').unwrap_or("1").parse::<i32>().ok()?;
        let (index, divisor) = rest.split_once('/').unwrap_or((rest, "1"));
        let quotient = dims.get(index.parse::<usize>().ok()?)?.checked_div(divisor.parse().ok()?)?;
        Some(i128::from(factor) * quotient as i128)
    };
    formula.split('+').map(term).sum()
}

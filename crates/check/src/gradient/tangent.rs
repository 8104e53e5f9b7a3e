//! The same comparison for a Jacobian-vector product.

use fastrand::Rng;
use opdock_host::{Result, Tensor};

use super::{
    Checker, NO_DERIVATIVE, Slope, first_few, float_elements, floats, lift, random_weight, rounded, slopes, some_of,
};
use crate::Outcome;
use crate::numbers::position;

/// For each element of each output, a derivative by finite differences and the one that is claimed.
struct Comparison<'a> {
    expected: &'a [Vec<Slope>],
    claimed: &'a [Option<Tensor>],
    /// Says what the tangents of the inputs were.
    step: String,
}

impl Checker {
    /// Checks `tangent`, which gets a tangent for each input and gives one for each output, as [`check`](Self::check)
    /// checks a gradient: for single elements, which locate a fault, and then for all of those together.
    pub(crate) fn check_tangent(
        &self,
        inputs: &[Tensor],
        mut function: impl FnMut(&[Tensor]) -> Result<Vec<Tensor>>,
        mut tangent: impl FnMut(&[Tensor]) -> Result<Vec<Option<Tensor>>>,
    ) -> Result<Outcome> {
        let outputs = function(inputs)?;
        let (epsilon, tolerance) = self.limits(inputs, &outputs);
        let (xs, values, mut random) = (floats(inputs)?, floats(&outputs)?, Rng::with_seed(1));
        let zeros: Vec<_> = xs.iter().map(|x| vec![0.0; x.len()]).collect();
        let mut weights = zeros.clone();
        let mut sums: Vec<_> = values.iter().map(|y| vec![Slope { value: 0.0, doubt: 0.0 }; y.len()]).collect();
        // At the edge of the domain, a right tangent may be 0 times infinity in any element.
        let (mut is_at_edge, mut not_finite, mut is_decided) = (false, None, false);
        let mut judge = |comparison: Comparison| -> Result<Option<Outcome>> {
            if let Some(failure) = self.misfit((1, "tangent"), &outputs, comparison.claimed) {
                return Ok(Some(failure));
            }
            let first = |is_finite| self.first_error(&comparison, &outputs, tolerance, is_finite);
            not_finite = not_finite.take().or(first(false)?);
            first(true)
        };

        for (input, x) in xs.iter().enumerate() {
            for element in some_of(x.len(), &mut random) {
                let found = slopes(&mut function, inputs, (input, element), &values, epsilon).ok();
                let Some(expected) = found.filter(|all| all.iter().flatten().all(|slope| slope.doubt.is_finite()))
                else {
                    is_at_edge = true;
                    continue;
                };
                let mut unit = zeros.clone();
                unit[input][element] = 1.0;
                let at = format!("{}{}", self.name(0, input), position(&inputs[input], element));
                let step =
                    format!("move {at} from {}, with the tangent 1 for it and 0 for the rest", rounded(x[element]));
                if let Some(failure) =
                    judge(Comparison { expected: &expected, claimed: &tangent(&lift(inputs, &unit)?)?, step })?
                {
                    return Ok(failure);
                }
                is_decided |= expected.iter().flatten().any(|slope| slope.doubt < (slope.value.abs() / 2.0).max(0.01));
                if weights[input][element] == 0.0 {
                    let weight = random_weight(&mut random);
                    weights[input][element] = weight;
                    for (sum, slope) in sums.iter_mut().flatten().zip(expected.iter().flatten()) {
                        sum.value += weight * slope.value;
                        sum.doubt += weight.abs() * (slope.doubt + tolerance * slope.value.abs());
                    }
                }
            }
        }
        let step = format!("move the inputs with the tangents {}", first_few(&weights));
        let failure = judge(Comparison { expected: &sums, claimed: &tangent(&lift(inputs, &weights)?)?, step })?;
        Ok(match failure.or(not_finite.filter(|_| !is_at_edge)) {
            Some(failure) => failure,
            None if is_decided => Outcome::Passed,
            None => Outcome::NotExercised(NO_DERIVATIVE.into()),
        })
    }

    /// The first wrong claim among those that are finite, or among those that are not.
    fn first_error(
        &self,
        comparison: &Comparison,
        outputs: &[Tensor],
        tolerance: f64,
        is_finite: bool,
    ) -> Result<Option<Outcome>> {
        for (output, (expected, claimed)) in comparison.expected.iter().zip(comparison.claimed).enumerate() {
            let claimed = claimed.as_ref().map_or(Ok(Vec::new()), float_elements)?;
            for (element, slope) in expected.iter().enumerate() {
                let claimed = claimed.get(element).copied().unwrap_or(0.0);
                if claimed.is_finite() == is_finite && slope.refutes(claimed, tolerance) {
                    let at = format!("{}{}", self.name(1, output), position(&outputs[output], element));
                    return Ok(Some(Outcome::Failed {
                        expected: format!("{} for the tangent of {at}, by finite differences", rounded(slope.value)),
                        actual: rounded(claimed),
                        reproduction: vec![comparison.step.clone()],
                    }));
                }
            }
        }
        Ok(None)
    }
}

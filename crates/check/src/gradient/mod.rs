//! Compares a gradient with finite differences of its function.
//!
//! ```
//! use opdock_check::{Outcome, gradient::Checker};
//! use opdock_host::Tensor;
//!
//! let outcome = Checker::new().check(
//!     &[Tensor::scalar(1.5_f64)],
//!     |x| Ok(vec![Tensor::scalar(x[0].scalar::<f64>()?.sin())]),
//!     |x, dy| Ok(vec![Some(Tensor::scalar(x[0].scalar::<f64>()?.cos() * dy[0].scalar::<f64>()?))]),
//! )?;
//! assert_eq!(outcome, Outcome::Passed);
//! # Ok::<(), opdock_host::Error>(())
//! ```

mod tangent;

use fastrand::Rng;
use opdock_host::{DType, Error, Result, Tensor};

use crate::Outcome;
use crate::numbers::{self, epsilon, is_float, position};

/// The most elements of one input that are moved, and of one output whose gradient is tried alone.
const MAX_TRIED: usize = 32;
const NO_DERIVATIVE: &str = "finite differences give no reliable derivative at these inputs";

/// The settings of a comparison. The defaults follow from the least precise type among the inputs and outputs.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Checker {
    precision: Option<DType>,
    tolerance: Option<f64>,
    names: [Vec<String>; 2],
}

/// Gradients for the outputs, and what the claimed gradient makes of them.
struct Claim {
    /// The output and the element whose gradient is 1 while all others are 0; `None` if all are random.
    only: Option<(usize, usize)>,
    weights: Vec<Vec<f64>>,
    gradients: Vec<Vec<f64>>,
}

/// The derivative of one element of an output, and how far it may be off.
#[derive(Clone, Copy)]
struct Slope {
    value: f64,
    doubt: f64,
}

impl Slope {
    fn refutes(self, claimed: f64, tolerance: f64) -> bool {
        let is_close = (claimed - self.value).abs() <= tolerance * self.value.abs() + self.doubt;
        self.value.is_finite() && self.doubt.is_finite() && !is_close
    }
}

impl Checker {
    /// The default settings.
    pub fn new() -> Checker {
        Checker::default()
    }

    /// Says that the function rounds to this type on the way, though its inputs and outputs are more precise.
    pub fn precision(self, dtype: DType) -> Checker {
        Checker { precision: Some(dtype), ..self }
    }

    /// The relative error that is allowed, on top of the uncertainty of each difference. The default is the cube root of
    /// the type's epsilon: 6e-6 for `double`, and 5e-3 for `float`.
    pub fn tolerance(self, tolerance: f64) -> Checker {
        Checker { tolerance: Some(tolerance), ..self }
    }

    /// What a failure calls the inputs and the outputs. The default is `x0`, `x1` and `y0`, `y1`.
    pub fn names<S: Into<String>>(
        self,
        inputs: impl IntoIterator<Item = S>,
        outputs: impl IntoIterator<Item = S>,
    ) -> Checker {
        let names = [inputs.into_iter().map(Into::into).collect(), outputs.into_iter().map(Into::into).collect()];
        Checker { names, ..self }
    }

    /// Checks `gradient`, the vector-Jacobian product of `function`, at `inputs`.
    ///
    /// `gradient` gets the inputs and a gradient for each output, and gives one for each input; `None` claims that it is
    /// zero. Only floats take part: other inputs stay as they are, and other outputs get zeros. A complex number counts
    /// as two reals, which is TensorFlow's and PyTorch's convention.
    ///
    /// Up to 32 elements of each input are moved, the same ones in each run. One at which the function has a kink or a
    /// jump, or is not finite, is left out, and if none is left the outcome is [`Outcome::NotExercised`]. An error is one
    /// that a closure gave at `inputs`.
    pub fn check(
        &self,
        inputs: &[Tensor],
        mut function: impl FnMut(&[Tensor]) -> Result<Vec<Tensor>>,
        mut gradient: impl FnMut(&[Tensor], &[Tensor]) -> Result<Vec<Option<Tensor>>>,
    ) -> Result<Outcome> {
        let outputs = function(inputs)?;
        let (epsilon, tolerance) = self.limits(inputs, &outputs);
        let (values, mut random) = (floats(&outputs)?, Rng::with_seed(1));

        let mut claims = Vec::new();
        for (only, weights) in output_gradients(&values, &mut random) {
            let claimed = gradient(inputs, &lift(&outputs, &weights)?)?;
            if let Some(failure) = self.misfit((0, "gradient"), inputs, &claimed) {
                return Ok(failure);
            }
            let read = |dx: &Option<Tensor>| dx.as_ref().map_or(Ok(Vec::new()), float_elements);
            claims.push(Claim { only, weights, gradients: claimed.iter().map(read).collect::<Result<_>>()? });
        }

        let mut is_decided = false;
        for (input, x) in floats(inputs)?.iter().enumerate() {
            for element in some_of(x.len(), &mut random) {
                let Ok(slopes) = slopes(&mut function, inputs, (input, element), &values, epsilon) else { continue };
                for claim in &claims {
                    let slope @ Slope { value, doubt } = weigh(&slopes, &claim.weights);
                    let claimed = claim.gradients[input].get(element).copied().unwrap_or(0.0);
                    if slope.refutes(claimed, tolerance) {
                        let at = format!("{}{}", self.name(0, input), position(&inputs[input], element));
                        return Ok(Outcome::Failed {
                            expected: format!("{} for the gradient of {at}, by finite differences", rounded(value)),
                            actual: rounded(claimed),
                            reproduction: vec![self.describe(claim, &outputs, &at, x[element])],
                        });
                    }
                    // A zero among zeros shows little, unless it is one for all outputs together.
                    is_decided |= doubt < value.abs() / 2.0 || (claim.only.is_none() && doubt < 0.01);
                }
            }
        }
        Ok(match is_decided && values.iter().any(|y| !y.is_empty()) {
            true => Outcome::Passed,
            false => Outcome::NotExercised(NO_DERIVATIVE.into()),
        })
    }

    /// The epsilon of the least precise type, and the relative error that is allowed.
    fn limits(&self, inputs: &[Tensor], outputs: &[Tensor]) -> (f64, f64) {
        let types = inputs.iter().chain(outputs).map(|tensor| tensor.dtype()).chain(self.precision);
        let epsilon = types.filter_map(epsilon).fold(0.0, f64::max);
        (epsilon, self.tolerance.unwrap_or(epsilon.cbrt()))
    }

    fn name(&self, side: usize, index: usize) -> String {
        self.names[side].get(index).cloned().unwrap_or_else(|| format!("{}{index}", ["x", "y"][side]))
    }

    /// The failure, if the gradients do not have the types and shapes of the inputs, or the tangents those of the outputs.
    fn misfit(&self, (side, word): (usize, &str), tensors: &[Tensor], claimed: &[Option<Tensor>]) -> Option<Outcome> {
        let fail = |expected, actual| Some(Outcome::Failed { expected, actual, reproduction: Vec::new() });
        if tensors.len() != claimed.len() {
            return fail(
                format!("{} {word}s, one for each {}", tensors.len(), ["input", "output"][side]),
                claimed.len().to_string(),
            );
        }
        tensors.iter().zip(claimed).enumerate().find_map(|(index, (x, dx))| {
            let dx =
                dx.as_ref().filter(|dx| is_float(x.dtype()) && (dx.dtype(), dx.dims()) != (x.dtype(), x.dims()))?;
            fail(format!("{x:?} for the {word} of {}", self.name(side, index)), format!("{dx:?}"))
        })
    }

    fn describe(&self, claim: &Claim, outputs: &[Tensor], at: &str, value: f64) -> String {
        let given = match claim.only {
            Some((output, element)) => {
                format!("1 for {}{} and 0 for the rest", self.name(1, output), position(&outputs[output], element))
            }
            None => first_few(&claim.weights),
        };
        format!("move {at} from {}, with the gradient of the outputs {given}", rounded(value))
    }
}

/// The numbers of a tensor of floats, and none of any other.
fn float_elements(tensor: &Tensor) -> Result<Vec<f64>> {
    if is_float(tensor.dtype()) { numbers::read(tensor) } else { Ok(Vec::new()) }
}

fn floats(tensors: &[Tensor]) -> Result<Vec<Vec<f64>>> {
    tensors.iter().map(float_elements).collect()
}

/// All positions below `len`, or if they are many, the first, the last and some others.
fn some_of(len: usize, random: &mut Rng) -> Vec<usize> {
    if len <= MAX_TRIED {
        return (0..len).collect();
    }
    [0, len - 1].into_iter().chain((2..MAX_TRIED).map(|_| random.usize(..len))).collect()
}

type OutputGradients = (Option<(usize, usize)>, Vec<Vec<f64>>);

/// Single elements, which locate a fault, and then all together, which shows a gradient that is not linear in them.
fn output_gradients(outputs: &[Vec<f64>], random: &mut Rng) -> Vec<OutputGradients> {
    let mut all = Vec::new();
    for (output, y) in outputs.iter().enumerate() {
        for element in some_of(y.len(), random) {
            let mut weights: Vec<_> = outputs.iter().map(|y| vec![0.0; y.len()]).collect();
            weights[output][element] = 1.0;
            all.push((Some((output, element)), weights));
        }
    }
    all.push((None, outputs.iter().map(|y| y.iter().map(|_| random_weight(random)).collect()).collect()));
    all
}

/// Every float type of 16 bits or more holds it exactly.
fn random_weight(random: &mut Rng) -> f64 {
    f64::from(random.u8(4..=16)) / if random.bool() { 8.0 } else { -8.0 }
}

/// Tensors like these: of the weights where they are floats, and else of zeros.
fn lift(tensors: &[Tensor], weights: &[Vec<f64>]) -> Result<Vec<Tensor>> {
    let like = |(tensor, weights): (&Tensor, &Vec<f64>)| match is_float(tensor.dtype()) {
        true => numbers::write(tensor.dtype(), tensor.dims(), weights),
        false => Tensor::zeros(tensor.dtype(), tensor.dims()),
    };
    tensors.iter().zip(weights).map(like).collect()
}

fn first_few(weights: &[Vec<f64>]) -> String {
    let shown = weights.iter().flatten().take(8).map(f64::to_string).collect::<Vec<_>>().join(", ");
    format!("{shown}{}", if weights.iter().flatten().count() > 8 { ", ..." } else { "" })
}

/// The derivative of each element of each output by one element of an input, from two steps to either side.
fn slopes(
    function: &mut impl FnMut(&[Tensor]) -> Result<Vec<Tensor>>,
    inputs: &[Tensor],
    (input, element): (usize, usize),
    outputs: &[Vec<f64>],
    epsilon: f64,
) -> Result<Vec<Vec<Slope>>> {
    let (mut moved, mut values) = (inputs.to_vec(), numbers::read(&inputs[input])?);
    let x = values[element];
    // A power of two, so that the type holds the moved values.
    let step = (epsilon.cbrt() * x.abs().max(0.25)).log2().floor().exp2();
    let mut at = |steps: f64| {
        values[element] = x + steps * step;
        moved[input] = numbers::write(inputs[input].dtype(), inputs[input].dims(), &values)?;
        let results = floats(&function(&moved)?)?;
        let same_sizes = results.iter().map(Vec::len).eq(outputs.iter().map(Vec::len));
        same_sizes.then_some(results).ok_or_else(|| Error::invalid_argument("the sizes of the outputs changed"))
    };
    let around = [at(-2.0)?, at(-1.0)?, at(1.0)?, at(2.0)?];
    let of_output = |(output, ys): (usize, &Vec<f64>)| {
        // A small element may be the difference of large ones, and have their rounding errors.
        let typical = ys.iter().filter(|y| y.is_finite()).map(|y| y.abs()).sum::<f64>() / ys.len() as f64;
        let slope = |(index, &y): (usize, &f64)| {
            let [far_left, left, right, far_right] = around.each_ref().map(|results| results[output][index]);
            let (near, far) = ((right - left) / (2.0 * step), (far_right - far_left) / (4.0 * step));
            // This is about 0 on a smooth function, and at a kink it is the change of slope.
            let kink = (4.0 * (left + right) - (far_left + far_right) - 6.0 * y) / (2.0 * step);
            let rounding = 2.0 * epsilon * ((y.abs() + typical + (x * near).abs()) / step + 8.0);
            Slope { value: near + (near - far) / 3.0, doubt: 2.0 * ((near - far).abs() + kink.abs()) + rounding }
        };
        ys.iter().enumerate().map(slope).collect()
    };
    Ok(outputs.iter().enumerate().map(of_output).collect())
}

/// The derivative of the weighted sum of the outputs.
fn weigh(slopes: &[Vec<Slope>], weights: &[Vec<f64>]) -> Slope {
    let add = |sum: Slope, (slope, weight): (&Slope, &f64)| Slope {
        value: sum.value + weight * slope.value,
        doubt: sum.doubt + weight.abs() * slope.doubt,
    };
    // One output that is not finite spoils the sum whatever its weight, as it may spoil a correct gradient.
    slopes.iter().flatten().zip(weights.iter().flatten()).fold(Slope { value: 0.0, doubt: 0.0 }, add)
}

/// To six digits.
fn rounded(number: f64) -> String {
    format!("{:?}", format!("{number:.5e}").parse().unwrap_or(number))
}

//! What a packed product does to each result before it stores it: `activation(product * scale + bias + addend)`.

use opdock_host::AttrValue;

use super::product::Product;
use crate::plan::program::{Instruction, Source};

/// The standard ops that are the activations of the same name.
const ACTIVATIONS: [&str; 5] = ["Gelu", "Relu", "Relu6", "Sigmoid", "Tanh"];

#[derive(Default)]
pub(super) struct Epilogue {
    /// One for each channel. It is folded into the weights.
    pub(super) scale: Option<Vec<f32>>,
    /// One for each channel.
    pub(super) bias: Option<Vec<f32>>,
    pub(super) addend: Option<Source>,
    pub(super) activation: Option<&'static str>,
}

impl Epilogue {
    /// Takes over the work of an instruction that runs the standard `op`, and whose input at `position` is the result so
    /// far. `None` if it cannot, and then it has not changed.
    pub(super) fn absorb(&mut self, product: &Product, op: &str, next: &Instruction, position: usize) -> Option<()> {
        let node = &next.origin.node;
        let channels_are_last = || node.attr("data_format") == Some(&"NHWC".into());
        let vector = |source: &Source| {
            let is_vector = source.constant()?.dims() == [product.channels];
            per_channel(source, product).filter(|_| is_vector)
        };
        match (op, &next.inputs[..], position) {
            _ if self.activation.is_some() => None,
            ("BiasAdd", [_, bias], 0) if channels_are_last() => self.shift(vector(bias)?),
            ("Add" | "AddV2", [_, other], 0) | ("Add" | "AddV2", [other, _], 1) => match per_channel(other, product) {
                Some(bias) => self.shift(bias),
                None => self.addend.is_none().then(|| self.addend = Some(other.clone())),
            },
            ("Sub", [_, other], 0) => self.shift(per_channel(other, product)?.iter().map(|term| -term).collect()),
            ("Mul", [_, other], 0) | ("Mul", [other, _], 1) => self.multiply(per_channel(other, product)?),
            ("FusedBatchNorm" | "FusedBatchNormV2" | "FusedBatchNormV3", [_, scale, offset, mean, variance], 0)
                if product.rank == 4 && channels_are_last() && node.attr("is_training") == Some(&false.into()) =>
            {
                let Some(&AttrValue::Float(epsilon)) = node.attr("epsilon") else { return None };
                let (scale, offset, mean, variance) =
                    (vector(scale)?, vector(offset)?, vector(mean)?, vector(variance)?);
                let factors =
                    scale.iter().zip(variance).map(|(scale, variance)| scale / (variance + epsilon as f32).sqrt());
                let factors: Vec<_> = factors.collect();
                let terms = (0..product.channels).map(|at| offset[at] - mean[at] * factors[at]).collect();
                self.multiply(factors)?;
                self.shift(terms)
            }
            ("Gelu", ..) if node.attr("approximate") == Some(&true.into()) => self.activate("GeluApproximate"),
            _ => self.activate(ACTIVATIONS.into_iter().find(|name| *name == op)?),
        }
    }

    pub(super) fn activate(&mut self, activation: &'static str) -> Option<()> {
        self.activation.is_none().then(|| self.activation = Some(activation))
    }

    fn shift(&mut self, mut terms: Vec<f32>) -> Option<()> {
        // An addend may have broadcast a single channel to many.
        if self.addend.is_some() && terms.len() == 1 {
            return None;
        }
        terms.iter_mut().zip(self.bias.iter().flatten()).for_each(|(term, bias)| *term += bias);
        self.bias = Some(terms);
        Some(())
    }

    fn multiply(&mut self, factors: Vec<f32>) -> Option<()> {
        let times = |values: &Vec<f32>| values.iter().zip(&factors).map(|(value, factor)| value * factor).collect();
        let scale: Vec<_> = self.scale.as_ref().map_or_else(|| factors.clone(), times);
        // Weights times an extreme factor could overflow, or lose their digits, where their sum would not.
        let is_moderate = |factor: &f32| *factor == 0.0 || (1e-18..1e18).contains(&factor.abs());
        if self.addend.is_some() || !scale.iter().all(is_moderate) {
            return None;
        }
        (self.scale, self.bias) = (Some(scale), self.bias.as_ref().map(times));
        Some(())
    }
}

/// One number for each channel, from a constant that broadcasts to the product and leaves its shape as it is.
fn per_channel(source: &Source, product: &Product) -> Option<Vec<f32>> {
    let tensor = source.constant().filter(|tensor| tensor.rank() <= product.rank)?;
    match tensor.as_slice::<f32>().ok()? {
        [number] => Some(vec![*number; product.channels]),
        numbers if numbers.len() == product.channels && tensor.dims().ends_with(&[numbers.len()]) => {
            Some(numbers.into())
        }
        _ => None,
    }
}

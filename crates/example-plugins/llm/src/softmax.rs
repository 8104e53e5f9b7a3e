//! The softmax of one row, and what `CrossEntropy` and its derivatives compute from it. Each method is inlined, so that it
//! has the vector instructions of its caller.

use std::iter::zip;

use opdock_plugin_api::prelude::*;

/// The probabilities `p` of a row of logits. They are computed again where they are needed, and never stored.
pub(crate) struct Softmax<'a, T: Float> {
    logits: &'a [T],
    /// It is taken from each logit, so that no exponential overflows.
    largest: T::Wide,
    total: T::Wide,
}

impl<'a, T: Float> Softmax<'a, T> {
    #[inline(always)]
    pub(crate) fn of(logits: &'a [T]) -> Softmax<'a, T> {
        let largest = simd::max(logits, T::widen);
        let total = simd::sum(
            logits,
            #[inline(always)]
            |logit| math::exp_of_negative(logit.widen() - largest),
        );
        Softmax { logits, largest, total }
    }

    /// `-log(p[label])`.
    #[inline(always)]
    pub(crate) fn loss(&self, label: usize) -> T::Wide {
        math::log(self.total) + (self.largest - self.logits[label].widen())
    }

    /// The derivative of the loss in a direction.
    #[inline(always)]
    pub(crate) fn slope(&self, label: usize, direction: &[T]) -> T::Wide {
        self.mean(direction) - direction[label].widen()
    }

    /// Writes `factor` times the gradient of the loss, which is `p - one_hot(label)`.
    #[inline(always)]
    pub(crate) fn write_gradient(&self, label: usize, factor: T::Wide, results: &mut [T]) {
        for (result, &logit) in zip(&mut *results, self.logits) {
            *result = T::narrow(factor * self.probability(logit));
        }
        results[label] = T::narrow(factor * (self.probability(self.logits[label]) - T::Wide::from_f64(1.0)));
    }

    /// Writes `factor` times the product of the loss's Hessian with a direction, which is the same for any label.
    #[inline(always)]
    pub(crate) fn write_hessian_product(&self, direction: &[T], factor: T::Wide, results: &mut [T]) {
        let mean = self.mean(direction);
        for (result, (&logit, step)) in zip(results, zip(self.logits, direction)) {
            *result = T::narrow(factor * self.probability(logit) * (step.widen() - mean));
        }
    }

    /// The sum of `p * values`.
    #[inline(always)]
    fn mean(&self, values: &[T]) -> T::Wide {
        simd::sum_pairs(
            self.logits,
            values,
            #[inline(always)]
            |logit, value| self.probability(logit) * value.widen(),
        )
    }

    #[inline(always)]
    fn probability(&self, logit: T) -> T::Wide {
        math::exp_of_negative(logit.widen() - self.largest) / self.total
    }
}

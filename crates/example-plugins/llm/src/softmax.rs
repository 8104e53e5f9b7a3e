//! The softmax of one row, and what `CrossEntropy` and its derivatives compute from it. Each method is inlined, so that it
//! has the vector instructions of its caller.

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
    pub(crate) fn write_gradient(&self, label: usize, factor: T::Wide, sink: &mut Sink<T>) {
        let gradient = sink.extend_wide(
            [self.logits],
            #[inline(always)]
            |[logit]| factor * self.probability(logit),
        );
        gradient[label] = T::narrow(factor * (self.probability(self.logits[label].widen()) - T::Wide::from_f64(1.0)));
    }

    /// Writes `factor` times the product of the loss's Hessian with a direction, which is the same for any label.
    #[inline(always)]
    pub(crate) fn write_hessian_product(&self, direction: &[T], factor: T::Wide, sink: &mut Sink<T>) {
        let mean = self.mean(direction);
        sink.extend_wide(
            [self.logits, direction],
            #[inline(always)]
            |[logit, step]| factor * self.probability(logit) * (step - mean),
        );
    }

    /// The sum of `p * values`.
    #[inline(always)]
    pub(crate) fn mean(&self, values: &[T]) -> T::Wide {
        simd::sum_pairs(
            self.logits,
            values,
            #[inline(always)]
            |logit, value| self.probability(logit.widen()) * value.widen(),
        )
    }

    /// The element of `p` for one of the row's logits.
    #[inline(always)]
    pub(crate) fn probability(&self, logit: T::Wide) -> T::Wide {
        math::exp_of_negative(logit - self.largest) / self.total
    }
}

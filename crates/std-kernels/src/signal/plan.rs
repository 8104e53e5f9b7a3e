//! The fast Fourier transform: by radix 2 for a power of two, and for any other length as a convolution that has such a
//! length, which is Bluestein's method.

use std::f64::consts::PI;
use std::iter::zip;

use crate::types::C128;

/// What the transforms of one length share.
pub(super) struct Plan {
    /// The first half of the roots of unity of the power of two.
    roots: Vec<C128>,
    /// For another length, the chirp and the transform of the filter.
    bluestein: Option<(Vec<C128>, Vec<C128>)>,
}

impl Plan {
    pub(super) fn new(len: usize) -> Plan {
        let size = if len.is_power_of_two() { len } else { (2 * len - 1).next_power_of_two() };
        let turn = |halves: f64| C128::from_polar(1.0, -PI * halves);
        let mut plan =
            Plan { roots: (0..size / 2).map(|step| turn(2.0 * step as f64 / size as f64)).collect(), bluestein: None };
        if size != len {
            // Whole turns are taken out of the square before it is rounded.
            let chirp: Vec<_> =
                (0..len as u128).map(|at| turn((at * at % (2 * len as u128)) as f64 / len as f64)).collect();
            let tap = |at: usize| chirp.get(at.min(size - at)).map_or_else(C128::default, |z| z.conj() / size as f64);
            let mut filter: Vec<_> = (0..size).map(tap).collect();
            plan.radix_2(&mut filter);
            plan.bluestein = Some((chirp, filter));
        }
        plan
    }

    /// `spare` is memory that one call may leave to the next.
    pub(super) fn transform(&self, row: &mut [C128], spare: &mut Vec<C128>) {
        let Some((chirp, filter)) = &self.bluestein else { return self.radix_2(row) };
        spare.clear();
        spare.extend(zip(&*row, chirp).map(|(value, chirp)| value * chirp));
        spare.resize(filter.len(), C128::default());
        self.radix_2(spare);
        // Between two conjugations, the transform is its own inverse.
        zip(&mut *spare, filter).for_each(|(value, tap)| *value = (*value * tap).conj());
        self.radix_2(spare);
        zip(row, zip(&*spare, chirp)).for_each(|(result, (value, chirp))| *result = value.conj() * chirp);
    }

    fn radix_2(&self, values: &mut [C128]) {
        let levels = values.len().ilog2();
        for index in 1..values.len() {
            let mirrored = index.reverse_bits() >> (usize::BITS - levels);
            if index < mirrored {
                values.swap(index, mirrored);
            }
        }
        for half in (0..levels).map(|level| 1 << level) {
            let roots = self.roots.iter().step_by(self.roots.len() / half);
            for (evens, odds) in values.chunks_exact_mut(2 * half).map(|block| block.split_at_mut(half)) {
                for ((even, odd), root) in zip(evens, odds).zip(roots.clone()) {
                    let turned = *odd * root;
                    (*even, *odd) = (*even + turned, *even - turned);
                }
            }
        }
    }
}

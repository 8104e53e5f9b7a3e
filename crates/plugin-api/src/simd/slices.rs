//! Whole slices of floats, for which the processor may have instructions that convert them. Each function chooses its
//! instructions for itself, so it needs no [`dispatch`].

use std::iter::zip;

#[cfg(target_arch = "x86_64")]
use super::x86;
use super::{dispatch, sum_pairs};
use crate::{Float, Real};

/// [`Float::widen`] of each value. For `f16` and the floats of 8 bits it is several times faster than a loop.
///
/// # Panics
/// If the slices differ in length.
pub fn widen<T: Float>(values: &[T], wide: &mut [T::Wide]) {
    assert_eq!(values.len(), wide.len(), "the slices differ in length");
    let done = 0;
    #[cfg(target_arch = "x86_64")]
    let done = x86::widen(values, wide).unwrap_or(done);
    dispatch(
        #[inline(always)]
        || zip(&mut wide[done..], &values[done..]).for_each(|(wide, value)| *wide = value.widen()),
    );
}

/// [`Float::narrow`] of each value. For `f16` it is several times faster than a loop.
///
/// # Panics
/// If the slices differ in length.
pub fn narrow<T: Float>(wide: &[T::Wide], values: &mut [T]) {
    assert_eq!(values.len(), wide.len(), "the slices differ in length");
    let done = 0;
    #[cfg(target_arch = "x86_64")]
    let done = x86::narrow(wide, values).unwrap_or(done);
    dispatch(
        #[inline(always)]
        || {
            for (value, wide) in zip(&mut values[done..], &wide[done..]) {
                *value = T::narrow(*wide);
            }
        },
    );
}

/// The dot product of `a` with floats of any type, such as quantised weights, which are converted on the way.
///
/// Unlike those of [`sum_pairs`], its last bits depend on the processor.
///
/// ```
/// # use opdock_plugin_api::prelude::*;
/// assert_eq!(simd::dot(&[1.0_f32, 2.0], &[3.0, 0.5].map(f8e4m3fn::from_f32)), 4.0);
/// ```
///
/// # Panics
/// If the slices differ in length.
pub fn dot<S: Real, T: Float>(a: &[S], b: &[T]) -> S {
    assert_eq!(a.len(), b.len(), "the slices differ in length");
    let term = |a: S, b: T| a * S::from_f64(b.widen().to_f64());
    #[cfg(target_arch = "x86_64")]
    if let Some((done, sum)) = x86::dot(a, b) {
        return zip(&a[done..], &b[done..]).fold(S::from_f64(sum.into()), |sum, (a, b)| sum + term(*a, *b));
    }
    dispatch(
        #[inline(always)]
        || sum_pairs(a, b, term),
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{bf16, f8e4m3fn, f8e5m2, f16, for_types};

    fn same(a: f32, b: f32) -> bool {
        a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan())
    }

    #[test]
    fn a_slice_converts_as_its_values_do() {
        for_types!(T in [f8e4m3fn, f8e5m2, f16, bf16] {
            let values: Vec<T> = (0..=u16::MAX).chain(0..5).map(|bits| T::from_bits(bits as _)).collect();
            let mut wide = vec![0.0; values.len()];
            widen(&values, &mut wide);
            assert!(zip(&values, &wide).all(|(value, wide)| same(value.widen(), *wide)));

            wide.iter_mut().for_each(|wide| *wide *= 1.5);
            let mut rounded = values;
            narrow(&wide, &mut rounded);
            assert!(zip(&rounded, &wide).all(|(rounded, wide)| same(rounded.widen(), T::narrow(*wide).widen())));
        });
    }

    #[test]
    fn a_dot_product_takes_each_term_once() {
        for_types!(T in [f8e4m3fn, f8e5m2, f16, bf16, f32, f64] {
            for len in [0, 1, 31, 32, 33, 100, 5000] {
                let a: Vec<f32> = (0..len).map(|index| (index % 13) as f32).collect();
                let b: Vec<T> = (0..len).map(|index| T::narrow(Real::from_f64(f64::from(index % 7 - 2)))).collect();
                let expected: i32 = (0..len).map(|index| (index % 13) * (index % 7 - 2)).sum();
                assert_eq!(dot(&a, &b), expected as f32);
                assert_eq!(dot(&a.into_iter().map(f64::from).collect::<Vec<_>>(), &b), f64::from(expected));
            }
        });
    }

    #[test]
    fn a_nan_spoils_a_dot_product() {
        let mut weights = [f8e4m3fn::from_f32(-448.0); 64];
        assert_eq!(dot(&[1.0_f32; 64], &weights), -448.0 * 64.0);
        weights[19] = f8e4m3fn::from_bits(0xff);
        assert!(dot(&[1.0_f32; 64], &weights).is_nan());
    }
}

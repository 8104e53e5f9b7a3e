//! Whole slices of floats, for which the processor may have instructions that convert them. Each function chooses its
//! instructions for itself, so it needs no [`dispatch`].

use std::iter::zip;

#[cfg(target_arch = "aarch64")]
use super::neon as native;
#[cfg(target_arch = "x86_64")]
use super::x86 as native;
use super::{dispatch, sum_pairs};
use crate::{Float, Real};

/// [`Float::widen`] of each value. For `f16` and the floats of 8 bits it is several times faster than a loop.
///
/// # Panics
/// If the slices differ in length.
pub fn widen<T: Float>(values: &[T], wide: &mut [T::Wide]) {
    assert_eq!(values.len(), wide.len(), "the slices differ in length");
    let done = 0;
    #[cfg(any(target_arch = "aarch64", target_arch = "x86_64"))]
    let done = native::widen(values, wide).unwrap_or(done);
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
    #[cfg(any(target_arch = "aarch64", target_arch = "x86_64"))]
    let done = native::narrow(wide, values).unwrap_or(done);
    dispatch(
        #[inline(always)]
        || {
            for (value, wide) in zip(&mut values[done..], &wide[done..]) {
                *value = T::narrow(*wide);
            }
        },
    );
}

/// The dot product of each row of a dense matrix with a vector of any float type, such as quantised weights, which is
/// converted on the way.
///
/// Unlike those of [`sum_pairs`], the last bits of a product depend on the processor, and on the number of rows.
///
/// ```
/// # use opdock_plugin_api::prelude::*;
/// let mut products = [0.0_f32; 2];
/// simd::dots(&[1.0, 2.0, 3.0, 4.0], &[3.0, 0.5].map(f8e4m3fn::from_f32), &mut products);
/// assert_eq!(products, [4.0, 11.0]);
/// ```
///
/// # Panics
/// Unless the matrix has a row as long as the vector for each of the products.
pub fn dots<S: Real, T: Float>(matrix: &[S], vector: &[T], products: &mut [S]) {
    assert_eq!(Some(matrix.len()), products.len().checked_mul(vector.len()), "the matrix has the wrong size");
    let row = |index: usize| &matrix[index * vector.len()..][..vector.len()];
    let (fours, rest) = products.as_chunks_mut::<4>();
    for (index, four) in fours.iter_mut().enumerate() {
        *four = dots_together(std::array::from_fn(|offset| row(4 * index + offset)), vector);
    }
    for (index, product) in zip(4 * fours.len().., rest) {
        [*product] = dots_together([row(index)], vector);
    }
}

/// The rows share each conversion.
fn dots_together<S: Real, T: Float, const N: usize>(rows: [&[S]; N], vector: &[T]) -> [S; N] {
    let front = (0, [0.0_f32; N]);
    #[cfg(any(target_arch = "aarch64", target_arch = "x86_64"))]
    let front = native::dots(rows, vector).unwrap_or(front);
    let (done, mut sums) = (front.0, front.1.map(|sum| S::from_f64(sum.into())));
    if done < vector.len() {
        dispatch(
            #[inline(always)]
            || {
                for (sum, row) in zip(&mut sums, rows) {
                    *sum += sum_pairs(
                        &row[done..],
                        &vector[done..],
                        #[inline(always)]
                        |a, b| a * S::from_f64(b.widen().to_f64()),
                    );
                }
            },
        );
    }
    sums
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
            let all = (0..1 << (8 * size_of::<T>())).chain(0..45).map(|bits: u32| T::from_bits(bits as _));
            // The vector instructions may stop at the first NaN.
            let (numbers, nans): (Vec<T>, Vec<T>) = all.partition(|value| !value.widen().is_nan());
            let values = [numbers, nans].concat();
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
    fn dot_products_take_each_term_once() {
        for_types!(T in [f8e4m3fn, f8e5m2, f16, bf16, f32, f64] {
            for len in [0, 1, 31, 32, 33, 256, 700] {
                let matrix: Vec<f32> = (0..9 * len).map(|index| (index % 13) as f32).collect();
                let vector: Vec<T> = (0..len).map(|index| T::narrow(Real::from_f64(f64::from(index % 7 - 2)))).collect();
                let expected: [i32; 9] =
                    std::array::from_fn(|row| (0..len).map(|i| (row as i32 * len + i) % 13 * (i % 7 - 2)).sum());
                let (mut singles, mut doubles) = ([f32::NAN; 9], [f64::NAN; 9]);
                dots(&matrix, &vector, &mut singles);
                dots(&matrix.into_iter().map(f64::from).collect::<Vec<_>>(), &vector, &mut doubles);
                assert_eq!((singles, doubles), (expected.map(|sum| sum as f32), expected.map(f64::from)));
            }
        });
    }

    #[test]
    fn a_nan_at_any_place_spoils_a_dot_product() {
        let product = |weights: &[f8e4m3fn]| {
            let mut products = [0.0_f32];
            dots(&[1.0; 300], weights, &mut products);
            products[0]
        };
        let finite = [f8e4m3fn::from_f32(-448.0); 300];
        assert_eq!(product(&finite), -448.0 * 300.0);
        for place in 0..300 {
            let mut weights = finite;
            weights[place] = f8e4m3fn::from_bits([0x7f, 0xff][place % 2]);
            assert!(product(&weights).is_nan());
        }
    }
}

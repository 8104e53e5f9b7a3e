//! Conversions by F16C, which the compiler does not choose by itself. A float of 8 bits is first made a half.
//!
//! Each function does the whole blocks at the front of its slices and says how many elements that was, or gives `None` if
//! the processor or the types do not suit it.

use std::arch::x86_64::*;
use std::iter::zip;

use super::has_mul_add;
use crate::{DType, Element, Float, Real};

/// How many values one [`load`] converts.
const BLOCK: usize = 16;

pub(super) fn widen<T: Float>(values: &[T], wide: &mut [T::Wide]) -> Option<usize> {
    #[target_feature(enable = "avx2,fma,f16c")]
    fn blocks<T: Float>(values: &[[T; BLOCK]], wide: &mut [[T::Wide; BLOCK]]) -> usize {
        for (values, wide) in zip(values, wide) {
            let ([low, high], factor) = (load(values), _mm256_set1_ps(shortfall::<T>()));
            let vectors = [_mm256_mul_ps(low, factor), _mm256_mul_ps(high, factor)];
            // SAFETY: a block of the wide type is at least as large as two vectors, and any bits are valid floats.
            unsafe { wide.as_mut_ptr().cast::<[__m256; 2]>().write_unaligned(vectors) };
        }
        values.len() * BLOCK
    }
    // SAFETY: the processor has the features.
    (has_mul_add() && passes_through_half::<T>())
        .then(|| unsafe { blocks(values.as_chunks().0, wide.as_chunks_mut().0) })
}

pub(super) fn narrow<T: Float>(wide: &[T::Wide], values: &mut [T]) -> Option<usize> {
    /// # Safety
    /// `T` is `f16`.
    #[target_feature(enable = "avx2,fma,f16c")]
    unsafe fn blocks<T: Float>(wide: &[[T::Wide; 8]], values: &mut [[T; 8]]) -> usize {
        for (wide, values) in zip(wide, values) {
            // SAFETY: the blocks are eight floats and eight halves, which is what these read and write.
            unsafe {
                let halves = _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(_mm256_loadu_ps(wide.as_ptr().cast()));
                _mm_storeu_si128(values.as_mut_ptr().cast(), halves);
            }
        }
        wide.len() * 8
    }
    // SAFETY: the processor has the features, and the type is `f16`.
    (has_mul_add() && T::DTYPE == DType::F16).then(|| unsafe { blocks(wide.as_chunks().0, values.as_chunks_mut().0) })
}

/// Gives the sum too.
pub(super) fn dot<S: Real, T: Float>(a: &[S], b: &[T]) -> Option<(usize, f32)> {
    #[target_feature(enable = "avx2,fma,f16c")]
    fn blocks<S: Real, T: Float>(a: &[[S; BLOCK]], b: &[[T; BLOCK]]) -> (usize, f32) {
        let (a, b) = (a.as_chunks::<2>().0, b.as_chunks::<2>().0);
        // Four sums, so that none waits for its last addition.
        let mut sums = [[_mm256_setzero_ps(); 2]; 2];
        for (a, b) in zip(a, b) {
            for block in 0..2 {
                let (a, b, [low, high]) = (load(&a[block]), load(&b[block]), sums[block]);
                sums[block] = [_mm256_fmadd_ps(a[0], b[0], low), _mm256_fmadd_ps(a[1], b[1], high)];
            }
        }
        let eight = _mm256_add_ps(_mm256_add_ps(sums[0][0], sums[0][1]), _mm256_add_ps(sums[1][0], sums[1][1]));
        let four = _mm_add_ps(_mm256_castps256_ps128(eight), _mm256_extractf128_ps::<1>(eight));
        let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
        (a.len() * 2 * BLOCK, _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two))) * shortfall::<T>())
    }
    let suits = has_mul_add() && S::DTYPE == DType::F32 && T::Wide::DTYPE == DType::F32;
    // SAFETY: the processor has the features.
    suits.then(|| unsafe { blocks(a.as_chunks().0, b.as_chunks().0) })
}

fn passes_through_half<T: Float>() -> bool {
    T::DTYPE == DType::F16 || T::DTYPE.is_float8()
}

/// The factor by which [`load`] gives too little. An exponent of four bits is put into a half with its bias unchanged.
#[inline(always)]
fn shortfall<T: Float>() -> f32 {
    if T::DTYPE == DType::F8E4M3FN { 256.0 } else { 1.0 }
}

/// The values of any type but `f64`, divided by [`shortfall`].
#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
fn load<T: Float>(values: &[T; BLOCK]) -> [__m256; 2] {
    let first = values.as_ptr();
    // SAFETY: each case reads as many bytes as a block of its type has, or fewer.
    let halves = unsafe {
        match T::DTYPE {
            DType::F8E4M3FN => {
                // The sign lands in the top two bits. The lower of them, which is the top of the exponent, has to be
                // set just for a NaN, whose other bits are all ones and so carry into it.
                let shifted = _mm256_slli_epi16::<7>(_mm256_cvtepi8_epi16(_mm_loadu_si128(first.cast())));
                let carried = _mm256_add_epi16(shifted, _mm256_set1_epi16(0x80));
                _mm256_xor_si256(shifted, _mm256_and_si256(carried, _mm256_set1_epi16(0x4000)))
            }
            DType::F8E5M2 => _mm256_slli_epi16::<8>(_mm256_cvtepu8_epi16(_mm_loadu_si128(first.cast()))),
            DType::F16 => _mm256_loadu_si256(first.cast()),
            DType::BF16 => {
                let [low, high] = first.cast::<[__m128i; 2]>().read_unaligned();
                let (low, high) = (_mm256_cvtepu16_epi32(low), _mm256_cvtepu16_epi32(high));
                return [
                    _mm256_castsi256_ps(_mm256_slli_epi32::<16>(low)),
                    _mm256_castsi256_ps(_mm256_slli_epi32::<16>(high)),
                ];
            }
            _ => return first.cast::<[__m256; 2]>().read_unaligned(),
        }
    };
    [_mm256_cvtph_ps(_mm256_castsi256_si128(halves)), _mm256_cvtph_ps(_mm256_extracti128_si256::<1>(halves))]
}

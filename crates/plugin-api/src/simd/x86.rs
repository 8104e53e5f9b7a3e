//! Conversions by F16C, which the compiler does not choose by itself. A float of 8 bits is first made a half.
//!
//! Each function does some whole blocks at the front of its slices and says how many elements that was, or gives `None` if
//! the processor or the types do not suit it.

use std::arch::x86_64::*;
use std::iter::zip;

use super::has_mul_add;
use crate::{DType, Element, Float, Real};

/// How many values four vectors hold.
const BLOCK: usize = 32;
/// How many blocks of 8-bit floats are made halves before any goes further. Two short loops beat one that does both.
const RUN: usize = 8;
/// How many bytes ahead those are fetched, since the processor's own prefetcher stops at the end of a page.
const AHEAD: usize = 2048;

pub(super) fn widen<T: Float>(values: &[T], wide: &mut [T::Wide]) -> Option<usize> {
    #[target_feature(enable = "avx2,fma,f16c")]
    fn blocks<T: Float>(values: &[[T; BLOCK]], wide: &mut [[T::Wide; BLOCK]]) -> usize {
        let factor = _mm256_set1_ps(shortfall::<T>());
        for_each_block(values, |block, vectors| {
            for (wide, vector) in zip(wide[block].as_chunks_mut::<8>().0, vectors) {
                // SAFETY: eight of the wide type are at least as large as a vector, and any bits are valid floats.
                unsafe { _mm256_storeu_ps(wide.as_mut_ptr().cast(), _mm256_mul_ps(vector, factor)) };
            }
        })
    }
    let suits = has_mul_add() && (T::DTYPE == DType::F16 || T::DTYPE.is_float8());
    // SAFETY: the processor has the features.
    suits.then(|| unsafe { blocks(values.as_chunks().0, wide.as_chunks_mut().0) })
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

/// Gives the dot product of each of `rows` with `b` too. It takes one row or a few.
pub(super) fn dots<S: Real, T: Float, const N: usize>(rows: [&[S]; N], b: &[T]) -> Option<(usize, [f32; N])> {
    #[target_feature(enable = "avx2,fma,f16c")]
    fn blocks<S: Real, T: Float, const N: usize>(rows: [&[S]; N], b: &[[T; BLOCK]]) -> (usize, [f32; N]) {
        assert!(rows.iter().all(|row| row.len() >= b.len() * BLOCK), "a row is too short");
        // Enough sums that none waits for its last addition, and few enough to stay in registers.
        let (mut sums, used) = ([[_mm256_setzero_ps(); 4]; N], if N == 1 { 4 } else { 2 });
        let done = for_each_block(
            b,
            #[inline(always)]
            |block, vectors| {
                for row in 0..N {
                    for (index, b) in vectors.into_iter().enumerate() {
                        // SAFETY: the row has this block, as asserted, and eight reals are at least as large as a vector.
                        let a = unsafe { _mm256_loadu_ps(rows[row].as_ptr().add(block * BLOCK + 8 * index).cast()) };
                        sums[row][index % used] = _mm256_fmadd_ps(a, b, sums[row][index % used]);
                    }
                }
            },
        );
        let mut totals = [0.0; N];
        for (total, [a, b, c, d]) in zip(&mut totals, sums) {
            let eight = _mm256_add_ps(_mm256_add_ps(a, b), _mm256_add_ps(c, d));
            let four = _mm_add_ps(_mm256_castps256_ps128(eight), _mm256_extractf128_ps::<1>(eight));
            let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
            *total = _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two))) * shortfall::<T>();
        }
        (done, totals)
    }
    let suits = has_mul_add() && S::DTYPE == DType::F32 && T::Wide::DTYPE == DType::F32;
    // SAFETY: the processor has the features.
    suits.then(|| unsafe { blocks(rows, b.as_chunks().0) })
}

/// The factor by which [`for_each_block`] gives too little. An exponent of four bits goes into a half with its own bias.
#[inline(always)]
fn shortfall<T: Float>() -> f32 {
    if T::DTYPE == DType::F8E4M3FN { 256.0 } else { 1.0 }
}

/// Gives `each` the number and the values of one block after another, and says how many values that was. `T` is not `f64`.
///
/// It stops short of a NaN of `f8e4m3fn`, whose bits are those of a finite half.
#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
fn for_each_block<T: Float>(blocks: &[[T; BLOCK]], mut each: impl FnMut(usize, [__m256; 4])) -> usize {
    if size_of::<T>() > 1 {
        for (index, block) in blocks.iter().enumerate() {
            let [a, b, c, d] = block.as_chunks().0 else { unreachable!("a block is four vectors") };
            each(index, [load(a), load(b), load(c), load(d)]);
        }
        return blocks.len() * BLOCK;
    }
    let zero = _mm256_setzero_si256();
    let mut buffer = [[zero; 2]; RUN];
    let mut convert = std::convert::identity(
        #[inline(always)]
        |first: usize, run: &[[T; BLOCK]]| {
            // Doubling a byte drops its sign.
            let mut largest_doubled = zero;
            for (index, block) in run.iter().enumerate() {
                if index % 2 == 0 {
                    _mm_prefetch::<_MM_HINT_T0>(block.as_ptr().cast::<i8>().wrapping_add(AHEAD));
                }
                // SAFETY: a block of bytes is as large as a vector.
                let bytes = unsafe { _mm256_loadu_si256(block.as_ptr().cast()) };
                largest_doubled = _mm256_max_epu8(largest_doubled, _mm256_add_epi8(bytes, bytes));
                let (low, high) = (_mm256_unpacklo_epi8(zero, bytes), _mm256_unpackhi_epi8(zero, bytes));
                buffer[index] = [to_halves::<T>(low), to_halves::<T>(high)];
            }
            let nans = _mm256_cmpeq_epi8(largest_doubled, _mm256_set1_epi8(0x7f << 1));
            if T::DTYPE == DType::F8E4M3FN && _mm256_movemask_epi8(nans) != 0 {
                return false;
            }
            // Taking the halves from registers would cost a shuffle for each second vector.
            std::hint::black_box(&mut buffer);
            for (index, halves) in buffer[..run.len()].iter().enumerate() {
                // SAFETY: two vectors are four of half the size. Unpacking has swapped the middle two.
                let [a, c, b, d] = unsafe { halves.as_ptr().cast::<[__m128i; 4]>().read() };
                each(first + index, [_mm256_cvtph_ps(a), _mm256_cvtph_ps(b), _mm256_cvtph_ps(c), _mm256_cvtph_ps(d)]);
            }
            true
        },
    );
    // The loops over a whole run are unrolled.
    let ((runs, rest), mut done) = (blocks.as_chunks::<RUN>(), 0);
    for run in runs {
        if !convert(done, run) {
            return done * BLOCK;
        }
        done += RUN;
    }
    BLOCK * if convert(done, rest) { blocks.len() } else { done }
}

/// Makes halves of the 8-bit floats in the high bytes. Those of `f8e5m2` are halves already.
#[inline]
#[target_feature(enable = "avx2")]
fn to_halves<T: Float>(words: __m256i) -> __m256i {
    match T::DTYPE {
        // The shift copies the sign into the top of the exponent, where it is cleared.
        DType::F8E4M3FN => _mm256_andnot_si256(_mm256_set1_epi16(0x4000), _mm256_srai_epi16::<1>(words)),
        _ => words,
    }
}

/// Eight values of `f16`, `bf16` or `f32`.
#[inline]
#[target_feature(enable = "avx2,f16c")]
fn load<T: Float>(values: &[T; 8]) -> __m256 {
    let first = values.as_ptr();
    // SAFETY: each case reads as many bytes as eight values of its type have.
    unsafe {
        match T::DTYPE {
            DType::F16 => _mm256_cvtph_ps(_mm_loadu_si128(first.cast())),
            DType::BF16 => {
                _mm256_castsi256_ps(_mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(_mm_loadu_si128(first.cast()))))
            }
            DType::F32 => _mm256_loadu_ps(first.cast()),
            other => unreachable!("a vector is not loaded from {other}"),
        }
    }
}

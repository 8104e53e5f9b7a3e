//! Conversions and dot products in NEON, which every Arm64 processor has. A float of 8 bits is first made a half.
//!
//! Each function does some whole blocks at the front of its slices and says how many elements that was, or gives `None` if
//! the types do not suit it.

use std::arch::aarch64::*;
use std::iter::zip;

use crate::{DType, Element, Float, Real};

/// How many values two vectors of floats hold.
const BLOCK: usize = 8;

pub(super) fn widen<T: Float>(values: &[T], wide: &mut [T::Wide]) -> Option<usize> {
    (T::DTYPE == DType::F16 || T::DTYPE.is_float8()).then(|| {
        let blocks = values.as_chunks().0;
        for (block, wide) in zip(blocks, wide.as_chunks_mut::<BLOCK>().0) {
            let [low, high] = load(block);
            // SAFETY: eight of the wide type are at least as large as two vectors, and any bits are valid floats.
            unsafe { vst1q_f32_x2(wide.as_mut_ptr().cast(), float32x4x2_t(low, high)) };
        }
        blocks.len() * BLOCK
    })
}

pub(super) fn narrow<T: Float>(wide: &[T::Wide], values: &mut [T]) -> Option<usize> {
    (T::DTYPE == DType::F16).then(|| {
        let blocks = wide.as_chunks::<BLOCK>().0;
        for (block, values) in zip(blocks, values.as_chunks_mut::<BLOCK>().0) {
            let [low, high] = load(block);
            // SAFETY: `T` is `f16`, so a block of it is as large as the vector that is stored.
            unsafe {
                let halves = vcvt_high_f16_f32(vcvt_f16_f32(low), high);
                vst1q_u16(values.as_mut_ptr().cast(), vreinterpretq_u16_f16(halves));
            }
        }
        blocks.len() * BLOCK
    })
}

/// Gives the dot product of each of `rows` with `b` too. It takes one row or a few.
pub(super) fn dots<S: Real, T: Float, const N: usize>(rows: [&[S]; N], b: &[T]) -> Option<(usize, [f32; N])> {
    #[target_feature(enable = "neon")]
    fn pairs<S: Real, T: Float, const N: usize>(rows: [&[S]; N], b: &[[[T; BLOCK]; 2]]) -> [f32; N] {
        let rows = rows.map(|row| &row.as_chunks::<BLOCK>().0.as_chunks::<2>().0[..b.len()]);
        // Four sums for each row, so that none waits for its last addition.
        let mut sums = [[vdupq_n_f32(0.0); 4]; N];
        for (index, pair) in b.iter().enumerate() {
            let b = [load(&pair[0]), load(&pair[1])];
            for (sums, row) in zip(&mut sums, rows) {
                let a = [load(&row[index][0]), load(&row[index][1])];
                for (sum, (a, b)) in zip(sums, zip(a.as_flattened(), b.as_flattened())) {
                    *sum = vfmaq_f32(*sum, *a, *b);
                }
            }
        }
        sums.map(|[a, b, c, d]| vaddvq_f32(vaddq_f32(vaddq_f32(a, b), vaddq_f32(c, d))))
    }
    (S::DTYPE == DType::F32 && T::Wide::DTYPE == DType::F32).then(|| {
        let b = b.as_chunks().0.as_chunks().0;
        // SAFETY: NEON is part of the architecture.
        (b.len() * 2 * BLOCK, unsafe { pairs(rows, b) })
    })
}

/// Eight values of any float type but `f64`, as two vectors of `f32`.
#[inline(always)]
fn load<T: Element>(values: &[T; BLOCK]) -> [float32x4_t; 2] {
    let first = values.as_ptr();
    // SAFETY: each case reads as many bytes as eight values of its type have.
    unsafe {
        match T::DTYPE {
            DType::F32 => [vld1q_f32(first.cast()), vld1q_f32(first.add(4).cast())],
            DType::F16 => from_halves(vld1q_u16(first.cast())),
            DType::BF16 => {
                let words = vld1q_u16(first.cast());
                let (low, high) = (vshll_n_u16::<16>(vget_low_u16(words)), vshll_high_n_u16::<16>(words));
                [vreinterpretq_f32_u32(low), vreinterpretq_f32_u32(high)]
            }
            DType::F8E5M2 => from_halves(vshll_n_u8::<8>(vld1_u8(first.cast()))),
            DType::F8E4M3FN => from_e4m3(vld1_u8(first.cast())),
            other => unreachable!("a vector is not loaded from {other}"),
        }
    }
}

#[inline]
#[target_feature(enable = "neon")]
fn from_halves(bits: uint16x8_t) -> [float32x4_t; 2] {
    [vcvt_f32_f16(vreinterpret_f16_u16(vget_low_u16(bits))), vcvt_high_f32_f16(vreinterpretq_f16_u16(bits))]
}

/// An exponent of four bits goes into a half with its own bias, which makes the half 256 times too small.
#[inline]
#[target_feature(enable = "neon")]
fn from_e4m3(bytes: uint8x8_t) -> [float32x4_t; 2] {
    // Widening with the sign copies that into the top of the exponent, where it is cleared.
    let words = vreinterpretq_u16_s16(vshll_n_s8::<7>(vreinterpret_s8_u8(bytes)));
    let halves = vbicq_u16(words, vdupq_n_u16(0x4000));
    // The bits of a NaN are now those of a finite half. All ones are a NaN again.
    let magnitude = vdupq_n_u16(0x7f << 7);
    let nans = vceqq_u16(vandq_u16(halves, magnitude), magnitude);
    let [low, high] = from_halves(vorrq_u16(halves, nans));
    [vmulq_n_f32(low, 256.0), vmulq_n_f32(high, 256.0)]
}

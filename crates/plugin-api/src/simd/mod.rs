//! Vector instructions chosen at run time, so that one binary is fast on new processors and runs on old ones.

#![allow(unsafe_code)]

#[cfg(target_arch = "aarch64")]
mod neon;
mod slices;
#[cfg(target_arch = "x86_64")]
mod x86;

pub use self::slices::{dots, narrow, widen};
use crate::Real;

/// Runs `body`, compiled for AVX2 with FMA if this is an x86-64 processor that has them, and else for the target,
/// which on Arm64 has NEON.
///
/// Only code that is inlined into `body` benefits, so mark the closure and what it calls `#[inline(always)]`.
///
/// ```
/// # use opdock_plugin_api::prelude::*;
/// let mut values = [1.0_f32; 100];
/// simd::dispatch(
///     #[inline(always)]
///     || values.iter_mut().for_each(|v| *v *= 2.0),
/// );
/// assert_eq!(values, [2.0; 100]);
/// ```
#[inline(always)]
pub fn dispatch<R>(body: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    if has_mul_add() {
        #[target_feature(enable = "avx2,fma,f16c")]
        fn wide<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: the processor has these features.
        return unsafe { wide(body) };
    }
    body()
}

/// [`dispatch`] with a third copy of `body`, for AVX-512. That pays where arithmetic takes the time, and not memory.
#[inline(always)]
pub fn dispatch_heavy<R>(body: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    if has_mul_add()
        && is_x86_feature_detected!("avx512bw")
        && is_x86_feature_detected!("avx512dq")
        && is_x86_feature_detected!("avx512vl")
    {
        #[target_feature(enable = "avx512bw,avx512dq,avx512vl")]
        fn widest<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: the processor has these features.
        return unsafe { widest(body) };
    }
    dispatch(body)
}

/// Whether `mul_add` is one instruction inside [`dispatch`]. Where it is not, it is far slower than `a * b + c`.
#[inline(always)]
pub fn has_mul_add() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") && is_x86_feature_detected!("f16c");
    #[cfg(not(target_arch = "x86_64"))]
    cfg!(target_arch = "aarch64")
}

/// Asks the processor to start loading `values` into its cache, so that this overlaps with other work. It helps a kernel
/// that jumps through memory. Ask for a kilobyte or so at a time.
#[inline(always)]
pub fn prefetch<T>(values: &[T]) {
    #[cfg(target_arch = "x86_64")]
    for offset in (0..size_of_val(values)).step_by(64) {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        // SAFETY: every x86-64 processor has the instruction, and it has no effect that a program can see.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(values.as_ptr().cast::<i8>().wrapping_add(offset)) };
    }
    #[cfg(target_arch = "aarch64")]
    for offset in (0..size_of_val(values)).step_by(64) {
        let address = values.as_ptr().cast::<u8>().wrapping_add(offset);
        // SAFETY: the instruction is a hint, which never faults and changes neither memory nor registers.
        unsafe {
            std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address, options(nostack, preserves_flags, readonly))
        };
    }
    let _ = values;
}

/// The sum of `term` over the pairs of two slices of the same length, in a form that compiles to vector instructions.
///
/// The order of the additions is fixed, so the result is the same on every processor. Its error grows with the length
/// of a run of 16 terms and with the logarithm of the rest, as in pairwise summation.
#[inline(always)]
pub fn sum_pairs<A: Copy, B: Copy, S: Real>(a: &[A], b: &[B], term: impl Fn(A, B) -> S) -> S {
    const LANES: usize = 32;
    const RUN: usize = 16 * LANES;
    assert_eq!(a.len(), b.len(), "the slices differ in length");

    // Sums of 1, 2, 4, ... runs, merged like the digits of a counter.
    let mut partial = [S::default(); usize::BITS as usize];
    let mut depth = 0;
    for (index, (a, b)) in a.chunks(RUN).zip(b.chunks(RUN)).enumerate() {
        let ((a_blocks, a_rest), (b_blocks, b_rest)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
        let mut lanes = [S::default(); LANES];
        for (a, b) in a_blocks.iter().zip(b_blocks) {
            for lane in 0..LANES {
                lanes[lane] += term(a[lane], b[lane]);
            }
        }
        let mut sum = fold_lanes(&lanes);
        if !a_rest.is_empty() {
            let mut rest = [S::default(); LANES];
            rest.iter_mut().zip(a_rest.iter().zip(b_rest)).for_each(|(lane, (a, b))| *lane = term(*a, *b));
            sum += fold_lanes(&rest);
        }
        for _ in 0..index.trailing_ones() {
            depth -= 1;
            sum += partial[depth];
        }
        partial[depth] = sum;
        depth += 1;
    }
    partial[..depth].iter().rev().fold(S::default(), |sum, part| sum + *part)
}

/// The sum of `term` over a slice, with the speed and the accuracy of [`sum_pairs`].
#[inline(always)]
pub fn sum<A: Copy, S: Real>(values: &[A], term: impl Fn(A) -> S) -> S {
    sum_pairs(
        values,
        values,
        #[inline(always)]
        |value, _| term(value),
    )
}

/// Not inlined, because the compiler would otherwise shape the loop that fills the lanes after this tree.
#[inline(never)]
fn fold_lanes<S: Real>(lanes: &[S; 32]) -> S {
    let eight: [S; 8] = std::array::from_fn(|i| (lanes[i] + lanes[i + 8]) + (lanes[i + 16] + lanes[i + 24]));
    ((eight[0] + eight[4]) + (eight[2] + eight[6])) + ((eight[1] + eight[5]) + (eight[3] + eight[7]))
}

/// The largest `term` over a slice, in a form that compiles to vector instructions. It passes over a NaN, and is minus
/// infinity if there is nothing else.
#[inline(always)]
pub fn max<A: Copy, S: Real>(values: &[A], term: impl Fn(A) -> S) -> S {
    let (blocks, rest) = values.as_chunks::<32>();
    let mut lanes = [S::from_f64(f64::NEG_INFINITY); 32];
    for block in blocks {
        for lane in 0..32 {
            lanes[lane] = larger(lanes[lane], term(block[lane]));
        }
    }
    rest.iter().fold(largest_lane(&lanes), |largest, value| larger(largest, term(*value)))
}

#[inline(always)]
fn larger<S: Real>(largest: S, value: S) -> S {
    if largest < value { value } else { largest }
}

/// Not inlined, like [`fold_lanes`].
#[inline(never)]
fn largest_lane<S: Real>(lanes: &[S; 32]) -> S {
    lanes.iter().copied().fold(lanes[0], larger)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sum_takes_each_term_once() {
        for len in [0, 1, 31, 32, 33, 511, 513, 1023, 1024, 1025, 7 * 1024 + 45] {
            let values: Vec<f64> = (1..=len).map(f64::from).collect();
            assert_eq!(sum(&values, |v| v), f64::from(len) * f64::from(len + 1) / 2.0);
        }
    }

    #[test]
    fn the_largest_is_found_at_any_place_and_a_nan_is_passed_over() {
        for place in 0..70 {
            let mut values = [-2.0_f32; 70];
            (values[place], values[(place + 32) % 70]) = (-1.0, f32::NAN);
            assert_eq!(max(&values, |v| v), -1.0);
        }
        assert_eq!(max(&[], |v: f64| v), f64::NEG_INFINITY);
    }

    #[test]
    fn a_long_sum_keeps_its_precision() {
        let total = sum(&vec![0.1_f32; 3_000_000], |v| v);
        assert!((total - 300_000.0).abs() < 0.2, "{total}");
    }
}

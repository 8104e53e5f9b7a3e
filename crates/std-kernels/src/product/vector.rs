//! The vector registers of each kind of processor, under one trait, so that a kernel that counts registers is written once.

#![allow(unsafe_code)]

#[cfg(target_arch = "aarch64")]
use std::arch::aarch64::*;
#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use crate::math::Number;

/// A register of numbers.
///
/// Each method is unsafe because it needs a processor that has such registers, and [`widest`] chooses one. `load` and
/// `store` also need a pointer to `LANES` elements, at any alignment.
pub(crate) trait Vector: Copy {
    type Element: Number;
    const LANES: usize;
    /// How many vectors wide a tile of six rows can be, with registers left for one row of the other operand.
    const PANEL: usize;

    /// Runs `body`, which has to be marked `#[inline(always)]`, in a function that may use these registers.
    unsafe fn enable(body: impl FnOnce());
    unsafe fn splat(value: Self::Element) -> Self;
    unsafe fn load(from: *const Self::Element) -> Self;
    unsafe fn store(self, to: *mut Self::Element);
    unsafe fn add(self, other: Self) -> Self;
    unsafe fn sub(self, other: Self) -> Self;
    /// `self + a * b`.
    unsafe fn add_product(self, a: Self, b: Self) -> Self;
    /// A NaN stays.
    unsafe fn clamp(self, low: Self, high: Self) -> Self;
}

/// A type in which products are summed.
pub(crate) trait Accumulator: Number {
    /// What every processor of the target has.
    type Baseline: Vector<Element = Self>;
    #[cfg(target_arch = "x86_64")]
    type Avx2: Vector<Element = Self>;
    #[cfg(target_arch = "x86_64")]
    type Avx512: Vector<Element = Self>;
}

/// Evaluates `function::<V>` for the widest vector `V` of a type that this processor has.
macro_rules! widest {
    ($type:ty, $($function:ident)::+) => {
        match () {
            #[cfg(target_arch = "x86_64")]
            () if is_x86_feature_detected!("avx512f") => $($function)::+::<<$type as Accumulator>::Avx512>(),
            #[cfg(target_arch = "x86_64")]
            () if opdock_plugin_api::simd::has_mul_add() => $($function)::+::<<$type as Accumulator>::Avx2>(),
            () => $($function)::+::<<$type as Accumulator>::Baseline>(),
        }
    };
}
pub(crate) use widest;

macro_rules! accumulators {
    ($($type:ty: $avx2:ty, $avx512:ty, $neon:ty, $portable:ty;)*) => {$(
        impl Accumulator for $type {
            #[cfg(target_arch = "aarch64")]
            type Baseline = $neon;
            #[cfg(not(target_arch = "aarch64"))]
            type Baseline = $portable;
            #[cfg(target_arch = "x86_64")]
            type Avx2 = $avx2;
            #[cfg(target_arch = "x86_64")]
            type Avx512 = $avx512;
        }
    )*};
}

accumulators! {
    f32: __m256, __m512, float32x4_t, Portable<f32, 4>;
    f64: __m256d, __m512d, float64x2_t, Portable<f64, 2>;
    i64: Portable<i64>, Portable<i64>, Portable<i64>, Portable<i64>;
    u64: Portable<u64>, Portable<u64>, Portable<u64>, Portable<u64>;
}

/// Each row gives a register's element, lanes and panel, and its instructions in the order of the trait's methods.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! registers {
    ($($features:literal $register:ty: [$element:ty; $lanes:literal], $panel:literal,
        $splat:ident, $load:ident, $store:ident, $add:ident, $sub:ident, $add_product:expr, $max:ident, $min:ident;)*) => {$(
        // The contract of each method is that of its instruction.
        #[allow(unsafe_op_in_unsafe_fn)]
        impl Vector for $register {
            type Element = $element;
            const LANES: usize = $lanes;
            const PANEL: usize = $panel;

            #[target_feature(enable = $features)]
            unsafe fn enable(body: impl FnOnce()) {
                body();
            }

            #[inline(always)]
            unsafe fn splat(value: $element) -> Self {
                $splat(value)
            }

            #[inline(always)]
            unsafe fn load(from: *const $element) -> Self {
                $load(from)
            }

            #[inline(always)]
            unsafe fn store(self, to: *mut $element) {
                $store(to, self);
            }

            #[inline(always)]
            unsafe fn add(self, other: Self) -> Self {
                $add(self, other)
            }

            #[inline(always)]
            unsafe fn sub(self, other: Self) -> Self {
                $sub(self, other)
            }

            #[inline(always)]
            unsafe fn add_product(self, a: Self, b: Self) -> Self {
                // Arm's instruction takes the sum first, and Intel's last.
                if cfg!(target_arch = "aarch64") { $add_product(self, a, b) } else { $add_product(a, b, self) }
            }

            #[inline(always)]
            unsafe fn clamp(self, low: Self, high: Self) -> Self {
                // Given a NaN, Intel's instructions return their second operand, and Arm's return a NaN.
                $min(high, $max(low, self))
            }
        }
    )*};
}

#[cfg(target_arch = "x86_64")]
registers! {
    "avx2,fma" __m256: [f32; 8], 2,
        _mm256_set1_ps, _mm256_loadu_ps, _mm256_storeu_ps, _mm256_add_ps, _mm256_sub_ps,
        _mm256_fmadd_ps, _mm256_max_ps, _mm256_min_ps;
    "avx2,fma" __m256d: [f64; 4], 2,
        _mm256_set1_pd, _mm256_loadu_pd, _mm256_storeu_pd, _mm256_add_pd, _mm256_sub_pd,
        _mm256_fmadd_pd, _mm256_max_pd, _mm256_min_pd;
    "avx512f" __m512: [f32; 16], 4,
        _mm512_set1_ps, _mm512_loadu_ps, _mm512_storeu_ps, _mm512_add_ps, _mm512_sub_ps,
        _mm512_fmadd_ps, _mm512_max_ps, _mm512_min_ps;
    "avx512f" __m512d: [f64; 8], 4,
        _mm512_set1_pd, _mm512_loadu_pd, _mm512_storeu_pd, _mm512_add_pd, _mm512_sub_pd,
        _mm512_fmadd_pd, _mm512_max_pd, _mm512_min_pd;
}

#[cfg(target_arch = "aarch64")]
registers! {
    "neon" float32x4_t: [f32; 4], 4, vdupq_n_f32, vld1q_f32, vst1q_f32, vaddq_f32, vsubq_f32,
        vfmaq_f32, vmaxq_f32, vminq_f32;
    "neon" float64x2_t: [f64; 2], 4, vdupq_n_f64, vld1q_f64, vst1q_f64, vaddq_f64, vsubq_f64,
        vfmaq_f64, vmaxq_f64, vminq_f64;
}

/// Plain arithmetic, which any processor has.
#[derive(Clone, Copy)]
pub(crate) struct Portable<T, const LANES: usize = 1, const PANEL: usize = 2>([T; LANES]);

impl<T: Number, const LANES: usize, const PANEL: usize> Vector for Portable<T, LANES, PANEL> {
    type Element = T;
    const LANES: usize = LANES;
    const PANEL: usize = PANEL;

    #[inline(never)]
    unsafe fn enable(body: impl FnOnce()) {
        body();
    }

    #[inline(always)]
    unsafe fn splat(value: T) -> Self {
        Portable([value; LANES])
    }

    #[inline(always)]
    unsafe fn load(from: *const T) -> Self {
        // SAFETY: the caller vouches for the elements, and an array is aligned like them.
        Portable(unsafe { from.cast::<[T; LANES]>().read() })
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut T) {
        // SAFETY: the caller vouches for the room, and an array is aligned like its elements.
        unsafe { to.cast::<[T; LANES]>().write(self.0) };
    }

    #[inline(always)]
    unsafe fn add(self, other: Self) -> Self {
        Portable(std::array::from_fn(|lane| self.0[lane].add(other.0[lane])))
    }

    #[inline(always)]
    unsafe fn sub(self, other: Self) -> Self {
        Portable(std::array::from_fn(|lane| self.0[lane].sub(other.0[lane])))
    }

    #[inline(always)]
    unsafe fn add_product(self, a: Self, b: Self) -> Self {
        Portable(std::array::from_fn(|lane| self.0[lane].add(a.0[lane].mul(b.0[lane]))))
    }

    #[inline(always)]
    unsafe fn clamp(self, low: Self, high: Self) -> Self {
        Portable(std::array::from_fn(|lane| match self.0[lane] {
            value if value < low.0[lane] => low.0[lane],
            value if value > high.0[lane] => high.0[lane],
            value => value,
        }))
    }
}

pub(crate) const CACHE_LINE: usize = 64;

/// Asks for a line of memory in the second-level cache. The address need not be valid.
#[inline(always)]
pub(crate) fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the instruction, and it has no effect that a program can see.
    unsafe {
        _mm_prefetch::<_MM_HINT_T1>(address.cast());
    }
    let _ = address;
}

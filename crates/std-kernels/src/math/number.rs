//! Arithmetic on every float and integer type, under one trait.

use opdock_plugin_api::prelude::*;

use super::Convert;

pub(crate) trait Number: Convert + PartialOrd {
    /// What sums of this type are kept in: `f32` for the 16-bit floats, and 64 bits for integers.
    type Sum: Number<Sum = Self::Sum>;
    /// The result of `Max` over nothing.
    const LOWEST: Self;
    /// The result of `Min` over nothing.
    const HIGHEST: Self;

    fn add(self, other: Self) -> Self;
    fn sub(self, other: Self) -> Self;
    fn mul(self, other: Self) -> Self;
    fn squared_difference(self, other: Self) -> Self;
    /// For integers, a negative exponent has been refused.
    fn pow(self, exponent: Self) -> Self;
    /// The mean of `count` values whose sum this is.
    fn mean(self, count: usize) -> Self;
    fn neg(self) -> Self;
    fn abs(self) -> Self;
    /// Whether this is less than `other`, in a form that is vectorised for the 16-bit floats too.
    fn is_below(self, other: Self) -> bool;
    /// `==`, likewise.
    fn is_same(self, other: Self) -> bool;
    fn is_nan(self) -> bool;
    /// The sum, pairwise for floats.
    fn total(values: &[Self]) -> Self::Sum;
    /// The largest value, or a NaN.
    fn largest(values: &[Self]) -> Self::Sum;

    /// A NaN wins.
    #[inline(always)]
    fn maximum(self, other: Self) -> Self {
        if self.is_below(other) | other.is_nan() { other } else { self }
    }

    #[inline(always)]
    fn minimum(self, other: Self) -> Self {
        if other.is_below(self) | other.is_nan() { other } else { self }
    }

    #[inline(always)]
    fn sign(self) -> Self {
        let (zero, one) = (Self::default(), true.convert::<Self>());
        match self {
            _ if self.is_nan() => self,
            _ if zero.is_below(self) => one,
            _ if self.is_below(zero) => one.neg(),
            _ => zero,
        }
    }
}

/// Implements the methods from one expression each, in which the operands have passed through `$widen`, and whose value
/// passes through `$narrow`.
macro_rules! numbers {
    ($($type:ty => $sum:ty),*; $lowest:ident, $highest:ident, $widen:expr, $narrow:expr; $methods:tt) => {$(
        impl Number for $type {
            type Sum = $sum;
            const LOWEST: $type = <$type>::$lowest;
            const HIGHEST: $type = <$type>::$highest;
            numbers!(@methods $widen, $narrow, $methods);
        }
    )*};
    (@methods $widen:expr, $narrow:expr, {
        $(fn $name:ident($this:ident $(, $other:ident)?) = $value:expr;)*
        mean($total:ident, $count:ident) = $mean:expr;
        $(fold $fold:ident($values:ident) = $folded:expr;)*
    }) => {
        $(#[inline(always)]
        fn $name(self $(, $other: Self)?) -> Self {
            let $this = $widen(self);
            $(let $other = $widen($other);)?
            $narrow($value)
        })*

        $(#[inline(always)]
        fn $fold($values: &[Self]) -> Self::Sum {
            $folded
        })*

        #[inline(always)]
        fn mean(self, $count: usize) -> Self {
            let $total = $widen(self);
            $narrow($mean)
        }

        #[inline(always)]
        fn is_below(self, other: Self) -> bool {
            $widen(self) < $widen(other)
        }

        #[inline(always)]
        fn is_same(self, other: Self) -> bool {
            $widen(self) == $widen(other)
        }

        #[inline(always)]
        fn is_nan(self) -> bool {
            $widen(self).partial_cmp(&$widen(self)).is_none()
        }
    };
}

numbers!(f16 => f32, bf16 => f32, f32 => f32, f64 => f64; NEG_INFINITY, INFINITY, Float::widen, Float::narrow; {
    fn add(a, b) = a + b;
    fn sub(a, b) = a - b;
    fn mul(a, b) = a * b;
    fn squared_difference(a, b) = (a - b) * (a - b);
    fn pow(a, b) = a.powf(b);
    fn neg(a) = -a;
    fn abs(a) = a.abs();
    mean(total, count) = Real::from_f64(total.to_f64() / count as f64);
    fold total(values) = simd::sum(values, Self::widen);
    fold largest(values) = largest_float(values);
});

numbers!(
    i8 => i64, i16 => i64, i32 => i64, i64 => i64, u8 => u64, u16 => u64, u32 => u64, u64 => u64;
    MIN, MAX, std::convert::identity, std::convert::identity; {
    fn add(a, b) = a.wrapping_add(b);
    fn sub(a, b) = a.wrapping_sub(b);
    fn mul(a, b) = a.wrapping_mul(b);
    fn squared_difference(a, b) = a.wrapping_sub(b).wrapping_pow(2);
    fn pow(a, b) = power(a, b.convert());
    fn neg(a) = a.wrapping_neg();
    fn abs(a) = if a.is_below(0) { a.wrapping_neg() } else { a };
    mean(total, count) = total.checked_div((count as u64).convert()).unwrap_or(0);
    fold total(values) = values.iter().fold(0, |total: Self::Sum, value| total.wrapping_add(value.convert()));
    fold largest(values) = values.iter().fold(Self::MIN, |largest, value| largest.max(*value)).convert();
});

/// Adds a term to each total by Kahan's method, whose error does not grow with the number of terms. `errors` starts as
/// zeros, and carries what each total has been rounded by.
#[inline(always)]
pub(super) fn add_compensated<T: Number>(totals: &mut [T::Sum], errors: &mut [T::Sum], terms: &[T]) {
    for ((total, error), term) in totals.iter_mut().zip(errors).zip(terms) {
        let term = term.convert::<T::Sum>().sub(*error);
        let sum = total.add(term);
        let excess = sum.sub(*total).sub(term);
        // An error that is not finite would turn an infinite total into NaN.
        (*total, *error) = (sum, if excess.sub(excess).is_nan() { T::Sum::default() } else { excess });
    }
}

/// Floats as integers that have the same order. The compiler vectorises a search for the largest integer, but not for the
/// largest float.
pub(crate) trait Ranked: Copy {
    type Rank: Ord + Copy;
    const LOWEST_RANK: Self::Rank;

    /// A NaN lies at either end, by its sign.
    fn rank(self) -> Self::Rank;
    fn from_rank(rank: Self::Rank) -> Self;
}

#[inline(always)]
fn largest_float<T: Float<Wide: Ranked + Number>>(values: &[T]) -> T::Wide {
    let (mut best, nan) = (T::Wide::LOWEST_RANK, T::Wide::from_f64(f64::NAN).abs().rank());
    for value in values {
        best = best.max(if value.widen().is_nan() { nan } else { value.widen().rank() });
    }
    Ranked::from_rank(best)
}

macro_rules! ranked {
    ($($float:ty => $signed:ty),*) => {$(
        impl Ranked for $float {
            type Rank = $signed;
            const LOWEST_RANK: $signed = <$signed>::MIN;

            /// The bits of negative floats run backwards, so they are flipped.
            #[inline(always)]
            fn rank(self) -> $signed {
                let bits = self.to_bits().cast_signed();
                bits ^ ((bits >> (<$signed>::BITS - 1)) & <$signed>::MAX)
            }

            /// A second flip undoes the first.
            #[inline(always)]
            fn from_rank(rank: $signed) -> $float {
                <$float>::from_bits(<$float>::from_bits(rank.cast_unsigned()).rank().cast_unsigned())
            }
        }
    )*};
}
ranked!(f32 => i32, f64 => i64);

fn power<T: Number>(mut base: T, mut exponent: u64) -> T {
    let mut result: T = true.convert();
    while exponent > 0 {
        result = if exponent & 1 == 1 { result.mul(base) } else { result };
        (base, exponent) = (base.mul(base), exponent >> 1);
    }
    result
}

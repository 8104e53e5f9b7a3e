//! Exponentials, logarithms and error functions. Those for `f32` have no branch that cannot become a select, so a loop
//! over one compiles to vector instructions. They use no fused multiply-add, so every processor gives the same bits.
//!
//! The polynomials are weighted minimax fits. The tests state each function's error bound.

use std::f32::consts::{FRAC_1_SQRT_2, LOG2_E};

use opdock_plugin_api::Real;

pub(super) trait Functions: Real {
    fn exp(self) -> Self;
    /// `exp` of what is not positive. It may give 0 in place of a result below 1e-37.
    fn exp_of_negative(self) -> Self;
    fn log(self) -> Self;
    fn log1p(self) -> Self;
    fn tanh(self) -> Self;
    fn erf(self) -> Self;
    fn erfc(self) -> Self;
    /// The probability that a standard normal variable is below this.
    fn normal_cdf(self) -> Self;

    #[inline(always)]
    fn sigmoid(self) -> Self {
        let (is_negative, one) = (self < Self::default(), Self::from_f64(1.0));
        let small = if is_negative { self } else { -self }.exp();
        (if is_negative { small } else { one }) / (one + small)
    }
}

impl Functions for f64 {
    fn exp(self) -> f64 {
        f64::exp(self)
    }

    fn exp_of_negative(self) -> f64 {
        f64::exp(self)
    }

    fn log(self) -> f64 {
        self.ln()
    }

    fn log1p(self) -> f64 {
        self.ln_1p()
    }

    fn tanh(self) -> f64 {
        f64::tanh(self)
    }

    fn erf(self) -> f64 {
        libm::erf(self)
    }

    fn erfc(self) -> f64 {
        libm::erfc(self)
    }

    fn normal_cdf(self) -> f64 {
        0.5 * libm::erfc(-self * std::f64::consts::FRAC_1_SQRT_2)
    }
}

/// ln 2 in two parts. The first has so few digits that a whole multiple of it is exact.
const LN_2_HIGH: f32 = 355.0 / 512.0;
const LN_2_LOW: f32 = (std::f64::consts::LN_2 - LN_2_HIGH as f64) as f32;
/// Adding this rounds a small float to a whole number, and leaves that number in the low bits.
const ROUNDER: f32 = 12_582_912.0;

/// The lowest power comes first. Even and odd terms are summed apart, which halves the chain of dependent steps.
#[inline(always)]
fn polynomial<const N: usize>(x: f32, coefficients: [f32; N]) -> f32 {
    let (square, mut sums) = (x * x, [0.0; 2]);
    for power in (0..N).rev() {
        sums[power % 2] =
            if power + 2 >= N { coefficients[power] } else { sums[power % 2] * square + coefficients[power] };
    }
    sums[0] + sums[1] * x
}

/// `exp(high + low)` as a float near 1 and a power of two. `low` is small, and keeps digits that the sum would lose.
#[inline(always)]
fn exp_parts(high: f32, low: Option<f32>) -> (f32, i32) {
    let rounded = low.map_or(high, |low| high + low) * LOG2_E + ROUNDER;
    let whole = rounded - ROUNDER;
    let rest = (high - whole * LN_2_HIGH) - low.map_or(whole * LN_2_LOW, |low| whole * LN_2_LOW - low);
    let curve = polynomial(rest, [0.499_999_94, 0.166_665_21, 0.041_668_39, 0.008_368_736, 0.001_381_455_8]);
    (1.0 + (rest + rest * rest * curve), rounded.to_bits().wrapping_sub(ROUNDER.to_bits()) as i32)
}

#[inline(always)]
fn power_of_two(exponent: i32) -> f32 {
    f32::from_bits((exponent.wrapping_add(127) as u32) << 23)
}

/// In two steps, so that a result near either end of the range comes out right.
#[inline(always)]
fn scale(value: f32, exponent: i32) -> f32 {
    value * power_of_two(exponent >> 1) * power_of_two(exponent - (exponent >> 1))
}

/// Unlike `f32::min`, this keeps a NaN, and is one instruction.
#[inline(always)]
fn at_most(value: f32, limit: f32) -> f32 {
    if value > limit { limit } else { value }
}

#[inline(always)]
fn at_least(value: f32, limit: f32) -> f32 {
    if value < limit { limit } else { value }
}

/// `erfc(x * factor)` for an `x` that is not negative. `factor_squared` is a power of two.
#[inline(always)]
fn upper_tail(x: f32, factor: f32, factor_squared: f32) -> f32 {
    const CURVE: [f32; 9] = [
        0.510_791_36,
        0.687_160_97,
        0.558_939_2,
        0.145_740_91,
        -0.171_868_06,
        -0.103_000_596,
        0.095_328_726,
        0.048_324_894,
        -0.059_097_92,
    ];
    let x = at_most(x, 10.5 / factor);
    // The square of the first twelve digits is exact. Rounding the whole square would cost up to 100 ulp.
    let high = f32::from_bits(x.to_bits() & 0xffff_f000);
    let (gaussian, exponent) = exp_parts(-factor_squared * high * high, Some(factor_squared * (high - x) * (high + x)));
    let t = (2.0 / factor) / (2.0 / factor + x);
    scale(gaussian * t * polynomial(t - 0.5, CURVE), exponent)
}

impl Functions for f32 {
    #[inline(always)]
    fn exp(self) -> f32 {
        let (near_one, exponent) = exp_parts(at_most(at_least(self, -104.0), 89.0), None);
        scale(near_one, exponent)
    }

    #[inline(always)]
    fn exp_of_negative(self) -> f32 {
        // At the limit the exponent is -127, whose bits are those of 0.
        let (near_one, exponent) = exp_parts(at_least(self, -88.0), None);
        near_one * power_of_two(exponent)
    }

    #[inline(always)]
    fn log(self) -> f32 {
        let is_subnormal = self < f32::MIN_POSITIVE;
        let bits = if is_subnormal { self * power_of_two(23) } else { self }.to_bits();
        // The power of two that leaves a factor from sqrt(1/2) to sqrt(2).
        let exponent = bits.wrapping_sub(FRAC_1_SQRT_2.to_bits()) as i32 >> 23;
        let excess = f32::from_bits(bits.wrapping_sub((exponent << 23) as u32)) - 1.0;
        let whole = exponent as f32 - if is_subnormal { 23.0 } else { 0.0 };
        // With s = e / (2 + e), log(1 + e) = 2 atanh(s) = e - s * (e - 2s^2/3 - 2s^4/5 - ...).
        let s = excess / (2.0 + excess);
        let series = s * s * polynomial(s * s, [2.0 / 3.0, 2.0 / 5.0, 2.0 / 7.0, 2.0 / 9.0]);
        let log = whole * LN_2_HIGH + (excess - (s * (excess - series) - whole * LN_2_LOW));
        match self {
            _ if (self > 0.0) & (self < f32::INFINITY) => log,
            _ if self == 0.0 => f32::NEG_INFINITY,
            _ if self < 0.0 => f32::NAN,
            _ => self,
        }
    }

    #[inline(always)]
    fn log1p(self) -> f32 {
        let sum = 1.0 + self;
        // This puts back, to first order, what the addition rounded off.
        let (log, lost) = (Functions::log(sum), (self - (sum - 1.0)) / sum);
        match self {
            _ if sum == 1.0 => self,
            _ if log.is_finite() => log + lost,
            _ => log,
        }
    }

    #[inline(always)]
    fn tanh(self) -> f32 {
        let (size, square) = (self.abs(), self * self);
        let curve = polynomial(square, [-0.333_332_84, 0.133_314_91, -0.053_743_497, 0.020_650_579, -0.005_717_037]);
        let small = (-2.0 * size).exp_of_negative();
        let (near, far) = (size + size * square * curve, 1.0 - 2.0 * small / (1.0 + small));
        if size < 0.625 { near } else { far }.copysign(self)
    }

    #[inline(always)]
    fn erf(self) -> f32 {
        const CURVE: [f32; 7] =
            [0.128_379_17, -0.376_126_26, 0.112_836, -0.026_854_444, 0.005_189_535, -0.000_802_084_1, 7.889_119e-5];
        let size = self.abs();
        let (near, far) =
            (size + size * polynomial(size * size, CURVE), 1.0 - upper_tail(at_most(size, 5.0), 1.0, 1.0));
        if size < 1.0 { near } else { far }.copysign(self)
    }

    #[inline(always)]
    fn erfc(self) -> f32 {
        let tail = upper_tail(self.abs(), 1.0, 1.0);
        if self < 0.0 { 2.0 - tail } else { tail }
    }

    #[inline(always)]
    fn normal_cdf(self) -> f32 {
        let tail = 0.5 * upper_tail(self.abs(), FRAC_1_SQRT_2, 0.5);
        if self < 0.0 { tail } else { 1.0 - tail }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Tries every 4099th float, or every one with `OPDOCK_EVERY_FLOAT` set, against the same function in `f64`.
    fn worst_error(ours: fn(f32) -> f32, reference: fn(f64) -> f64) -> f64 {
        let step = if std::env::var_os("OPDOCK_EVERY_FLOAT").is_some() { 1 } else { 4099 };
        let specials = [0.0, -0.0, 1.0, -1.0, f32::INFINITY, f32::NEG_INFINITY, f32::MAX, f32::MIN_POSITIVE];
        let error = |x: f32| {
            let (actual, exact) = (ours(x), reference(x.into()));
            let nearest = exact as f32;
            if actual.to_bits() == nearest.to_bits() || (actual.is_nan() && exact.is_nan()) {
                return 0.0;
            }
            assert!(
                actual.is_finite() && nearest.is_finite() && exact != 0.0 || actual == 0.0,
                "{actual} for {exact} at {x}"
            );
            (f64::from(actual) - exact).abs() / f64::from(nearest.abs().next_up() - nearest.abs())
        };
        (0..=u32::MAX).step_by(step).map(f32::from_bits).chain(specials).map(error).fold(0.0, f64::max)
    }

    macro_rules! bounds {
        ($($function:ident: $ulps:literal,)*) => {
            #[test]
            fn each_function_stays_within_its_documented_error() {
                $(let error = worst_error(Functions::$function, Functions::$function);
                println!("{}: {error:.2} ulp", stringify!($function));
                assert!(error <= $ulps, "{} is off by {error} ulp", stringify!($function));)*
            }
        };
    }

    bounds! {
        exp: 9.5,
        log: 9.5,
        log1p: 9.0,
        tanh: 9.0,
        sigmoid: 9.0,
        erf: 9.0,
        erfc: 9.0,
        normal_cdf: 9.0,
    }
}

//! The functions in `f32`. They have no branch that cannot become a select, so a loop over one compiles to vector
//! instructions. `F` says whether to fuse multiplications with additions. The polynomials are weighted minimax fits.

use std::f32::consts::{FRAC_1_SQRT_2, LOG2_E};

/// ln 2 in two parts. The first has so few digits that a whole multiple of it is exact.
const LN_2_HIGH: f32 = 355.0 / 512.0;
const LN_2_LOW: f32 = (std::f64::consts::LN_2 - LN_2_HIGH as f64) as f32;
/// Adding this rounds a small float to a whole number, and leaves that number in the low bits.
const ROUNDER: f32 = 12_582_912.0;

#[inline(always)]
fn mul_add<const F: bool>(a: f32, b: f32, c: f32) -> f32 {
    if F { a.mul_add(b, c) } else { a * b + c }
}

/// The lowest power comes first. Even and odd terms are summed apart, which halves the chain of dependent steps.
#[inline(always)]
fn polynomial<const F: bool>(x: f32, coefficients: &[f32]) -> f32 {
    let (square, mut sums) = (x * x, [0.0; 2]);
    for power in (0..coefficients.len()).rev() {
        let (sum, coefficient) = (&mut sums[power % 2], coefficients[power]);
        *sum = if power + 2 >= coefficients.len() { coefficient } else { mul_add::<F>(*sum, square, coefficient) };
    }
    mul_add::<F>(sums[1], x, sums[0])
}

/// `exp(high + low)` as `(1 + excess) * 2^exponent`. `low` is small, and keeps digits that the sum would lose.
#[inline(always)]
fn exp_parts<const F: bool>(high: f32, low: Option<f32>) -> (f32, i32) {
    const CURVE: [f32; 5] = [0.499_999_94, 0.166_665_21, 0.041_668_39, 0.008_368_736, 0.001_381_455_8];
    let rounded = mul_add::<F>(low.filter(|_| !F).map_or(high, |low| high + low), LOG2_E, ROUNDER);
    let whole = rounded - ROUNDER;
    let rest = mul_add::<F>(whole, -LN_2_HIGH, high);
    let rest = match low {
        Some(low) => rest + mul_add::<F>(whole, -LN_2_LOW, low),
        None => mul_add::<F>(whole, -LN_2_LOW, rest),
    };
    (
        mul_add::<F>(rest * rest, polynomial::<F>(rest, &CURVE), rest),
        rounded.to_bits().wrapping_sub(ROUNDER.to_bits()) as i32,
    )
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

/// `weight * erfc(x * factor)` for an `x` that is not negative. `weight` and `factor_squared` are powers of two.
#[inline(always)]
fn upper_tail<const F: bool>(x: f32, weight: f32, factor: f32, factor_squared: f32) -> f32 {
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
    // The exponent is kept in two parts, because rounding it would cost up to 100 ulp. Without fusion, the exact part is
    // the square of the first twelve digits.
    let (high, low) = if F {
        let high = -factor_squared * x * x;
        (high, (-factor_squared * x).mul_add(x, -high))
    } else {
        let short = f32::from_bits(x.to_bits() & 0xffff_f000);
        (-factor_squared * short * short, factor_squared * (short - x) * (short + x))
    };
    let (excess, exponent) = exp_parts::<F>(high, Some(low));
    // The curve is in t = 2 / (2 + x * factor). Scaling t down, and the power of two up, keeps that power a normal float.
    let shrink = weight * power_of_two(-40);
    let small_t = (shrink * 2.0 / factor) / (2.0 / factor + x);
    let ratio = small_t * polynomial::<F>(mul_add::<F>(small_t, 1.0 / shrink, -0.5), &CURVE);
    mul_add::<F>(ratio, excess, ratio) * power_of_two(exponent.wrapping_add(40))
}

#[inline(always)]
pub(super) fn exp<const F: bool>(x: f32) -> f32 {
    let (excess, exponent) = exp_parts::<F>(at_most(at_least(x, -104.0), 89.0), None);
    scale(1.0 + excess, exponent)
}

#[inline(always)]
pub(super) fn exp_of_negative<const F: bool>(x: f32) -> f32 {
    // At the limit the exponent is -127, whose bits are those of 0.
    let (excess, exponent) = exp_parts::<F>(at_least(x, -88.0), None);
    mul_add::<F>(excess, power_of_two(exponent), power_of_two(exponent))
}

#[inline(always)]
pub(super) fn log<const F: bool>(x: f32) -> f32 {
    let is_subnormal = x < f32::MIN_POSITIVE;
    let bits = if is_subnormal { x * power_of_two(23) } else { x }.to_bits();
    // The power of two that leaves a factor from sqrt(1/2) to sqrt(2).
    let exponent = bits.wrapping_sub(FRAC_1_SQRT_2.to_bits()) as i32 >> 23;
    let excess = f32::from_bits(bits.wrapping_sub((exponent << 23) as u32)) - 1.0;
    let whole = exponent as f32 - if is_subnormal { 23.0 } else { 0.0 };
    // With s = e / (2 + e), log(1 + e) = 2 atanh(s) = e - s * (e - 2s^2/3 - 2s^4/5 - ...).
    let s = excess / (2.0 + excess);
    let series = s * s * polynomial::<F>(s * s, &[2.0 / 3.0, 2.0 / 5.0, 2.0 / 7.0, 2.0 / 9.0]);
    let log = whole * LN_2_HIGH + (excess - (s * (excess - series) - whole * LN_2_LOW));
    match x {
        _ if (x > 0.0) & (x < f32::INFINITY) => log,
        _ if x == 0.0 => f32::NEG_INFINITY,
        _ if x < 0.0 => f32::NAN,
        _ => x,
    }
}

#[inline(always)]
pub(super) fn log1p<const F: bool>(x: f32) -> f32 {
    let sum = 1.0 + x;
    // This puts back, to first order, what the addition rounded off.
    let (log, lost) = (log::<F>(sum), (x - (sum - 1.0)) / sum);
    match x {
        _ if sum == 1.0 => x,
        _ if log.is_finite() => log + lost,
        _ => log,
    }
}

#[inline(always)]
pub(super) fn tanh<const F: bool>(x: f32) -> f32 {
    let (size, square) = (x.abs(), x * x);
    let curve = polynomial::<F>(square, &[-0.333_332_84, 0.133_314_91, -0.053_743_497, 0.020_650_579, -0.005_717_037]);
    let small = exp_of_negative::<F>(-2.0 * size);
    let (near, far) = (size + size * square * curve, 1.0 - 2.0 * small / (1.0 + small));
    if size < 0.625 { near } else { far }.copysign(x)
}

#[inline(always)]
pub(super) fn erf<const F: bool>(x: f32) -> f32 {
    const CURVE: [f32; 7] =
        [0.128_379_17, -0.376_126_26, 0.112_836, -0.026_854_444, 0.005_189_535, -0.000_802_084_1, 7.889_119e-5];
    let size = x.abs();
    let (near, far) =
        (size + size * polynomial::<F>(size * size, &CURVE), 1.0 - upper_tail::<F>(at_most(size, 5.0), 1.0, 1.0, 1.0));
    if size < 1.0 { near } else { far }.copysign(x)
}

#[inline(always)]
pub(super) fn erfc<const F: bool>(x: f32) -> f32 {
    let tail = upper_tail::<F>(x.abs(), 1.0, 1.0, 1.0);
    if x < 0.0 { 2.0 - tail } else { tail }
}

#[inline(always)]
pub(super) fn normal_cdf<const F: bool>(x: f32) -> f32 {
    let tail = upper_tail::<F>(x.abs(), 0.5, FRAC_1_SQRT_2, 0.5);
    if x < 0.0 { tail } else { 1.0 - tail }
}

/// Both parts of `exp(x) / (exp(x) + 1)` are scaled up, so that the exponential is a normal float until the result is 0.
#[inline(always)]
pub(super) fn sigmoid<const F: bool>(x: f32) -> f32 {
    let (excess, exponent) = exp_parts::<F>(at_most(at_least(x, -104.0), 20.0), None);
    let power = power_of_two(exponent.wrapping_add(64));
    let exp = mul_add::<F>(excess, power, power);
    exp / (exp + power_of_two(64))
}

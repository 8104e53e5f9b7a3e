//! Exponentials, logarithms and error functions of any [`Float`], which compile to vector instructions in a loop. Those
//! of the standard library do not, and are several times slower.
//!
//! ```
//! # use opdock_plugin_api::prelude::*;
//! fn silu<T: Float>(x: Input<T>, y: Output<T>) -> Result<()> {
//!     y.map(x, #[inline(always)] |x| T::narrow(x.widen() * math::sigmoid(x.widen())))
//! }
//! ```
//!
//! Each error bound is that of `f32`, in units of the last place. A narrower type is computed in `f32` and rounded once,
//! and the results are the same on every processor. `f64` is computed one value at a time, by the usual libraries.

mod single;

use crate::{Float, Real};

/// The functions of [this module](self), with multiplications fused with additions if `FUSED` is true.
///
/// Fusing saves time inside [`simd::dispatch`](crate::simd::dispatch) on a processor that can do it, and is very slow
/// anywhere else, so let [`with_fusion!`](crate::with_fusion) choose. It may change the last bit of a result.
pub struct Functions<const FUSED: bool>;

/// Evaluates an expression with a constant that says whether this processor fuses multiplications with additions.
///
/// ```
/// # use opdock_plugin_api::prelude::*;
/// use opdock_plugin_api::{math::Functions, with_fusion};
///
/// fn tanh(x: Input<f32>, y: Output<f32>) -> Result<()> {
///     with_fusion!(F => y.map(x, #[inline(always)] |x| Functions::<F>::tanh(x)))
/// }
/// ```
#[macro_export]
macro_rules! with_fusion {
    ($name:ident => $body:expr) => {
        if $crate::simd::has_mul_add() {
            const $name: bool = true;
            $body
        } else {
            const $name: bool = false;
            $body
        }
    };
}

/// Each row names a function of [`single`], and gives the same in `f64`.
macro_rules! functions {
    ($($(#[$doc:meta])* $name:ident($x:ident) = $double:expr;)*) => {
        $($(#[$doc])*
        #[inline(always)]
        pub fn $name<T: Float>($x: T) -> T {
            Functions::<false>::$name($x)
        })*

        impl<const FUSED: bool> Functions<FUSED> {
            $($(#[$doc])*
            #[inline(always)]
            pub fn $name<T: Float>($x: T) -> T {
                // An `f32` must not go in through `f64`, or the compiler does the function's comparisons in that.
                let wide = $x.widen();
                T::narrow(T::Wide::from_f64(match (&wide as &dyn std::any::Any).downcast_ref::<f32>() {
                    Some(&$x) => single::$name::<FUSED>($x).into(),
                    None => {
                        let $x = wide.to_f64();
                        $double
                    }
                }))
            })*
        }
    };
}

functions! {
    /// e to the power of `x`, within 1.5 ulp.
    exp(x) = x.exp();
    /// A faster `exp` for an `x` that is not positive, as in a softmax. It may give 0 in place of a result below 1e-37.
    exp_of_negative(x) = x.exp();
    /// The natural logarithm, within 1.5 ulp.
    log(x) = x.ln();
    /// `log(1 + x)`, within 2 ulp even for a small `x`.
    log1p(x) = x.ln_1p();
    /// The hyperbolic tangent, within 2 ulp.
    tanh(x) = x.tanh();
    /// `1 / (1 + exp(-x))`, within 3 ulp.
    sigmoid(x) = {
        let small = (-x.abs()).exp();
        (if x < 0.0 { small } else { 1.0 }) / (1.0 + small)
    };
    /// The error function, within 2 ulp.
    erf(x) = libm::erf(x);
    /// `1 - erf(x)`, within 8 ulp even for a large `x`.
    erfc(x) = libm::erfc(x);
    /// The probability that a standard normal variable is below `x`, within 8 ulp.
    normal_cdf(x) = 0.5 * libm::erfc(-x * std::f64::consts::FRAC_1_SQRT_2);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{bf16, f16};

    /// Every float at this distance from the last is tried.
    const STEP: usize = 16_411;

    /// The largest error in units of the last place, against the same function in `f64`.
    fn worst_error(ours: fn(f32) -> f32, reference: fn(f64) -> f64) -> f64 {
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
        (0..=u32::MAX).step_by(STEP).map(f32::from_bits).chain(specials).map(error).fold(0.0, f64::max)
    }

    macro_rules! bounds {
        ($($function:ident: $ulps:literal,)*) => {
            #[test]
            fn each_function_stays_within_its_documented_error() {
                $(let variants = [Functions::<true>::$function::<f32>, $function::<f32>];
                let error = variants.map(|ours| worst_error(ours, $function::<f64>)).into_iter().fold(0.0, f64::max);
                assert!(error <= $ulps, "{} is off by {error} ulp", stringify!($function));)*
            }
        };
    }

    bounds! {
        exp: 1.5,
        log: 1.5,
        log1p: 2.0,
        tanh: 2.0,
        sigmoid: 3.0,
        erf: 2.0,
        erfc: 8.0,
        normal_cdf: 8.0,
    }

    #[test]
    fn a_narrow_type_is_computed_in_f32_and_rounded_once() {
        assert_eq!(exp(bf16::ONE), bf16::E);
        assert_eq!(log(f16::from_f32(2.0)), f16::LN_2);
    }
}

//! Elementwise ops of one input.

use opdock_plugin_api::math::Functions;
use opdock_plugin_api::prelude::*;
use opdock_plugin_api::with_fusion;

use super::Number;
use crate::declare::{FLOAT, INEXACT, NUMBER, REAL, SIGNED, cpu_for, op};

const SIGNED_REAL: &str = "T: {half, bfloat16, float, double, int8, int16, int32, int64}";

/// Applies a function to each element of a type in a set. For the set `wide`, the function is one of [`Functions`] on the
/// wide type of each float, and `F` is its flag.
macro_rules! apply {
    ($x:ident, $y:ident, wide, |$value:ident| $result:expr) => {
        with_fusion!(F => by_type!($x.dtype(), T in floats => {
            let (x, y) = ($x.typed::<T>()?, $y.typed::<T>());
            let function = std::convert::identity(#[inline(always)] |$value: T| {
                let $value = $value.widen();
                T::narrow($result)
            });
            // The copy for AVX-512 is worth its time to compile only for the usual type.
            if const { F && size_of::<T>() == 4 } { y.map_heavy(x, function) } else { y.map(x, function) }
        }))
    };
    ($x:ident, $y:ident, $set:ident, |$value:ident| $result:expr) => {
        by_type!($x.dtype(), T in $set => $y.typed::<T>().map($x.typed::<T>()?, #[inline(always)] |$value| $result))
    };
}

pub(super) fn register(plugin: &mut Plugin) -> Result<()> {
    macro_rules! table {
        ($($name:literal ($input:ident -> $output:ident), $types:ident, $set:ident, $doc:literal, |$value:ident| $result:expr;)*) => {$(
            let signature = concat!($name, "(", stringify!($input), ": T) -> ", stringify!($output), ": T");
            op(plugin, signature, &[$types], $doc).shape(Shape::like(stringify!($input)));
            plugin.kernel(cpu_for($name, dtypes!($set)).compute(|x: AnyInput, y: AnyOutput| apply!(x, y, $set, |$value| $result)))?;
        )*};
    }
    table! {
        "Neg" (x -> y), SIGNED, signed, "Computes -x.", |x| Number::neg(x);
        "Abs" (x -> y), SIGNED_REAL, signed, "Computes |x|.", |x| Number::abs(x);
        "Sign" (x -> y), SIGNED, signed, "Gives -1, 0 or 1 by the sign of x.", |x| x.sign();
        "Square" (x -> y), NUMBER, numbers, "Computes x * x.", |x| Number::mul(x, x);
        "Relu" (features -> activations), REAL, numbers, "Computes max(x, 0).", |x| Number::maximum(x, Default::default());
        "Sqrt" (x -> y), INEXACT, floats, "Computes the square root.", |x| T::narrow(x.widen().sqrt());
        "Rsqrt" (x -> y), INEXACT, floats, "Computes 1 / sqrt(x).", |x| T::narrow(x.widen().sqrt().recip());
        "Exp" (x -> y), INEXACT, wide, "Computes e to the power of x.", |x| Functions::<F>::exp(x);
        "Log" (x -> y), INEXACT, wide, "Computes the natural logarithm.", |x| Functions::<F>::log(x);
        "Log1p" (x -> y), INEXACT, wide, "Computes log(1 + x), accurately for small x.", |x| Functions::<F>::log1p(x);
        "Tanh" (x -> y), INEXACT, wide, "Computes the hyperbolic tangent.", |x| Functions::<F>::tanh(x);
        "Sigmoid" (x -> y), INEXACT, wide, "Computes 1 / (1 + exp(-x)).", |x| Functions::<F>::sigmoid(x);
        "Erf" (x -> y), FLOAT, wide, "Computes the error function.", |x| Functions::<F>::erf(x);
        "Erfc" (x -> y), FLOAT, wide, "Computes 1 - erf(x), accurately for large x.", |x| Functions::<F>::erfc(x);
    }

    let doc = "Computes x * P(X < x) for a standard normal X.\n\n\
               With approximate, it is x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))) / 2.";
    op(plugin, "Gelu(x: T) -> y: T", &[FLOAT, "approximate: bool = false"], doc).shape(Shape::like("x"));
    plugin.kernel(cpu_for("Gelu", dtypes!(floats)).create(|attrs| attrs.get("approximate")).compute(gelu))
}

fn gelu(is_approximate: &bool, x: AnyInput, y: AnyOutput) -> Result<()> {
    if *is_approximate {
        apply!(x, y, wide, |x| approximate_gelu::<F, _>(x))
    } else {
        apply!(x, y, wide, |x| x * Functions::<F>::normal_cdf(x))
    }
}

/// `(1 + tanh(u)) / 2` is `sigmoid(2u)`, which does not cancel.
#[inline(always)]
pub(crate) fn approximate_gelu<const F: bool, T: Real>(x: T) -> T {
    let slope = 2.0 * std::f64::consts::FRAC_2_SQRT_PI * std::f64::consts::FRAC_1_SQRT_2;
    x * Functions::<F>::sigmoid(x * (T::from_f64(slope) + T::from_f64(slope * 0.044715) * x * x))
}

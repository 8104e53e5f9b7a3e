//! Elementwise ops that take little of any model's time. Each is a function of single values, called through a pointer,
//! so that one loop for each type serves them all.

use opdock_plugin_api::prelude::*;

use super::{Convert, Number};
use crate::declare::{FLOAT, INEXACT, INTEGER, NUMBER, REAL, SIGNED, broadcast, cpu_for, one, op};

const WIDE_SIGNED: &str = "T: {int32, int64, half, bfloat16, float, double}";

/// The name, the types that the schema allows, what it computes, and that in `f64`, which is rounded once.
type Function = (&'static str, &'static str, &'static str, fn(f64) -> f64);

const FUNCTIONS: &[Function] = &[
    ("Floor", FLOAT, "the largest whole number that is not above x", f64::floor),
    ("Ceil", FLOAT, "the smallest whole number that is not below x", f64::ceil),
    ("Rint", FLOAT, "the nearest whole number, and the even one in a tie", f64::round_ties_even),
    ("Round", SIGNED, "the nearest whole number, and the even one in a tie", f64::round_ties_even),
    ("Reciprocal", SIGNED, "1 / x", f64::recip),
    ("Inv", SIGNED, "1 / x", f64::recip),
    ("Expm1", INEXACT, "exp(x) - 1, accurately for small x", f64::exp_m1),
    ("Sin", INEXACT, "the sine", f64::sin),
    ("Cos", INEXACT, "the cosine", f64::cos),
    ("Tan", INEXACT, "the tangent", f64::tan),
    ("Asin", INEXACT, "the inverse sine", f64::asin),
    ("Acos", INEXACT, "the inverse cosine", f64::acos),
    ("Atan", INEXACT, "the inverse tangent", f64::atan),
    ("Sinh", INEXACT, "the hyperbolic sine", f64::sinh),
    ("Cosh", INEXACT, "the hyperbolic cosine", f64::cosh),
    ("Asinh", INEXACT, "the inverse hyperbolic sine", libm::asinh),
    ("Acosh", INEXACT, "the inverse hyperbolic cosine", |x| if x < 1.0 { f64::NAN } else { libm::acosh(x) }),
    ("Atanh", INEXACT, "the inverse hyperbolic tangent", libm::atanh),
    ("Lgamma", FLOAT, "the logarithm of the absolute value of the gamma function", libm::lgamma),
];

type Binary = fn(AnyInput, AnyInput, AnyOutput) -> Result<()>;

/// A kernel from a function of floats, which gets their wide type.
macro_rules! floats {
    (|$x:ident, $y:ident| $result:expr) => {
        |x: AnyInput, y: AnyInput, z: AnyOutput| by_type!(x.dtype(), T in floats => zip_floats::<T>(x, y, z, |$x, $y| $result))
    };
}

macro_rules! integers {
    (|$x:ident, $y:ident| $result:expr) => {
        |x: AnyInput, y: AnyInput, z: AnyOutput| by_type!(x.dtype(), T in integers => zip::<T>(x, y, z, |$x, $y| $result))
    };
}

/// A kernel from a function of floats, and one of integers whose divisor is not zero.
macro_rules! division {
    (|$x:ident, $y:ident| $of_floats:expr, $of_integers:expr) => {
        |x, y, z| divide(x, y, z, floats!(|$x, $y| $of_floats), integers!(|$x, $y| $of_integers))
    };
}

pub(super) fn register(plugin: &mut Plugin) -> Result<()> {
    for &(name, types, result, function) in FUNCTIONS {
        op(plugin, &format!("{name}(x: T) -> y: T"), &[types], &format!("Computes {result}.")).shape(Shape::like("x"));
        let types: &[DType] = if name == "Round" { dtypes!(signed) } else { dtypes!(floats) };
        plugin.kernel(cpu_for(name, types).compute(move |x: AnyInput, y: AnyOutput| {
            if !x.dtype().is_float() {
                return y.share(&x, x.dims());
            }
            by_type!(x.dtype(), T in floats => map_floats::<T, _, T>(x, y.typed(), function))
        }))?;
    }

    op(plugin, "Invert(x: T) -> y: T", &[INTEGER], "Flips each bit.").not_differentiable().shape(Shape::like("x"));
    plugin.kernel(cpu_for("Invert", dtypes!(integers)).compute(|x: AnyInput, y: AnyOutput| {
        by_type!(x.dtype(), T in integers => y.typed().copy_from(x.dims(), &x.as_slice::<T>()?.iter().map(|x| !x).collect::<Vec<_>>()))
    }))?;

    let remainder: Binary = division!(|x, y| x % y, x.wrapping_rem(y));
    let [floats, integers, numbers]: [&[DType]; 3] = [dtypes!(floats), dtypes!(integers), dtypes!(numbers)];
    let wide_signed = &[floats, &[DType::I32, DType::I64]].concat();
    #[rustfmt::skip]
    let table: [(&str, &str, &[DType], &str, Binary); _] = [
        ("Div", NUMBER, numbers, "x / y, which for integers is rounded towards zero", division!(|x, y| x / y, x.wrapping_div(y))),
        ("TruncateDiv", NUMBER, numbers, "x / y, rounded towards zero", division!(|x, y| (x / y).trunc(), x.wrapping_div(y))),
        ("FloorDiv", NUMBER, numbers, "x / y, rounded down",
            division!(|x, y| (x / y).floor(), x.wrapping_div(y) - is_past(x.wrapping_rem(y), y).convert::<T>())),
        ("Mod", WIDE_SIGNED, wide_signed, "the remainder that has the sign of x", remainder),
        ("TruncateMod", WIDE_SIGNED, wide_signed, "the remainder that has the sign of x", remainder),
        ("FloorMod", REAL, numbers, "the remainder that has the sign of y",
            division!(|x, y| with_sign_of(x % y, y), with_sign_of(x.wrapping_rem(y), y))),
        ("DivNoNan", INEXACT, floats, "x / y, or 0 where y is 0", floats!(|x, y| if y == 0.0 { 0.0 } else { x / y })),
        ("MulNoNan", INEXACT, floats, "x * y, or 0 where y is 0", floats!(|x, y| if y == 0.0 { 0.0 } else { x * y })),
        ("Xdivy", INEXACT, floats, "x / y, or 0 where x is 0", floats!(|x, y| if x == 0.0 { x } else { x / y })),
        ("Xlogy", INEXACT, floats, "x * log(y), or 0 where x is 0", floats!(|x, y| if x == 0.0 { x } else { x * y.ln() })),
        ("Xlog1py", INEXACT, floats, "x * log(1 + y), or 0 where x is 0", floats!(|x, y| if x == 0.0 { x } else { x * y.ln_1p() })),
        ("Atan2", FLOAT, floats, "the angle of the point (x, y), from -pi to pi", floats!(|y, x| y.atan2(x))),
        ("BitwiseAnd", INTEGER, integers, "x & y", integers!(|x, y| x & y)),
        ("BitwiseOr", INTEGER, integers, "x | y", integers!(|x, y| x | y)),
        ("BitwiseXor", INTEGER, integers, "x ^ y", integers!(|x, y| x ^ y)),
        ("LeftShift", INTEGER, integers, "x << y, with y held within the width of the type", integers!(|x, y| x << shift(y))),
        ("RightShift", INTEGER, integers, "x >> y, with y held within the width of the type", integers!(|x, y| x >> shift(y))),
    ];
    for (name, allowed, types, result, compute) in table {
        let inputs = if name == "Atan2" { "y: T, x: T" } else { "x: T, y: T" };
        let declared = op(plugin, &format!("{name}({inputs}) -> z: T"), &[allowed], &format!("Computes {result}."));
        declared.shape(one(broadcast));
        if allowed == INTEGER {
            declared.not_differentiable();
        }
        plugin.kernel(cpu_for(name, types).compute(move |x: AnyInput, y: AnyInput, z: AnyOutput| compute(x, y, z)))?;
    }
    Ok(())
}

/// Whether a remainder that was rounded towards zero has not the sign of its divisor.
fn is_past<T: Number>(remainder: T, divisor: T) -> bool {
    remainder != T::default() && remainder.is_below(T::default()) != divisor.is_below(T::default())
}

fn with_sign_of<T: Number>(remainder: T, divisor: T) -> T {
    if is_past(remainder, divisor) { remainder.add(divisor) } else { remainder }
}

fn shift<T: Number + Ord>(bits: T) -> u64 {
    bits.max(T::default()).convert::<u64>().min(8 * size_of::<T>() as u64 - 1)
}

fn divide(x: AnyInput, y: AnyInput, z: AnyOutput, of_floats: Binary, of_integers: Binary) -> Result<()> {
    if x.dtype().is_float() {
        return of_floats(x, y, z);
    }
    let has_zero = by_type!(y.dtype(), T in integers => Ok(y.as_slice::<T>()?.contains(&0)))?;
    ensure!(!has_zero || x.is_empty(), "an integer cannot be divided by zero");
    of_integers(x, y, z)
}

#[inline(never)]
pub(super) fn map_floats<T: Convert, R: Convert, U: Convert>(
    x: AnyInput,
    y: Output<U>,
    function: fn(f64) -> R,
) -> Result<()> {
    y.map(x.typed::<T>()?, move |x| function(x.convert()).convert())
}

#[inline(never)]
fn zip<T: Element>(x: AnyInput, y: AnyInput, z: AnyOutput, function: fn(T, T) -> T) -> Result<()> {
    z.typed().zip(x.typed()?, y.typed()?, function)
}

#[inline(never)]
fn zip_floats<T: Float>(
    x: AnyInput,
    y: AnyInput,
    z: AnyOutput,
    function: fn(T::Wide, T::Wide) -> T::Wide,
) -> Result<()> {
    z.typed().zip(x.typed::<T>()?, y.typed::<T>()?, move |x, y| T::narrow(function(x.widen(), y.widen())))
}

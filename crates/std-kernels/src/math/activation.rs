//! The activations that are no plain mathematical function, and `ClipByValue`.

use opdock_plugin_api::prelude::*;

use super::{Convert, Number};
use crate::declare::{FLOAT, NUMBER, REAL, cpu_for, op};

/// The factors of a Selu's two halves, with which its outputs keep a mean of 0 and a variance of 1.
const SELU: [f64; 2] = [1.758_099_340_847_376_8, 1.050_700_987_355_480_5];

/// Applies a function of the wide type, which is `W`, to each float.
macro_rules! apply {
    ($x:ident, $y:ident, $(let $constant:pat = $value:expr;)* |$wide:ident| $result:expr) => {
        by_type!($x.dtype(), T in floats => {
            type W = <T as Float>::Wide;
            $(let $constant = $value;)*
            $y.typed::<T>().map($x.typed::<T>()?, #[inline(always)] move |value| {
                let $wide: W = value.widen();
                T::narrow($result)
            })
        })
    };
}

pub(super) fn register(plugin: &mut Plugin) -> Result<()> {
    let mut declare = |name: &str, attrs: &[&str], doc| {
        op(plugin, &format!("{name}(features: T) -> activations: T"), attrs, doc).shape(Shape::like("features"));
    };
    declare("Relu6", &[REAL], "Computes min(max(x, 0), 6).");
    declare(
        "LeakyRelu",
        &["alpha: float = 0.20000000298023224", &format!("{FLOAT} = DT_FLOAT")],
        "Gives x if that is positive, and else alpha * x.",
    );
    declare("Elu", &[FLOAT], "Gives x if that is positive, and else exp(x) - 1.");
    declare("Selu", &[FLOAT], "Gives 1.0507 * x if that is positive, and else 1.7581 * (exp(x) - 1).");
    declare("Softplus", &[FLOAT], "Computes log(1 + exp(x)).");
    declare("Softsign", &[FLOAT], "Computes x / (1 + |x|).");

    plugin.kernel(cpu_for("Relu6", dtypes!(numbers)).compute(|x: AnyInput, y: AnyOutput| {
        by_type!(x.dtype(), T in numbers => y.typed::<T>().map(x.typed::<T>()?, #[inline(always)] |x| clip(x, T::default(), 6_u8.convert())))
    }))?;
    let floats = |name| cpu_for(name, dtypes!(floats));
    plugin.kernel(floats("LeakyRelu").create(|attrs| attrs.get("alpha")).compute(|alpha: &f32, x: AnyInput, y: AnyOutput| {
        apply!(x, y, let alpha = alpha.convert::<W>(); |x| if x > 0.0 { x } else { alpha * x })
    }))?;
    for (name, factors) in [("Elu", [1.0; 2]), ("Selu", SELU)] {
        plugin.kernel(floats(name).compute(move |x: AnyInput, y: AnyOutput| {
            apply!(x, y, let [low, high] = factors.map(W::from_f64); |x| if x < 0.0 { low * expm1_of_negative(x) } else { high * x })
        }))?;
    }
    plugin.kernel(floats("Softplus").compute(|x: AnyInput, y: AnyOutput| {
        apply!(x, y, |x| Number::maximum(x, 0.0) + math::log1p(math::exp(-x.abs())))
    }))?;
    plugin.kernel(floats("Softsign").compute(|x: AnyInput, y: AnyOutput| apply!(x, y, |x| x / (1.0 + x.abs()))))?;

    let doc = "Holds each element within two bounds, each of which is a scalar or has the shape of t.";
    op(plugin, "ClipByValue(t: T, clip_value_min: T, clip_value_max: T) -> output: T", &[NUMBER], doc)
        .shape(Shape::like("t"));
    plugin.kernel(cpu_for("ClipByValue", dtypes!(numbers)).compute(clip_by_value))
}

/// `exp(x) - 1` would cancel near 0. This form does not, and is vectorised.
#[inline(always)]
fn expm1_of_negative<T: Real>(x: T) -> T {
    let half = math::tanh(x * T::from_f64(0.5));
    (half + half) / (T::from_f64(1.0) - half)
}

/// A NaN in `x` stays.
#[inline(always)]
fn clip<T: Number>(x: T, low: T, high: T) -> T {
    let x = if high.is_below(x) { high } else { x };
    if x.is_below(low) { low } else { x }
}

fn clip_by_value(t: AnyInput, low: AnyInput, high: AnyInput, output: AnyOutput) -> Result<()> {
    fn typed<T: Number>([t, low, high]: [&[T]; 3], dims: &[usize], output: Output<T>) -> Result<()> {
        let bound = |bounds: &[T], at: usize| bounds[at.min(bounds.len() - 1)];
        output.write_rows(dims, 1, |positions, output| {
            output.extend(positions.map(|at| clip(t[at], bound(low, at), bound(high, at))));
            Ok(())
        })
    }
    for bound in [&low, &high] {
        ensure!(
            bound.rank() == 0 || bound.dims() == t.dims(),
            "a bound must be a scalar or of the shape {:?}, but it is {:?}",
            t.dims(),
            bound.dims()
        );
    }
    by_type!(t.dtype(), T in numbers => typed::<T>([t.as_slice()?, low.as_slice()?, high.as_slice()?], t.dims(), output.typed()))
}

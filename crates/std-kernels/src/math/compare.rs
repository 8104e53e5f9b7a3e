//! Elementwise ops that give truth values: comparisons, logic and tests of floats.

use opdock_plugin_api::prelude::*;
use opdock_plugin_api::{Layout, broadcast_dims};

use super::scalar::map_floats;
use super::{Convert, Number};
use crate::declare::{ANY, FLOAT, NUMBER, REAL, broadcast, cpu, cpu_for, one, op};

pub(super) fn register(plugin: &mut Plugin) -> Result<()> {
    for (name, sign) in [("Less", "<"), ("Greater", ">"), ("LessEqual", "<="), ("GreaterEqual", ">=")] {
        op(plugin, &format!("{name}(x: T, y: T) -> z: bool"), &[REAL], &format!("Tells where x {sign} y."))
            .not_differentiable()
            .shape(one(broadcast));
        let (is_swapped, is_strict) = (sign.starts_with('>'), sign.len() == 1);
        plugin.kernel(cpu_for(name, dtypes!(numbers)).compute(move |x: AnyInput, y: AnyInput, z: Output<bool>| {
            broadcast_dims(x.dims(), y.dims())?;
            let (low, high) = if is_swapped { (y, x) } else { (x, y) };
            by_type!(low.dtype(), T in numbers => z.zip(low.typed::<T>()?, high.typed::<T>()?, #[inline(always)] move |low, high| {
                low.is_below(high) | (!is_strict & low.is_same(high))
            }))
        }))?;
    }

    for (name, sign, if_same) in [("Equal", "==", true), ("NotEqual", "!=", false)] {
        let doc = format!(
            "Tells where x {sign} y. Without incompatible_shape_error, shapes that do not broadcast give {}.",
            !if_same
        );
        op(plugin, &format!("{name}(x: T, y: T) -> z: bool"), &[ANY, "incompatible_shape_error: bool = true"], &doc)
            .not_differentiable()
            .shape(one(equal_shape));
        let kernel = cpu_for(name, &[dtypes!(ordered), &[DType::STRING][..]].concat());
        plugin
            .kernel(kernel.create(move |attrs| Ok((if_same, attrs.get("incompatible_shape_error")?))).compute(equal))?;
    }

    let (attrs, doc) = (
        [NUMBER, "tolerance: float = 9.999999747378752e-6"],
        "Tells where |x - y| < tolerance. The shapes are the same.",
    );
    op(plugin, "ApproximateEqual(x: T, y: T) -> z: bool", &attrs, doc)
        .not_differentiable()
        .shape(one(|context| context.input("x")?.merge(&context.input("y")?)));
    let kernel = cpu_for("ApproximateEqual", &[DType::F32, DType::F64]).create(|attrs| attrs.get("tolerance"));
    plugin.kernel(kernel.compute(|tolerance: &f32, x: AnyInput, y: AnyInput, z: Output<bool>| {
        Shape::from(x.dims()).merge(&y.dims().into())?;
        by_type!(x.dtype(), T in [f32, f64] => z.zip(x.typed::<T>()?, y.typed::<T>()?, |x, y| (x - y).abs() < tolerance.convert()))
    }))?;

    for (name, doc, is_or) in
        [("LogicalAnd", "Tells where both are true.", false), ("LogicalOr", "Tells where either is true.", true)]
    {
        op(plugin, &format!("{name}(x: bool, y: bool) -> z: bool"), &[], doc)
            .not_differentiable()
            .shape(one(broadcast));
        plugin.kernel(cpu(name).compute(move |x: Input<bool>, y: Input<bool>, z: Output<bool>| {
            z.zip(x, y, move |x, y| (x & y) | (is_or & (x | y)))
        }))?;
    }
    op(plugin, "LogicalNot(x: bool) -> y: bool", &[], "Tells where x is false.")
        .not_differentiable()
        .shape(Shape::like("x"));
    plugin.kernel(cpu("LogicalNot").compute(|x: Input<bool>, y: Output<bool>| y.map(x, |x| !x)))?;

    for (name, doc, test) in [
        ("IsNan", "Tells where x is NaN.", f64::is_nan as fn(f64) -> bool),
        ("IsInf", "Tells where x is infinite.", f64::is_infinite),
        ("IsFinite", "Tells where x is neither infinite nor NaN.", f64::is_finite),
    ] {
        op(plugin, &format!("{name}(x: T) -> y: bool"), &[FLOAT], doc).not_differentiable().shape(Shape::like("x"));
        plugin.kernel(cpu_for(name, dtypes!(floats)).compute(
            move |x: AnyInput, y: Output<bool>| by_type!(x.dtype(), T in floats => map_floats::<T, _, _>(x, y, test)),
        ))?;
    }
    Ok(())
}

fn equal_shape(context: &ShapeContext) -> Result<Shape> {
    if context.attrs().get("incompatible_shape_error")? {
        return broadcast(context);
    }
    let is_known = context.input("x")?.known_dims().and(context.input("y")?.known_dims()).is_some();
    Ok(broadcast(context).map_or(Shape::scalar(), |shape| if is_known { shape } else { Shape::unknown() }))
}

fn equal(&(if_same, is_strict): &(bool, bool), x: AnyInput, y: AnyInput, z: Output<bool>) -> Result<()> {
    if !is_strict && broadcast_dims(x.dims(), y.dims()).is_err() {
        return z.scalar(!if_same);
    }
    if x.dtype() != DType::STRING {
        return by_type!(x.dtype(), T in ordered => {
            z.zip(x.typed::<T>()?, y.typed::<T>()?, #[inline(always)] move |x, y| (x == y) == if_same)
        });
    }
    let dims = broadcast_dims(x.dims(), y.dims())?;
    let (left, right): (Vec<_>, Vec<_>) = (x.strings()?.collect(), y.strings()?.collect());
    let [of_left, of_right] = [&x, &y].map(|input| Layout::broadcast(input.dims(), &dims));
    z.write_rows(&dims, 1, |positions, z| {
        z.extend(positions.map(|at| (left[of_left.index(at)] == right[of_right.index(at)]) == if_same));
        Ok(())
    })
}

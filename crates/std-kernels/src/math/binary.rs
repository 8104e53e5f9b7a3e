//! Elementwise ops of two inputs, which broadcast, and their relatives `BiasAdd` and `AddN`.

use opdock_plugin_api::kernel::Workers;
use opdock_plugin_api::prelude::*;

use super::number::add_compensated;
use super::{Convert, Number};
use crate::declare::{NUMBER, REAL, broadcast, cpu_for, one, op};

macro_rules! apply {
    ($x:ident, $y:ident, $z:ident, $set:ident, |$a:ident, $b:ident| $result:expr) => {
        by_type!($x.dtype(), T in $set => $z.typed().zip($x.typed::<T>()?, $y.typed::<T>()?, #[inline(always)] |$a, $b| $result))
    };
}

pub(super) fn register(plugin: &mut Plugin) -> Result<()> {
    macro_rules! table {
        ($($name:literal, $types:expr, $set:ident, $doc:literal, $compute:expr;)*) => {$(
            op(plugin, concat!($name, "(x: T, y: T) -> z: T"), &[$types], $doc).shape(one(broadcast));
            plugin.kernel(cpu_for($name, dtypes!($set)).compute($compute))?;
        )*};
    }
    macro_rules! each {
        ($set:ident, |$a:ident, $b:ident| $result:expr) => {
            |x: AnyInput, y: AnyInput, z: AnyOutput| apply!(x, y, z, $set, |$a, $b| $result)
        };
    }
    table! {
        "Add", "T: {numbertype, string}", numbers, "Computes x + y.", add;
        "AddV2", NUMBER, numbers, "Computes x + y.", add;
        "Sub", NUMBER, numbers, "Computes x - y.", each!(numbers, |x, y| Number::sub(x, y));
        "Mul", NUMBER, numbers, "Computes x * y.", each!(numbers, |x, y| Number::mul(x, y));
        "RealDiv", NUMBER, floats, "Computes x / y.", each!(floats, |x, y| T::narrow(x.widen() / y.widen()));
        "Maximum", REAL, numbers, "Gives the larger of x and y, or NaN.", each!(numbers, |x, y| Number::maximum(x, y));
        "Minimum", REAL, numbers, "Gives the smaller of x and y, or NaN.", each!(numbers, |x, y| Number::minimum(x, y));
        "Pow", NUMBER, signed, "Computes x to the power of y.", pow;
        "SquaredDifference", NUMBER, signed, "Computes (x - y)^2.", each!(signed, |x, y| x.squared_difference(y));
    }

    let (attrs, doc) = (
        [NUMBER, "data_format: {'NHWC', 'NCHW'} = 'NHWC'"],
        "Adds a vector along the last axis, or for NCHW the second.",
    );
    let channels_first = |attrs: Attrs| Ok(attrs.get::<String>("data_format")? == "NCHW");
    op(plugin, "BiasAdd(value: T, bias: T) -> output: T", &attrs, doc).shape(one(move |context| {
        biased(&context.input("value")?, &context.input("bias")?, channels_first(context.attrs())?)
    }));
    plugin.kernel(cpu_for("BiasAdd", dtypes!(numbers)).create(channels_first).compute(bias_add))?;

    op(plugin, "AddN(inputs: N * T) -> sum: T", &["N: int >= 1", NUMBER], "Adds tensors of one shape.").shape(one(
        |context| context.inputs("inputs")?.iter().try_fold(Shape::unknown(), |joint, shape| joint.merge(shape)),
    ));
    plugin.kernel(cpu_for("AddN", dtypes!(numbers)).compute(add_n))
}

fn add(x: AnyInput, y: AnyInput, z: AnyOutput) -> Result<()> {
    apply!(x, y, z, numbers, |x, y| Number::add(x, y))
}

fn pow(x: AnyInput, y: AnyInput, z: AnyOutput) -> Result<()> {
    let has_negative =
        match_type!(y.dtype(), T in [i8, i16, i32, i64] => Ok(y.as_slice::<T>()?.iter().any(|n| *n < 0)));
    ensure!(has_negative != Ok(true) || x.is_empty(), "an integer cannot be raised to a negative power");
    apply!(x, y, z, signed, |x, y| Number::pow(x, y))
}

fn biased(value: &Shape, bias: &Shape, channels_first: bool) -> Result<Shape> {
    let misfit = || {
        Error::invalid_argument(format!(
            "bias must be a vector with an element for each channel, but value is {value} and bias is {bias}"
        ))
    };
    let Some(mut dims) = value.dims().map(<[_]>::to_vec) else {
        return bias.with_rank(1).map(|_| Shape::unknown()).map_err(|_| misfit());
    };
    ensure!(dims.len() >= 2, "value must have at least two dimensions, but its shape is {value}");
    let axis = if channels_first { 1 } else { dims.len() - 1 };
    dims[axis] =
        Shape::new([dims[axis]]).merge(bias).and_then(|channels| channels.with_rank(1)).map_err(|_| misfit())?[0];
    Ok(Shape::new(dims))
}

fn bias_add(channels_first: &bool, value: AnyInput, bias: AnyInput, output: AnyOutput) -> Result<()> {
    biased(&value.dims().into(), &bias.dims().into(), *channels_first)?;
    if !channels_first {
        return add(value, bias, output);
    }
    let (_, channels, inner) = crate::index::split(value.dims(), 1);
    by_type!(value.dtype(), T in numbers => {
        let (values, bias) = (value.as_slice::<T>()?, bias.as_slice::<T>()?);
        output.typed::<T>().write_rows(value.dims(), inner, |rows, output| {
            for (row, bias) in rows.map(|row| (row, bias[row % channels])) {
                output.extend(values[row * inner..][..inner].iter().map(|value| Number::add(*value, bias)));
            }
            Ok(())
        })
    })
}

fn add_n(inputs: Vec<AnyInput>, sum: AnyOutput) -> Result<()> {
    if let Some(other) = inputs.iter().find(|input| input.dims() != inputs[0].dims()) {
        return Err(Error::invalid_argument(format!(
            "the shapes {:?} and {:?} differ",
            inputs[0].dims(),
            other.dims()
        )));
    }
    match <[_; 2]>::try_from(inputs) {
        Ok([x, y]) => add(x, y, sum),
        Err(inputs) if inputs.len() == 1 => sum.share(&inputs[0], inputs[0].dims()),
        Err(inputs) => by_type!(inputs[0].dtype(), T in numbers => add_many::<T>(inputs, sum.typed())),
    }
}

fn add_many<T: Number>(inputs: Vec<AnyInput>, sum: Output<T>) -> Result<()> {
    /// Pairwise summation too adds this many from front to back.
    const FEW: usize = 8;
    let dims = inputs[0].dims().to_vec();
    let terms = inputs.into_iter().map(AnyInput::typed).collect::<Result<_>>()?;
    sum.zip_blocks(&dims, terms, |block, terms, sum| {
        let totals = &mut [T::Sum::default(); Workers::BLOCK][..block.len()];
        totals.iter_mut().zip(terms[0]).for_each(|(total, value)| *total = value.convert());
        if terms.len() <= FEW {
            for term in &terms[1..] {
                totals.iter_mut().zip(*term).for_each(|(total, value)| *total = total.add(value.convert()));
            }
        } else {
            let errors = &mut [T::Sum::default(); Workers::BLOCK];
            terms[1..].iter().for_each(|term| add_compensated(totals, errors, term));
        }
        sum.extend(totals.iter().map(|total| total.convert()));
    })
}

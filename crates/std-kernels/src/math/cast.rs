//! Conversions between element types, and `Cast`.

use opdock_plugin_api::prelude::*;

use super::Number;
use crate::declare::{cpu, op};

/// Converts as Rust's `as` does: floats round to nearest, a float is cut towards zero to fit an integer, with NaN as 0, and
/// one integer wraps into another. Anything but zero is `true`.
pub(crate) trait Convert: Element {
    fn convert<T: Convert>(self) -> T;
    fn from_signed(value: i64) -> Self;
    fn from_unsigned(value: u64) -> Self;
    fn from_single(value: f32) -> Self;
    fn from_double(value: f64) -> Self;
}

/// Each type names the constructor that takes it without loss, and says how it is made from any of the four.
macro_rules! conversions {
    ($($($type:ty),+ => $constructor:ident, |$value:ident| $from:expr;)*) => {$($(
        impl Convert for $type {
            #[inline(always)]
            fn convert<T: Convert>(self) -> T {
                T::$constructor(conversions!(@widen $constructor self))
            }
            conversions!(@from $value $from; from_signed i64, from_unsigned u64, from_single f32, from_double f64);
        }
    )+)*};
    (@widen from_single $this:ident) => { $this.widen() };
    (@widen $constructor:ident $this:ident) => { $this.into() };
    (@from $value:ident $from:expr; $($name:ident $source:ty),*) => {$(
        #[inline(always)]
        fn $name($value: $source) -> Self {
            $from
        }
    )*};
}

conversions! {
    i8, i16, i32, i64 => from_signed, |value| value as _;
    u8, u16, u32, u64 => from_unsigned, |value| value as _;
    bool => from_unsigned, |value| value as f64 != 0.0;
    f8e4m3fn, f8e5m2, f16, bf16, f32 => from_single, |value| Self::narrow(value as _);
    f64 => from_double, |value| value as _;
}

/// The elements of a tensor of `T` as another type, with no copy if it is the same.
pub(crate) fn converted<'a, T: Convert, U: Convert>(context: Context<'a>, tensor: &'a TensorView) -> Result<&'a [U]> {
    if T::DTYPE == U::DTYPE {
        return tensor.as_slice();
    }
    let copy = context.scratch::<U>(tensor.len())?;
    copy.iter_mut().zip(tensor.as_slice::<T>()?).for_each(|(copy, value)| *copy = value.convert());
    Ok(copy)
}

pub(crate) fn as_floats<'a>(context: Context<'a>, tensor: &'a TensorView) -> Result<&'a [f32]> {
    by_type!(tensor.dtype(), T in numbers => converted::<T, f32>(context, tensor))
}

/// Writes results that were computed in the type of sums.
#[inline(never)]
pub(crate) fn narrowed<T: Number>(results: &[T::Sum], dims: &[usize], output: Output<T>) -> Result<()> {
    output.write_rows(dims, 1, |part, output| {
        output.extend(results[part].iter().map(|result| result.convert()));
        Ok(())
    })
}

pub(super) fn register(plugin: &mut Plugin) -> Result<()> {
    let attrs = ["SrcT: type", "DstT: type", "Truncate: bool = false"];
    let doc = "Converts each element to another type. With Truncate, a narrower float rounds towards zero.";
    op(plugin, "Cast(x: SrcT) -> y: DstT", &attrs, doc).shape(Shape::like("x"));
    let pairs: [(&[DType], &[DType]); 3] = [
        (dtypes!(ordered), dtypes!(ordered)),
        (dtypes!(eights), dtypes!(all_floats)),
        (dtypes!(floats), dtypes!(eights)),
    ];
    pairs.into_iter().try_for_each(|(sources, targets)| {
        let kernel = cpu("Cast").type_constraint("SrcT", sources).type_constraint("DstT", targets);
        plugin.kernel(kernel.create(|attrs| Ok((attrs.get("DstT")?, attrs.get("Truncate")?))).compute(cast))
    })
}

fn cast(&(target, truncates): &(DType, bool), x: AnyInput, y: AnyOutput) -> Result<()> {
    if x.dtype() == target {
        return y.share(&x, x.dims());
    }
    if let (true, DType::F32 | DType::F64, Some(digits)) = (truncates, x.dtype(), fraction_bits(target)) {
        let kept = u64::MAX << (f64::MANTISSA_DIGITS - 1 - digits);
        let truncate = move |value: f64| if value.is_nan() { value } else { f64::from_bits(value.to_bits() & kept) };
        return match_type!(x.dtype(), S in [f32, f64] => match_type!(target, T in [f8e4m3fn, f8e5m2, f16, bf16, f32] => {
            y.typed::<T>().map(x.typed::<S>()?, |value| truncate(value.convert()).convert())
        }));
    }
    if x.dtype().is_float8() || target.is_float8() {
        return by_type!(x.dtype(), S in all_floats => by_type!(target, T in all_floats => {
            y.typed::<T>().map(x.typed::<S>()?, S::convert)
        }));
    }
    by_type!(x.dtype(), S in ordered => by_type!(target, T in ordered => y.typed::<T>().map(x.typed::<S>()?, S::convert)))
}

fn fraction_bits(dtype: DType) -> Option<u32> {
    [(DType::F8E5M2, 2), (DType::F8E4M3FN, 3), (DType::BF16, 7), (DType::F16, 10), (DType::F32, 23)]
        .into_iter()
        .find(|row| row.0 == dtype)
        .map(|row| row.1)
}

//! Element types: their names and sizes, and the Rust types that stand for them.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Div, Mul, Neg, Sub};
use std::str::FromStr;

use crate::{Complex, DType, Device, Error, abi, bf16, f8e4m3fn, f8e5m2, f16};

/// Each type with its name in schemas, which is TensorFlow's, and the other names that it answers to.
const DTYPES: [(DType, &str, &[&str]); 19] = [
    (DType::BOOL, "bool", &[]),
    (DType::I8, "int8", &["i8"]),
    (DType::I16, "int16", &["i16"]),
    (DType::I32, "int32", &["i32"]),
    (DType::I64, "int64", &["i64"]),
    (DType::U8, "uint8", &["u8"]),
    (DType::U16, "uint16", &["u16"]),
    (DType::U32, "uint32", &["u32"]),
    (DType::U64, "uint64", &["u64"]),
    (DType::F16, "half", &["float16", "f16"]),
    (DType::BF16, "bfloat16", &["bf16"]),
    (DType::F32, "float", &["float32", "f32"]),
    (DType::F64, "double", &["float64", "f64"]),
    (DType::F8E4M3FN, "float8_e4m3fn", &["f8e4m3fn"]),
    (DType::F8E5M2, "float8_e5m2", &["f8e5m2"]),
    (DType::COMPLEX64, "complex64", &[]),
    (DType::COMPLEX128, "complex128", &[]),
    (DType::STRING, "string", &[]),
    (DType::RESOURCE, "resource", &[]),
];

impl DType {
    /// A tensor list of a graph's. No kernel ever meets one, so it is no part of the ABI, nor among [`all`](Self::all).
    #[doc(hidden)]
    pub const VARIANT: DType = DType(0x0082);

    /// Every type that this version knows.
    pub fn all() -> impl Iterator<Item = DType> {
        DTYPES.iter().map(|row| row.0)
    }

    /// The size of one element in bytes.
    #[inline]
    pub const fn size(self) -> usize {
        match self {
            DType::STRING => size_of::<abi::Bytes>(),
            DType::RESOURCE | DType::VARIANT => size_of::<usize>(),
            DType(number) => (number as usize >> 11) & 0x1f,
        }
    }

    /// Whether an element is nothing but its bytes: true for all types but strings and resources.
    #[inline]
    pub const fn is_plain(self) -> bool {
        self.0 & 0x80 == 0
    }

    /// Whether it is a real floating-point type, of any width.
    pub const fn is_float(self) -> bool {
        matches!(self, DType::F16 | DType::BF16 | DType::F32 | DType::F64) || self.is_float8()
    }

    /// Whether it is a floating-point type of 8 bits.
    pub const fn is_float8(self) -> bool {
        matches!(self, DType::F8E4M3FN | DType::F8E5M2)
    }

    /// Whether it is a complex type.
    pub const fn is_complex(self) -> bool {
        matches!(self, DType::COMPLEX64 | DType::COMPLEX128)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match DTYPES.iter().find(|row| row.0 == *self) {
            Some(row) => f.pad(row.1),
            None if *self == DType::VARIANT => f.pad("variant"),
            None => write!(f, "type {:#06x}", self.0),
        }
    }
}

impl fmt::Debug for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Takes TensorFlow's names (`float`, `half`), NumPy's (`float32`) and Rust's (`f32`).
impl FromStr for DType {
    type Err = Error;

    fn from_str(name: &str) -> Result<DType, Error> {
        DTYPES.iter().find(|row| row.1 == name || row.2.contains(&name)).map(|row| row.0).ok_or_else(|| {
            let known = DTYPES.map(|row| row.1).join(", ");
            Error::invalid_argument(format!("'{name}' is not an element type; there are {known}"))
        })
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Device::CPU => f.pad("CPU"),
            Device::CUDA => f.pad("CUDA"),
            Device::ROCM => f.pad("ROCM"),
            Device::EXTENSION => f.pad("EXTENSION"),
            Device(number) => write!(f, "device type {number}"),
        }
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

mod sealed {
    pub trait Sealed {}
}

/// A Rust type that tensors hold as it is: `bool`, the integers, the floats and the complex numbers.
pub trait Element: sealed::Sealed + Copy + Default + PartialEq + fmt::Debug + Send + Sync + 'static {
    /// The element type that this stands for.
    const DTYPE: DType;
}

macro_rules! elements {
    ($($type:ty: $dtype:ident),*) => {$(
        impl sealed::Sealed for $type {}
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
        }
        const _: () = assert!(size_of::<$type>() == DType::$dtype.size());
    )*};
}
elements!(bool: BOOL, i8: I8, i16: I16, i32: I32, i64: I64, u8: U8, u16: U16, u32: U32, u64: U64);
elements!(f16: F16, bf16: BF16, f32: F32, f64: F64, Complex<f32>: COMPLEX64, Complex<f64>: COMPLEX128);
elements!(f8e4m3fn: F8E4M3FN, f8e5m2: F8E5M2);

/// A floating-point element. Arithmetic happens in [`Float::Wide`], so one kernel body serves them all.
pub trait Float: Element {
    /// `f64` for `f64`, and `f32` for the others.
    type Wide: Real;

    /// Converts without loss.
    fn widen(self) -> Self::Wide;

    /// Rounds to the nearest value.
    fn narrow(wide: Self::Wide) -> Self;
}

/// `f32` or `f64`: a float that the processor computes in.
pub trait Real:
    Float<Wide = Self>
    + PartialOrd
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Neg<Output = Self>
    + AddAssign
    + Sum
{
    /// Rounds to the nearest value.
    fn from_f64(value: f64) -> Self;

    /// Converts without loss.
    fn to_f64(self) -> f64;

    /// The square root.
    fn sqrt(self) -> Self;
}

macro_rules! floats {
    ($($type:ty => $wide:ty: $widen:expr, $narrow:expr;)*) => {$(
        impl Float for $type {
            type Wide = $wide;

            #[inline(always)]
            fn widen(self) -> $wide {
                $widen(self)
            }

            #[inline(always)]
            fn narrow(wide: $wide) -> $type {
                $narrow(wide)
            }
        }
    )*};
}
floats! {
    f8e4m3fn => f32: f8e4m3fn::to_f32, f8e4m3fn::from_f32;
    f8e5m2 => f32: f8e5m2::to_f32, f8e5m2::from_f32;
    f16 => f32: widen_half, narrow_half;
    bf16 => f32: widen_brain, narrow_brain;
    f32 => f32: f32::from, f32::from;
    f64 => f64: f64::from, f64::from;
}

// The `half` crate's own conversions branch, or ask for the processor's features on each call. These have no branch that
// cannot become a select, so a loop over them compiles to a few vector instructions.

#[inline(always)]
fn widen_brain(brain: bf16) -> f32 {
    f32::from_bits(u32::from(brain.to_bits()) << 16)
}

#[inline(always)]
fn narrow_brain(wide: f32) -> bf16 {
    let to_even = 0x7fff + ((wide.to_bits() >> 16) & 1);
    let bits = if wide.is_nan() { wide.to_bits() | 1 << 22 } else { wide.to_bits().wrapping_add(to_even) };
    bf16::from_bits((bits >> 16) as u16)
}

#[inline(always)]
fn widen_half(half: f16) -> f32 {
    let shifted = (i32::from(half.to_bits().cast_signed()) << 13).cast_unsigned();
    // The exponent is raised until the largest is a float's largest, so infinity and NaN survive the scaling back.
    let normal = f32::from_bits((shifted & 0x7fff << 13) | 224 << 23) * f32::from_bits((127 - 112) << 23);
    // This is the smaller of the two just for a subnormal half. It passes through no subnormal float, which is slow on
    // some processors, and counts as 0 on TensorFlow's threads.
    let subnormal = normal + normal - 1.0 / 16384.0;
    f32::from_bits((shifted & 1 << 31) | if subnormal < normal { subnormal } else { normal }.to_bits())
}

#[inline(always)]
fn narrow_half(wide: f32) -> f16 {
    // In a half, the bits of 65536 are those of infinity, and the bits of 98304 are those of a NaN.
    let size = wide.to_bits() & !(1 << 31);
    let limit = if size > f32::INFINITY.to_bits() { 98304.0_f32 } else { 65536.0 };
    let size = size.min(limit.to_bits());
    // Floats just above the anchor are as far apart as halves of this size, so the addition does the rounding, and leaves
    // the digits in the low bits.
    let anchor = (size & 0xff << 23).max(113 << 23) + (13 << 23);
    let digits = (f32::from_bits(size) + f32::from_bits(anchor)).to_bits() - anchor;
    f16::from_bits((((wide.to_bits() >> 16) & 0x8000) | (digits + (anchor >> 13) - (126 << 10))) as u16)
}

macro_rules! reals {
    ($($type:ty),*) => {$(
        impl Real for $type {
            #[inline(always)]
            fn from_f64(value: f64) -> $type {
                value as $type
            }

            #[inline(always)]
            fn to_f64(self) -> f64 {
                self.into()
            }

            #[inline(always)]
            fn sqrt(self) -> $type {
                <$type>::sqrt(self)
            }
        }
    )*};
}
reals!(f32, f64);

/// Repeats a block with a name bound to each of several types, as a generic closure would.
///
/// ```
/// # use opdock_plugin_api::prelude::*;
/// let mut sizes = Vec::new();
/// for_types!(T in [f16, f32, f64] { sizes.push(T::DTYPE.size()) });
/// assert_eq!(sizes, [2, 4, 8]);
/// ```
#[macro_export]
macro_rules! for_types {
    ($name:ident in [$($type:ty),+ $(,)?] $body:block) => {{$({
        type $name = $type;
        $body;
    })+}};
}

/// Evaluates a `Result` with a name bound to the one of several types that a [`DType`] stands for. Any other type is
/// `UNIMPLEMENTED`. So one kernel that takes an [`AnyInput`](crate::kernel::AnyInput) can serve many types.
///
/// ```
/// # use opdock_plugin_api::prelude::*;
/// fn negate(x: AnyInput, y: AnyOutput) -> Result<()> {
///     match_type!(x.dtype(), T in [i32, f32] => y.typed::<T>().map(x.typed::<T>()?, |v| -v))
/// }
/// ```
#[macro_export]
macro_rules! match_type {
    ($dtype:expr, $name:ident in [$($type:ty),+ $(,)?] => $body:expr) => {
        match $dtype {
            $(<$type as $crate::Element>::DTYPE => {
                type $name = $type;
                $body
            })+
            other => ::core::result::Result::Err($crate::Error::unimplemented(::std::format!("the type {other} is not supported"))),
        }
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bfloat16_converts_as_the_crate_converts_it_even_at_each_tie() {
        for brain in (0..=u16::MAX).map(bf16::from_bits) {
            assert!(brain.widen().to_bits() == brain.to_f32().to_bits() || (brain.is_nan() && brain.widen().is_nan()));
            for value in [0, 1, 0x7fff, 0x8000, 0x8001].map(|low| f32::from_bits(brain.widen().to_bits() | low)) {
                assert_eq!(bf16::narrow(value).to_bits(), bf16::from_f32(value).to_bits(), "{value}");
            }
        }
    }

    #[test]
    fn halves_convert_as_the_crate_converts_them_even_at_each_tie() {
        for half in (0..=u16::MAX).map(f16::from_bits) {
            let wide = half.widen();
            if half.is_nan() {
                assert!(wide.is_nan() && f16::narrow(wide).is_nan());
                continue;
            }
            assert_eq!(wide.to_bits(), half.to_f32().to_bits());
            let tie = (wide + f16::from_bits(half.to_bits() + 1).to_f32()) / 2.0;
            for value in [wide, wide * 1.0005, tie.next_down(), tie, tie.next_up()].into_iter().filter(|v| !v.is_nan())
            {
                assert_eq!(f16::narrow(value).to_bits(), f16::from_f32(value).to_bits(), "{value}");
            }
        }
    }
}

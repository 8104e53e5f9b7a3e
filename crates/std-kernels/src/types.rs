//! The sets of element types that kernels handle. A set's name gives both a kernel's constraint and its dispatch.

use opdock_plugin_api::prelude::*;

/// Calls a macro with a set of types between two runs of tokens.
macro_rules! with_set {
    (floats, $($call:tt)*) => { with_set!([f16, bf16, f32, f64], $($call)*) };
    (all_floats, $($call:tt)*) => { with_set!([f8e4m3fn, f8e5m2, f16, bf16, f32, f64], $($call)*) };
    (eights, $($call:tt)*) => { with_set!([f8e4m3fn, f8e5m2], $($call)*) };
    (wide, $($call:tt)*) => { with_set!(floats, $($call)*) };
    (signed, $($call:tt)*) => { with_set!([f16, bf16, f32, f64, i8, i16, i32, i64], $($call)*) };
    (integers, $($call:tt)*) => { with_set!([i8, i16, i32, i64, u8, u16, u32, u64], $($call)*) };
    (numbers, $($call:tt)*) => { with_set!([f16, bf16, f32, f64, i8, i16, i32, i64, u8, u16, u32, u64], $($call)*) };
    (ordered, $($call:tt)*) => { with_set!([f16, bf16, f32, f64, i8, i16, i32, i64, u8, u16, u32, u64, bool], $($call)*) };
    (plain, $($call:tt)*) => {
        with_set!([f8e4m3fn, f8e5m2, f16, bf16, f32, f64, i8, i16, i32, i64, u8, u16, u32, u64, bool, crate::types::C64, crate::types::C128], $($call)*)
    };
    ($types:tt, $macro:ident, [$($before:tt)*], [$($after:tt)*]) => { $macro!($($before)* $types $($after)*) };
}

/// The types of a set, as a slice.
macro_rules! dtypes {
    ([$($type:ty),*]) => { &[$(<$type as Element>::DTYPE),*] };
    ($set:ident) => { with_set!($set, dtypes, [], []) };
}

/// `match_type!` over a set.
macro_rules! by_type {
    ($dtype:expr, $name:ident in $set:tt => $body:expr) => { with_set!($set, match_type, [$dtype, $name in], [=> $body]) };
}

/// The types whose elements can be copied from one tensor to another.
pub(crate) fn movable() -> Vec<DType> {
    [dtypes!(plain), &[DType::STRING][..]].concat()
}

pub(crate) type C64 = opdock_plugin_api::Complex<f32>;
pub(crate) type C128 = opdock_plugin_api::Complex<f64>;

//! Write an opdock plugin in safe Rust: tensor kernels, filesystems, or both.
//!
//! A plugin is a `cdylib` that depends on this crate alone. This is a whole one:
//!
//! ```
//! use opdock_plugin_api::prelude::*;
//!
//! fn register(plugin: &mut Plugin) -> Result<()> {
//!     plugin.op("Leaky").input("x: float").output("y: float").attr("alpha: float = 0.2").shape(Shape::like("x"));
//!     plugin.kernel(
//!         KernelBuilder::new("Leaky", Device::CPU)
//!             .create(|attrs| attrs.get::<f32>("alpha"))
//!             .compute(|alpha: &f32, x: Input<f32>, y: Output<f32>| y.map(x, |v| v.max(alpha * v))),
//!     )
//! }
//! export_plugin!(register);
//! # fn main() {}
//! ```
//!
//! [`OpBuilder`] declares an op, [`KernelBuilder`] implements it, and [`fs::Filesystem`] is a filesystem. A panic in any
//! of them reaches the caller as an error, provided that the plugin is not built with `panic = "abort"`.
//! [`testing::call`] runs a kernel in a unit test.

#![warn(unreachable_pub)]

pub mod abi;
mod attr;
#[doc(hidden)]
pub mod boundary;
mod element;
mod error;
mod float8;
pub mod fs;
pub mod kernel;
mod layout;
pub mod math;
mod op;
mod plugin;
mod secrets;
mod services;
mod shape;
pub mod simd;
#[doc(hidden)]
pub mod spec;
#[doc(hidden)]
pub mod strides;
mod tensor;
pub mod testing;

pub use half::{bf16, f16};
pub use num_complex::Complex;

pub use crate::abi::{Code, DType, Device, LogLevel};
pub use crate::attr::{Attrs, FromAttr, FunctionName};
pub use crate::element::{Element, Float, Real};
pub use crate::error::{Cause, Error, Result};
pub use crate::float8::{f8e4m3fn, f8e5m2};
pub use crate::kernel::KernelBuilder;
pub use crate::layout::{Layout, broadcast_dims};
pub use crate::op::{OpBuilder, ShapeContext};
pub use crate::plugin::Plugin;
pub use crate::services::Services;
pub use crate::shape::{Dim, Shape, element_count};
pub use crate::tensor::{Tensor, TensorView};

/// What a plugin with kernels usually needs. Filesystems take their names from [`fs`].
pub mod prelude {
    pub use crate::kernel::{AnyInput, AnyOutput, Context, Input, InputMut, Output, Sink, Strided, StridedMut};
    pub use crate::{Attrs, Code, DType, Device, Element, Error, Float, KernelBuilder, LogLevel, Plugin, Real, Result};
    pub use crate::{
        Shape, ShapeContext, Tensor, TensorView, bf16, ensure, export_plugin, f8e4m3fn, f8e5m2, f16, for_types,
        match_type, math, simd,
    };
}

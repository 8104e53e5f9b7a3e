//! Kernels: how one is declared, and the arguments that its `compute` function takes.
//!
//! `compute` is a function or a closure whose parameters say what it needs. Inputs come in the order of the schema, and
//! so do outputs; the rest can stand anywhere.
//!
//! | Parameter | What it is |
//! |---|---|
//! | `&S` | the state that [`KernelBuilder::create`] made |
//! | [`Input<T>`], [`Output<T>`] | a tensor of numbers in host memory |
//! | [`InputMut<T>`] | a `mut` input |
//! | [`Strided<T>`], [`StridedMut<T>`] | a `strided` input, and one that is `mut` too |
//! | `i64`, `f64`, `bool` | a `scalar` input |
//! | [`AnyInput`], [`AnyOutput`] | a tensor of any type on any device: strings and resources too |
//! | an `Option` of an input | an `optional` input |
//! | a `Vec` of inputs or outputs | a list, such as `items: N * T` |
//! | [`Context`] | threads, scratch memory, resources, files and the stream |

mod builder;
mod context;
mod elementwise;
mod input;
mod output;
mod params;
mod resource;
mod rows;
mod sink;
mod strided;
mod workers;

pub(crate) use self::builder::Registered;
pub use self::builder::{Kernel, KernelBuilder};
pub use self::context::Context;
pub use self::input::{AnyInput, Input, InputMut};
pub use self::output::{AnyOutput, Output};
pub use self::params::Compute;
pub use self::resource::Resource;
pub use self::sink::Sink;
pub use self::strided::{Strided, StridedMut};
pub use self::workers::Workers;

//! TensorFlow's C API over an opdock host: an adapter, with no logic of its own.
//!
//! How a function is exported:
//!
//! - It is written out as `#[unsafe(no_mangle)] pub extern "C" fn`, never by a macro: `cargo xtask` reads the source to
//!   write the C header, and to generate those functions of `functions.tsv` that are not here.
//! - Types in its signature have their C names, and its doc comment becomes the header's.
//! - A pointer to one object is `Option<&T>` or `Option<&mut T>`, and `Option<Box<T>>` where it changes owner, so null
//!   is an error and no crash. Strings and arrays are raw pointers, which `arguments` reads.
//! - A body that can fail or panic runs in `guard` if there is a status to set, and otherwise in `guard_silent`.

// The whole crate is a boundary, and its names are TensorFlow's.
#![allow(unsafe_code, non_camel_case_types, non_snake_case)]
// The contract of each export is that of TensorFlow's header: every pointer is null or valid.
#![allow(clippy::missing_safety_doc)]

mod arguments;
mod attr_kinds;
mod attr_readers;
mod buffer;
mod data_type;
mod eager;
mod env;
mod graph;
mod guard;
mod logging;
mod plugin;
mod process;
mod status;
mod sync;
mod tensor;
mod tstring;

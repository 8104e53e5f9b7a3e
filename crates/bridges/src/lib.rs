//! opdock's plugins inside other frameworks.
//!
//! A bridge takes a [`Host`](opdock_host::Host) that lives in the framework's process, and registers its ops through the
//! framework's C interface. It links to no framework, and a plugin knows nothing of it.

mod attrs;
mod call;
mod environment;
mod framework;
mod library;
pub mod onnxruntime;
pub mod python;
pub mod tensorflow;
pub mod torch;
pub mod xla;

pub use crate::environment::{host_from_env, ops_of};
pub use crate::framework::Framework;

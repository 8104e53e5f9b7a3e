//! Graphs, functions, sessions, eager contexts and gradients over whichever ops a host has.
//!
//! ```
//! use opdock_graph::{Graph, Session};
//! use opdock_host::{DType, Host, Shape, Tensor};
//!
//! let host = Host::new();
//! host.link("opdock_std", opdock_std_kernels::register)?;
//!
//! let graph = Graph::new(&host);
//! let x = graph.placeholder("x", DType::F32, Shape::unknown())?;
//! let y = graph.op("Mul").inputs([x, x]).output()?;
//!
//! let results = Session::new(&graph).run([(x, Tensor::scalar(3.0_f32))], &[y])?;
//! assert_eq!(results[0].scalar::<f32>()?, 9.0);
//! # Ok::<(), opdock_host::Error>(())
//! ```

#![warn(unreachable_pub)]
#![forbid(unsafe_code)]

mod collective;
mod context;
mod device;
mod eager;
mod exchange;
mod flow;
mod function;
mod gradient;
mod graph;
mod list;
mod plan;
mod saved;
mod session;
mod sync;
mod trace;
mod value;

pub use opdock_tensorflow_proto as proto;

pub use crate::collective::Member;
pub use crate::context::Context;
pub use crate::device::{CustomDevice, DeviceHandle, Devices, LogicalDevice, Operation};
pub use crate::eager::{Eager, Executor, Variable};
pub use crate::exchange::ImportOptions;
pub use crate::function::{Function, FunctionBuilder, Library};
pub use crate::gradient::{Backward, GradientFn, Tape};
pub use crate::graph::{Graph, Node, NodeBuilder, NodeId, Output};
pub use crate::plan::NodeTime;
pub use crate::saved::{MetaGraph, SavedModel, Signature};
pub use crate::session::{RunMetadata, RunOptions, Session};
pub use crate::trace::{Tracer, trace};
pub use crate::value::Value;

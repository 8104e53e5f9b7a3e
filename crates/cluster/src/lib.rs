//! Devices that stand for many, or for those of other machines, built on [`opdock_graph::CustomDevice`].

#![warn(unreachable_pub)]
#![forbid(unsafe_code)]

mod parallel;
mod remote;

pub use crate::parallel::{ParallelDevice, Started};
pub use crate::remote::{Cluster, ClusterOptions, ClusterSpec, TaskName, TaskState};

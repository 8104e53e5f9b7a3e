//! Devices that stand for many, or for those of other machines, built on [`opdock_graph::CustomDevice`].

#![forbid(unsafe_code)]

mod parallel;

pub use crate::parallel::{ParallelDevice, Started};

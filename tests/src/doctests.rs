//! Runs the Rust examples of the manual as doctests.

#[doc = include_str!("../../docs/embedding.md")]
struct Embedding;

#[doc = include_str!("../../docs/graphs.md")]
struct Graphs;

#[allow(rustdoc::invalid_codeblock_attributes, reason = "the blocks that are files have titles")]
#[doc = include_str!("../../docs/saved-models.md")]
struct SavedModels;

#[doc = include_str!("../../docs/control-flow.md")]
struct ControlFlow;

#[cfg(target_os = "linux")]
#[allow(rustdoc::invalid_codeblock_attributes, reason = "the blocks that are files have titles")]
#[doc = include_str!("../../docs/isolation.md")]
struct Isolation;

#[doc = include_str!("../../docs/kernels.md")]
struct Kernels;

#[doc = include_str!("../../docs/inputs.md")]
struct Inputs;

#[doc = include_str!("../../docs/eager.md")]
struct Eager;

#[doc = include_str!("../../docs/gradients.md")]
struct Gradients;

#[doc = include_str!("../../docs/check.md")]
struct Check;

#[doc = include_str!("../../docs/devices.md")]
struct Devices;

#[doc = include_str!("../../docs/cluster.md")]
struct Cluster;

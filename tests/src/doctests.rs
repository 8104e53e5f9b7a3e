//! Runs the Rust examples of the manual as doctests.

#[doc = include_str!("../../docs/embedding.md")]
struct Embedding;

#[doc = include_str!("../../docs/graphs.md")]
struct Graphs;

#[doc = include_str!("../../docs/kernels.md")]
struct Kernels;

#[doc = include_str!("../../docs/eager.md")]
struct Eager;

#[doc = include_str!("../../docs/gradients.md")]
struct Gradients;

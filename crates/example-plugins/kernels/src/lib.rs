//! Example kernels in safe Rust.

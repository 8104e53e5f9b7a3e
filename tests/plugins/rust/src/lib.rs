//! Rust plugins that exist to be tested, one shared library per example.

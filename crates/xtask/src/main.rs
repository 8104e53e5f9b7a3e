//! Builds, tests, measures and packs opdock.
fn main() {}

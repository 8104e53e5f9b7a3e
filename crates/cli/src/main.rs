//! The opdock command line.
fn main() {}

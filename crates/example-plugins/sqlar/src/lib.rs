//! An example filesystem in safe Rust: SQLite archives.

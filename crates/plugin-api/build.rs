//! abi_stable records the crate's name and version in every layout and rejects a difference. Compatibility follows the
//! ABI's version, not the crate's, so the derive sees constants.

fn main() {
    println!("cargo::rustc-env=CARGO_PKG_NAME=opdock-abi");
    println!("cargo::rustc-env=CARGO_PKG_VERSION=1.0.0");
    println!("cargo::rerun-if-changed=build.rs");
}

//! Where the repository and its build folder are.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

/// The root of the repository.
pub(crate) fn root() -> &'static Path {
    // Cargo names the package at run time too, which stays right when a checkout is moved with its build folder.
    static PACKAGE: LazyLock<PathBuf> =
        LazyLock::new(|| std::env::var_os("CARGO_MANIFEST_DIR").unwrap_or(env!("CARGO_MANIFEST_DIR").into()).into());
    PACKAGE.ancestors().nth(2).expect("this package is crates/xtask")
}

/// The build folder for other platforms. Their build scripts and macros would otherwise displace this machine's.
pub(crate) fn cross() -> PathBuf {
    target().join("cross")
}

/// Cargo's build folder, however it was chosen: the one that this program was built into.
pub(crate) fn target() -> &'static Path {
    static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| std::env::current_exe().expect("a program has a path"));
    PROGRAM.ancestors().nth(2).expect("this program is TARGET/PROFILE/xtask")
}

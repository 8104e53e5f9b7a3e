//! The wheel of the Python package.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::command::{self, run};
use crate::dist::{self, Dist, library_name};
use crate::toolchain::Toolchain;
use crate::venv::Venv;
use crate::{c_library, paths};

const MODULE: &str = "opdock-python";
const CLOUD: &str = "opdock-cloud";
/// The stand-in for TensorFlow's C library is made with the options of an ELF linker.
const HAS_C_LIBRARY: bool = cfg!(target_os = "linux");

/// Builds only the wheel, with the machine's own compilers, in `target/wheel`. This is what pip asks for.
pub(crate) fn build() -> Result<()> {
    let (toolchain, dist) = (Toolchain::Machine, Dist { folder: paths::target().join("wheel") });
    let mut cargo = toolchain.cargo(&format!("build --release --lib --package {MODULE} --package {CLOUD}"));
    run(cargo.args(HAS_C_LIBRARY.then_some("--package=opdock-tensorflow-abi")))?;
    let built = toolchain.release_folder();
    dist::install(&built.join(library_name(CLOUD)), &dist.plugin(CLOUD))?;
    if HAS_C_LIBRARY {
        c_library::lay_out(&toolchain, &built, &dist.folder)?;
    }
    pack(&toolchain, &dist)
}

/// Makes the wheel of a layout, in its folder `wheels`.
pub(crate) fn pack(toolchain: &Toolchain, dist: &Dist) -> Result<()> {
    // Under pip, the interpreter that is building the package has maturin.
    let mut pack = match env::var_os("OPDOCK_WHEEL_PYTHON") {
        Some(python) => command::new(python),
        None => Venv::for_packing()?.python(),
    };
    pack.arg("crates/python/packaging/pack_wheel.py").arg(dist.folder.join("wheels"));
    pack.args(toolchain.platform_tag().map(|tag| format!("--platform={tag}")));
    for (source, place) in binaries(&toolchain.release_folder(), dist)? {
        pack.arg("--add").arg(source).arg(place);
    }
    run(&mut pack)
}

/// The package's native module and its libraries, each with its place in the wheel.
pub(crate) fn binaries(built: &Path, dist: &Dist) -> Result<Vec<(PathBuf, String)>> {
    let module = if cfg!(windows) { "opdock/_native.pyd" } else { "opdock/_native.abi3.so" };
    let mut binaries = vec![(built.join(library_name(MODULE)), module.into())];
    let c_library = HAS_C_LIBRARY.then(|| dist.folder.join(c_library::FILE));
    for library in c_library.into_iter().chain([dist.plugin(CLOUD)]) {
        let place = format!("opdock/lib/{}", library.file_name().context("a library has a name")?.display());
        binaries.push((library, place));
    }
    Ok(binaries)
}

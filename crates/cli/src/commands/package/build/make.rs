//! Builds a C project with its Makefile.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

use opdock_host::{Error, Result};
use opdock_plugin_api::ensure;

use super::zig::Zig;
use super::{Arch, Toolchain, is_library, platform, run_build};

/// Gives `library`, or else the one library that the build has written into the folder.
pub(super) fn build(folder: &Path, library: Option<&Path>, toolchain: Toolchain) -> Result<PathBuf> {
    let mut make = Command::new("make");
    // Whatever is there may have come from another compiler.
    make.arg("--always-make").current_dir(folder);
    if let Toolchain::Zig(arch) = toolchain {
        make.args(zig_variables(&folder.canonicalize()?, arch)?);
        // Those of the user's shell are for this machine. The Makefile's own hold.
        ["CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS"].iter().for_each(|name| _ = make.env_remove(name));
    }
    let before = libraries(folder)?;
    let commands = run_build(&mut make, "make", toolchain)?;
    let tuned = commands.split_whitespace().find(|word| ["-march=native", "-mcpu=native"].contains(word));
    if let (Toolchain::Zig(_), Some(flag)) = (toolchain, tuned) {
        let message = format!("{flag} ties the library to this machine's processor; leave it out, or give --native");
        return Err(Error::failed_precondition(message));
    }
    if let Some(library) = library {
        return Ok(library.into());
    }
    let mut written: Vec<_> = libraries(folder)?.difference(&before).map(|file| file.0.clone()).collect();
    ensure!(
        written.len() == 1,
        "make wrote {} libraries into the folder; name the plugin's in pyproject.toml, as library = \"PATH\" in [tool.opdock]",
        written.len()
    );
    Ok(written.remove(0))
}

/// Each library in the folder, with the time of its last change.
fn libraries(folder: &Path) -> Result<BTreeSet<(PathBuf, SystemTime)>> {
    let paths = folder.read_dir()?.flatten().map(|entry| entry.path()).filter(|path| is_library(path));
    Ok(paths.filter_map(|path| Some((path.clone(), path.metadata().ok()?.modified().ok()?))).collect())
}

/// The arguments of make that put zig in the place of its compilers.
fn zig_variables(folder: &Path, arch: Arch) -> Result<Vec<String>> {
    let python = Zig::get()?.program("python");
    let flags = [
        format!("--target={arch}-linux-gnu.2.{}", platform::GLIBC),
        // Unlike other compilers, zig adds these checks and debug information by default.
        "-fno-sanitize=undefined".into(),
        "-s".into(),
        format!("-ffile-prefix-map={}=.", folder.display()),
        // A function that the old glibc lacks would otherwise be missed only on a user's machine.
        "-Wl,-z,defs".into(),
    ];
    let variable = |(name, tool, flags): (&str, &str, &[String])| {
        let python = python.to_string_lossy();
        let words = [&*python, "-I", "-m", "ziglang", tool].into_iter().chain(flags.iter().map(String::as_str));
        let line = shlex::try_join(words).map_err(|error| Error::invalid_argument(error.to_string()))?;
        Ok(format!("{name}={}", line.replace('$', "$$")))
    };
    [("CC", "cc", &flags[..]), ("CXX", "c++", &flags), ("AR", "ar", &[])].into_iter().map(variable).collect()
}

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
    let variables = match toolchain {
        Toolchain::Native => Vec::new(),
        Toolchain::Zig(arch) => zig_variables(&folder.canonicalize()?, arch)?,
    };
    let make = || {
        let mut make = Command::new("make");
        // Whatever is there may have come from another compiler.
        make.arg("--always-make").args(&variables).current_dir(folder);
        make
    };
    if let Toolchain::Zig(_) = toolchain {
        // The build reports what stops this rehearsal, if it stops that too.
        let commands = make().arg("--dry-run").output().map(|output| output.stdout).unwrap_or_default();
        if let Some(flag) = processor_flag(&String::from_utf8_lossy(&commands).replace("\\\n", " ")) {
            let message = format!("{flag} ties the library to some processors; leave it out, or give --native");
            return Err(Error::failed_precondition(message));
        }
    }
    let before = libraries(folder)?;
    run_build(&mut make(), "make", toolchain)?;
    if let Some(library) = library {
        return Ok(library.into());
    }
    let mut written: Vec<_> = libraries(folder)?.difference(&before).map(|file| file.0.clone()).collect();
    ensure!(
        written.len() == 1,
        "make wrote {} libraries into the folder; name the plugin's as `library` in [tool.opdock] of pyproject.toml",
        written.len()
    );
    Ok(written.remove(0))
}

/// A flag that makes the library need more than every processor has. If one source is compiled without any, that may
/// choose among the others at run time.
fn processor_flag(commands: &str) -> Option<&str> {
    const STARTS: [&str; 9] = ["-march=", "-mcpu=", "-mavx", "-mbmi", "-mf16c", "-mfma", "-msse3", "-msse4", "-mssse3"];
    const BASELINES: [&str; 2] = ["-march=x86-64", "-march=armv8-a"];
    let is_flag = |word: &&str| STARTS.iter().any(|start| word.starts_with(start)) && !BASELINES.contains(word);
    let is_source = |word: &str| [".c", ".cc", ".cpp", ".cxx"].iter().any(|ending| word.ends_with(ending));
    let compiles = commands.lines().filter(|line| line.contains("ziglang") && line.split_whitespace().any(is_source));
    let everywhere: Option<Vec<_>> = compiles.map(|line| line.split_whitespace().find(is_flag)).collect();
    let native = commands.split_whitespace().filter(is_flag).find(|flag| flag.ends_with("=native"));
    native.or_else(|| everywhere?.pop())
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

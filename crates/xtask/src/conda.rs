//! Programs and compilers that the tasks need, taken from conda-forge into the build folder.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::command::{self, run};
use crate::paths;
use crate::venv::Venv;

/// A program, and the package that has it.
pub(crate) struct Tool {
    pub(crate) program: &'static str,
    pub(crate) package: &'static str,
}

/// An S3 server.
pub(crate) const MINIO: Tool = Tool { program: "minio", package: "minio-server" };

/// A value for `PATH` under which all of `tools` are found. Those that the machine has are not installed.
pub(crate) fn path_with(tools: &[Tool]) -> Result<OsString> {
    let mut folders = Vec::new();
    for Tool { program, package } in tools.iter().filter(|tool| command::find(tool.program).is_none()) {
        let has_program = |prefix: &Path| {
            ensure!(prefix.join("bin").join(program).is_file(), "the package {package} has no program {program}");
            Ok(())
        };
        let prefix = install(package, &[package], has_program);
        folders.push(prefix.with_context(|| format!("install {program} on the PATH"))?.join("bin"));
    }
    command::path_then(folders)
}

/// Makes `conda/NAME` with these packages, each perhaps with `=VERSION`, and has `finish` work on it. That happens once.
pub(crate) fn install(name: &str, packages: &[&str], finish: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    install_for(subdir(env::consts::ARCH), name, packages, finish)
}

/// [`install`] of programs that run on another platform, such as `linux-aarch64`.
pub(crate) fn install_for(
    platform: &str,
    name: &str,
    packages: &[&str],
    finish: impl FnOnce(&Path) -> Result<()>,
) -> Result<PathBuf> {
    let prefix = paths::target().join("conda").join(name);
    let finished = prefix.join("finished");
    if finished.exists() {
        return Ok(prefix);
    }
    let mut install = match command::find("micromamba") {
        Some(micromamba) => {
            let mut create = command::new(micromamba);
            create.args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge"]);
            create.env("MAMBA_ROOT_PREFIX", paths::target().join("conda/.cache"));
            create
        }
        None => {
            let mut python = Venv::for_packing()?.python();
            python.arg("crates/xtask/src/conda_install.py");
            python
        }
    };
    if prefix.exists() {
        fs::remove_dir_all(&prefix)?;
    }
    run(install.args(["--platform", platform, "--prefix"]).arg(&prefix).args(packages))
        .with_context(|| format!("cannot get {} from conda-forge", packages.join(" and ")))?;
    finish(&prefix)?;
    fs::write(finished, "")?;
    Ok(prefix)
}

/// What conda calls Linux on an architecture.
pub(crate) fn subdir(arch: &str) -> &'static str {
    if arch == "aarch64" { "linux-aarch64" } else { "linux-64" }
}

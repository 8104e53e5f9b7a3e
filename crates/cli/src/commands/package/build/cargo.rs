//! Reads and builds a Rust project.

use std::path::{Path, PathBuf, absolute};
use std::process::Command;

use opdock_host::{Error, LogLevel, Result};
use opdock_plugin_api::ensure;
use serde::Deserialize;

use super::zig::Zig;
use super::{Toolchain, platform, run, run_build};
use crate::console;

/// A package, as `cargo metadata` describes it.
#[derive(Deserialize)]
pub(crate) struct Crate {
    id: String,
    manifest_path: PathBuf,
    targets: Vec<Target>,
    pub(crate) name: String,
    pub(crate) version: String,
    pub(crate) description: Option<String>,
    pub(crate) readme: Option<String>,
    pub(crate) license: Option<String>,
    pub(crate) license_file: Option<String>,
    pub(crate) authors: Vec<String>,
    pub(crate) keywords: Vec<String>,
    pub(crate) homepage: Option<String>,
    pub(crate) repository: Option<String>,
    pub(crate) documentation: Option<String>,
}

#[derive(Deserialize)]
struct Target {
    kind: Vec<String>,
}

#[derive(Deserialize)]
struct Workspace {
    packages: Vec<Crate>,
}

/// Cargo's message about what it has built.
#[derive(Deserialize)]
struct Artifact {
    package_id: String,
    filenames: Vec<PathBuf>,
}

impl Crate {
    pub(crate) fn read(folder: &Path) -> Result<Crate> {
        let mut cargo = Command::new("cargo");
        let json = run(cargo.args(["metadata", "--no-deps", "--format-version=1"]).current_dir(folder), "cargo")?;
        let workspace: Workspace = serde_json::from_str(&json)
            .map_err(|error| Error::internal(format!("cannot read what `cargo metadata` says: {error}")))?;
        let manifest = folder.join("Cargo.toml").canonicalize()?;
        let is_here = |own: &Crate| own.manifest_path.canonicalize().is_ok_and(|path| path == manifest);
        let own = workspace.packages.into_iter().find(is_here);
        let own =
            own.ok_or_else(|| Error::invalid_argument("it is a workspace; name the folder of the plugin's crate"))?;
        let is_plugin = own.targets.iter().any(|target| target.kind.iter().any(|kind| kind == "cdylib"));
        ensure!(is_plugin, "the crate is no shared library; add crate-type = [\"cdylib\"] to its table [lib]");
        Ok(own)
    }

    pub(super) fn build(&self, folder: &Path, toolchain: Toolchain) -> Result<PathBuf> {
        let mut cargo = match toolchain {
            Toolchain::Native => {
                let mut cargo = Command::new("cargo");
                cargo.arg("build");
                cargo
            }
            Toolchain::Zig(arch) => {
                let (zig, target) = (Zig::get()?, format!("{arch}-unknown-linux-gnu"));
                let mut cargo = Command::new(zig.program("cargo-zigbuild"));
                cargo.arg("zigbuild").arg(format!("--target={target}.2.{}", platform::GLIBC));
                cargo.env("CARGO_ZIGBUILD_PYTHON_PATH", zig.program("python"));
                cargo.env("CARGO_ENCODED_RUSTFLAGS", portable_flags(folder, &target)?.join("\x1f"));
                cargo
            }
        };
        cargo.args(["--release", "--lib", "--message-format=json-render-diagnostics", "--package", &self.id]);
        let messages = run_build(cargo.current_dir(folder), "cargo", toolchain)?;
        let artifacts = messages.lines().filter_map(|line| serde_json::from_str::<Artifact>(line).ok());
        let mut files = artifacts.filter(|artifact| artifact.package_id == self.id).flat_map(|own| own.filenames);
        files.find(|file| super::is_library(file)).ok_or_else(|| Error::internal("cargo built no library"))
    }
}

/// The flags that the project and the user give rustc, less those that tie a library to some processors.
fn portable_flags(folder: &Path, target: &str) -> Result<Vec<String>> {
    let unreadable = |error| Error::invalid_argument(format!("cannot read Cargo's configuration: {error}"));
    let config = cargo_config2::Config::load_with_cwd(absolute(folder)?).map_err(unreadable)?;
    let mut given = config.rustflags(target).map_err(unreadable)?.unwrap_or_default().flags.into_iter();
    let mut flags = Vec::new();
    while let Some(flag) = given.next() {
        let flag = match flag.as_str() {
            "-C" | "--codegen" => format!("-C{}", given.next().unwrap_or_default()),
            _ => flag.strip_prefix("--codegen=").map_or(flag.clone(), |option| format!("-C{option}")),
        };
        if ["-Ctarget-cpu=", "-Ctarget-feature="].iter().any(|start| flag.replace('_', "-").starts_with(start)) {
            let text = format!("leaving out the flag {flag}, since a wheel has to run on every processor");
            console::log(LogLevel::WARNING, "opdock", &text);
        } else {
            flags.push(flag);
        }
    }
    // A function that the old glibc lacks would otherwise be missed only on a user's machine.
    flags.push("-Clink-arg=-Wl,-z,defs".into());
    // Messages of panics name the sources of dependencies, which lie in the user's home.
    let home = config.cargo_home();
    flags.extend(home.map(|home| format!("--remap-path-prefix={}=cargo", home.display())));
    Ok(flags)
}

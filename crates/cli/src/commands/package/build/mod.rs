//! Builds a project's library, by its own Cargo.toml or Makefile.

mod cargo;
mod make;
mod zig;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use opdock_host::{Code, Error, LogLevel, Result};

pub(super) use self::cargo::Crate;
use super::platform::{self, Arch};
use super::project::{Project, Source};
use crate::console;

#[derive(Clone, Copy)]
pub(super) enum Toolchain {
    /// This machine's compilers and libraries.
    Native,
    /// zig, which links to an old glibc for any processor.
    Zig(Arch),
}

/// Gives the library's path.
pub(super) fn library(project: &Project, toolchain: Toolchain) -> Result<PathBuf> {
    match &project.source {
        Source::Cargo(own) => own.build(&project.folder, toolchain),
        Source::Make(library) => make::build(&project.folder, library.as_deref(), toolchain),
        Source::Built(library) => Ok(library.clone()),
    }
}

/// Builds a library for this machine, which is checked and described in place of one that cannot run here.
pub(super) fn stand_in(project: &Project, arch: Arch) -> Result<PathBuf> {
    let foreign = format!("a library for Linux on {arch} cannot run on this machine");
    if let Source::Built(_) = project.source {
        let advice = format!("package it on such a machine, or package its project with --target {arch}");
        return Err(Error::failed_precondition(format!("{foreign}, so it cannot be checked; {advice}")));
    }
    console::log(LogLevel::INFO, "opdock", &format!("{foreign}, so the check runs on a build for this one"));
    library(project, Toolchain::Native)
}

/// Runs a tool, and gives its standard output. Its messages go to the user.
fn run(command: &mut Command, name: &str) -> Result<String> {
    command.env("MACOSX_DEPLOYMENT_TARGET", platform::MACOS).stdin(Stdio::null()).stderr(Stdio::inherit());
    let program = command.get_program().display().to_string();
    let output =
        command.output().map_err(|error| Error::from(error).context(format_args!("cannot start {program}")))?;
    match output.status.success() {
        true => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
        false => Err(Error::failed_precondition(format!("{name} failed, as it says above"))),
    }
}

/// Runs a build, which may fail for zig though it works for its author.
fn run_build(command: &mut Command, name: &str, toolchain: Toolchain) -> Result<String> {
    run(command, name).map_err(|error| match toolchain {
        Toolchain::Zig(_) if error.code() == Code::FAILED_PRECONDITION => Error::failed_precondition(format!(
            "{error}\nA wheel is built for glibc 2.{}, without this machine's libraries. If the plugin needs more, \
                 build it yourself and package that library, or give --native.",
            platform::GLIBC
        )),
        _ => error,
    })
}

fn is_library(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending == "so" || ending == std::env::consts::DLL_EXTENSION)
}

//! The compilers of a build: the machine's own, or a GCC that links to an old glibc, perhaps for another architecture.
//!
//! It is GCC and not zig, because the C library needs options of GNU ld, and PyTorch's exceptions pass through our frames,
//! which therefore have to share libgcc's unwinder with it.

use std::env::consts::{ARCH, OS};
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::command::{self, cargo};
use crate::{conda, paths, rust_std};

/// The oldest glibc that a release runs on.
const GLIBC: &str = "2.28";
const GCC: &str = "15.2";
pub(crate) const ARCHITECTURES: [&str; 2] = ["x86_64", "aarch64"];

pub(crate) enum Toolchain {
    /// What the machine has. The result needs the machine's C library, or a later one.
    Machine,
    /// For every Linux with [`GLIBC`].
    Manylinux(Manylinux),
}

pub(crate) struct Manylinux {
    arch: &'static str,
    prefix: PathBuf,
    /// The variables that make Cargo and build scripts use it.
    variables: Vec<(String, OsString)>,
}

impl Toolchain {
    /// The toolchain of a release for this machine's architecture.
    pub(crate) fn native() -> Result<Toolchain> {
        Manylinux::install(ARCH).map(Toolchain::Manylinux)
    }

    /// Cargo, with arguments separated by spaces.
    pub(crate) fn cargo(&self, args: &str) -> Command {
        let mut cargo = cargo(args);
        if let Toolchain::Manylinux(manylinux) = self {
            manylinux.select(&mut cargo);
        }
        cargo
    }

    /// The C compiler, with arguments separated by spaces.
    pub(crate) fn cc(&self, args: &str) -> Command {
        let Toolchain::Manylinux(Manylinux { arch, prefix, .. }) = self else { return command::cc(args) };
        let mut cc = command::new(prefix.join("bin").join(program(arch, "gcc")));
        cc.args(args.split_whitespace());
        cc
    }

    /// Where Cargo leaves a release build.
    pub(crate) fn release_folder(&self) -> PathBuf {
        match self {
            Toolchain::Manylinux(own) if own.is_cross() => paths::cross().join(triple(own.arch)).join("release"),
            _ => paths::target().join("release"),
        }
    }

    /// The last part of a wheel's tag, unless the wheel is only for machines like this one.
    pub(crate) fn platform_tag(&self) -> Option<String> {
        let Toolchain::Manylinux(Manylinux { arch, .. }) = self else { return None };
        Some(format!("manylinux_{}_{arch}", GLIBC.replace('.', "_")))
    }
}

impl Manylinux {
    pub(crate) fn install(arch: &str) -> Result<Manylinux> {
        ensure!(OS == "linux", "a release is built on Linux; `cargo xtask wheel` makes a wheel for this machine");
        let arch = ARCHITECTURES.into_iter().find(|known| *known == arch).with_context(|| {
            format!("there is no release for the architecture '{arch}'; name {}", ARCHITECTURES.join(" or "))
        })?;
        let subdir = conda::subdir(arch);
        let packages = [&*format!("gcc_impl_{subdir}={GCC}"), &format!("sysroot_{subdir}={GLIBC}")];
        let prefix =
            conda::install(&format!("gcc-{GCC}-glibc-{GLIBC}-{arch}"), &packages, |prefix| adapt(prefix, arch))?;

        // The programs go by their bare names, so that a build stays fresh when its folder is moved.
        let (triple, gcc) = (triple(arch), program(arch, "gcc"));
        let (lower, upper) = (triple.replace('-', "_"), triple.replace('-', "_").to_uppercase());
        let mut variables = vec![
            ("PATH".into(), command::path_then([prefix.join("bin")])?),
            (format!("CARGO_TARGET_{upper}_LINKER"), gcc.clone().into()),
            (format!("CC_{lower}"), gcc.clone().into()),
            (format!("AR_{lower}"), program(arch, "ar").into()),
        ];
        if arch != ARCH {
            variables.extend(rust_std::select(&triple, rust_std::Use::Link, &variables)?);
            variables.push(("TARGET_CC".into(), gcc.into()));
        }
        Ok(Manylinux { arch, prefix, variables })
    }

    fn is_cross(&self) -> bool {
        self.arch != ARCH
    }

    /// Makes every Cargo that `command` starts build with this toolchain.
    pub(crate) fn select(&self, command: &mut Command) {
        command.envs(self.variables.iter().cloned());
    }

    /// A root folder with the old glibc and libgcc, in which what has been built can run.
    pub(crate) fn sysroot(&self) -> PathBuf {
        sysroot(&self.prefix, self.arch)
    }
}

/// Turns a compiler for conda's own packages into one for any Linux.
fn adapt(prefix: &Path, arch: &str) -> Result<()> {
    let gcc = prefix.join("bin").join(program(arch, "gcc"));
    let find = |name| command::output(command::new(&gcc).arg(format!("-print-file-name={name}")));
    // conda's specs write the path of this very folder into every binary.
    fs::remove_file(find("specs")?).context("cannot remove GCC's specs")?;
    fs::copy(find("libgcc_s.so.1")?, sysroot(prefix, arch).join("lib64/libgcc_s.so.1"))
        .context("cannot copy libgcc")?;
    Ok(())
}

fn sysroot(prefix: &Path, arch: &str) -> PathBuf {
    prefix.join(format!("{arch}-conda-linux-gnu/sysroot"))
}

fn program(arch: &str, name: &str) -> String {
    format!("{arch}-conda-linux-gnu-{name}")
}

fn triple(arch: &str) -> String {
    format!("{arch}-unknown-linux-gnu")
}

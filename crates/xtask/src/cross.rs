//! Runs a command in which Cargo builds for another platform.

use std::env::{self, consts::ARCH};
use std::ffi::{OsStr, OsString};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use crate::rust_std::{self, Use};
use crate::toolchain::Manylinux;
use crate::{command, conda};

/// The platforms whose code can only be type-checked here.
const UNLINKED: [(&str, &str); 2] = [("macos", "aarch64-apple-darwin"), ("windows", "x86_64-pc-windows-msvc")];

/// The package with the emulator, and its program.
const QEMU: &str = "qemu-execve-aarch64";

/// Has the kernel hand each Arm64 program to the emulator in `$0`, and runs the arguments. The rule matches the machine
/// field of an ELF header, and holds only in the new user namespace, so the machine's own settings stay as they are.
const EMULATE: &str = r#"mount -t binfmt_misc none /proc/sys/fs/binfmt_misc ||
    { echo 'error: emulation in a user namespace needs Linux 6.7 or later' >&2; exit 1; }
printf '%s' ":arm64:M:18:\xb7\x00::$0:F" >/proc/sys/fs/binfmt_misc/register && exec "$@""#;

/// `cross PLATFORM COMMAND...`.
pub(crate) fn run_command(args: &[OsString]) -> Result<()> {
    let [platform, program, args @ ..] = args else { bail!("name aarch64, macos or windows, and then a command") };
    let mut command = match UNLINKED.iter().find(|(name, _)| platform == name) {
        Some((_, triple)) => {
            let mut command = command::new(program);
            command.envs(rust_std::select(triple, Use::TypeCheck, &[])?);
            command
        }
        None if platform == "aarch64" => on_arm64(program)?,
        None => bail!("there is no platform '{}'; name aarch64, macos or windows", platform.display()),
    };
    // The command is the caller's own, so it runs in their folder and is not printed.
    let status = command.args(args).current_dir(env::current_dir()?).status();
    let status = status.with_context(|| format!("cannot start {}", command.get_program().display()))?;
    ensure!(status.success(), "{} ended with {status}", program.display());
    Ok(())
}

/// A command that builds for Arm64, and below which programs for it run.
fn on_arm64(program: &OsStr) -> Result<Command> {
    ensure!(ARCH != "aarch64", "this machine is an Arm64 one, so run the command as it is");
    let toolchain = Manylinux::install("aarch64")?;
    let qemu = conda::install(QEMU, &[QEMU], |_| Ok(()))?.join("bin").join(QEMU);
    let mut command = command::new("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-c", EMULATE]).arg(qemu).arg(program);
    toolchain.select(command.env("QEMU_LD_PREFIX", toolchain.sysroot()));
    Ok(command)
}

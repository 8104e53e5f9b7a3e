//! The PTX of the example `cuda`, and the folder that tests the CUDA path on a machine with a GPU.

use std::fs;

use anyhow::Result;

use crate::command::{self, run};
use crate::venv::Venv;
use crate::{dist, paths};

const DEVICE_CODE: &str = "crates/example-plugins/cuda/device";
/// What the tests read, which keeps its place in the folder.
const SOURCES: [&str; 4] = ["docs/cuda.md", "include", "tests/gpu", "tests/python/manual.py"];

pub(crate) fn write_ptx() -> Result<()> {
    make_ptx(&[])
}

/// Fails unless the PTX is current and assembles.
pub(crate) fn check_ptx() -> Result<()> {
    make_ptx(&["--check"])
}

fn make_ptx(args: &[&str]) -> Result<()> {
    let venv = Venv::install("ptx", &format!("{DEVICE_CODE}/requirements.txt"))?;
    run(venv.python().arg(format!("{DEVICE_CODE}/make_ptx.py")).args(args))
}

/// Makes `target/gpu`, and starts its script.
pub(crate) fn test() -> Result<()> {
    let (dist, folder) = (dist::build()?, paths::target().join("gpu"));
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    let plugin = dist.plugin("opdock-example-cuda");
    dist::install(&plugin, &folder.join(plugin.strip_prefix(&dist.folder)?))?;
    run(command::new("cp").args(["-R", "--parents"]).args(SOURCES).arg(&folder))?;
    fs::rename(folder.join("tests/gpu/run"), folder.join("run"))?;

    let requirements = "tests/gpu/requirements.txt";
    let mut pip = Venv::install("gpu", requirements)?.module("pip install --quiet --disable-pip-version-check");
    pip.args(["--no-deps", "--no-compile", "--requirement", requirements]).args(dist.wheels()?);
    run(pip.arg("--target").arg(folder.join("site")))?;
    // The wheel's C library and cloud plugin are half its size, and no test needs them.
    fs::remove_dir_all(folder.join("site/opdock/lib"))?;
    run(&mut command::new(folder.join("run")))
}

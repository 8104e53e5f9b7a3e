//! The two tasks that CI runs.

use anyhow::Result;

use crate::command::{cargo, run};
use crate::conda::{self, Tool};
use crate::venv::Venv;
use crate::{demo, dist};

/// The programs that the Python tests start.
const TOOLS: &[Tool] = &[Tool { program: "valgrind", package: "valgrind" }, conda::MINIO];

pub(crate) fn lint() -> Result<()> {
    run(&mut cargo("fmt --all --check"))?;
    run(&mut cargo("clippy --workspace --all-targets -- -D warnings"))?;
    run(&mut cargo("clippy --package opdock-plugin-api --no-default-features -- -D warnings"))?;
    let venv = Venv::for_tests()?;
    ["ruff check", "ruff format --check", "mypy"].into_iter().try_for_each(|check| run(&mut venv.module(check)))
}

pub(crate) fn test() -> Result<()> {
    let (venv, path) = (Venv::for_tests()?, conda::path_with(TOOLS)?);
    run(&mut cargo("test --workspace"))?;
    let dist = dist::build()?;
    dist::build_release("--bin cluster_client --bin graph_writer --bin op_driver --bin minilm --bin train")?;
    demo::show(&dist)?;
    dist.install_wheel(&venv)?;
    run(venv.module("pytest").env("OPDOCK_DIST", &dist.folder).env("PATH", path))?;
    let Some(torch) = Venv::for_torch()? else {
        println!("The tests of PyTorch did not run; `cargo xtask test --torch` runs them too.");
        return Ok(());
    };
    dist.install_wheel(&torch)?;
    run(torch.module("pytest tests/python/pytorch").env("OPDOCK_DIST", &dist.folder))
}

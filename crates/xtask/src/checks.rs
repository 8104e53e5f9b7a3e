//! The two tasks that CI runs, and the tests on the oldest frameworks.

use anyhow::Result;

use crate::command::{self, cargo, run};
use crate::conda::{self, Tool};
use crate::dist::{self, Dist};
use crate::venv::Venv;
use crate::{demo, gpu, paths};

/// The programs that the Python tests start.
const TOOLS: &[Tool] = &[Tool { program: "valgrind", package: "valgrind" }, conda::MINIO];
const TORCH_TESTS: &str = "tests/python/pytorch";

pub(crate) fn lint() -> Result<()> {
    run(&mut cargo("fmt --all --check"))?;
    run(&mut cargo("fmt --check --manifest-path fuzz/Cargo.toml"))?;
    run(&mut cargo("clippy --workspace --all-targets -- -D warnings"))?;
    run(&mut cargo("clippy --package opdock-plugin-api --no-default-features -- -D warnings"))?;
    let path = conda::path_with(&["actionlint", "cargo-deny"].map(|name| Tool { program: name, package: name }))?;
    run(cargo("deny --log-level error check licenses sources").env("PATH", &path))?;
    run(command::new("actionlint").env("PATH", path))?;
    let venv = Venv::for_tests()?;
    ["ruff check", "ruff format --check", "mypy"].into_iter().try_for_each(|check| run(&mut venv.module(check)))
}

pub(crate) fn test() -> Result<()> {
    let (venv, path) = (Venv::for_tests()?, conda::path_with(TOOLS)?);
    gpu::check_ptx()?;
    run(&mut cargo("test --workspace"))?;
    let dist = dist::build()?;
    dist::build_release("--bin cluster_client --bin graph_writer --bin op_driver --bin minilm --bin train")?;
    demo::show(&dist)?;
    dist.install_wheel(&venv)?;
    let driver = paths::target().join("release/op_driver");
    run(venv.module("pytest").env("OPDOCK_DIST", &dist.folder).env("OPDOCK_OP_DRIVER", driver).env("PATH", path))?;
    test_in(&Venv::for_torch()?, &dist, TORCH_TESTS)
}

/// Runs the tests of the bridges on the oldest version of each framework that is supported.
pub(crate) fn test_oldest() -> Result<()> {
    run(&mut cargo("build --workspace --examples"))?;
    let dist = dist::build()?;
    for (name, tests) in [("oldest", "tests/python/bridges"), ("oldest-torch", TORCH_TESTS)] {
        test_in(&Venv::install(name, &format!("{tests}/oldest.txt"))?, &dist, tests)?;
    }
    Ok(())
}

fn test_in(venv: &Venv, dist: &Dist, tests: &str) -> Result<()> {
    dist.install_wheel(venv)?;
    run(venv.module("pytest").arg(tests).env("OPDOCK_DIST", &dist.folder))
}

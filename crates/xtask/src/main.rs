//! Builds, tests, measures and packs opdock. Run it as `cargo xtask TASK`.

mod bench;
mod c_library;
mod checks;
mod command;
mod conda;
mod demo;
mod dist;
mod gpu;
mod header;
mod paths;
mod venv;

use std::process::ExitCode;

type Task = fn() -> anyhow::Result<()>;

const TASKS: &[(&str, Task, &str)] = &[
    (
        "bench",
        bench::run_suites,
        "measure the speed beside the peers'; name suites to run only those; --save updates the docs",
    ),
    ("c-library", c_library::develop, "lay out a debug build of the C library alone in target/develop"),
    ("demo", demo::run, "build the examples and show them at work"),
    ("develop", dist::develop, "lay out a debug build in target/develop, for work on the Python package"),
    (
        "dist",
        || dist::build_with_archive().map(drop),
        "lay out a release build in target/dist, with a wheel and an archive",
    ),
    ("header", header::write, "regenerate include/opdock.h, and the header and the list of functions of the C library"),
    ("lint", checks::lint, "check the format, lints and types of the Rust and the Python, and the licences"),
    ("ptx", gpu::write_ptx, "compile the device code of the example cuda, with NVIDIA's compilers from PyPI"),
    (
        "release-check",
        checks::release_check,
        "try each way to install, soak for ten minutes, fuzz, and run test --oldest",
    ),
    ("test", checks::test, "run every test, installing what they need under target"),
    ("test --gpu", gpu::test, "make target/gpu, which tests the CUDA path on any machine with a GPU, and run it"),
    ("test --oldest", checks::test_oldest, "run the tests of the bridges on the oldest frameworks that are supported"),
];

fn main() -> ExitCode {
    let args: Vec<_> = std::env::args_os().skip(1).collect();
    // Only `bench` takes arguments of its own.
    let is_named = |name: &str| args.iter().take(if name == "bench" { 1 } else { usize::MAX }).eq(name.split(' '));
    let Some((_, task, _)) = TASKS.iter().find(|(name, ..)| is_named(name)) else {
        eprintln!("usage: cargo xtask TASK\n");
        TASKS.iter().for_each(|(name, _, purpose)| eprintln!("  {name:15}{purpose}"));
        return ExitCode::from(2);
    };
    match task() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

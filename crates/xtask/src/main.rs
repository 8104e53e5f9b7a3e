//! Builds, tests, measures and packs opdock. Run it as `cargo xtask TASK`.

mod checks;
mod command;
mod conda;
mod demo;
mod dist;
mod header;
mod paths;
mod venv;

use std::process::ExitCode;

type Task = fn() -> anyhow::Result<()>;

const TASKS: &[(&str, Task, &str)] = &[
    ("demo", demo::run, "build the examples and show them at work"),
    ("dist", || dist::build().map(drop), "lay out a release build in target/dist"),
    ("header", header::write, "regenerate include/opdock.h"),
    ("lint", checks::lint, "check the format, lints and types of the Rust and the Python"),
    ("test", checks::test, "run every test, installing what they need under target"),
];

fn main() -> ExitCode {
    let args: Vec<_> = std::env::args_os().skip(1).collect();
    let Some((_, task, _)) = TASKS.iter().find(|(name, ..)| args == [*name]) else {
        eprintln!("usage: cargo xtask TASK\n");
        TASKS.iter().for_each(|(name, _, purpose)| eprintln!("  {name:8}{purpose}"));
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

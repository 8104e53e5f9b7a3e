//! The `opdock` command line as a function, so that another program can embed it.

mod args;
mod commands;
mod console;
mod escape;
mod startup;
mod tensors;

use std::ffi::OsString;
use std::io::{self, BufWriter, Write};

use crate::console::{Failure, Outcome};

/// Runs a command line, whose first word is the program's name, and gives the exit status: 0 for success, 1 for a
/// failure and 2 for bad usage.
///
/// It uses the process's standard streams, and runs the plugins that the arguments and the environment name.
pub fn run(args: impl IntoIterator<Item: Into<OsString>>) -> u8 {
    let (globals, command) = match args::parse(args.into_iter().map(Into::into)) {
        Ok(parsed) => parsed,
        Err(usage) => {
            _ = usage.print();
            return if usage.use_stderr() { 2 } else { 0 };
        }
    };
    match execute(&globals, command) {
        Ok(()) | Err(Failure::PipeClosed) => 0,
        Err(Failure::Reported) => 1,
        Err(Failure::Error(error) | Failure::Output(error)) => {
            console::report(&error);
            1
        }
    }
}

fn execute(globals: &args::Globals, command: commands::Command) -> Outcome {
    let host = startup::start(globals)?;
    let mut out = BufWriter::new(io::stdout());
    command.execute(&host, &mut out)?;
    Ok(out.flush()?)
}

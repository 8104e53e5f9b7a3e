//! The `opdock` command line as a function, so that another program can embed it.

#![warn(unreachable_pub)]

mod args;
mod commands;
mod console;
mod escape;
mod placement;
mod startup;
mod templates;
mod tensors;
mod trace;

use std::ffi::OsString;
use std::io::{self, BufWriter, Write};

use opdock_host::Isolation;

use crate::console::{Failure, Outcome};
use crate::trace::Trace;

/// Runs a command line, whose first word is the program's name, and gives the exit status: 0 for success, 1 for a
/// failure and 2 for bad usage.
///
/// It uses the process's standard streams. The words of `program`, such as `["python", "-m", "opdock"]`, start the
/// program that it is in: isolated and checked plugins run in further processes of that.
///
/// # Safety
/// It runs the plugins that the arguments and the environment name, which have to keep the promises of the ABI.
#[allow(unsafe_code)]
pub unsafe fn run(
    program: impl IntoIterator<Item: Into<OsString>>,
    args: impl IntoIterator<Item: Into<OsString>>,
) -> u8 {
    let args: Vec<OsString> = args.into_iter().map(Into::into).collect();
    if args.get(1).is_some_and(|command| command == Isolation::CHILD_COMMAND) {
        return status(startup::serve_parent().map_err(Failure::from));
    }
    let (globals, command) = match args::parse(args.into_iter()) {
        Ok(parsed) => parsed,
        Err(usage) => {
            _ = usage.print();
            return if usage.use_stderr() { 2 } else { 0 };
        }
    };
    let trace = match globals.trace.as_deref().map(Trace::start).transpose() {
        Ok(trace) => trace,
        Err(error) => return status(Err(error.into())),
    };
    let own = status(execute(&globals, program.into_iter().map(Into::into).collect(), command));
    own.max(status(trace.map_or(Ok(()), Trace::finish).map_err(Failure::from)))
}

/// Reports a failure.
fn status(outcome: Outcome) -> u8 {
    match outcome {
        Ok(()) | Err(Failure::PipeClosed) => 0,
        Err(Failure::Reported) => 1,
        Err(Failure::Usage(error)) => {
            console::report(&error);
            2
        }
        Err(Failure::Error(error) | Failure::Output(error)) => {
            console::report(&error);
            1
        }
    }
}

fn execute(globals: &args::Globals, program: Vec<OsString>, command: commands::Command) -> Outcome {
    let mut out = BufWriter::new(io::stdout());
    command.execute(globals, &program, &mut out)?;
    Ok(out.flush()?)
}

//! `opdock fs`: files on any scheme.

mod cat;
mod ls;

use std::io::Write;

use opdock_host::fs::Files;

use crate::console::Outcome;

#[derive(clap::Subcommand)]
pub(crate) enum Fs {
    /// List a directory
    Ls(ls::Ls),
    /// Copy files to standard output
    Cat(cat::Cat),
}

impl Fs {
    pub(crate) fn execute(self, files: &Files, out: &mut dyn Write) -> Outcome {
        match self {
            Fs::Ls(command) => command.execute(files, out),
            Fs::Cat(command) => command.execute(files, out),
        }
    }
}

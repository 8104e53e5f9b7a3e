//! `opdock completions`: a script for a shell.

use std::io::Write;

use clap_complete::Shell;

use crate::args;
use crate::console::Outcome;

#[derive(clap::Args)]
pub(crate) struct Completions {
    /// The shell
    shell: Shell,
}

impl Completions {
    pub(super) fn execute(self, out: &mut dyn Write) -> Outcome {
        // The generator would panic at a closed pipe.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut args::grammar(), "opdock", &mut script);
        Ok(out.write_all(&script)?)
    }
}

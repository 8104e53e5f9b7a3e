//! `opdock graph`: graphs in TensorFlow's `GraphDef` format, and SavedModels.

mod dot;
mod run;
mod show;
mod source;

use std::io::Write;

use opdock_host::Host;

use crate::console::Outcome;

#[derive(clap::Subcommand)]
pub(crate) enum GraphCommand {
    /// Run a graph or a SavedModel, and print or write the tensors that are fetched
    Run(run::Run),
    /// Summarise a graph or a SavedModel, or draw it for Graphviz
    Show(show::Show),
}

impl GraphCommand {
    pub(super) fn execute(self, host: &Host, out: &mut dyn Write) -> Outcome {
        match self {
            GraphCommand::Run(command) => command.execute(host, out),
            GraphCommand::Show(command) => command.execute(host, out),
        }
    }
}

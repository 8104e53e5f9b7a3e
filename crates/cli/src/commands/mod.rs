//! The commands, one to a file.

mod bench;
mod fs;
mod graph;
mod ops;
mod plugins;
mod run;

use std::io::Write;

use opdock_host::Host;

use crate::console::Outcome;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Run an op, and print or write its results
    Run(run::Run),
    /// Time the prepared call of an op
    Bench(bench::Bench),
    /// List the ops, or describe one
    Ops(ops::Ops),
    /// List the plugins that loaded, and those that failed
    Plugins(plugins::Plugins),
    /// Work with files on any scheme
    #[command(subcommand)]
    Fs(fs::Fs),
    /// Run or describe a TensorFlow GraphDef
    #[command(subcommand)]
    Graph(graph::GraphCommand),
}

impl Command {
    pub(crate) fn execute(self, host: &Host, out: &mut dyn Write) -> Outcome {
        match self {
            Command::Run(command) => command.execute(host, out),
            Command::Bench(command) => command.execute(host, out),
            Command::Ops(command) => command.execute(host, out),
            Command::Plugins(command) => command.execute(host, out),
            Command::Fs(command) => command.execute(host, out),
            Command::Graph(command) => command.execute(host, out),
        }
    }
}

//! `opdock fs`: files on any scheme.

mod cat;
mod interrupt;
mod ls;
mod output;
mod placement;
mod progress;
mod put;
mod redirection;
mod stat;
mod transfer;

use std::ffi::OsString;
use std::io::Write;
use std::num::NonZero;

use opdock_host::fs::{Files, FsPath};
use opdock_host::{Bulk, Code, Error, Host, Result, TransferKind};

use self::output::Output;
use self::redirection::feeds_itself;
use self::transfer::Operands;
use crate::console::Outcome;

/// How much `cat` and `put` hold at a time.
const CHUNK: usize = 1 << 20;

#[derive(clap::Args)]
pub(crate) struct Fs {
    /// Work on this many files at once [default: what suits the filesystems]
    #[arg(short, long, global = true, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=Bulk::MAX_JOBS as i64))]
    jobs: Option<u16>,

    #[command(subcommand)]
    verb: Verb,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// List directories
    Ls(ls::Ls),
    /// Copy files to standard output
    Cat(cat::Cat),
    /// Replace a file with standard input
    Put(put::Put),
    /// Copy files, on one scheme or across two
    Cp {
        /// Copy directories with all that they hold
        #[arg(short, short_alias = 'R', long)]
        recursive: bool,
        #[command(flatten)]
        operands: Operands,
    },
    /// Move files and directories, on one scheme or across two
    Mv(Operands),
    /// Delete files
    Rm {
        /// Delete directories with all that they hold
        #[arg(short, short_alias = 'R', long)]
        recursive: bool,
        /// The files
        #[arg(value_name = "URI", required = true)]
        uris: Vec<OsString>,
    },
    /// Delete empty directories
    Rmdir {
        /// The directories
        #[arg(value_name = "URI", required = true)]
        uris: Vec<OsString>,
    },
    /// Make directories
    Mkdir {
        /// Make missing parents too, and accept a directory that exists
        #[arg(short, long)]
        parents: bool,
        /// The directories
        #[arg(value_name = "URI", required = true)]
        uris: Vec<OsString>,
    },
    /// Show the kind, the size and the time of the last change
    Stat(stat::Stat),
    /// Print the paths that match patterns
    Glob {
        /// With *, ?, [a-c], [!a] and **, in quotes to keep them from the shell
        #[arg(value_name = "PATTERN", required = true)]
        patterns: Vec<OsString>,
    },
}

impl Fs {
    pub(crate) fn execute(self, host: &Host, out: &mut dyn Write) -> Outcome {
        let bulk = &host.bulk().with_jobs(self.jobs.and_then(|jobs| NonZero::new(jobs.into())));
        let (files, out) = (&bulk.files(), &mut Output::new(out));
        match self.verb {
            Verb::Ls(command) => command.execute(bulk, out),
            Verb::Cat(command) => command.execute(bulk, out),
            Verb::Put(command) => command.execute(host.files(), out),
            Verb::Cp { recursive: false, operands } => operands.transfer(TransferKind::Copy, bulk),
            Verb::Cp { recursive: true, operands } => operands.transfer(TransferKind::CopyTree, bulk),
            Verb::Mv(operands) => operands.transfer(TransferKind::Move, bulk),
            Verb::Rm { recursive: false, uris } => out.change_each(bulk, &uris, |uri| delete_file(files, uri)),
            Verb::Rm { recursive: true, uris } => out.change_each(bulk, &uris, |uri| files.delete_tree(uri)),
            Verb::Rmdir { uris } => out.change_each(bulk, &uris, |uri| files.delete_dir(uri)),
            Verb::Mkdir { parents: false, uris } => out.change_each(bulk, &uris, |uri| files.create_dir(uri)),
            Verb::Mkdir { parents: true, uris } => out.change_each(bulk, &uris, |uri| files.create_dirs(uri)),
            Verb::Stat(command) => command.execute(bulk, out),
            Verb::Glob { patterns } => out.each(&patterns, |out, pattern| {
                Ok(files.glob(pattern)?.iter().try_for_each(|uri| out.line("", uri, ""))?)
            }),
        }
    }
}

fn delete_file(files: &Files, uri: &FsPath) -> Result<()> {
    files.delete_file(uri).map_err(|error| match error.code() {
        Code::FAILED_PRECONDITION if is_directory(files, uri) => needs_recursion("delete", uri),
        _ => error,
    })
}

fn is_directory(files: &Files, uri: &FsPath) -> bool {
    files.stat(uri).is_ok_and(|metadata| metadata.is_dir())
}

fn needs_recursion(verb: &str, uri: &FsPath) -> Error {
    Error::failed_precondition(format!("cannot {verb} '{uri}': it is a directory; add -r"))
}

//! `opdock fs cp` and `opdock fs mv`.

use std::ffi::OsString;

use opdock_host::fs::{Capabilities, Files, FsPath};
use opdock_host::{Error, Host, Result};

use super::owners::Owners;
use super::placement::{Placement, Target};
use super::progress::Progress;
use super::{Output, needs_recursion};
use crate::console::{self, Failure, Outcome};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Verb {
    Copy,
    CopyTree,
    Move,
}

// A doc comment here would replace the description of both commands.
#[derive(clap::Args)]
pub(crate) struct Operands {
    /// The files or directories
    #[arg(value_name = "SOURCE", required = true)]
    sources: Vec<OsString>,

    /// The new name, or a directory to put them in
    target: OsString,
}

impl Operands {
    pub(super) fn transfer(self, verb: Verb, host: &Host, out: &mut Output) -> Outcome {
        let (files, progress) = (host.files(), Progress::start());
        let target = Target::find(files, self.target.as_ref(), self.sources.len()).map_err(|error| {
            console::report_in_one_line(&error);
            Failure::Reported
        })?;
        let placements: Vec<_> = self.sources.iter().map(|source| target.place(files, source.as_ref())).collect();
        let mut owners = (self.sources.len() > 1).then(|| Owners::of_sources(files, placements.iter().flatten()));
        out.each(placements, |_, placement| {
            let placement = placement?;
            let Placement { from, ref to, .. } = placement;
            verb.admit(files, &placement)?;
            let taken = owners.as_ref().map(|owners| owners.check(&placement)).transpose()?;
            progress.watch(from, host.transfer(), |transfer| match verb {
                Verb::Copy => transfer.copy(from, to),
                Verb::CopyTree => transfer.copy_tree(from, to),
                Verb::Move => transfer.rename(from, to),
            })?;
            if let Some((owners, taken)) = owners.as_mut().zip(taken) {
                owners.record(from, taken);
            }
            Ok(())
        })
    }
}

impl Verb {
    fn admit(self, files: &Files, &Placement { from, ref to, is_dir, name }: &Placement) -> Result<()> {
        let is_transient =
            |uri: &FsPath| files.capabilities(uri).is_ok_and(|can| can.contains(Capabilities::TRANSIENT));
        match self {
            Verb::Copy if is_dir => Err(needs_recursion("copy", from)),
            Verb::Move if name.is_none() => Err(Error::invalid_argument(format!(
                "cannot move '{}': it is a root, or ends in '.' or '..'; name the directory itself, or its contents",
                from.without_secrets()
            ))),
            Verb::Move if is_transient(to) && !is_transient(from) => Err(Error::failed_precondition(format!(
                "cannot move '{}' to '{to}': what is stored there is gone when this command ends",
                from.without_secrets()
            ))),
            _ => Ok(()),
        }
    }
}

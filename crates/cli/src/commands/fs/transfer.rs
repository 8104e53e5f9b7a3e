//! `opdock fs cp` and `opdock fs mv`.

use std::collections::HashMap;
use std::ffi::OsString;

use opdock_host::fs::{Files, FsPath, FsPathBuf};
use opdock_host::{Error, Host, Result};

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
        let mut owners = Owners::of_sources_in_place(files, placements.iter().flatten());
        out.each(placements, |_, placement| {
            let placement = placement?;
            let Placement { from, ref to, .. } = placement;
            verb.admit(&placement)?;
            let taken = if self.sources.len() > 1 { owners.check(files, &placement)? } else { Vec::new() };
            progress.watch(from, host.transfer(), |transfer| match verb {
                Verb::Copy => transfer.copy(from, to),
                Verb::CopyTree => transfer.copy_tree(from, to),
                Verb::Move => transfer.rename(from, to),
            })?;
            owners.0.extend(taken.into_iter().map(|uri| (uri, from)));
            Ok(())
        })
    }
}

impl Verb {
    fn admit(self, &Placement { from, is_dir, name, .. }: &Placement) -> Result<()> {
        match self {
            Verb::Copy if is_dir => Err(needs_recursion("copy", from)),
            Verb::Move if name.is_none() => Err(Error::invalid_argument(format!(
                "cannot move '{from}': it is a root, or ends in '.' or '..'; name the directory itself, or its contents"
            ))),
            _ => Ok(()),
        }
    }
}

/// The source that each name in the target belongs to, so that no source overwrites another.
struct Owners<'a>(HashMap<FsPathBuf, &'a FsPath>);

impl<'a> Owners<'a> {
    /// A source that lies in the target already owns its name, wherever it stands in the command.
    fn of_sources_in_place<'p>(files: &Files, placements: impl Iterator<Item = &'p Placement<'a>>) -> Owners<'a>
    where
        'a: 'p,
    {
        let in_place = placements.filter(|placement| files.same_file(placement.from, &placement.to).unwrap_or(false));
        Owners(in_place.map(|placement| (placement.to.clone(), placement.from)).collect())
    }

    /// What a source would take in the target, unless another has taken any of it.
    fn check(&self, files: &Files, Placement { from, to, name, .. }: &Placement) -> Result<Vec<FsPathBuf>> {
        let uris = match name {
            Some(_) => vec![to.clone()],
            None => files.list(from)?.map(|entry| Ok(to.join(entry?.name))).collect::<Result<_>>()?,
        };
        match uris.iter().find_map(|uri| Some((uri, self.0.get(uri).filter(|owner| *owner != from)?))) {
            Some((uri, owner)) => Err(Error::already_exists(format!(
                "'{from}' is left out: it would overwrite '{uri}', which is from '{owner}'"
            ))),
            None => Ok(uris),
        }
    }
}

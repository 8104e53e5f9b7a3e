//! A spare copy, for a move onto a file that may be the source itself under another name.
//!
//! No filesystem can say whether a path of another one leads to its own file. A copy under a new name tells: either it
//! shows beside the source too, or it outlasts the deletion of the source and can take the target's place.

use std::hash::{BuildHasher, RandomState};

use super::moving::is_whole;
use super::plan::{Role, Step};
use super::{Transfer, privacy};
use crate::files::{ABSENT, FileLayer, tolerate};
use crate::fs::{FileKind, Filesystem, FsPath, FsPathBuf, Metadata};
use crate::{Code, Error, Result};

/// Whether the target could be the source, which is a plugin's, without that showing when it is replaced.
pub(super) fn may_be_one_file(
    layer: &FileLayer,
    Step { from, to, metadata, .. }: &Step,
    replaced: Metadata,
) -> Result<bool> {
    let (source, target) = (layer.place("move", from)?, layer.place("move to", to)?);
    let differ_in_size = metadata.size.zip(replaced.size).is_some_and(|(first, second)| first != second);
    if replaced.kind != FileKind::FILE || differ_in_size || source.scheme.plugin.is_built_in() {
        return Ok(false);
    }
    Ok(!source.shares_scheme(&target) || source.offer(|own, path| own.same_file(path, target.path))?.is_none())
}

/// Deletes a source of a built-in scheme, which needs no copy: it steps aside, and comes back if the target goes with it.
pub(super) fn delete_unless_target(layer: &FileLayer, Step { from, to, .. }: &Step) -> Result<()> {
    let aside = FsPathBuf::from([split(from).0, temporary_name().as_bytes()].concat());
    layer.rename(from, &aside)?;
    match tolerate(layer.stat(to), ABSENT) {
        Ok(Some(_)) => layer.delete_file(&aside),
        outcome => layer.rename(&aside, from).and(outcome.map(drop)),
    }
}

fn temporary_name() -> String {
    format!(".opdock-{:016x}.tmp", RandomState::new().hash_one(std::process::id()))
}

/// Dropping it deletes the copy.
pub(super) struct Spare<'a> {
    layer: &'a FileLayer,
    step: &'a Step,
    name: String,
    is_kept: bool,
}

/// The URI up to its last name, and that name.
fn split(uri: &FsPath) -> (&[u8], &[u8]) {
    let bytes = uri.as_bytes();
    bytes.split_at(bytes.iter().rposition(|byte| *byte == b'/').map_or(0, |slash| slash + 1))
}

impl<'a> Spare<'a> {
    pub(super) fn make(layer: &'a FileLayer, step: &'a Step) -> Result<Spare<'a>> {
        let spare = Spare { layer, step, name: temporary_name(), is_kept: false };
        let copy =
            Step { from: step.from.clone(), to: spare.beside(&step.to), metadata: step.metadata, role: Role::Own };
        let make = || {
            Transfer::new(layer.clone()).copy_file(&copy, privacy::permissions(layer, &step.from)?)?;
            if is_whole(layer, &copy)? { Ok(()) } else { Err(Error::data_loss("a spare copy did not arrive whole")) }
        };
        make().map_err(|error| error.context(format_args!("cannot move '{}' to '{}'", step.from, step.to)))?;
        Ok(spare)
    }

    fn beside(&self, uri: &FsPath) -> FsPathBuf {
        [split(uri).0, self.name.as_bytes()].concat().into()
    }

    /// Whether the source and the target have one name in one directory.
    pub(super) fn shows_one_file(&self) -> Result<bool> {
        let Step { from, to, .. } = self.step;
        let unseen = [Code::NOT_FOUND, Code::FAILED_PRECONDITION, Code::INVALID_ARGUMENT, Code::PERMISSION_DENIED];
        Ok(split(from).1 == split(to).1 && tolerate(self.layer.stat(&self.beside(from)), &unseen)?.is_some())
    }

    /// Takes the target's place, if that has gone with the source.
    pub(super) fn settle(mut self) -> Result<()> {
        let (own, Step { from, to, .. }) = (self.beside(&self.step.to), self.step);
        self.is_kept = true;
        let settle = || match tolerate(self.layer.stat(to), ABSENT)? {
            Some(_) => self.layer.delete_file(&own),
            None => self.layer.rename(&own, to),
        };
        settle().map_err(|error| error.context(format_args!("'{from}' is deleted, and its contents are in '{own}'")))
    }
}

impl Drop for Spare<'_> {
    fn drop(&mut self) {
        // A deletion that reports a failure may have happened all the same, and then this may be the only copy.
        if !self.is_kept && self.layer.stat(&self.step.from).is_ok() {
            let _ = self.layer.delete_file(&self.beside(&self.step.to));
        }
    }
}

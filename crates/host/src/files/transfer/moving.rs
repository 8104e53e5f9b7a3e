//! A move. Where the filesystem cannot make it, nothing is deleted before every copy is known to be whole.

use std::collections::HashSet;

use super::plan::{Role, Sizes, Step, containers, is_inside, plan};
use super::spare::{Spare, delete_unless_target, may_be_one_file};
use super::witness::Witness;
use super::{Transfer, privacy};
use crate::files::tree::{check_deletable, check_not_root, delete_emptied, has_directories};
use crate::files::uri::{ancestors, by_depth, without_end_slashes};
use crate::files::{FileLayer, local, pool, tolerate};
use crate::fs::{Capabilities, FileKind, Filesystem, FsPath, Metadata};
use crate::{Code, Error, Result};

fn refusal(from: &FsPath, to: &FsPath, code: Code, cause: &str) -> Error {
    Error::new(code, format!("cannot move '{from}' to '{to}': {cause}"))
}

/// Refuses the moves that no filesystem may make. False if there is nothing to do.
pub(super) fn admit(layer: &FileLayer, from: &FsPath, to: &FsPath) -> Result<bool> {
    let (source, target) = (layer.place("move", from)?, layer.place("move to", to)?);
    let refuse = |cause: &str| layer.stat(from).and(Err(refusal(from, to, Code::FAILED_PRECONDITION, cause)));
    source.check_end_slash()?;
    if layer.same_file(from, to)? {
        return layer.stat(from).map(|_| false);
    }
    if is_inside(layer, to, from) {
        return refuse("the target is inside the source");
    }
    for container in containers(layer, to)? {
        if layer.same_file(&container, from)? || is_inside(layer, &container, from) {
            return refuse(&format!("the target is stored in '{container}', which would move too"));
        }
    }
    source.run(|_, path| check_deletable(path).and_then(|()| check_not_root(layer, from)))?;
    if let Err(error) = target.check_file_name()
        && !layer.stat(from)?.is_dir()
    {
        return Err(error);
    }
    if is_transient(layer, to)? && !is_transient(layer, from)? {
        return refuse("what is stored there is gone when this process ends");
    }
    Ok(true)
}

fn is_transient(layer: &FileLayer, uri: &FsPath) -> Result<bool> {
    let declares = |uri: &FsPath| layer.capabilities(uri).is_ok_and(|can| can.contains(Capabilities::TRANSIENT));
    Ok(declares(uri) || containers(layer, uri)?.iter().any(|container| declares(container)))
}

impl Transfer<'_> {
    pub(super) fn relocate(&mut self, from: &FsPath, to: &FsPath) -> Result<()> {
        let layer = self.layer.clone();
        if !admit(&self.planner(), from, to)? {
            return Ok(());
        }
        let (source, target) = (layer.place("move", from)?, layer.place("move to", to)?);
        let own = |filesystem: &dyn Filesystem| match filesystem.rename(source.path, target.path) {
            Err(error) if error.code() == Code::UNIMPLEMENTED && source.scheme.is_local() => {
                local::move_across_devices(source.path, target.path, &mut self.progress)
            }
            outcome => outcome,
        };
        match source.offer_towards(&target, own)? {
            Some(()) => Ok(()),
            None => self.copy_and_delete(from, to),
        }
    }

    fn copy_and_delete(&mut self, from: &FsPath, to: &FsPath) -> Result<()> {
        let layer = self.layer.clone();
        let (metadata, replaced) = (layer.stat(from)?, tolerate(layer.stat(to), &[Code::NOT_FOUND])?);
        let refuse = |cause: &str| Err(refusal(from, to, Code::FAILED_PRECONDITION, cause));
        match replaced.map(|replaced| (metadata.is_dir(), replaced.is_dir())) {
            Some((false, true)) => return refuse("the target is a directory"),
            Some((true, false)) => return refuse("the target is a file"),
            Some((true, true)) if layer.list(to)?.next().is_some() => return refuse("the target is not empty"),
            _ if !metadata.is_dir() && metadata.kind != FileKind::FILE => return refuse("it is not a regular file"),
            _ => {}
        }
        let planner = if metadata.is_dir() { layer.remembering() } else { layer.clone() };
        let steps = plan(&planner, from, to, metadata, Sizes::Asked)?;
        let (jobs, files) = (self.jobs(from, to), Vec::from_iter(steps.iter().filter(|step| !step.metadata.is_dir())));
        let witnesses = Witness::take(&layer, jobs, &files, planner.memo_for(from).is_some())?;

        let spare = match replaced {
            Some(replaced) if may_be_one_file(&layer, &steps[0], replaced)? => Some(Spare::make(&layer, &steps[0])?),
            _ => None,
        };
        if let Some(spare) = &spare
            && spare.shows_one_file()?
        {
            return Ok(());
        }
        self.terms.must_be_new = metadata.is_dir();
        match replaced {
            Some(replaced) if replaced.kind != FileKind::SPECIAL => self.copy_over(&steps)?,
            _ => self.copy_all(&steps)?,
        }
        let copies = layer.remembering();
        copies.look_up(files.iter().map(|step| &*step.to))?;
        pool::map(jobs, &Vec::from_iter(files.iter().zip(witnesses)), |(step, witness)| {
            if witness.has_changed(&layer, &step.from)? {
                let cause = format!("'{}' changed while it was copied, so nothing was deleted", step.from);
                return Err(refusal(from, to, Code::ABORTED, &cause));
            }
            if !is_whole(&copies, step)? {
                let cause = format!("the copy '{}' is missing or has another size, so nothing was deleted", step.to);
                return Err(refusal(from, to, Code::DATA_LOSS, &cause));
            }
            Ok(())
        })?;
        if replaced.is_some() && !metadata.is_dir() && layer.place("move", from)?.scheme.plugin.is_built_in() {
            return delete_unless_target(&layer, &steps[0]);
        }
        delete_sources(&layer, jobs, &steps)?;
        if metadata.is_dir() && replaced.is_some() && has_directories(&layer, to)? {
            // The two may have been one empty directory.
            layer.create_dirs(to)?;
        }
        spare.map_or(Ok(()), Spare::settle)
    }

    /// A target that exists keeps its permissions, so it is first made as private as the source.
    fn copy_over(&mut self, steps: &[Step]) -> Result<()> {
        let (layer, Step { from, to, .. }) = (self.layer.clone(), &steps[0]);
        let Some(allowed) = privacy::permissions(&layer, from)?.map(|bits| bits | 0o700) else {
            return self.copy_all(steps);
        };
        let old = privacy::permissions(&layer, to)?;
        privacy::narrow(&layer, to, allowed)?;
        match self.copy_all(steps) {
            // Only the owner of a file can narrow it, and replacing it may have made this user that.
            Ok(()) => tolerate(privacy::narrow(&layer, to, allowed), &[Code::NOT_FOUND]).map(drop),
            Err(error) => {
                if let Some(old) = old.filter(|old| old & allowed != *old && !steps[0].metadata.is_dir()) {
                    let _ = privacy::set(&layer, to, old);
                }
                Err(error)
            }
        }
    }
}

/// Whether a copy that has been closed is there, and as long as its source.
pub(super) fn is_whole(layer: &FileLayer, Step { from, to, metadata, .. }: &Step) -> Result<bool> {
    Ok(match tolerate(layer.stat(to), &[Code::NOT_FOUND])? {
        Some(Metadata { kind: FileKind::SPECIAL, .. }) => true,
        Some(Metadata { kind: FileKind::FILE, size, .. }) => {
            // A filesystem may give no size, or that of what it stores.
            (size.is_some() && size == metadata.size) || length(layer, from)? == length(layer, to)?
        }
        _ => false,
    })
}

fn length(layer: &FileLayer, uri: &FsPath) -> Result<u64> {
    let mut reader = layer.files().open_reader(uri)?;
    reader.size()?.map_or_else(|| Ok(std::io::copy(&mut reader, &mut std::io::sink())?), Ok)
}

/// Deletes what was copied and nothing else, so a file that has appeared since stays, and keeps its directory.
fn delete_sources(layer: &FileLayer, jobs: usize, steps: &[Step]) -> Result<()> {
    let own = steps.iter().filter(|step| step.role != Role::BehindLink);
    let (directories, mut files): (Vec<_>, Vec<_>) =
        own.partition(|step| step.metadata.is_dir() && step.role != Role::Link);
    let (mut levels, mut unlinked) = (by_depth(directories, |step| &step.from), HashSet::new());
    let is_there = |step: &Step, unlinked: &HashSet<&FsPath>| {
        unlinked.is_empty()
            || !ancestors(&step.from).chain([without_end_slashes(&step.from)]).any(|uri| unlinked.contains(uri))
    };
    for level in &mut levels {
        level.retain(|step| is_there(step, &unlinked));
        // What `stat` or a listing calls a directory may be a link to one. Then deleting it as a file works, and is all.
        let unlink = |uri: &FsPath| tolerate(layer.delete_file(uri), &[Code::FAILED_PRECONDITION]);
        let names: Vec<_> = level.iter().copied().map(|step| without_end_slashes(&step.from)).collect();
        let were_links = pool::map(jobs, &names, |uri| Ok(has_directories(layer, uri)? && unlink(uri)?.is_some()))?;
        unlinked.extend(names.into_iter().zip(were_links).filter_map(|(uri, was_link)| was_link.then_some(uri)));
        level.retain(|step| is_there(step, &unlinked));
    }
    files.retain(|step| is_there(step, &unlinked));
    pool::map(jobs, &files, |step| layer.delete_file(&step.from))?;
    levels.iter().rev().try_for_each(|level| pool::map(jobs, level, |step| delete_emptied(layer, &step.from)).map(drop))
}

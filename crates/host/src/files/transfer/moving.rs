//! A move. Where the filesystem cannot make it, nothing is deleted before every copy is known to be whole.

use std::time::{Duration, SystemTime};

use super::plan::{Role, Step, containers, is_inside, plan};
use super::spare::{Spare, delete_unless_target, may_be_one_file};
use super::{Transfer, privacy};
use crate::files::tree::{check_deletable, check_not_root, delete_emptied, has_directories};
use crate::files::uri::without_end_slashes;
use crate::files::{FileLayer, clock, local, tolerate};
use crate::fs::{FileKind, Filesystem, FsPath, FsPathBuf, Metadata};
use crate::{Code, Error, Result};

/// The longest step of the clocks that filesystems stamp files with.
const COARSEST_TICK: Duration = Duration::from_secs(2);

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
    Ok(true)
}

impl Transfer<'_> {
    pub(super) fn relocate(&mut self, from: &FsPath, to: &FsPath) -> Result<()> {
        let layer = self.layer.clone();
        if !admit(&layer, from, to)? {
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
        let steps = plan(&layer, from, to, metadata)?;
        let files = || steps.iter().filter(|step| !step.metadata.is_dir());
        clock::wait_past(files().filter_map(|step| step.metadata.modified));
        let fingerprints = files().map(|step| fingerprint(&layer, step)).collect::<Result<Vec<_>>>()?;

        let spare = match replaced {
            Some(replaced) if may_be_one_file(&layer, &steps[0], replaced)? => Some(Spare::make(&layer, &steps[0])?),
            _ => None,
        };
        if let Some(spare) = &spare
            && spare.shows_one_file()?
        {
            return Ok(());
        }
        self.may_replace = !metadata.is_dir();
        match replaced {
            Some(replaced) if replaced.kind != FileKind::SPECIAL => self.copy_over(&steps)?,
            _ => self.copy_all(&steps)?,
        }
        for (step, before) in files().zip(fingerprints) {
            // This also catches a source whose every change shows, if the target is that file by way of another scheme.
            if layer.stat(&step.from)? != step.metadata
                || (before.is_some() && before != Some(layer.fingerprint(&step.from)?))
            {
                let cause = format!("'{}' changed while it was copied, so nothing was deleted", step.from);
                return Err(refusal(from, to, Code::ABORTED, &cause));
            }
            if !is_whole(&layer, step)? {
                let cause = format!("the copy '{}' is missing or has another size, so nothing was deleted", step.to);
                return Err(refusal(from, to, Code::DATA_LOSS, &cause));
            }
        }
        if replaced.is_some() && !metadata.is_dir() && layer.place("move", from)?.scheme.plugin.is_built_in() {
            return delete_unless_target(&layer, &steps[0]);
        }
        delete_sources(&layer, &steps)?;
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

/// What tells a change of a source that its size and time would miss, unless they miss none.
fn fingerprint(layer: &FileLayer, Step { from, metadata, .. }: &Step) -> Result<Option<String>> {
    let since_epoch = metadata.modified.and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
    if since_epoch.is_some_and(|span| span.subsec_nanos() != 0) {
        return Ok(None);
    }
    let reader = layer.files().open_reader(from)?;
    let is_old = metadata.modified.and_then(|time| time.elapsed().ok()).is_some_and(|age| age > COARSEST_TICK);
    if is_old && reader.version()?.is_none() { Ok(None) } else { reader.fingerprint().map(Some) }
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
fn delete_sources(layer: &FileLayer, steps: &[Step]) -> Result<()> {
    let (mut directories, mut unlinked) = (Vec::new(), None::<FsPathBuf>);
    for step in steps.iter().filter(|step| step.role != Role::BehindLink) {
        if unlinked.as_ref().is_some_and(|link| step.from.as_bytes().starts_with(link.as_bytes())) {
            continue;
        }
        // What `stat` or a listing calls a directory may be a link to one. Then deleting it as a file works, and is all.
        let unlink = || tolerate(layer.delete_file(without_end_slashes(&step.from)), &[Code::FAILED_PRECONDITION]);
        if !step.metadata.is_dir() || step.role == Role::Link {
            layer.delete_file(&step.from)?;
        } else if has_directories(layer, &step.from)? && unlink()?.is_some() {
            unlinked = Some(step.from.join(""));
        } else {
            directories.push(&step.from);
        }
    }
    directories.into_iter().rev().try_for_each(|directory| delete_emptied(layer, directory))
}

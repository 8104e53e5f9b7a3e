//! Copying and moving, within a scheme or across two, so that no failure loses data.

use super::plan::{Role, Step, containers, is_inside, plan};
use super::tree::{check_deletable, delete_emptied, has_directories};
use super::uri::{shown, without_end_slashes};
use super::{ABSENT, FileLayer, clock, local, tolerate};
use crate::fs::{FileKind, Filesystem, FsPath, FsPathBuf, WriteMode};
use crate::{Code, Error, Result};

const CHUNK: usize = 1 << 20;

/// Copies and moves files and trees, from [`Host::transfer`](crate::Host::transfer).
///
/// A target is the new name itself, never a directory to put the source in. A link is copied as what it leads to.
#[must_use]
pub struct Transfer<'a> {
    layer: FileLayer,
    progress: Box<dyn FnMut(u64, u64) + 'a>,
    /// Not when a directory moves: its target starts empty, so a file there is one of its own under another name.
    may_replace: bool,
    done: u64,
    total: u64,
}

impl<'a> Transfer<'a> {
    pub(crate) fn new(layer: FileLayer) -> Transfer<'a> {
        Transfer { layer, progress: Box::new(|_, _| {}), may_replace: true, done: 0, total: 0 }
    }

    /// Calls `progress` now and then with the bytes copied so far, and the bytes in all.
    pub fn with_progress(self, progress: impl FnMut(u64, u64) + 'a) -> Transfer<'a> {
        Transfer { progress: Box::new(progress), ..self }
    }

    /// Copies one file, replacing `to`.
    pub fn copy(self, from: impl AsRef<FsPath>, to: impl AsRef<FsPath>) -> Result<()> {
        let (from, to) = (from.as_ref(), to.as_ref());
        let metadata = self.layer.stat(from)?;
        if metadata.is_dir() {
            return Err(Error::failed_precondition(format!(
                "cannot copy '{}': it is a directory; copy it recursively",
                shown(from)
            )));
        }
        let steps = plan(&self.layer, from, to, metadata)?;
        self.run(&steps)
    }

    /// Copies a file, or a directory with all that it holds. If `to` is a directory already, the two are merged.
    pub fn copy_tree(self, from: impl AsRef<FsPath>, to: impl AsRef<FsPath>) -> Result<()> {
        let (from, to) = (from.as_ref(), to.as_ref());
        if self.layer.same_file(from, to)? {
            return self.layer.stat(from).map(drop);
        }
        let steps = plan(&self.layer, from, to, self.layer.stat(from)?)?;
        self.run(&steps)
    }

    /// Moves a file onto a file or a free name, or a directory onto an empty directory or a free name.
    ///
    /// Where the filesystem cannot do that itself, everything is copied first. Only then are the sources deleted, and
    /// only if none has changed meanwhile.
    pub fn rename(mut self, from: impl AsRef<FsPath>, to: impl AsRef<FsPath>) -> Result<()> {
        let (from, to, layer) = (from.as_ref(), to.as_ref(), self.layer.clone());
        let (source, target) = (layer.place("move", from)?, layer.place("move to", to)?);
        let refuse = |cause: &str| {
            Error::failed_precondition(format!("cannot move '{}' to '{}': {cause}", shown(from), shown(to)))
        };
        if layer.same_file(from, to)? {
            return layer.stat(from).map(drop);
        }
        if is_inside(&layer, to, from) {
            layer.stat(from)?;
            return Err(refuse("the target is inside the source"));
        }
        for container in containers(&layer, to)? {
            if layer.same_file(&container, from)? || is_inside(&layer, &container, from) {
                layer.stat(from)?;
                return Err(refuse(&format!("the target is stored in '{}', which would move too", shown(&container))));
            }
        }
        let own = |filesystem: &dyn Filesystem| match filesystem.rename(source.path, target.path) {
            Err(error) if error.code() == Code::UNIMPLEMENTED && source.scheme.is_local() => {
                local::move_across_devices(source.path, target.path, &mut self.progress)
            }
            outcome => outcome,
        };
        if source.offer_towards(&target, own)?.is_some() {
            return Ok(());
        }

        source.run(|_, path| check_deletable(path))?;
        let metadata = layer.stat(from)?;
        match tolerate(layer.stat(to), &[Code::NOT_FOUND])?.map(|target| (metadata.is_dir(), target.is_dir())) {
            Some((false, true)) => return Err(refuse("the target is a directory")),
            Some((true, false)) => return Err(refuse("the target is a file")),
            Some((true, true)) if layer.list(to)?.next().is_some() => return Err(refuse("the target is not empty")),
            _ if !metadata.is_dir() && metadata.kind != FileKind::FILE => {
                return Err(refuse("it is not a regular file"));
            }
            _ => {}
        }
        let steps = plan(&layer, from, to, metadata)?;
        let files = || steps.iter().filter(|step| !step.metadata.is_dir());
        if !source.shares_scheme(&target) {
            clock::wait_past(files().filter_map(|step| step.metadata.modified));
        }
        Transfer { may_replace: !metadata.is_dir(), ..self }.run(&steps)?;
        for step in files() {
            // This also catches a target that lies in the source by way of another scheme.
            if layer.stat(&step.from)? != step.metadata {
                let message = format!(
                    "cannot move '{}' to '{}': '{}' changed while it was copied, so nothing was deleted",
                    shown(from),
                    shown(to),
                    shown(&step.from)
                );
                return Err(Error::new(Code::ABORTED, message));
            }
        }
        delete_sources(&layer, &steps)
    }

    fn run(mut self, steps: &[Step]) -> Result<()> {
        self.total = steps
            .iter()
            .filter_map(|step| step.metadata.size.filter(|_| !step.metadata.is_dir()))
            .fold(0, u64::saturating_add);
        for step in steps {
            if !step.metadata.is_dir() {
                self.copy_file(step)?;
            } else if has_directories(&self.layer, &step.to)?
                && tolerate(self.layer.create_dir(&step.to), &[Code::ALREADY_EXISTS])?.is_none()
                && !self.layer.stat(&step.to)?.is_dir()
            {
                return Err(Error::failed_precondition(format!(
                    "cannot copy the directory '{}' onto the file '{}'",
                    shown(&step.from),
                    shown(&step.to)
                )));
            }
        }
        Ok(())
    }

    fn copy_file(&mut self, Step { from, to, metadata, .. }: &Step) -> Result<()> {
        let layer = self.layer.clone();
        let (source, target) = (layer.place("copy", from)?, layer.place("copy to", to)?);
        if !self.may_replace && tolerate(layer.stat(to), ABSENT)?.is_some_and(|found| !found.is_dir()) {
            return Err(Error::already_exists(format!(
                "cannot move '{}': '{}' is taken, perhaps by a name that its filesystem does not tell apart",
                shown(from),
                shown(to)
            )));
        }
        let size = metadata.size.unwrap_or(0);
        self.advance(0);
        if layer.same_file(from, to)? {
            self.advance(size);
            return Ok(());
        }
        let own = |filesystem: &dyn Filesystem| {
            // The slot has no way to report progress.
            if source.scheme.is_local() {
                local::copy(source.path, target.path, |bytes| self.advance(bytes))
            } else {
                filesystem.copy(source.path, target.path).map(|()| self.advance(size))
            }
        };
        if source.offer_towards(&target, own)?.is_some() {
            return Ok(());
        }
        self.stream(from, to)
    }

    fn stream(&mut self, from: &FsPath, to: &FsPath) -> Result<()> {
        let layer = self.layer.clone();
        let reader = layer.open_reader(from)?;
        let size = tolerate(reader.size(), &[Code::UNIMPLEMENTED])?;
        let mut writer = layer.open_writer(to, WriteMode::REPLACE)?;
        let mut buffer = vec![0; size.map_or(CHUNK, |size| size.clamp(4096, CHUNK as u64) as usize)];
        let mut offset = 0;
        while let count @ 1.. = reader.read_at(offset, &mut buffer)? {
            writer.append(&buffer[..count])?;
            offset += count as u64;
            // The file may have grown. Those in /proc claim to be empty.
            if size.is_some_and(|size| size != 0 && offset > size) && offset > reader.size()? {
                return Err(Error::data_loss(format!(
                    "cannot copy '{}': it gives more bytes than its size",
                    shown(from)
                )));
            }
            self.advance(count as u64);
        }
        if let Some(size) = size.filter(|size| offset < *size) {
            return Err(Error::data_loss(format!(
                "cannot copy '{}': it ended after {offset} of its {size} bytes",
                shown(from)
            )));
        }
        writer.close()
    }

    fn advance(&mut self, bytes: u64) {
        self.done = self.done.saturating_add(bytes);
        (self.progress)(self.done, self.total.max(self.done));
    }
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

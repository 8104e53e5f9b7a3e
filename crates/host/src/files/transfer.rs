//! Copying and moving, within a scheme or across two, so that no failure loses data.

use super::tree::{check_depth, delete_emptied, has_directories};
use super::uri::parent;
use super::{FileLayer, local, tolerate};
use crate::fs::{FileKind, Filesystem, FsPath, FsPathBuf, Metadata, WriteMode};
use crate::{Code, Error, Result};

const CHUNK: usize = 1 << 20;

/// Copies and moves files and trees, from [`Host::transfer`](crate::Host::transfer).
///
/// A target is the new name itself, never a directory to put the source in. A link is copied as what it leads to.
#[must_use]
pub struct Transfer<'a> {
    layer: FileLayer,
    progress: Box<dyn FnMut(u64, u64) + 'a>,
    done: u64,
    total: u64,
}

/// One thing to copy.
struct Step {
    from: FsPathBuf,
    to: FsPathBuf,
    /// Of what `from` leads to.
    metadata: Metadata,
    role: Role,
}

/// What a move does with a source once it has been copied.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Own,
    /// The link is deleted.
    Link,
    /// It was reached through a link, and stays.
    BehindLink,
}

impl<'a> Transfer<'a> {
    pub(crate) fn new(layer: FileLayer) -> Transfer<'a> {
        Transfer { layer, progress: Box::new(|_, _| {}), done: 0, total: 0 }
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
                "cannot copy '{from}': it is a directory; copy it recursively"
            )));
        }
        self.run(&[Step { from: from.into(), to: to.into(), metadata, role: Role::Own }])
    }

    /// Copies a file, or a directory with all that it holds. If `to` is a directory already, the two are merged.
    pub fn copy_tree(self, from: impl AsRef<FsPath>, to: impl AsRef<FsPath>) -> Result<()> {
        let (from, to) = (from.as_ref(), to.as_ref());
        if self.layer.same_file(from, to)? {
            return self.layer.stat(from).map(drop);
        }
        let steps = self.plan(from, to, self.layer.stat(from)?)?;
        self.run(&steps)
    }

    /// Moves a file onto a file or a free name, or a directory onto an empty directory or a free name.
    ///
    /// Where the filesystem cannot do that itself, everything is copied first. Only then are the sources deleted, and
    /// only if none has changed meanwhile.
    pub fn rename(self, from: impl AsRef<FsPath>, to: impl AsRef<FsPath>) -> Result<()> {
        let (from, to, layer) = (from.as_ref(), to.as_ref(), self.layer.clone());
        let (source, target) = (layer.place("move", from)?, layer.place("move to", to)?);
        let refuse = |cause: &str| Error::failed_precondition(format!("cannot move '{from}' to '{to}': {cause}"));
        if layer.same_file(from, to)? {
            return layer.stat(from).map(drop);
        }
        if self.is_inside(to, from) {
            layer.stat(from)?;
            return Err(refuse("the target is inside the source"));
        }
        let own = |filesystem: &dyn Filesystem, path: &FsPath| {
            filesystem.rename(path, target.path).map_err(|error| error.context(format_args!("to '{to}'")))
        };
        if source.shares_scheme(&target) && source.offer(own)?.is_some() {
            return Ok(());
        }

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
        let steps = self.plan(from, to, metadata)?;
        self.run(&steps)?;
        for step in steps.iter().filter(|step| !step.metadata.is_dir()) {
            // This also catches a target that lies in the source by way of another scheme, such as an archive.
            if layer.stat(&step.from)? != step.metadata {
                let message = format!(
                    "cannot move '{from}' to '{to}': '{}' changed while it was copied, so nothing was deleted",
                    step.from
                );
                return Err(Error::new(Code::ABORTED, message));
            }
        }
        delete_sources(&layer, &steps)
    }

    /// Lists everything before anything is written, so that a copy can never feed on its own results.
    fn plan(&self, from: &FsPath, to: &FsPath, metadata: Metadata) -> Result<Vec<Step>> {
        let into_itself =
            || Error::failed_precondition(format!("cannot copy '{from}' to '{to}': it would be copied into itself"));
        if metadata.is_dir() && self.is_inside(to, from) {
            return Err(into_itself());
        }
        let mut steps = Vec::new();
        let mut pending = vec![(Step { from: from.into(), to: to.into(), metadata, role: Role::Own }, 0)];
        while let Some((step, depth)) = pending.pop() {
            if step.metadata.is_dir() {
                check_depth(depth, from)?;
                if self.layer.same_file(from, &step.to)? {
                    return Err(into_itself());
                }
                for entry in self.layer.list(&step.from)? {
                    let entry = entry?;
                    pending.push((self.plan_child(&step, &entry.name, entry.metadata.kind)?, depth + 1));
                }
            }
            steps.push(step);
        }
        Ok(steps)
    }

    fn plan_child(&self, directory: &Step, name: &FsPath, kind: FileKind) -> Result<Step> {
        let from = directory.from.join(name);
        let metadata = if kind == FileKind::DIRECTORY { Metadata::directory() } else { self.layer.stat(&from)? };
        let refuse = |cause: &str| Err(Error::failed_precondition(format!("cannot copy '{from}': {cause}")));
        if !metadata.is_dir() && metadata.kind != FileKind::FILE {
            return refuse("it is not a regular file or a directory");
        }
        let leads_up = |above: &FsPath| self.layer.same_file(above, &from).unwrap_or(false);
        if kind == FileKind::LINK
            && metadata.is_dir()
            && (ancestors(&from).any(leads_up) || self.is_inside(&directory.from, &from))
        {
            return refuse("it is a link to a directory above it");
        }
        let role = match directory.role {
            Role::Own if kind == FileKind::LINK => Role::Link,
            Role::Own => Role::Own,
            _ => Role::BehindLink,
        };
        Ok(Step { to: directory.to.join(name), from, metadata, role })
    }

    /// Whether `inner`, which need not exist, lies below `outer`.
    fn is_inside(&self, inner: &FsPath, outer: &FsPath) -> bool {
        // A local path may reach its place through links, so its ancestors by name are not its real ones.
        let place = self.layer.place("access", inner).ok().filter(|place| place.scheme.is_local());
        let real = place.and_then(|place| local::real_path(place.path));
        let normal = |above: &&FsPath| {
            !inner.as_bytes()[above.as_bytes().len()..].split(|b| *b == b'/').any(|name| name == b"..")
        };
        let is_outer = |above: &FsPath| self.layer.same_file(above, outer).unwrap_or(false);
        match &real {
            Some(real) => ancestors(real).any(is_outer),
            None => ancestors(inner).filter(normal).any(is_outer),
        }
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
                    step.from, step.to
                )));
            }
        }
        Ok(())
    }

    fn copy_file(&mut self, Step { from, to, metadata, .. }: &Step) -> Result<()> {
        let layer = self.layer.clone();
        let (source, target) = (layer.place("copy", from)?, layer.place("copy to", to)?);
        let own = |filesystem: &dyn Filesystem, path: &FsPath| {
            filesystem.copy(path, target.path).map_err(|error| error.context(format_args!("to '{to}'")))
        };
        self.advance(0);
        if layer.same_file(from, to)? || (source.shares_scheme(&target) && source.offer(own)?.is_some()) {
            self.advance(metadata.size.unwrap_or(0));
            return Ok(());
        }
        let reader = layer.open_reader(from)?;
        let size = tolerate(reader.size(), &[Code::UNIMPLEMENTED])?;
        let mut writer = layer.open_writer(to, WriteMode::REPLACE)?;
        let mut buffer = vec![0; size.map_or(CHUNK, |size| size.clamp(4096, CHUNK as u64) as usize)];
        let mut offset = 0;
        while let count @ 1.. = reader.read_at(offset, &mut buffer)? {
            writer.append(&buffer[..count])?;
            offset += count as u64;
            self.advance(count as u64);
        }
        if let Some(size) = size.filter(|size| offset < *size) {
            return Err(Error::data_loss(format!("cannot copy '{from}': it ended after {offset} of its {size} bytes")));
        }
        writer.close()
    }

    fn advance(&mut self, bytes: u64) {
        self.done = self.done.saturating_add(bytes);
        (self.progress)(self.done, self.total.max(self.done));
    }
}

fn ancestors(uri: &FsPath) -> impl Iterator<Item = &FsPath> {
    std::iter::successors(parent(uri), |uri| parent(uri))
}

/// Deletes what was copied and nothing else, so a file that has appeared since stays, and keeps its directory.
fn delete_sources(layer: &FileLayer, steps: &[Step]) -> Result<()> {
    // The root may be a link to a directory, which no `stat` shows. Then deleting it as a file works, and is all.
    let root = &steps[0];
    if root.metadata.is_dir() {
        let name = root.from.as_bytes();
        let name = FsPath::new(&name[..name.iter().rposition(|byte| *byte != b'/').map_or(0, |last| last + 1)]);
        if layer.delete_file(name).is_ok() {
            return Ok(());
        }
    }
    steps.iter().rev().try_for_each(|step| match step.role {
        Role::Own if step.metadata.is_dir() => delete_emptied(layer, &step.from),
        Role::Own | Role::Link => layer.delete_file(&step.from),
        Role::BehindLink => Ok(()),
    })
}

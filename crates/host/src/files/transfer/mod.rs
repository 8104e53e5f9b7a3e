//! Copying and moving, within a scheme or across two, so that no failure loses data.

mod batch;
mod copying;
mod identity;
mod moving;
mod plan;
mod privacy;
mod spare;

pub use self::batch::{TransferJob, TransferKind};
use self::plan::{Step, plan, plan_entry};
use super::{FileLayer, tree};
use crate::fs::{Filesystem, FsPath, FsPathBuf};
use crate::{Error, Result};

/// Copies and moves files and trees, from [`Host::transfer`](crate::Host::transfer).
///
/// A target is the new name itself, never a directory to put the source in. A link is copied as what it leads to.
#[must_use]
pub struct Transfer<'a> {
    layer: FileLayer,
    progress: Box<dyn FnMut(u64, u64) -> Result<()> + 'a>,
    /// Not when a directory moves: its target starts empty, so a file there is one of its own under another name.
    may_replace: bool,
    /// Whether the owner of a copy can write it, even if its source is read-only.
    stays_writable: bool,
    /// The file in which the target is stored, if the transfer makes it.
    new_archive: Option<FsPathBuf>,
    done: u64,
    total: u64,
}

impl<'a> Transfer<'a> {
    pub(crate) fn new(layer: FileLayer) -> Transfer<'a> {
        let progress = Box::new(|_, _| Ok(()));
        Transfer { layer, progress, may_replace: true, stays_writable: false, new_archive: None, done: 0, total: 0 }
    }

    /// Calls `progress` now and then with the bytes copied so far, and the bytes in all.
    pub fn with_progress(self, mut progress: impl FnMut(u64, u64) + 'a) -> Transfer<'a> {
        self.try_with_progress(move |done, total| {
            progress(done, total);
            Ok(())
        })
    }

    /// Like [`with_progress`](Self::with_progress), but an error ends the transfer, as any other failure does.
    pub fn try_with_progress(self, progress: impl FnMut(u64, u64) -> Result<()> + 'a) -> Transfer<'a> {
        Transfer { progress: Box::new(progress), ..self }
    }

    /// Copies one file, replacing `to`.
    pub fn copy(mut self, from: impl AsRef<FsPath>, to: impl AsRef<FsPath>) -> Result<()> {
        self.perform(TransferKind::Copy, from.as_ref(), to.as_ref())
    }

    /// Copies a file, or a directory with all that it holds. If `to` is a directory already, the two are merged.
    pub fn copy_tree(mut self, from: impl AsRef<FsPath>, to: impl AsRef<FsPath>) -> Result<()> {
        self.perform(TransferKind::CopyTree, from.as_ref(), to.as_ref())
    }

    /// Moves a file onto a file or a free name, or a directory onto an empty directory or a free name.
    ///
    /// Where the filesystem cannot do that itself, everything is copied first. Only then are the sources deleted, and
    /// only if every copy is whole and no source has changed meanwhile.
    pub fn rename(mut self, from: impl AsRef<FsPath>, to: impl AsRef<FsPath>) -> Result<()> {
        self.perform(TransferKind::Move, from.as_ref(), to.as_ref())
    }

    /// The name that a copy of `uri` takes inside a directory. A root, such as a bucket or `sqlar://a.db!/`, has none,
    /// and neither has a path that ends in `.` or `..`: they stand for their contents.
    pub fn own_name<'u>(&self, uri: &'u FsPath) -> Option<&'u FsPath> {
        let is_nameless = |name: &FsPath| matches!(name.as_bytes(), b"." | b"..") || tree::is_root(&self.layer, uri);
        uri.file_name().filter(|name| !is_nameless(name))
    }

    fn perform(&mut self, kind: TransferKind, from: &FsPath, to: &FsPath) -> Result<()> {
        if self.new_archive.is_none() {
            self.new_archive = privacy::missing_archive(&self.layer, to);
        }
        (self.may_replace, self.stays_writable) = (true, kind == TransferKind::CopyEntry);
        (self.done, self.total) = (0, 0);
        match kind {
            TransferKind::Move => self.relocate(from, to),
            _ => self.copy_all(&self.steps(kind, from, to)?),
        }
    }

    /// The steps of a copy.
    fn steps(&self, kind: TransferKind, from: &FsPath, to: &FsPath) -> Result<Vec<Step>> {
        let metadata = self.layer.stat(from)?;
        match kind {
            _ if !metadata.is_dir() => plan(&self.layer, from, to, metadata),
            TransferKind::Copy => {
                Err(Error::failed_precondition(format!("cannot copy '{from}': it is a directory; copy it recursively")))
            }
            TransferKind::CopyTree if !self.layer.same_file(from, to)? => plan(&self.layer, from, to, metadata),
            _ => plan_entry(&self.layer, from, to, metadata),
        }
    }

    fn advance(&mut self, bytes: u64) -> Result<()> {
        self.done = self.done.saturating_add(bytes);
        (self.progress)(self.done, self.total.max(self.done))
    }
}

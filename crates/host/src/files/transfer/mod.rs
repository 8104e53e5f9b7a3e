//! Copying and moving, within a scheme or across two, so that no failure loses data.

mod batch;
mod claims;
mod copying;
mod identity;
mod moving;
mod plan;
mod privacy;
mod schedule;
mod spare;
mod witness;

use std::sync::Arc;

pub use self::batch::{TransferJob, TransferKind};
use self::plan::{Sizes, Step, plan, plan_entry};
use super::memo::Memo;
use super::{FileLayer, tree};
use crate::fs::{Filesystem, FsPath, FsPathBuf};
use crate::{Error, Result};

/// Copies and moves files and trees, from [`Host::transfer`](crate::Host::transfer).
///
/// A target is the new name itself, never a directory to put the source in. A link is copied as what it leads to.
#[must_use]
pub struct Transfer<'a> {
    /// It has no memo.
    layer: FileLayer,
    /// What is known already, for planning.
    memo: Option<Arc<Memo>>,
    progress: Box<dyn FnMut(u64, u64) -> Result<()> + 'a>,
    terms: Terms,
    makes_parents: bool,
    /// Otherwise a file that its filesystem does not copy by itself `is_put_off`.
    may_stream: bool,
    is_put_off: bool,
    done: u64,
    total: u64,
}

/// How the files of one transfer are written.
#[derive(Clone, Default)]
struct Terms {
    /// When a directory moves: its target starts empty, so a file there is one of its own under another name.
    must_be_new: bool,
    /// Whether the owner of a copy can write it, even if its source is read-only.
    stays_writable: bool,
    /// Whether the one target is known to be no directory, and to have no file above it.
    is_checked: bool,
    /// The file in which the target is stored, if the transfer makes it.
    new_archive: Option<FsPathBuf>,
}

impl<'a> Transfer<'a> {
    pub(crate) fn new(layer: FileLayer) -> Transfer<'a> {
        Transfer {
            layer: layer.forgetful(),
            memo: layer.memo,
            progress: Box::new(|_, _| Ok(())),
            terms: Terms::default(),
            makes_parents: false,
            may_stream: true,
            is_put_off: false,
            done: 0,
            total: 0,
        }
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
        let is_nameless =
            |name: &FsPath| matches!(name.as_bytes(), b"." | b"..") || tree::is_root(&self.planner(), uri);
        uri.file_name().filter(|name| !is_nameless(name))
    }

    /// The files with what is known already, or else with a new memo.
    fn planner(&self) -> FileLayer {
        self.layer.with_memo(Some(self.memo.clone().unwrap_or_default()))
    }

    fn perform(&mut self, kind: TransferKind, from: &FsPath, to: &FsPath) -> Result<()> {
        if self.terms.new_archive.is_none() {
            self.terms.new_archive = privacy::missing_archive(&self.layer, to);
        }
        self.terms.stays_writable = kind == TransferKind::CopyEntry;
        match kind {
            TransferKind::Move => self.relocate(from, to),
            _ => self.copy_all(&steps(&self.planner(), kind, from, to)?),
        }
    }

    fn advance(&mut self, bytes: u64) -> Result<()> {
        self.done = self.done.saturating_add(bytes);
        (self.progress)(self.done, self.total.max(self.done))
    }
}

/// The steps of a copy.
fn steps(layer: &FileLayer, kind: TransferKind, from: &FsPath, to: &FsPath) -> Result<Vec<Step>> {
    let metadata = layer.stat(from)?;
    match kind {
        _ if !metadata.is_dir() => plan(layer, from, to, metadata, Sizes::Listed),
        TransferKind::Copy => {
            Err(Error::failed_precondition(format!("cannot copy '{from}': it is a directory; copy it recursively")))
        }
        TransferKind::CopyTree if !layer.same_file(from, to)? => plan(layer, from, to, metadata, Sizes::Listed),
        _ => plan_entry(layer, from, to, metadata),
    }
}

//! Several copies or moves at once, none of which may overwrite the source or the result of another.

use std::sync::Arc;

use super::claims::Claims;
use super::plan::{Role, Sizes, Step, plan};
use super::{Transfer, moving, privacy, steps};
use crate::files::memo::Memo;
use crate::files::targets::clashes;
use crate::files::tree::has_directories;
use crate::files::{FileLayer, local, pool};
use crate::fs::{FileKind, Filesystem, FsPath, FsPathBuf, Metadata};
use crate::{Error, Result};

/// What is done with one source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TransferKind {
    /// As [`Transfer::copy`].
    Copy,
    /// As [`Transfer::copy_tree`].
    CopyTree,
    /// Copies a file, or a directory without its contents, for a caller that has listed the tree itself. The owner can
    /// always write the copy.
    CopyEntry,
    /// As [`Transfer::rename`].
    Move,
}

/// A copy or a move that [`Transfer::prepare`] has admitted.
#[derive(Clone, Debug)]
pub struct TransferJob {
    pub(super) kind: TransferKind,
    pub(super) from: FsPathBuf,
    pub(super) to: FsPathBuf,
    pub(super) turn: Turn,
    /// Whether the name was free, on a filesystem that may not tell it from the name of another job's result.
    pub(super) is_new: bool,
    is_checked: bool,
    pub(super) new_archive: Option<FsPathBuf>,
    /// What was learnt of the sources, unless a move may change them.
    memo: Option<Arc<Memo>>,
}

/// When a job can run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Turn {
    /// After all that come before it, and before all that follow.
    Alone,
    /// It only makes a directory, so it comes after the directories above it.
    Directory,
    /// Its one file, of this size, has nothing to do with any other job's, so it only comes after the directories.
    File(Option<u64>),
}

impl Transfer<'_> {
    /// Looks at several copies or moves together, and changes nothing. One that would overwrite the source of another,
    /// or the result of an earlier one, is `ALREADY_EXISTS`. A move may take the name that an earlier one frees.
    ///
    /// The jobs have to be [`run`](Self::run) in their order, or by [`run_all`](Self::run_all).
    ///
    /// ```
    /// # use opdock_host::{Host, Result, TransferKind::Move};
    /// # let host = Host::new();
    /// host.files().write("mem://a", "1")?;
    /// host.files().write("mem://b", "2")?;
    /// let prepare = |moves: [_; 2]| host.transfer().prepare(&moves).into_iter().collect::<Result<Vec<_>>>();
    /// assert!(prepare([(Move, "mem://a", "mem://b"), (Move, "mem://b", "mem://c")]).is_err());
    /// for job in prepare([(Move, "mem://b", "mem://c"), (Move, "mem://a", "mem://b")])? {
    ///     host.transfer().run(&job)?;
    /// }
    /// # Result::<()>::Ok(())
    /// ```
    pub fn prepare<P: AsRef<FsPath>>(&self, requests: &[(TransferKind, P, P)]) -> Vec<Result<TransferJob>> {
        let planner = self.planner();
        let has_moves = requests.iter().any(|request| request.0 == TransferKind::Move);
        let job = |(kind, from, to): &(TransferKind, P, P)| TransferJob {
            kind: *kind,
            from: from.into(),
            to: to.into(),
            turn: Turn::Alone,
            is_new: false,
            is_checked: false,
            new_archive: privacy::missing_archive(&planner, to.as_ref()),
            memo: planner.memo.clone().filter(|_| !has_moves),
        };
        let jobs: Vec<_> = requests.iter().map(job).collect();
        let admitted = match &jobs[..] {
            [only] => Ok(vec![admit_alone(&planner, only)]),
            _ => admit_together(&planner, &jobs, has_moves),
        };
        admitted.unwrap_or_else(|error| vec![Err(error); jobs.len()])
    }

    /// Carries out a job.
    pub fn run(mut self, job: &TransferJob) -> Result<()> {
        self.carry_out(job)
    }

    pub(super) fn carry_out(&mut self, job: &TransferJob) -> Result<()> {
        let TransferJob { kind, from, to, .. } = job;
        if job.is_new && self.layer.stat(to).is_ok() {
            return Err(Error::already_exists(format!(
                "'{from}' is left out: '{to}' has been taken, perhaps by a name that its filesystem does not tell apart"
            )));
        }
        self.memo.clone_from(&job.memo);
        self.terms.new_archive.clone_from(&job.new_archive);
        self.terms.is_checked = job.is_checked;
        self.perform(*kind, from, to)
    }
}

fn admit_alone(layer: &FileLayer, job: &TransferJob) -> Result<TransferJob> {
    // A tree is not listed twice.
    if job.kind != TransferKind::CopyTree {
        survey(layer, job)?;
    }
    Ok(TransferJob { is_checked: layer.check_targets(&[&job.to])?[0], ..job.clone() })
}

fn admit_together(layer: &FileLayer, jobs: &[TransferJob], has_moves: bool) -> Result<Vec<Result<TransferJob>>> {
    let width = layer.jobs(jobs.iter().flat_map(|job| [&*job.from, &*job.to]));
    let is_compared = |uri: &&FsPath| layer.memo_for(uri).is_some() && has_directories(layer, uri).unwrap_or(false);
    layer.look_up(jobs.iter().map(|job| &*job.from).chain(jobs.iter().map(|job| &*job.to).filter(is_compared)))?;
    // Only moves and trees have more to ask.
    let asks = has_moves || jobs.iter().any(|job| job.kind == TransferKind::CopyTree);
    let surveys = pool::map(if asks { width } else { 1 }, jobs, |job| Ok(survey(layer, job)))?;
    let steps_of = |index: usize| surveys[index].as_deref().unwrap_or_default();

    let mut claims = Claims::new(layer, jobs);
    let shares_source: Vec<_> = (0..jobs.len()).map(|index| claims.note_sources(index, steps_of(index))).collect();
    let mut clashes =
        clashes(surveys.iter().flatten().flatten().map(|step| (&*step.to, step.metadata.is_dir()))).into_iter();
    let admit = |index: usize| {
        let steps = surveys[index].as_deref().map_err(Error::clone)?;
        let has_clash = clashes.by_ref().take(steps.len()).filter(|is_clash| *is_clash).count() > 0;
        let mut job = claims.admit(index, steps)?;
        if has_clash || (has_moves && shares_source[index]) {
            job.turn = Turn::Alone;
        }
        Ok(job)
    };
    let mut admitted: Vec<_> = (0..jobs.len()).map(admit).collect();

    // What a directory holds that moves as a whole is not known.
    let moves_directory = |index: usize| {
        jobs[index].kind == TransferKind::Move && steps_of(index).iter().any(|step| step.metadata.is_dir())
    };
    if !(0..jobs.len()).any(moves_directory) {
        let files: Vec<_> = admitted.iter_mut().flatten().filter(|job| matches!(job.turn, Turn::File(_))).collect();
        let checked = layer.check_targets(&Vec::from_iter(files.iter().map(|job| &*job.to)))?;
        files.into_iter().zip(checked).for_each(|(job, is_checked)| job.is_checked = is_checked);
    }
    Ok(admitted)
}

/// The steps of a copy, or the one thing that a move moves.
fn survey(layer: &FileLayer, TransferJob { kind, from, to, .. }: &TransferJob) -> Result<Vec<Step>> {
    if *kind != TransferKind::Move {
        return steps(layer, *kind, from, to);
    }
    moving::admit(layer, from, to)?;
    let source = layer.place("move", from)?;
    let is_link = || source.scheme.is_local() && local::is_link(source.path);
    match layer.stat(from).or_else(|error| is_link().then(|| Metadata::new(FileKind::LINK)).ok_or(error))? {
        metadata if metadata.kind == FileKind::FILE => plan(layer, from, to, metadata, Sizes::Asked),
        metadata => Ok(vec![Step { from: from.clone(), to: to.clone(), metadata, role: Role::Own }]),
    }
}

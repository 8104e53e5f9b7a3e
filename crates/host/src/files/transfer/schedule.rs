//! Which transfers run at once: directories from the top down, and then the files, whose sizes limit their number.

use std::collections::HashSet;

use super::batch::{TransferJob, TransferKind, Turn};
use super::{Terms, Transfer};
use crate::Result;
use crate::files::FileLayer;
use crate::files::memo::Answers;
use crate::files::pool::{self, BulkEvent, Pool};
use crate::files::uri::{by_depth, parent};
use crate::fs::{Capabilities, Filesystem, FsPath};

/// A file up to this size takes next to no memory.
const SMALL: u64 = 1 << 20;

/// One file on its way.
pub(super) struct Load {
    size: u64,
    /// Whether its filesystem may copy it by itself, which takes no memory here.
    may_stay_there: bool,
}

impl Load {
    pub(super) fn of_copy(layer: &FileLayer, from: &FsPath, to: &FsPath, size: Option<u64>) -> Load {
        let shares_scheme = || Result::<_>::Ok(layer.place("copy", from)?.shares_scheme(&layer.place("copy to", to)?));
        let size = size.unwrap_or(u64::MAX);
        Load { size, may_stay_there: size > SMALL && shares_scheme().unwrap_or(false) }
    }
}

/// Runs `work` for each load, on a transfer of its own. A large file that its filesystem turns out not to copy by itself
/// is put off until there is memory for it.
pub(super) fn spread(
    layer: &FileLayer,
    jobs: usize,
    loads: &[Load],
    work: impl Fn(usize, &mut Transfer) -> Result<()> + Sync,
    mut watch: impl FnMut(BulkEvent<Result<()>>) -> Result<()>,
) -> Result<()> {
    let mut pending = Vec::from_iter(0..loads.len());
    for is_first_try in [true, false] {
        let (indices, is_trial) =
            (std::mem::take(&mut pending), |index: usize| is_first_try && jobs > 1 && loads[index].may_stay_there);
        let sizes: Vec<_> = indices.iter().map(|&index| if is_trial(index) { 0 } else { loads[index].size }).collect();
        Pool::for_sizes(jobs, &sizes).run(
            |at, report| {
                let mut transfer = Transfer::new(layer.clone()).try_with_progress(report);
                transfer.may_stream = !is_trial(indices[at]);
                let outcome = work(indices[at], &mut transfer);
                (!transfer.is_put_off).then_some(outcome)
            },
            |event| match event.renumbered(|at| indices[at]) {
                BulkEvent::Done { index, outcome: Some(outcome) } => watch(BulkEvent::Done { index, outcome }),
                BulkEvent::Done { index, outcome: None } => {
                    pending.push(index);
                    Ok(())
                }
                BulkEvent::Progress { index, done, total } => watch(BulkEvent::Progress { index, done, total }),
                BulkEvent::Waiting => watch(BulkEvent::Waiting),
            },
        )?;
    }
    Ok(())
}

impl Transfer<'_> {
    /// Makes the missing parents of each target, in [`run_all`](Self::run_all).
    pub fn making_parents(self) -> Self {
        Transfer { makes_parents: true, ..self }
    }

    /// Carries out the jobs of one [`prepare`](Self::prepare), as many at once as suit their filesystems, with the
    /// result that running them in order has. `watch` hears of the progress and the outcome of each.
    pub fn run_all(
        self,
        jobs: &[TransferJob],
        mut watch: impl FnMut(BulkEvent<Result<()>>) -> Result<()>,
    ) -> Result<()> {
        let (layer, makes_parents, parents) = (&self.layer, self.makes_parents, Answers::default());
        // The permissions of a new archive are narrowed by one member after the other.
        let width = match jobs.iter().any(|job| job.new_archive.is_some()) {
            true => 1,
            false => layer.jobs(jobs.iter().flat_map(|job| [&*job.from, &*job.to])),
        };
        let make = |directory: &FsPath| match makes_parents {
            true => parents.get_or(directory, || make_parent(layer, directory)),
            false => Ok(()),
        };
        for wave in waves(jobs, width) {
            if makes_parents && width > 1 {
                let needed: HashSet<_> = wave.iter().filter_map(|index| parent(&jobs[*index].to)).collect();
                pool::map(width, &Vec::from_iter(needed), |directory| Ok(make(directory).is_ok()))?;
            }
            let load = |index: &usize| match &jobs[*index] {
                TransferJob { turn: Turn::File(size), kind, from, to, .. } => {
                    let load = Load::of_copy(layer, from, to, *size);
                    Load { may_stay_there: load.may_stay_there && *kind != TransferKind::Move, ..load }
                }
                _ => Load { size: 0, may_stay_there: false },
            };
            let work = |at: usize, transfer: &mut Transfer| {
                let job = &jobs[wave[at]];
                parent(&job.to).map_or(Ok(()), make)?;
                transfer.carry_out(job)?;
                if job.turn == Turn::Directory {
                    parents.set(&job.to, Ok(()));
                }
                Ok(())
            };
            let loads: Vec<_> = wave.iter().map(load).collect();
            spread(layer, width, &loads, work, |event| watch(event.renumbered(|at| wave[at])))?;
        }
        Ok(())
    }

    /// Runs `work` for each load on a transfer with the same terms, adds up their progress, and stops at an error.
    pub(super) fn spread_own(
        &mut self,
        jobs: usize,
        loads: &[Load],
        work: impl Fn(usize, &mut Transfer) -> Result<()> + Sync,
    ) -> Result<()> {
        let (layer, terms, mut reported) = (self.layer.clone(), self.terms.clone(), vec![0; loads.len()]);
        let work = |index: usize, transfer: &mut Transfer| {
            transfer.terms = Terms { is_checked: false, ..terms.clone() };
            work(index, transfer)
        };
        spread(&layer, jobs, loads, work, |event| match event {
            BulkEvent::Progress { index, done, .. } => {
                self.advance(done.saturating_sub(std::mem::replace(&mut reported[index], done)))
            }
            BulkEvent::Done { outcome, .. } => outcome,
            BulkEvent::Waiting => self.advance(0),
        })
    }
}

fn make_parent(layer: &FileLayer, directory: &FsPath) -> Result<()> {
    match layer.capabilities(directory)?.contains(Capabilities::IMPLICIT_PARENTS) {
        true => Ok(()),
        false => layer.create_dirs(directory),
    }
}

/// The indices of the jobs, in groups that run one after the other.
fn waves(jobs: &[TransferJob], width: usize) -> Vec<Vec<usize>> {
    let indices = Vec::from_iter(0..jobs.len());
    if width == 1 {
        return vec![indices];
    }
    let mut waves = Vec::new();
    for run in indices.chunk_by(|first, second| jobs[*first].turn != Turn::Alone && jobs[*second].turn != Turn::Alone) {
        let (directories, others): (Vec<_>, _) = run.iter().partition(|index| jobs[**index].turn == Turn::Directory);
        let levels = by_depth(directories.into_iter().map(|index: usize| (index, &jobs[index].to)), |(_, to)| to);
        waves.extend(levels.into_iter().map(|level| level.into_iter().map(|(index, _)| index).collect()));
        waves.push(others);
    }
    waves
}

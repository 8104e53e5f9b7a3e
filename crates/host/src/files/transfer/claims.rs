//! Which of several jobs each source and each result belongs to.

use super::batch::{TransferJob, TransferKind, Turn};
use super::identity::{FileMap, Identity};
use super::plan::{Step, containers};
use crate::files::FileLayer;
use crate::files::tree::has_directories;
use crate::files::uri::ancestors;
use crate::fs::{FileKind, Filesystem, FsPath};
use crate::{Error, Result};

pub(super) struct Claims<'a> {
    layer: &'a FileLayer,
    jobs: &'a [TransferJob],
    sources: FileMap,
    results: FileMap,
}

impl<'a> Claims<'a> {
    pub(super) fn new(layer: &'a FileLayer, jobs: &'a [TransferJob]) -> Claims<'a> {
        Claims { layer, jobs, sources: FileMap::default(), results: FileMap::default() }
    }

    /// What a job reads and replaces: its files, or the one thing that it moves. A directory moves only onto an empty
    /// one, so what it holds replaces nothing.
    fn claimed<'s>(&self, index: usize, steps: &'s [Step]) -> impl Iterator<Item = &'s Step> + use<'s> {
        let is_move = self.jobs[index].kind == TransferKind::Move;
        steps.iter().filter(move |step| is_move || !step.metadata.is_dir())
    }

    /// Whether an earlier job has one of these sources too.
    pub(super) fn note_sources(&mut self, index: usize, steps: &[Step]) -> bool {
        let (layer, mut is_shared) = (self.layer, false);
        for step in self.claimed(index, steps) {
            for uri in containers(layer, &step.from).unwrap_or_default().iter().chain([&step.from]) {
                is_shared |= self.sources.insert(Identity::of(layer, uri), index) != index;
            }
        }
        is_shared
    }

    pub(super) fn admit(&mut self, index: usize, steps: &[Step]) -> Result<TransferJob> {
        let (layer, mut job) = (self.layer, self.jobs[index].clone());
        let (mut results, mut is_repeated, mut takes_a_source) = (Vec::new(), false, false);
        for Step { from, to, .. } in self.claimed(index, steps) {
            if layer.same_file(from, to)? {
                continue;
            }
            let target = Identity::of(layer, to);
            let source = self.sources.get(layer, &target).or_else(|| self.source_above(index, to));
            takes_a_source |= source.is_some();
            let source = source.filter(|other| *other != index && !self.frees(*other, index));
            let result = self.results.get(layer, &target);
            is_repeated |= result.is_some();
            let result = result.filter(|other| !layer.same_file(&self.jobs[*other].from, &job.from).unwrap_or(false));
            if let Some(other) = source.or(result) {
                let (own, other) = (&job.from, &self.jobs[other].from);
                let message = format!("'{own}' is left out: it would overwrite '{to}', which is from '{other}'");
                return Err(Error::already_exists(message));
            }
            results.push(target);
        }
        results.into_iter().for_each(|target| _ = self.results.insert(target, index));
        let [Step { metadata, .. }] = steps else { return Ok(job) };
        job.is_new =
            !metadata.is_dir() && !is_repeated && has_directories(layer, &job.to)? && layer.stat(&job.to).is_err();
        job.turn = match metadata.kind {
            FileKind::FILE if !is_repeated && !takes_a_source => Turn::File(metadata.size),
            FileKind::DIRECTORY if job.kind == TransferKind::CopyEntry => Turn::Directory,
            _ => Turn::Alone,
        };
        Ok(job)
    }

    /// A later job that moves a directory in which the file `uri` lies.
    fn source_above(&self, index: usize, uri: &FsPath) -> Option<usize> {
        if self.jobs[index].kind != TransferKind::Move {
            return None;
        }
        ancestors(uri)
            .filter_map(|above| self.sources.get(self.layer, &Identity::of(self.layer, above)))
            .find(|other| *other > index)
            .filter(|_| self.layer.stat(uri).is_ok())
    }

    /// Whether one job moves its source out of the very name that a later one takes.
    fn frees(&self, earlier: usize, later: usize) -> bool {
        let TransferJob { kind, from, to, .. } = &self.jobs[earlier];
        earlier < later
            && *kind == TransferKind::Move
            && *from == self.jobs[later].to
            && !self.layer.same_file(from, to).unwrap_or(true)
    }
}

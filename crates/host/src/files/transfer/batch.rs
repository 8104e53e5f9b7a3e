//! Several copies or moves at once, none of which may overwrite the source or the result of another.

use super::identity::{FileMap, Identity};
use super::plan::{Role, Step, ancestors, containers, plan};
use super::{Transfer, moving, privacy};
use crate::files::local;
use crate::files::tree::has_directories;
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
    kind: TransferKind,
    from: FsPathBuf,
    to: FsPathBuf,
    /// Whether the name was free, on a filesystem that may not tell it from the name of another job's result.
    is_new: bool,
    new_archive: Option<FsPathBuf>,
}

impl Transfer<'_> {
    /// Looks at several copies or moves together, and changes nothing. One that would overwrite the source of another,
    /// or the result of an earlier one, is `ALREADY_EXISTS`. A move may take the name that an earlier one frees.
    ///
    /// The jobs have to be [`run`](Self::run) in their order.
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
        let job = |(kind, from, to): &(TransferKind, P, P)| {
            let new_archive = privacy::missing_archive(&self.layer, to.as_ref());
            TransferJob { kind: *kind, from: from.into(), to: to.into(), is_new: false, new_archive }
        };
        let jobs: Vec<_> = requests.iter().map(job).collect();
        if let [only] = &jobs[..] {
            // A tree is not listed twice.
            let admitted = if only.kind == TransferKind::CopyTree { Ok(Vec::new()) } else { self.survey(only) };
            return vec![admitted.map(|_| only.clone())];
        }
        let surveys: Vec<_> = jobs.iter().map(|job| self.survey(job)).collect();
        let mut claims =
            Claims { transfer: self, jobs: &jobs, sources: FileMap::default(), results: FileMap::default() };
        for (index, steps) in surveys.iter().enumerate() {
            steps.iter().flatten().for_each(|step| claims.note_source(index, step));
        }
        surveys.into_iter().enumerate().map(|(index, steps)| claims.admit(index, &steps?)).collect()
    }

    /// Carries out a job.
    pub fn run(mut self, TransferJob { kind, from, to, is_new, new_archive }: &TransferJob) -> Result<()> {
        if *is_new && self.layer.stat(to).is_ok() {
            return Err(Error::already_exists(format!(
                "'{from}' is left out: '{to}' has been taken, perhaps by a name that its filesystem does not tell apart"
            )));
        }
        self.new_archive.clone_from(new_archive);
        self.perform(*kind, from, to)
    }

    /// What a job reads and replaces: its files, or the one thing that it moves. A directory moves only onto an empty
    /// one, so what it holds replaces nothing.
    fn survey(&self, TransferJob { kind, from, to, .. }: &TransferJob) -> Result<Vec<Step>> {
        if *kind != TransferKind::Move {
            let mut steps = self.steps(*kind, from, to)?;
            steps.retain(|step| !step.metadata.is_dir());
            return Ok(steps);
        }
        moving::admit(&self.layer, from, to)?;
        let source = self.layer.place("move", from)?;
        let is_link = || source.scheme.is_local() && local::is_link(source.path);
        match self.layer.stat(from).or_else(|error| is_link().then(|| Metadata::new(FileKind::LINK)).ok_or(error))? {
            metadata if metadata.kind == FileKind::FILE => plan(&self.layer, from, to, metadata),
            metadata => Ok(vec![Step { from: from.clone(), to: to.clone(), metadata, role: Role::Own }]),
        }
    }
}

/// Which job each source and each result belongs to.
struct Claims<'a> {
    transfer: &'a Transfer<'a>,
    jobs: &'a [TransferJob],
    sources: FileMap,
    results: FileMap,
}

impl Claims<'_> {
    fn note_source(&mut self, index: usize, step: &Step) {
        let layer = &self.transfer.layer;
        for uri in containers(layer, &step.from).unwrap_or_default().iter().chain([&step.from]) {
            self.sources.insert(Identity::of(layer, uri), index);
        }
    }

    fn admit(&mut self, index: usize, steps: &[Step]) -> Result<TransferJob> {
        let (layer, job) = (&self.transfer.layer, &self.jobs[index]);
        let (mut results, mut is_repeated) = (Vec::new(), false);
        for Step { from, to, .. } in steps {
            if layer.same_file(from, to)? {
                continue;
            }
            let target = Identity::of(layer, to);
            let source = self.sources.get(layer, &target).or_else(|| self.source_above(index, to));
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
        results.into_iter().for_each(|target| self.results.insert(target, index));
        let is_one_file = matches!(steps, [only] if only.to == job.to && !only.metadata.is_dir());
        let is_new = is_one_file && !is_repeated && has_directories(layer, &job.to)? && layer.stat(&job.to).is_err();
        Ok(TransferJob { is_new, ..job.clone() })
    }

    /// A later job that moves a directory in which the file `uri` lies.
    fn source_above(&self, index: usize, uri: &FsPath) -> Option<usize> {
        let layer = &self.transfer.layer;
        if self.jobs[index].kind != TransferKind::Move || layer.stat(uri).is_err() {
            return None;
        }
        ancestors(uri)
            .filter_map(|above| self.sources.get(layer, &Identity::of(layer, above)))
            .find(|other| *other > index)
    }

    /// Whether one job moves its source out of the very name that a later one takes.
    fn frees(&self, earlier: usize, later: usize) -> bool {
        let TransferJob { kind, from, to, .. } = &self.jobs[earlier];
        earlier < later
            && *kind == TransferKind::Move
            && *from == self.jobs[later].to
            && !self.transfer.layer.same_file(from, to).unwrap_or(true)
    }
}

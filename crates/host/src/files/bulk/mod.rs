//! Many operations at once, as many as suit their filesystems.

mod ranges;

use std::num::NonZero;

pub use self::ranges::ByteRange;
use super::pool::{self, BulkEvent, Pool, Report};
use super::targets::clashes;
use super::uri::parent;
use super::{FileLayer, Transfer};
use crate::fs::{Files, Filesystem, FsPath, WriteMode, WriteOptions};
use crate::{Code, Result};

/// Works on many files at once, from [`Host::bulk`](crate::Host::bulk).
///
/// Each method tells its `watch` of every outcome, and goes on until that answers with an error.
///
/// ```
/// # use opdock_host::{BulkEvent, ByteRange, Host, Result};
/// # let host = Host::new();
/// let stop_at_an_error = |event| if let BulkEvent::Done { outcome, .. } = event { outcome } else { Ok(()) };
/// host.bulk().write(&[("mem://a", "one"), ("mem://b", "two")], stop_at_an_error)?;
///
/// let mut tails = vec![Vec::new(); 2];
/// let tail = ByteRange { start: -2, end: None };
/// host.bulk().read(&[("mem://a", tail), ("mem://b", tail)], |event| {
///     if let BulkEvent::Done { index, outcome } = event {
///         tails[index] = outcome?;
///     }
///     Ok(())
/// })?;
/// assert_eq!(tails, [b"ne", b"wo"]);
/// # Result::<()>::Ok(())
/// ```
#[derive(Clone)]
pub struct Bulk {
    layer: FileLayer,
}

/// Tells a write of a large file, so often, whether it has to stop.
const PIECE: usize = 8 << 20;

impl Bulk {
    /// The most operations that ever run at once.
    pub const MAX_JOBS: usize = 256;

    pub(crate) fn new(layer: FileLayer) -> Bulk {
        Bulk { layer }
    }

    /// Runs so many operations at once, in place of what the filesystems say. One that says 1 is still obeyed.
    #[must_use]
    pub fn with_jobs(mut self, jobs: Option<NonZero<usize>>) -> Bulk {
        self.layer.wanted_jobs = jobs;
        self
    }

    /// For planning one command: what a distant filesystem has said through `stat`, `list` and `walk` is not asked
    /// again, by [`files`](Self::files) or by [`Transfer::prepare`], so later changes do not show.
    #[must_use]
    pub fn remembering(&self) -> Bulk {
        Bulk { layer: self.layer.remembering() }
    }

    /// Files whose walks, globs and recursive operations keep to these settings.
    pub fn files(&self) -> Files {
        self.layer.files()
    }

    /// Copies and moves that keep to these settings.
    pub fn transfer<'a>(&self) -> Transfer<'a> {
        Transfer::new(self.layer.clone())
    }

    /// How many operations on these URIs run at once.
    pub fn jobs(&self, uris: &[impl AsRef<FsPath>]) -> usize {
        self.layer.jobs(uris.iter().map(AsRef::as_ref))
    }

    /// Lets a [`remembering`](Self::remembering) one learn what `stat` says of many URIs, in few requests.
    pub fn look_up(&self, uris: &[impl AsRef<FsPath>]) -> Result<()> {
        self.layer.look_up(uris.iter().map(AsRef::as_ref))
    }

    /// Lets a [`remembering`](Self::remembering) one list many directories at once.
    pub fn look_into(&self, directories: &[impl AsRef<FsPath>]) -> Result<()> {
        let uris = directories.iter().map(AsRef::as_ref).filter(|uri| self.layer.memo_for(uri).is_some());
        let uris: Vec<_> = uris.collect();
        pool::map(self.jobs(&uris), &uris, |uri| Ok(self.layer.list(uri).is_ok())).map(drop)
    }

    /// Whether the target of a copy is a directory. A [`remembering`](Self::remembering) one learns in the same round
    /// trip whether a file can be written there.
    pub fn is_directory_target(&self, uri: impl AsRef<FsPath>) -> Result<bool> {
        self.layer.is_directory_target(uri.as_ref())
    }

    /// Does `work`, which changes nothing that another reads, for the index of each URI. `watch` hears of the outcomes
    /// in order, and at most twice as many as run at once exist before it has.
    pub fn for_each<T: Send>(
        &self,
        uris: &[impl AsRef<FsPath>],
        work: impl Fn(usize) -> T + Sync,
        watch: impl FnMut(BulkEvent<T>) -> Result<()>,
    ) -> Result<()> {
        Pool::in_order(self.jobs(uris), uris.len()).run(|index, _| work(index), watch)
    }

    /// Like [`for_each`](Self::for_each), for `work` that deletes or makes what the URI names. If one URI repeats
    /// another or lies below it, they all take turns.
    pub fn change_each<T: Send>(
        &self,
        uris: &[impl AsRef<FsPath>],
        work: impl Fn(usize) -> T + Sync,
        watch: impl FnMut(BulkEvent<T>) -> Result<()>,
    ) -> Result<()> {
        let jobs = self.jobs(uris);
        let takes_turns = jobs == 1 || clashes(uris.iter().map(|uri| (uri.as_ref(), false))).contains(&true);
        Pool::in_order(if takes_turns { 1 } else { jobs }, uris.len()).run(|index, _| work(index), watch)
    }

    /// Replaces each file with its bytes, or creates it and any parents that are missing.
    pub fn write(
        &self,
        files: &[(impl AsRef<FsPath> + Sync, impl AsRef<[u8]> + Sync)],
        mut watch: impl FnMut(BulkEvent<Result<()>>) -> Result<()>,
    ) -> Result<()> {
        let (layer, uri) = (self.layer.forgetful(), |index: usize| files[index].0.as_ref());
        let (jobs, clashes) =
            (self.layer.jobs((0..files.len()).map(uri)), clashes((0..files.len()).map(|index| (uri(index), false))));
        let (in_turn, at_once): (Vec<_>, Vec<_>) = (0..files.len()).partition(|index| clashes[*index]);
        let checked =
            self.layer.remembering().check_targets(&Vec::from_iter(at_once.iter().map(|index| uri(*index))))?;
        for (jobs, indices, checked) in [(jobs, at_once, checked), (1, in_turn, Vec::new())] {
            let sizes: Vec<_> = indices.iter().map(|index| files[*index].1.as_ref().len() as u64).collect();
            Pool::for_sizes(jobs, &sizes).run(
                |at, report| {
                    let (uri, bytes, size) = (uri(indices[at]), files[indices[at]].1.as_ref(), sizes[at]);
                    let options = WriteOptions::new(WriteMode::REPLACE).checked(checked.get(at) == Some(&true));
                    let options = options.with_size(size);
                    match (write(&layer, uri, bytes, &options, report), parent(uri)) {
                        (Err(error), Some(directory)) if error.code() == Code::NOT_FOUND => {
                            layer.create_dirs(directory).and_then(|()| write(&layer, uri, bytes, &options, report))
                        }
                        (outcome, _) => outcome,
                    }
                },
                |event| watch(event.renumbered(|at| indices[at])),
            )?;
        }
        Ok(())
    }
}

fn write(layer: &FileLayer, uri: &FsPath, bytes: &[u8], options: &WriteOptions, report: Report) -> Result<()> {
    let (mut writer, mut done) = (layer.open_writer_with(uri, options)?, 0);
    for piece in bytes.chunks(PIECE) {
        writer.append(piece)?;
        done += piece.len() as u64;
        report(done, bytes.len() as u64)?;
    }
    writer.close()
}

impl FileLayer {
    /// How many operations on these URIs run at once: as many as the user wants, or as suit every filesystem among them.
    /// The built-in ones gain nothing themselves, and go along with the others.
    pub(super) fn jobs<'u>(&self, uris: impl IntoIterator<Item = &'u FsPath>) -> usize {
        let (mut asked, mut answers) = (Vec::new(), Vec::new());
        for place in uris.into_iter().filter_map(|uri| self.place("use", uri).ok()) {
            if !place.scheme.plugin.is_built_in() && !asked.iter().any(|other| place.shares_scheme(other)) {
                // A filesystem that fails here fails again, and is heard, when it is used.
                answers.push(self.concurrency(place.uri).unwrap_or(1) as usize);
                asked.push(place);
            }
        }
        let suitable = answers.iter().min().copied().unwrap_or(1);
        let jobs = self.wanted_jobs.filter(|_| !answers.contains(&1)).map_or(suitable, NonZero::get);
        jobs.clamp(1, Bulk::MAX_JOBS)
    }
}

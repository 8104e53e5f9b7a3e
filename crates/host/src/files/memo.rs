//! What distant filesystems have said while one operation was planned, so that none is asked twice.
//!
//! A filesystem counts as distant if several operations at once suit it. Any other is asked each time.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::uri::{parent, without_end_slashes};
use super::{FileLayer, pool};
use crate::Result;
use crate::fs::{Entry, FileKind, Filesystem, FsPath, FsPathBuf, Listing, Metadata};

/// From this many names in one directory, a listing is cheaper than a question about each.
const WORTH_A_LISTING: usize = 8;

/// Answers by URI.
pub(super) struct Answers<T>(Mutex<HashMap<FsPathBuf, T>>);

impl<T> Default for Answers<T> {
    fn default() -> Answers<T> {
        Answers(Mutex::default())
    }
}

impl<T: Clone> Answers<T> {
    fn lock(&self) -> MutexGuard<'_, HashMap<FsPathBuf, T>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn get(&self, uri: &FsPath) -> Option<T> {
        self.lock().get(uri).cloned()
    }

    pub(super) fn set(&self, uri: &FsPath, answer: T) {
        self.lock().insert(uri.into(), answer);
    }

    pub(super) fn get_or(&self, uri: &FsPath, ask: impl FnOnce() -> T) -> T {
        self.get(uri).unwrap_or_else(|| {
            let answer = ask();
            self.set(uri, answer.clone());
            answer
        })
    }
}

#[derive(Default)]
pub(super) struct Memo {
    /// By the name of the scheme.
    is_distant: Answers<bool>,
    pub(super) stats: Answers<Result<Metadata>>,
    listings: Answers<Result<Arc<[Entry]>>>,
    /// `None` where that could not be found out.
    pub(super) is_file: Answers<Option<bool>>,
    /// Whether a path is no directory and has no file above it.
    pub(super) is_checked: Answers<bool>,
}

impl fmt::Debug for Memo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Memo")
    }
}

impl Memo {
    pub(super) fn list(&self, uri: &FsPath, ask: impl FnOnce() -> Result<Listing>) -> Result<Listing> {
        let collect = || {
            let entries: Arc<[Entry]> = ask()?.collect::<Result<_>>()?;
            self.note(uri, &entries);
            Ok(entries)
        };
        let entries = self.listings.get_or(uri, collect)?;
        Ok(Box::new((0..entries.len()).map(move |index| Ok(entries[index].clone()))))
    }

    /// Keeps a walk as the listing of each directory in it.
    pub(super) fn walk(&self, root: &FsPath, walk: Listing) -> Result<Listing> {
        let entries = walk.collect::<Result<Vec<_>>>()?;
        let mut directories = HashMap::from([(&b""[..], Vec::new())]);
        for entry in &entries {
            let path = entry.name.as_bytes();
            let slash = path.iter().rposition(|byte| *byte == b'/');
            let mut child = entry.clone();
            child.name = path[slash.map_or(0, |slash| slash + 1)..].into();
            directories.entry(&path[..slash.unwrap_or(0)]).or_default().push(child);
            if entry.metadata.is_dir() {
                directories.entry(path).or_default();
            }
        }
        for (path, children) in directories {
            let uri = if path.is_empty() { root.into() } else { root.join(FsPath::new(path)) };
            self.note(&uri, &children);
            self.listings.set(&uri, Ok(children.into()));
        }
        Ok(Box::new(entries.into_iter().map(Ok)))
    }

    /// Takes from a listing what `stat` would say. If a file and a directory share a name, that is the file.
    fn note(&self, directory: &FsPath, entries: &[Entry]) {
        let directories = entries.iter().filter(|entry| entry.metadata.is_dir());
        let files = entries.iter().filter(|entry| entry.metadata.kind == FileKind::FILE);
        let mut stats = self.stats.lock();
        for Entry { name, metadata, .. } in directories.chain(files) {
            match metadata.is_dir() || metadata.size.is_some() {
                true => stats.insert(directory.join(name), Ok(*metadata)),
                false => stats.remove(&directory.join(name)),
            };
        }
    }
}

impl FileLayer {
    /// The same files, with a memo that is empty.
    pub(super) fn remembering(&self) -> FileLayer {
        self.with_memo(Some(Arc::default()))
    }

    /// The same files, as they are at each moment.
    pub(super) fn forgetful(&self) -> FileLayer {
        self.with_memo(None)
    }

    /// The memo, if there is one and `uri` is distant.
    pub(super) fn memo_for(&self, uri: &FsPath) -> Option<&Memo> {
        let memo = self.memo.as_deref()?;
        let place = self.place("access", uri).ok()?;
        let ask = || self.concurrency(uri).is_ok_and(|count| count > 1);
        memo.is_distant.get_or(FsPath::new(&place.scheme.name), ask).then_some(memo)
    }

    /// Learns what `stat` says of many URIs, in few requests and at once. Failures show when they are asked for.
    pub(super) fn look_up<'u>(&self, uris: impl IntoIterator<Item = &'u FsPath>) -> Result<()> {
        let is_unknown = |uri: &&FsPath| self.memo_for(uri).is_some_and(|memo| memo.stats.get(uri).is_none());
        let mut unknown: Vec<_> = uris.into_iter().filter(is_unknown).collect();
        let (jobs, mut crowds) = (self.jobs(unknown.iter().copied()), HashMap::<_, usize>::new());
        unknown.iter().filter_map(|uri| parent(uri)).for_each(|directory| *crowds.entry(directory).or_default() += 1);
        let is_listed = |directory| self.memo_for(directory).is_some_and(|memo| memo.listings.get(directory).is_some());
        crowds.retain(|directory, names| *names >= WORTH_A_LISTING && !is_listed(*directory));
        pool::map(jobs, &Vec::from_iter(crowds), |(directory, names)| {
            if let (Some(memo), Ok((entries, _))) = (self.memo_for(directory), self.sample(directory, *names)) {
                memo.note(directory, &entries);
            }
            Ok(())
        })?;
        unknown.retain(is_unknown);
        pool::map(jobs, &unknown, |uri| Ok(self.stat(uri).is_ok())).map(drop)
    }

    /// Learns all that lies below a distant directory, at once.
    pub(super) fn look_below(&self, root: &FsPath) -> Result<()> {
        if self.memo_for(root).is_none_or(|memo| memo.listings.get(root).is_some()) {
            return Ok(());
        }
        let uris = self.walk(root)?.map(|entry| Ok(root.join(&entry?.name))).collect::<Result<Vec<_>>>()?;
        self.look_up(uris.iter().map(|uri| &**uri))
    }

    /// As much of a listing as is worth it to learn of so many names, and whether that is all of it.
    pub(super) fn sample(&self, directory: &FsPath, names: usize) -> Result<(Vec<Entry>, bool)> {
        let limit = 1000 + 16 * names;
        let listing = self.forgetful().list(&without_end_slashes(directory).join(""))?;
        let entries = listing.take(limit).collect::<Result<Vec<_>>>()?;
        let is_whole = entries.len() < limit;
        Ok((entries, is_whole))
    }
}

//! What is known of many files before they are written: which cannot be written at once, and which names are free.
//!
//! A store without directories looks before each write whether the name is a directory's or lies below a file. For many
//! files the host finds that out once for each directory. It refuses nothing: what it cannot clear, the store looks at.

use std::collections::{HashMap, HashSet};

use unicode_normalization::UnicodeNormalization;

use super::tree::has_directories;
use super::uri::{Uri, ancestors, by_depth, is_plain_name, parent};
use super::{FileLayer, pool, tolerate};
use crate::fs::{Filesystem, FsPath, FsPathBuf};
use crate::{Code, Result};

/// The answers that show nothing in the way. A store that may not look could not find more itself.
const NOTHING_SEEN: &[Code] = &[Code::NOT_FOUND, Code::FAILED_PRECONDITION, Code::PERMISSION_DENIED];

/// The same for all spellings that some filesystem takes for one name.
fn folded(uri: &FsPath) -> FsPathBuf {
    let text = String::from_utf8_lossy(uri.as_bytes());
    let text: String = match text.is_ascii() {
        true => text.to_ascii_lowercase(),
        false => text.nfd().flat_map(char::to_uppercase).flat_map(char::to_lowercase).collect(),
    };
    let names = text.split('/').map(|name| name.trim_end_matches(['.', ' '])).filter(|name| !name.is_empty());
    names.collect::<Vec<_>>().join("/").into()
}

/// For each path, with whether it is a directory's, whether it matters when its turn comes: it may be the same file as
/// an earlier one, or one of the two is a file and the other needs it to be a directory.
pub(super) fn clashes<'u>(paths: impl IntoIterator<Item = (&'u FsPath, bool)>) -> Vec<bool> {
    let paths: Vec<_> = paths.into_iter().map(|(uri, is_dir)| (folded(uri), is_dir)).collect();
    let (mut files, mut directories, mut seen) = (HashSet::new(), HashSet::new(), HashSet::new());
    for (path, is_dir) in &paths {
        if *is_dir { &mut directories } else { &mut files }.insert(&**path);
        directories.extend(ancestors(path));
    }
    let is_both = |path: &FsPath| files.contains(path) && directories.contains(path);
    let clash = paths
        .iter()
        .map(|(path, is_dir)| (!is_dir && !seen.insert(path)) || is_both(path) || ancestors(path).any(is_both));
    clash.collect()
}

/// Whether a URI is spelt as a listing would spell it.
fn is_plain(uri: &FsPath) -> bool {
    Uri::parse(uri).is_ok_and(|uri| uri.path.as_bytes().split(|byte| *byte == b'/').all(is_plain_name))
}

/// What a directory holds, as far as that matters to new files in it.
enum Contents {
    /// It may be a file, or lie below one.
    Blocked,
    /// It has too many entries to list them for this.
    Unknown,
    Listed {
        files: HashSet<FsPathBuf>,
        directories: HashSet<FsPathBuf>,
    },
}

impl Contents {
    fn empty() -> Contents {
        Contents::Listed { files: HashSet::new(), directories: HashSet::new() }
    }
}

impl FileLayer {
    /// Whether `uri` is on a distant store without directories, and there is a memo.
    fn is_worth_checking(&self, uri: &FsPath) -> bool {
        self.memo_for(uri).is_some() && has_directories(self, uri).is_ok_and(|has| !has)
    }

    /// It takes one request, where a `stat` of what is no file takes two.
    fn is_file(&self, uri: &FsPath) -> Option<bool> {
        let ask = || tolerate(self.files().open_reader_for(uri, 0, 0), NOTHING_SEEN).ok().map(|file| file.is_some());
        self.memo_for(uri)?.is_file.get_or(uri, ask)
    }

    /// Whether the target of a copy is a directory. If it is none, the same round trip clears a write to it.
    pub(super) fn is_directory_target(&self, uri: &FsPath) -> Result<bool> {
        let is_directory = |uri: &FsPath| Ok(self.files().stat_if_exists(uri)?.is_some_and(|found| found.is_dir()));
        let Some(memo) = self.memo_for(uri).filter(|_| self.is_worth_checking(uri) && !uri.as_bytes().ends_with(b"/"))
        else {
            return is_directory(uri);
        };
        let (below, files) = (uri.join(""), [uri].into_iter().chain(ancestors(uri)));
        let questions: Vec<_> = [None].into_iter().chain(files.map(Some)).collect();
        let ask =
            |file: &Option<&FsPath>| Ok(file.map_or_else(|| is_directory(&below).ok(), |file| self.is_file(file)));
        match pool::map(self.jobs([uri]), &questions, ask)?[..] {
            [Some(true), Some(false), ..] => Ok(true),
            [Some(false), Some(_), ref above @ ..] => {
                memo.is_checked.set(uri, above.iter().all(|is_file| *is_file == Some(false)));
                Ok(false)
            }
            _ => is_directory(uri),
        }
    }

    /// For each of some files that do not clash, whether it is no directory and has no file above it.
    pub(super) fn check_targets(&self, targets: &[&FsPath]) -> Result<Vec<bool>> {
        if targets.len() < 2 || !self.is_worth_checking(targets[0]) {
            return Ok(targets
                .iter()
                .map(|uri| self.memo_for(uri).and_then(|memo| memo.is_checked.get(uri)) == Some(true))
                .collect());
        }
        let mut below = HashMap::<_, usize>::new();
        targets.iter().flat_map(|uri| ancestors(uri)).for_each(|directory| *below.entry(directory).or_default() += 1);
        let jobs = self.jobs(targets.iter().copied());
        let mut contents = HashMap::new();
        // The directories above all targets are asked about together, and only the lowest of them is listed.
        let shared: Vec<_> = ancestors(targets[0]).filter(|directory| below[directory] == targets.len()).collect();
        if let Some(&lowest) = shared.first() {
            let questions: Vec<_> = [None].into_iter().chain(shared.iter().copied().map(Some)).collect();
            let mut answers = pool::map(jobs, &questions, |question| {
                Ok(match question {
                    None => self.contents(lowest, targets.len()),
                    Some(above) if self.is_file(above) == Some(false) => Contents::Unknown,
                    Some(_) => Contents::Blocked,
                })
            })?;
            let blocked = answers.iter().position(|answer| matches!(answer, Contents::Blocked));
            contents.insert(lowest, answers.swap_remove(blocked.unwrap_or(0)));
        }
        let others = below.keys().copied().filter(|directory| !shared.contains(directory));
        for level in by_depth(others, |directory| directory) {
            let found = pool::map(jobs, &level, |&directory| {
                Ok(match parent(directory).and_then(|above| contents.get(above)) {
                    Some(Contents::Blocked) => Contents::Blocked,
                    Some(Contents::Listed { files, .. }) if files.contains(directory) => Contents::Blocked,
                    Some(Contents::Listed { directories, .. }) if !directories.contains(directory) => Contents::empty(),
                    Some(Contents::Listed { .. }) => self.contents(directory, below[directory]),
                    _ if self.is_file(directory) == Some(false) => self.contents(directory, below[directory]),
                    _ => Contents::Blocked,
                })
            })?;
            contents.extend(level.into_iter().zip(found));
        }
        let asks = contents.values().any(|found| matches!(found, Contents::Unknown));
        pool::map(if asks { jobs } else { 1 }, targets, |&uri| {
            Ok(match parent(uri).and_then(|directory| contents.get(directory)).filter(|_| is_plain(uri)) {
                Some(Contents::Listed { directories, .. }) => !directories.contains(uri),
                Some(Contents::Unknown) => self.stat(&uri.join("")).is_err_and(|error| error.code() == Code::NOT_FOUND),
                _ => false,
            })
        })
    }

    fn contents(&self, directory: &FsPath, names: usize) -> Contents {
        if !self.is_worth_checking(directory) {
            return Contents::Blocked;
        }
        match tolerate(self.sample(directory, names), NOTHING_SEEN) {
            Ok(None) => Contents::empty(),
            Ok(Some((entries, true))) => {
                let uris = |is_dir| {
                    let alike = entries.iter().filter(move |entry| entry.metadata.is_dir() == is_dir);
                    alike.map(|entry| directory.join(&entry.name)).collect()
                };
                Contents::Listed { files: uris(false), directories: uris(true) }
            }
            _ => Contents::Unknown,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_clash_if_a_filesystem_may_take_them_for_one_or_a_file_is_in_the_way() {
        let of_files = |names: &[&str]| clashes(names.iter().map(|name| (FsPath::new(name), false)));
        assert_eq!(of_files(&["s://b/x", "s://b/y", "s://b/xy/z"]), [false; 3]);
        assert_eq!(of_files(&["d/\u{c9}", "d/e", "D/e\u{301}", "d/./e."]), [false, false, true, true]);
        assert_eq!(of_files(&["d/a/b", "d/c", "d/a"]), [true, false, true]);
    }
}

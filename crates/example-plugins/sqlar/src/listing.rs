//! Lists a directory a page at a time. No lock is held between pages, so a caller may write while it lists.

use std::collections::HashSet;
use std::path::PathBuf;

use opdock_plugin_api::fs::{Entry, FsPath};
use opdock_plugin_api::{Error, Result};

use crate::archive::{Access, Archive, past};
use crate::location::Location;
use crate::tree::{LastLink, Node};

/// How many steps through the index one transaction takes.
const PAGE: usize = 1024;

pub(crate) struct Children {
    archive: PathBuf,
    scan: Scan,
    page: std::vec::IntoIter<Entry>,
}

struct Scan {
    directory: Node,
    /// The prefixes that are not finished, each with the name to go on from.
    ranges: Vec<(Vec<u8>, Vec<u8>)>,
    /// A name can come up under each prefix, and both on its own and as a parent.
    seen: HashSet<Vec<u8>>,
}

impl Children {
    pub(crate) fn open(location: Location) -> Result<Children> {
        let (directory, archive) =
            (location.visit(Access::Read, LastLink::Follow, |_, node| Ok(node))?, location.archive);
        directory.expect_directory()?;
        let ranges = directory.prefixes.iter().map(|prefix| (prefix.clone(), prefix.clone())).collect();
        Ok(Children { archive, scan: Scan { directory, ranges, seen: HashSet::new() }, page: Vec::new().into_iter() })
    }
}

impl Iterator for Children {
    type Item = Result<Entry>;

    fn next(&mut self) -> Option<Result<Entry>> {
        while self.page.len() == 0 && !self.scan.ranges.is_empty() {
            let next_page = |archive: &Archive| (0..PAGE).filter_map(|_| self.scan.step(archive).transpose()).collect();
            match Archive::transaction(&self.archive, Access::Read, next_page) {
                Ok(page) => self.page = Vec::into_iter(page),
                Err(error) => {
                    self.scan.ranges.clear();
                    return Some(Err(error));
                }
            }
        }
        self.page.next().map(Ok)
    }
}

impl Scan {
    /// Moves past one name, or past a whole subdirectory, and gives its entry if that is new.
    fn step(&mut self, archive: &Archive) -> Result<Option<Entry>> {
        let Some((prefix, start)) = self.ranges.pop() else { return Ok(None) };
        let Some(found) = archive.first_name(&prefix, &start)? else { return Ok(None) };
        let (name, next) = match found[prefix.len()..].iter().position(|byte| *byte == b'/') {
            Some(len) => (&found[prefix.len()..][..len], past(&found[..=prefix.len() + len])),
            None => (&found[prefix.len()..], [&found[..], b"\0"].concat()),
        };
        if name == b".." || next <= start {
            return Err(Error::data_loss(format!("no path leads to the member '{}'", FsPath::new(&found))));
        }
        self.ranges.push((prefix, next));
        if matches!(name, b"" | b".") || !self.seen.insert(name.to_vec()) {
            return Ok(None);
        }
        Ok(Some(Entry::new(name, self.directory.child(archive, name)?.metadata()?)))
    }
}

//! Expands a pattern. It lists only the directories that can match, each once, and none for a literal component.

use super::pattern::Pattern;
use super::tree::check_depth;
use super::{ABSENT, FileLayer, pool, tolerate};
use crate::Result;
use crate::fs::{Entry, FileKind, Filesystem, FsPath, FsPathBuf, Listing, Metadata};

/// A directory, with the positions in the pattern that the names in it may match.
#[derive(Clone)]
struct Visit {
    uri: FsPathBuf,
    positions: Vec<usize>,
    depth: usize,
}

struct Search {
    layer: FileLayer,
    components: Vec<Pattern>,
    only_directories: bool,
}

struct Glob {
    search: Search,
    jobs: usize,
    pending: Vec<Visit>,
    /// The matches of the last visits.
    found: std::vec::IntoIter<Entry>,
}

pub(super) fn expand(layer: FileLayer, prefix: &FsPath, path: &FsPath) -> Result<Listing> {
    let (inner, path) = path.as_bytes().split_at(end_of_inner_uri(path.as_bytes()));
    let names = path.split(|byte| *byte == b'/').filter(|name| !name.is_empty());
    let components = names.map(Pattern::parse).collect::<Result<Vec<_>>>()?;
    let root = FsPathBuf::from([prefix.as_bytes(), inner, if path.starts_with(b"/") { b"/" } else { b"" }].concat());
    if components.is_empty() {
        let found = tolerate(layer.stat(&root), ABSENT)?;
        return Ok(Box::new(found.map(|metadata| Ok(Entry::new(root, metadata))).into_iter()));
    }
    let jobs = layer.jobs([&*root]);
    let (search, found) = (Search { layer, components, only_directories: path.ends_with(b"/") }, Default::default());
    Ok(Box::new(Glob { search, jobs, pending: vec![Visit { uri: root, positions: vec![0], depth: 0 }], found }))
}

/// How much of a pattern stays as it is typed because it belongs to a URI inside the path: the double slash after its
/// scheme, and of a web address all up to the `!` that ends it, since the `?` of its query is no wildcard.
fn end_of_inner_uri(path: &[u8]) -> usize {
    let plain = &path[..path.iter().position(|byte| b"*?[\\".contains(byte)).unwrap_or(path.len())];
    let Some(colon) = plain.windows(3).rposition(|three| three == b"://") else { return 0 };
    let scheme = plain[..colon].to_ascii_lowercase();
    let has_query = (scheme.ends_with(b"http") || scheme.ends_with(b"https")) && path.get(plain.len()) == Some(&b'?');
    match path[colon..].iter().position(|byte| *byte == b'!').map(|mark| colon + mark) {
        Some(mark) if has_query && mark > plain.len() => mark + 1,
        _ => colon + "://".len(),
    }
}

impl Glob {
    fn advance(&mut self) -> Result<Option<Entry>> {
        while self.found.len() == 0 && !self.pending.is_empty() {
            let visits = self.pending.split_off(self.pending.len().saturating_sub(self.jobs));
            let results = pool::map(self.jobs, &visits, |visit| self.search.visit(visit.clone()))?;
            let (found, below): (Vec<_>, Vec<_>) = results.into_iter().unzip();
            self.pending.extend(below.into_iter().flatten());
            self.found = found.into_iter().flatten().collect::<Vec<_>>().into_iter();
        }
        Ok(self.found.next())
    }
}

impl Search {
    /// What matches in a directory, and the visits below it.
    fn visit(&self, visit: Visit) -> Result<(Vec<Entry>, Vec<Visit>)> {
        let ((visit, listing), mut below) = (self.open(visit)?, Vec::new());
        let found =
            listing.filter_map(|entry| entry.and_then(|entry| self.consider(&visit, entry, &mut below)).transpose());
        Ok((found.collect::<Result<_>>()?, below))
    }

    /// The names to consider in a directory. Those that were not listed have an unknown kind, and may not exist.
    fn open(&self, mut visit: Visit) -> Result<(Visit, Listing)> {
        check_depth(visit.depth, &visit.uri)?;
        // A `**` may stand for no directory at all.
        for position in 0..self.components.len() - 1 {
            if matches!(self.components[position], Pattern::AnyDepth) && visit.positions.contains(&position) {
                visit.positions.push(position + 1);
            }
        }
        let literal = |position: &usize| {
            if let Pattern::Literal(name) = &self.components[*position] { Some(name.clone()) } else { None }
        };
        let needs_listing = visit.positions.iter().any(|position| literal(position).is_none());
        let mut guesses: Vec<_> = visit.positions.iter().filter_map(literal).collect();
        guesses.retain(|name| !needs_listing || matches!(&name[..], b"." | b".."));
        guesses.sort_unstable();
        guesses.dedup();
        let guesses = guesses.into_iter().map(|name| Ok(Entry::new(name, Metadata::new(FileKind::UNKNOWN))));
        let uri = if visit.uri.as_bytes().is_empty() { FsPath::new(".") } else { &visit.uri };
        let listed = if needs_listing { tolerate(self.layer.list(uri), ABSENT)? } else { None };
        Ok((visit, Box::new(guesses.chain(listed.into_iter().flatten()))))
    }

    /// Plans a visit to the entry if something below it can match, and gives it if it matches itself.
    fn consider(&self, visit: &Visit, entry: Entry, below: &mut Vec<Visit>) -> Result<Option<Entry>> {
        let (kind, name) = (entry.metadata.kind, entry.name.as_bytes());
        let (mut is_match, mut positions) = (false, Vec::new());
        for &position in &visit.positions {
            let component = &self.components[position];
            let is_guess = kind == FileKind::UNKNOWN;
            if !component.matches(name) || (is_guess && !matches!(component, Pattern::Literal(_))) {
                continue;
            }
            let is_last = position + 1 == self.components.len();
            is_match |= is_last;
            match component {
                // It does not follow links, which could lead in a circle.
                Pattern::AnyDepth => positions.extend((kind == FileKind::DIRECTORY).then_some(position)),
                _ => positions.extend((!is_last && kind != FileKind::FILE).then_some(position + 1)),
            }
        }
        if !positions.is_empty() {
            positions.sort_unstable();
            positions.dedup();
            below.push(Visit { uri: visit.uri.join(&entry.name), positions, depth: visit.depth + 1 });
        }
        if !is_match {
            return Ok(None);
        }
        let uri = visit.uri.join(&entry.name);
        let needs_stat = kind == FileKind::UNKNOWN || (kind == FileKind::LINK && self.only_directories);
        let metadata = if needs_stat { tolerate(self.layer.stat(&uri), ABSENT)? } else { Some(entry.metadata) };
        Ok(metadata
            .filter(|metadata| !self.only_directories || metadata.is_dir())
            .map(|metadata| Entry::new(uri, metadata)))
    }
}

impl Iterator for Glob {
    type Item = Result<Entry>;

    fn next(&mut self) -> Option<Result<Entry>> {
        self.advance().inspect_err(|_| self.pending.clear()).transpose()
    }
}

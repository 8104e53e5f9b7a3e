//! Directories and links, over a flat table of names.
//!
//! Tools store names as they were typed, so `d/f`, `./d/f`, `/d/f` and `d//f` are all one file, and a directory may
//! have no row but those of its contents. A path is therefore followed one component at a time, through the index.

use std::collections::BTreeMap;

use opdock_plugin_api::fs::{FileKind, FsPath, FsPathBuf, Metadata};
use opdock_plugin_api::{Error, Result};

use crate::archive::{Archive, DIRECTORY_PERMISSIONS, FILE_PERMISSIONS, Row};
use crate::content::Content;
use crate::privacy;

/// How many links one path may go through, and how long the target of each may be, as on Linux.
const MAX_LINKS: usize = 40;
const MAX_TARGET: usize = 4096;
/// In how many ways the names in an archive may spell one directory.
const MAX_SPELLINGS: usize = 64;

/// What to do when a path ends at a link.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum LastLink {
    Follow,
    Keep,
}

/// A place in the archive, which may be vacant.
pub(crate) struct Node {
    /// The plain spelling, without links. The root's is empty.
    pub(crate) path: FsPathBuf,
    /// Each way in which the names below this node begin.
    pub(crate) prefixes: Vec<Vec<u8>>,
    /// The node's own rows, oldest first. The last one counts, as it does when the archive is extracted.
    rows: Vec<Row>,
    /// The directories above it that have no row.
    unrecorded_parents: Vec<FsPathBuf>,
}

impl Node {
    pub(crate) fn find(archive: &Archive, path: &FsPath, last_link: LastLink) -> Result<Node> {
        let mut node = Node::gather(archive, FsPathBuf::default(), Vec::new(), vec![Vec::new()])?;
        let mut pending: Vec<FsPathBuf> = path.components().rev().map(Into::into).collect();
        let (mut parents, mut links) = (Vec::new(), 0);
        let outside = |links| match links {
            0 => Error::invalid_argument("'..' leads outside the archive"),
            _ => Error::failed_precondition("a link leads outside the archive"),
        };
        while let Some(name) = pending.pop() {
            if node.kind() == Some(FileKind::FILE) {
                return Err(Error::failed_precondition(format!("'{}' is not a directory", node.path)));
            }
            if name.as_bytes() == b".." {
                node = parents.pop().ok_or_else(|| outside(links))?;
                continue;
            }
            let child = node.child(archive, name.as_bytes())?;
            if child.kind() != Some(FileKind::LINK) || (pending.is_empty() && last_link == LastLink::Keep) {
                parents.push(std::mem::replace(&mut node, child));
                continue;
            }
            links += 1;
            let target = archive.content(child.file()?.id)?.data;
            if links > MAX_LINKS || target.len() > MAX_TARGET {
                return Err(Error::failed_precondition(format!("the link '{}' loops or is too long", child.path)));
            }
            if target.starts_with(b"/") {
                return Err(outside(links));
            }
            pending.extend(FsPath::new(&target).components().rev().map(Into::into));
        }
        let unrecorded = parents.into_iter().filter(|parent| parent.rows.is_empty() && !parent.is_root());
        Ok(Node { unrecorded_parents: unrecorded.map(|parent| parent.path).collect(), ..node })
    }

    pub(crate) fn child(&self, archive: &Archive, name: &[u8]) -> Result<Node> {
        let spell = |end: &[u8]| self.prefixes.iter().map(|prefix| [prefix, name, end].concat()).collect();
        Node::gather(archive, self.path.join(name), spell(b""), spell(b"/"))
    }

    /// Looks up `names`, and finds which of `candidates`, with any `/` and `./` after them, begin a name.
    fn gather(
        archive: &Archive,
        path: FsPathBuf,
        mut names: Vec<Vec<u8>>,
        mut candidates: Vec<Vec<u8>>,
    ) -> Result<Node> {
        let (mut rows, mut prefixes) = (Vec::new(), Vec::new());
        while let Some(prefix) = candidates.pop() {
            if archive.first_name(&prefix, &prefix)?.is_none() {
                continue;
            }
            if prefixes.len() == MAX_SPELLINGS {
                return Err(Error::data_loss(format!("the archive spells '{path}/' in over {MAX_SPELLINGS} ways")));
            }
            let with = |end: &[u8]| [&prefix, end].concat();
            candidates.extend([with(b"/"), with(b"./")]);
            names.extend([with(b""), with(b".")]);
            prefixes.push(prefix);
        }
        for name in names {
            rows.extend(archive.rows(&name)?);
        }
        rows.sort_by_key(|row| row.id);
        Ok(Node { path, prefixes, rows, unrecorded_parents: Vec::new() })
    }

    fn is_root(&self) -> bool {
        self.path.as_bytes().is_empty()
    }

    /// Whether `other` is this node or lies below it.
    pub(crate) fn contains(&self, other: &Node) -> bool {
        let mut others = other.path.components();
        self.path.components().all(|name| others.next() == Some(name))
    }

    /// What is here, if anything.
    pub(crate) fn kind(&self) -> Option<FileKind> {
        self.metadata().ok().map(|metadata| metadata.kind)
    }

    pub(crate) fn metadata(&self) -> Result<Metadata> {
        let own = self.rows.last().map(|row| row.metadata);
        if self.is_root() || !self.prefixes.is_empty() {
            // Whatever has names below it is a directory, so that none of them is out of reach.
            return Ok(Metadata::directory().modified_at(own.and_then(|own| own.modified)));
        }
        own.ok_or_else(|| Error::not_found("the archive has no such file or directory"))
    }

    /// The row of a file or a link.
    pub(crate) fn file(&self) -> Result<Row> {
        let is_dir = self.metadata()?.is_dir();
        self.rows.last().copied().filter(|_| !is_dir).ok_or_else(|| Error::failed_precondition("it is a directory"))
    }

    pub(crate) fn expect_directory(&self) -> Result<()> {
        if self.metadata()?.is_dir() { Ok(()) } else { Err(Error::failed_precondition("it is not a directory")) }
    }

    pub(crate) fn expect_empty_directory(&self, archive: &Archive) -> Result<()> {
        self.expect_directory()?;
        let is_empty = self.subtree(archive)?.len() == self.rows.len();
        if is_empty { Ok(()) } else { Err(Error::failed_precondition("the directory is not empty")) }
    }

    pub(crate) fn make_directory(&self, archive: &Archive) -> Result<()> {
        self.record_parents(archive)?;
        if self.is_root() { Ok(()) } else { archive.insert_directory(&self.path, DIRECTORY_PERMISSIONS) }
    }

    pub(crate) fn permissions(&self, archive: &Archive) -> Result<u32> {
        self.metadata()?;
        if self.is_root() {
            return privacy::of_root(&archive.file);
        }
        Ok(self.own_row().map_or(DIRECTORY_PERMISSIONS, |row| row.permissions & 0o777))
    }

    pub(crate) fn set_permissions(&self, archive: &Archive, bits: u32) -> Result<()> {
        self.metadata()?;
        privacy::narrow(&archive.file, bits)?;
        match self.own_row() {
            _ if self.is_root() => Ok(()),
            Some(row) => archive.set_permissions(row, bits),
            None => archive.insert_directory(&self.path, bits),
        }
    }

    /// The row that counts, unless the names below the node have made a directory of a file.
    fn own_row(&self) -> Option<Row> {
        self.rows.last().copied().filter(|row| self.prefixes.is_empty() || row.metadata.is_dir())
    }

    /// Puts a file in the place of whatever is here. It has the permissions of that, or else those that are given.
    pub(crate) fn store(&self, archive: &Archive, content: &Content, permissions: Option<u32>) -> Result<()> {
        let permissions = match (self.rows.last(), permissions) {
            (Some(replaced), _) => replaced.permissions,
            (None, Some(bits)) => privacy::narrow(&archive.file, bits).map(|()| bits)?,
            (None, None) => FILE_PERMISSIONS,
        };
        self.delete(archive)?;
        archive.insert_file(&self.path, content, permissions)
    }

    /// Removes the node and all below it.
    pub(crate) fn delete(&self, archive: &Archive) -> Result<()> {
        self.subtree(archive)?.into_keys().try_for_each(|id| archive.delete(id))?;
        self.record_parents(archive)
    }

    /// Moves the node and all below it to a vacant place.
    pub(crate) fn move_to(&self, archive: &Archive, target: &FsPath) -> Result<()> {
        for (id, rest) in self.subtree(archive)? {
            // Its writer will not find it at the new name.
            archive.settle_tail(id)?;
            archive.rename(id, &rest.components().fold(target.to_owned(), |path, name| path.join(name)))?;
        }
        self.record_parents(archive)
    }

    /// Gives each parent a row, so that it does not vanish with the last thing in it.
    fn record_parents(&self, archive: &Archive) -> Result<()> {
        for parent in &self.unrecorded_parents {
            if archive.rows(parent.as_bytes())?.is_empty() {
                archive.insert_directory(parent, DIRECTORY_PERMISSIONS)?;
            }
        }
        Ok(())
    }

    /// The ids of the rows at and below this node, each with its name from here on.
    fn subtree(&self, archive: &Archive) -> Result<BTreeMap<i64, FsPathBuf>> {
        if self.is_root() {
            return Err(Error::failed_precondition("the root lasts as long as the archive: delete that file instead"));
        }
        let mut subtree: BTreeMap<_, _> = self.rows.iter().map(|row| (row.id, FsPathBuf::default())).collect();
        for prefix in &self.prefixes {
            let below = archive.names_below(prefix)?.into_iter();
            subtree.extend(below.map(|(id, name)| (id, name.get(prefix.len()..).unwrap_or_default().into())));
        }
        Ok(subtree)
    }
}

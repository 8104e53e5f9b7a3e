//! Creating, walking and deleting trees, for a filesystem that does only one level at a time.

use opdock_plugin_api::ensure;

use super::uri::{parent, without_end_slashes};
use super::{FileLayer, tolerate};
use crate::fs::{Capabilities, Entry, Filesystem, FsPath, FsPathBuf, Listing};
use crate::{Code, Error, Result};

/// How deep a recursive operation goes. A filesystem that claims more is taken to be going in circles.
pub(super) const MAX_DEPTH: usize = 512;

pub(super) fn check_depth(depth: usize, root: &FsPath) -> Result<()> {
    if depth > MAX_DEPTH {
        return Err(Error::resource_exhausted(format!("'{}' has more than {MAX_DEPTH} levels of directories", root)));
    }
    Ok(())
}

pub(super) fn create_dirs(layer: &FileLayer, uri: &FsPath) -> Result<()> {
    let ensure_dir = |uri: &FsPath| match layer.create_dir(uri) {
        Err(error) if error.code() == Code::ALREADY_EXISTS => match tolerate(layer.stat(uri), &[Code::NOT_FOUND])? {
            Some(metadata) if metadata.is_dir() => Ok(()),
            _ => {
                Err(Error::failed_precondition(format!("cannot create the directory '{}': a file has that name", uri)))
            }
        },
        outcome => outcome,
    };
    let (mut missing, mut at) = (Vec::new(), uri);
    while let Err(error) = ensure_dir(at) {
        missing.push(at);
        at = parent(at).filter(|_| error.code() == Code::NOT_FOUND).ok_or(error)?;
    }
    missing.into_iter().rev().try_for_each(ensure_dir)
}

/// Refuses the paths whose deletion is all but certainly a mistake.
pub(super) fn check_deletable(path: &FsPath) -> Result<()> {
    ensure!(path.as_bytes().iter().any(|byte| *byte != b'/'), "it is the root of its filesystem");
    check_named(path)
}

/// Whether this is a root that has a path, such as a bucket or `sqlar://a.db!/`. Only a filesystem knows where its roots
/// are: what lies above one is no path to it.
pub(super) fn is_root(layer: &FileLayer, uri: &FsPath) -> bool {
    let bytes = without_end_slashes(uri).as_bytes();
    let above = FsPath::new(&bytes[..bytes.iter().rposition(|byte| *byte == b'/').map_or(0, |slash| slash + 1)]);
    layer.place("access", uri).is_ok_and(|place| !place.scheme.is_local())
        && layer.stat(uri).is_ok_and(|found| found.is_dir())
        && layer.stat(above).is_err_and(|error| error.code() == Code::INVALID_ARGUMENT)
}

pub(super) fn check_not_root(layer: &FileLayer, uri: &FsPath) -> Result<()> {
    ensure!(!is_root(layer, uri), "it is the root of its filesystem; name what is in it");
    Ok(())
}

/// Refuses a path that reaches a directory without naming it.
pub(super) fn check_named(path: &FsPath) -> Result<()> {
    let last = path.as_bytes().rsplit(|byte| *byte == b'/').find(|name| !name.is_empty());
    ensure!(!matches!(last, Some(b"." | b"..")), "it ends in '.' or '..'; name the directory itself");
    Ok(())
}

pub(super) fn delete_tree(layer: &FileLayer, uri: &FsPath) -> Result<()> {
    // Deleting it as a file comes first, because that removes a link and a `stat` would follow it.
    match layer.delete_file(uri) {
        Err(error) if error.code() == Code::FAILED_PRECONDITION => {
            if !layer.stat(uri)?.is_dir() {
                return Err(error);
            }
            layer.place("delete", uri)?.run(|_, _| check_not_root(layer, uri))?;
            delete_directory(layer, uri, uri, 0)
        }
        outcome => outcome,
    }
}

fn delete_directory(layer: &FileLayer, root: &FsPath, uri: &FsPath, depth: usize) -> Result<()> {
    check_depth(depth, root)?;
    // The listing is finished first, because deleting could make a paged one skip entries.
    for entry in layer.list(uri)?.collect::<Result<Vec<_>>>()? {
        let child = uri.join(&entry.name);
        // A prefix may share its name with a file, which has an entry of its own.
        if entry.metadata.is_dir() && !has_directories(layer, &child)? {
            delete_directory(layer, root, &child, depth + 1)?;
            continue;
        }
        // As above: a listing may call a link to a directory a directory.
        match tolerate(layer.delete_file(&child), &[Code::NOT_FOUND]) {
            Err(error) if error.code() != Code::FAILED_PRECONDITION || !entry.metadata.is_dir() => return Err(error),
            Err(_) => delete_directory(layer, root, &child, depth + 1)?,
            Ok(_) => {}
        }
    }
    delete_emptied(layer, uri)
}

/// Deletes a directory that has been emptied. One that was only implied by its contents has gone with them.
pub(super) fn delete_emptied(layer: &FileLayer, uri: &FsPath) -> Result<()> {
    match tolerate(layer.delete_dir(uri), &[Code::NOT_FOUND]) {
        // What is left is a file that shared the name of the prefix.
        Err(_)
            if !has_directories(layer, uri)?
                && layer.stat(without_end_slashes(uri)).is_ok_and(|found| !found.is_dir()) =>
        {
            Ok(())
        }
        outcome => outcome.map(drop),
    }
}

/// Whether a directory has to be made before something is put in it, or to exist while it is empty.
pub(super) fn has_directories(layer: &FileLayer, uri: &FsPath) -> Result<bool> {
    Ok(layer.capabilities(uri)?.contains(Capabilities::DIRECTORIES))
}

pub(super) fn walk(layer: &FileLayer, root: &FsPath) -> Result<Listing> {
    Ok(Box::new(Walk {
        open: vec![(FsPathBuf::default(), layer.list(root)?)],
        layer: layer.clone(),
        root: root.into(),
        entered: None,
    }))
}

/// Goes depth first, so it holds one listing per level.
struct Walk {
    layer: FileLayer,
    root: FsPathBuf,
    open: Vec<(FsPathBuf, Listing)>,
    /// The directory that was given last, and is listed next.
    entered: Option<FsPathBuf>,
}

impl Walk {
    fn advance(&mut self) -> Result<Option<Entry>> {
        if let Some(directory) = self.entered.take() {
            check_depth(self.open.len(), &self.root)?;
            let listing = tolerate(self.layer.list(&self.root.join(&directory)), &[Code::NOT_FOUND])?;
            self.open.extend(listing.map(|listing| (directory, listing)));
        }
        while let Some((directory, listing)) = self.open.last_mut() {
            if let Some(entry) = listing.next().transpose()? {
                let name = directory.join(&entry.name);
                self.entered = entry.metadata.is_dir().then(|| name.clone());
                return Ok(Some(Entry::new(name, entry.metadata)));
            }
            self.open.pop();
        }
        Ok(None)
    }
}

impl Iterator for Walk {
    type Item = Result<Entry>;

    fn next(&mut self) -> Option<Result<Entry>> {
        self.advance().inspect_err(|_| self.open.clear()).transpose()
    }
}

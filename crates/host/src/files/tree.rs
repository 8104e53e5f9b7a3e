//! Creating and deleting trees, for a filesystem that does only one level at a time.

use opdock_plugin_api::ensure;

use super::uri::{parent, without_end_slashes};
use super::{FileLayer, pool, tolerate};
use crate::fs::{Capabilities, Entry, Filesystem, FsPath, FsPathBuf};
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
            delete_directories(layer, uri, &[uri.into()], 0, layer.jobs([uri]))
        }
        outcome => outcome,
    }
}

/// Deletes directories of one depth with all that they hold, `jobs` of them at a time.
fn delete_directories(layer: &FileLayer, root: &FsPath, uris: &[FsPathBuf], depth: usize, jobs: usize) -> Result<()> {
    for uris in uris.chunks(jobs) {
        check_depth(depth, root)?;
        // A listing is finished first, because deleting could make a paged one skip entries.
        let children = pool::map(jobs, uris, |uri| {
            let child = |entry: Entry| (uri.join(&entry.name), entry.metadata.is_dir());
            layer.list(uri)?.map(|entry| entry.map(child)).collect::<Result<Vec<_>>>()
        })?;
        let children: Vec<_> = children.into_iter().flatten().collect();
        let left =
            pool::map(jobs, &children, |(child, is_dir)| unlink(layer, child, *is_dir).map(|has_gone| !has_gone))?;
        let below: Vec<_> =
            children.into_iter().zip(left).filter_map(|(child, is_left)| is_left.then_some(child.0)).collect();
        delete_directories(layer, root, &below, depth + 1, jobs)?;
        pool::map(jobs, uris, |uri| delete_emptied(layer, uri))?;
    }
    Ok(())
}

/// Deletes an entry of a listing unless it is a real directory, and says whether it has gone.
fn unlink(layer: &FileLayer, uri: &FsPath, is_dir: bool) -> Result<bool> {
    // A prefix may share its name with a file, which has an entry of its own.
    if is_dir && !has_directories(layer, uri)? {
        return Ok(false);
    }
    // A listing may call a link to a directory a directory.
    match tolerate(layer.delete_file(uri), &[Code::NOT_FOUND]) {
        Err(error) if error.code() == Code::FAILED_PRECONDITION && is_dir => Ok(false),
        outcome => outcome.map(|_| true),
    }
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

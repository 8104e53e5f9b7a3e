//! A move between two devices, with the effect of a rename: the source is cloned beside the target, the clone takes the
//! target's name in one step, and only then is the source deleted.

use std::collections::HashMap;
use std::fs::{self, File, FileTimes};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::access;
use super::system::{self, native};
use super::writer::{directory_of, temporary_name};
use crate::files::{clock, uri::without_end_slashes};
use crate::fs::FsPath;
use crate::{Code, Error, Result};

/// The source, or something below it.
struct Item {
    /// Empty for the source itself.
    name: PathBuf,
    /// Of a link itself.
    found: fs::Metadata,
}

/// `progress` gets the bytes copied so far, and the bytes in all.
pub(in crate::files) fn move_across_devices(
    from: &FsPath,
    to: &FsPath,
    progress: impl FnMut(u64, u64) -> Result<()>,
) -> Result<()> {
    let absolute = |path| Ok::<_, Error>(std::path::absolute(native(path)?)?);
    let (source, target) = (absolute(without_end_slashes(from))?, absolute(to)?.components().collect::<PathBuf>());
    let items = survey(&source)?;
    let is_dir = items[0].found.is_dir();
    if !is_dir && [from, to].iter().any(|path| path.as_bytes().ends_with(b"/")) {
        return Err(Error::failed_precondition("it is not a directory"));
    }
    check_target(&target, is_dir)?;
    clock::wait_past(items.iter().filter_map(|item| item.found.modified().ok()));

    // The crate's error names the temporary folder, which means nothing to the user.
    let staging = temporary_name().tempdir_in(directory_of(&target)).map_err(|error| io::Error::from(error.kind()))?;
    let clone = staging.path().join("clone");
    clone_all(&items, &source, &clone, progress)?;
    if !survey(&source)?.iter().map(Item::state).eq(items.iter().map(Item::state)) {
        return Err(Error::new(Code::ABORTED, "it changed while it was copied, so nothing was moved"));
    }
    fs::rename(&clone, &target)?;
    drop(staging);
    // Directories come last, since a read-only one could be neither renamed nor cleared away.
    for item in items.iter().rev().filter(|item| item.found.is_dir()) {
        item.at(&target, |path| {
            File::open(path).and_then(|directory| settle(&directory, &item.below(&source), &item.found))
        })?;
    }
    system::sync_directory(directory_of(&target))?;
    delete_all(&items, &source).map_err(|error| error.context("the target is complete, but the source stays"))
}

impl Item {
    fn below(&self, root: &Path) -> PathBuf {
        root.components().chain(self.name.components()).collect()
    }

    /// Runs `work` on this item's path below `root`, and names the item in an error.
    fn at(&self, root: &Path, work: impl FnOnce(&Path) -> io::Result<()>) -> Result<()> {
        work(&self.below(root)).map_err(|error| in_item(&self.name, error))
    }

    fn state(&self) -> impl PartialEq {
        (&self.name, system::inode(&self.found), self.found.len(), self.found.modified().ok())
    }
}

fn in_item(name: &Path, error: impl Into<Error>) -> Error {
    if name.as_os_str().is_empty() { error.into() } else { error.into().context(format_args!("'{}'", name.display())) }
}

/// Each directory comes before its contents.
fn survey(source: &Path) -> Result<Vec<Item>> {
    let name_of = |path: &Path| path.strip_prefix(source).unwrap_or(path).to_owned();
    let item = |entry: walkdir::Result<walkdir::DirEntry>| {
        let found = entry.and_then(|entry| Ok(Item { name: name_of(entry.path()), found: entry.metadata()? }));
        let item = found.map_err(|error| {
            let name = name_of(error.path().unwrap_or(source));
            in_item(&name, error.into_io_error().unwrap_or_else(|| ErrorKind::Other.into()))
        })?;
        if !(item.found.is_file() || item.found.is_dir() || item.found.is_symlink()) {
            return Err(in_item(
                &item.name,
                Error::failed_precondition("it is no file, directory or link, so it cannot move to another device"),
            ));
        }
        Ok(item)
    };
    WalkDir::new(source).follow_root_links(false).sort_by_file_name().into_iter().map(item).collect()
}

/// Refuses at once what the rename at the end would refuse.
fn check_target(target: &Path, is_dir: bool) -> Result<()> {
    let cause = match target.symlink_metadata().map(|found| found.is_dir()) {
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
        Ok(true) if !is_dir => "the target is a directory",
        Ok(true) if target.read_dir()?.next().is_some() => "the target is not empty",
        Ok(false) if is_dir => "the target is a file",
        _ => return Ok(()),
    };
    Err(Error::failed_precondition(cause))
}

fn clone_all(
    items: &[Item],
    source: &Path,
    clone: &Path,
    mut progress: impl FnMut(u64, u64) -> Result<()>,
) -> Result<()> {
    let total = items.iter().filter(|item| item.found.is_file()).map(|item| item.found.len()).sum();
    let mut done = 0;
    let mut advance = |bytes| {
        done += bytes;
        progress(done, done.max(total))
    };
    // Names that share a file go on sharing one, if the target's filesystem has hard links.
    let mut first_names = HashMap::new();
    for item in items {
        let (from, found) = (item.below(source), &item.found);
        item.at(clone, |to| {
            if found.is_dir() {
                return system::create_private_dir(to);
            } else if found.is_symlink() {
                return system::copy_link(&from, to, found);
            }
            let first = system::inode(found).and_then(|inode| first_names.insert(inode, item));
            if first.is_some_and(|first| fs::hard_link(first.below(clone), to).is_ok()) {
                return Ok(advance(found.len())?);
            }
            let mut file = system::creating(Some(0o600)).create_new(true).open(to)?;
            super::pour(&File::open(&from)?, &mut file, &mut advance)?;
            settle(&file, &from, found)?;
            system::close(file)
        })?;
    }
    Ok(())
}

/// Gives a clone the owner, permissions, attributes and times of its original, as far as its filesystem has them, and makes it
/// durable.
fn settle(clone: &File, path: &Path, original: &fs::Metadata) -> io::Result<()> {
    use ErrorKind::{InvalidInput, PermissionDenied, Unsupported};
    let times = FileTimes::new().set_accessed(original.accessed()?).set_modified(original.modified()?);
    for outcome in [clone.set_times(times), access::take_on_identity(clone, path, original), clone.sync_all()] {
        match outcome {
            Err(error) if matches!(error.kind(), InvalidInput | PermissionDenied | Unsupported) => {}
            outcome => outcome?,
        }
    }
    Ok(())
}

/// Deletes what was cloned and nothing else.
fn delete_all(items: &[Item], source: &Path) -> Result<()> {
    for item in items.iter().filter(|item| item.found.is_dir()) {
        // If this is needed and fails, so does a deletion below.
        let _ = system::unlock_dir(&item.below(source), &item.found);
    }
    let delete =
        |item: &Item, path: &Path| if item.found.is_dir() { fs::remove_dir(path) } else { fs::remove_file(path) };
    items.iter().rev().try_for_each(|item| item.at(source, |path| delete(item, path)))
}

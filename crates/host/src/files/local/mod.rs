//! `file://`, and names without a scheme: the operating system's files.

mod access;
mod across;
#[cfg(unix)]
mod attributes;
mod reader;
mod system;
mod version;
mod writer;

use std::fs;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

pub(super) use self::across::move_across_devices;
use self::reader::LocalReader;
use self::system::{native, same_inode};
use self::writer::LocalWriter;
use crate::fs::{Capabilities, Entry, FileKind, Filesystem, FsPath, FsPathBuf, Listing, Metadata, WriteMode};
use crate::fs::{ReadableFile, WritableFile, WriteOptions};
use crate::{Error, Result};

pub(super) struct Local;

fn kind(file_type: fs::FileType) -> FileKind {
    match file_type {
        file_type if file_type.is_file() => FileKind::FILE,
        file_type if file_type.is_dir() => FileKind::DIRECTORY,
        file_type if file_type.is_symlink() => FileKind::LINK,
        _ => FileKind::SPECIAL,
    }
}

/// The operating system's path for a URI of `file://`, or for a name without a scheme.
#[doc(hidden)]
pub fn local_path(uri: &FsPath) -> Option<&Path> {
    native(super::uri::Uri::parse(uri).ok().filter(|uri| uri.scheme == "file")?.path).ok()
}

/// The absolute path without links, as far as it exists. A link at its end is followed even if it dangles.
pub(super) fn real_path(path: &FsPath) -> Option<FsPathBuf> {
    let path = std::path::absolute(native(path).ok()?).ok()?;
    let path = writer::follow_links(path.clone()).ok().flatten().unwrap_or(path);
    let resolve = |known: &Path| Some(known.canonicalize().ok()?.join(path.strip_prefix(known).ok()?));
    path.ancestors().find_map(resolve).map(|real| real.components().collect::<PathBuf>().into_os_string().into())
}

pub(super) fn is_link(path: &FsPath) -> bool {
    native(path).is_ok_and(Path::is_symlink)
}

/// Copies a regular file inside the kernel, and reports each piece.
pub(super) fn copy(
    from: &FsPath,
    to: &FsPath,
    options: &WriteOptions,
    progress: impl FnMut(u64) -> Result<()>,
) -> Result<()> {
    let from = native(from)?;
    if !fs::metadata(from)?.is_file() {
        return Err(Error::unimplemented("it is not a regular file"));
    }
    let source = fs::File::open(from)?;
    let mut writer = LocalWriter::open(native(to)?, options)?;
    pour(&source, writer.file(), progress)?;
    Box::new(writer).close()
}

fn pour(source: &fs::File, target: &mut fs::File, mut progress: impl FnMut(u64) -> Result<()>) -> Result<()> {
    const PIECE: u64 = 16 << 20;
    while let count @ 1.. = io::copy(&mut source.take(PIECE), target)? {
        progress(count)?;
    }
    Ok(())
}

impl Filesystem for Local {
    fn capabilities(&self, _: &FsPath) -> Result<Capabilities> {
        Ok(Capabilities::DIRECTORIES | Capabilities::ATOMIC_RENAME | Capabilities::ALL_WRITE_MODES)
    }

    fn stat(&self, path: &FsPath) -> Result<Metadata> {
        let found = fs::metadata(native(path)?)?;
        let metadata =
            if found.is_file() { Metadata::file(found.len()) } else { Metadata::new(kind(found.file_type())) };
        Ok(metadata.modified_at(found.modified().ok()))
    }

    fn list(&self, path: &FsPath) -> Result<Listing> {
        Ok(Box::new(fs::read_dir(native(path)?)?.map(|entry| {
            let entry = entry?;
            Ok(Entry::new(entry.file_name(), Metadata::new(entry.file_type().map_or(FileKind::UNKNOWN, kind))))
        })))
    }

    fn open_reader(&self, path: &FsPath) -> Result<Box<dyn ReadableFile>> {
        Ok(Box::new(LocalReader::open(native(path)?)?))
    }

    fn open_writer(&self, path: &FsPath, mode: WriteMode) -> Result<Box<dyn WritableFile>> {
        self.open_writer_with(path, &WriteOptions::new(mode))
    }

    fn open_writer_with(&self, path: &FsPath, options: &WriteOptions) -> Result<Box<dyn WritableFile>> {
        Ok(Box::new(LocalWriter::open(native(path)?, options)?))
    }

    fn permissions(&self, path: &FsPath) -> Result<u32> {
        Ok(access::permissions(native(path)?)?)
    }

    fn set_permissions(&self, path: &FsPath, bits: u32) -> Result<()> {
        Ok(access::set_permissions(native(path)?, bits)?)
    }

    fn create_dir(&self, path: &FsPath) -> Result<()> {
        Ok(fs::create_dir(native(path)?)?)
    }

    fn delete_file(&self, path: &FsPath) -> Result<()> {
        let path = native(path)?;
        // Systems differ in what they answer for a directory.
        fs::remove_file(path).map_err(|error| match path.symlink_metadata() {
            Ok(found) if found.is_dir() => Error::failed_precondition("it is a directory"),
            _ => error.into(),
        })
    }

    fn delete_dir(&self, path: &FsPath) -> Result<()> {
        Ok(fs::remove_dir(native(path)?)?)
    }

    fn rename(&self, from: &FsPath, to: &FsPath) -> Result<()> {
        fs::rename(native(from)?, native(to)?).map_err(|error| match error.kind() {
            ErrorKind::CrossesDevices => Error::unimplemented("the two are on different devices"),
            ErrorKind::AlreadyExists => Error::failed_precondition("the target is not empty"),
            _ => error.into(),
        })
    }

    fn same_file(&self, first: &FsPath, second: &FsPath) -> Result<bool> {
        Ok(same_inode(native(first)?, native(second)?).unwrap_or(false))
    }

    /// The standard library's way is safe even against a directory that is swapped for a link meanwhile.
    fn delete_tree(&self, path: &FsPath) -> Result<()> {
        let path = native(path)?;
        Ok(if path.symlink_metadata()?.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }?)
    }
}

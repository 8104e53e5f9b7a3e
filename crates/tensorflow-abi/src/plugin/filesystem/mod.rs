//! A filesystem of `filesystem_interface.h` as one of opdock's. The host derives walks and globs, so that patterns mean
//! the same on every scheme.

mod files;
mod mount;
mod tables;

use std::ffi::CString;
use std::sync::Arc;

use opdock_host::fs::{Capabilities, Entry, FileKind, Filesystem, FsPath, Listing, Metadata, Options};
use opdock_host::fs::{ReadableFile, WritableFile, WriteMode};
use opdock_host::{Code, Error, Result};
use opdock_plugin_api::boundary::slot;

use self::files::{Reader, Replacement, Writer};
use self::mount::Mount;
pub(super) use self::tables::{InitPlugin, Scheme, schemes};

struct Adapted(Arc<Mount>);

impl Scheme {
    pub(super) fn mount(&'static self, options: &Options) -> Result<impl Filesystem + use<>> {
        Mount::new(self, options).map(Adapted)
    }
}

fn is_a_directory() -> Error {
    Error::failed_precondition("it is a directory")
}

impl Adapted {
    /// The plugin's name for a file that is about to be replaced.
    fn target(&self, path: &FsPath) -> Result<CString> {
        let name = self.0.translate(path)?;
        match self.0.stat(&name) {
            Ok(found) if found.is_dir() => Err(is_a_directory()),
            Err(error) if ![Code::NOT_FOUND, Code::UNIMPLEMENTED].contains(&error.code()) => Err(error),
            _ => Ok(name),
        }
    }
}

impl Filesystem for Adapted {
    fn capabilities(&self, _: &FsPath) -> Result<Capabilities> {
        let ops = &self.0.scheme.ops;
        let modes = [
            ops.new_writable_file.and(Some(Capabilities::REPLACE | Capabilities::TRUNCATE)),
            ops.new_appendable_file.and(Some(Capabilities::APPEND)),
        ];
        Ok(modes.into_iter().flatten().fold(Capabilities::DIRECTORIES, |all, mode| all | mode))
    }

    fn stat(&self, path: &FsPath) -> Result<Metadata> {
        self.0.stat(&self.0.translate(path)?)
    }

    fn list(&self, path: &FsPath) -> Result<Listing> {
        let entries = self.0.children(&self.0.translate(path)?)?.into_iter().filter_map(|mut name| {
            // Object stores end the name of a directory with a slash, and list its own marker as an empty name.
            let kind = name.pop_if(|last| *last == b'/').map_or(FileKind::UNKNOWN, |_| FileKind::DIRECTORY);
            (!matches!(&name[..], b"" | b"." | b"..")).then(|| Ok(Entry::new(name, Metadata::new(kind))))
        });
        Ok(Box::new(entries))
    }

    fn open_reader(&self, path: &FsPath) -> Result<Box<dyn ReadableFile>> {
        // Many plugins open anything, and fail only at the first read.
        let name = self.0.translate(path)?;
        let size = self.0.stat(&name)?.size.ok_or_else(is_a_directory)?;
        Ok(Box::new(Reader::open(self.0.clone(), name, size)?))
    }

    fn open_writer(&self, path: &FsPath, mode: WriteMode) -> Result<Box<dyn WritableFile>> {
        let (mount, ops) = (self.0.clone(), &self.0.scheme.ops);
        Ok(match mode {
            WriteMode::REPLACE => Box::new(Replacement::open(mount, self.target(path)?)?),
            WriteMode::APPEND => Writer::open(mount, ops.new_appendable_file, &self.0.translate(path)?)?,
            _ => Writer::open(mount, ops.new_writable_file, &self.0.translate(path)?)?,
        })
    }

    fn create_dir(&self, path: &FsPath) -> Result<()> {
        self.0.on_path(self.0.scheme.ops.create_dir, "creating a directory", &self.0.translate(path)?)
    }

    fn create_dirs(&self, path: &FsPath) -> Result<()> {
        self.0.on_path(self.0.scheme.ops.recursively_create_dir, "create_dirs", &self.0.translate(path)?)
    }

    fn delete_file(&self, path: &FsPath) -> Result<()> {
        self.0.on_path(self.0.scheme.ops.delete_file, "deleting a file", &self.0.translate(path)?)
    }

    fn delete_dir(&self, path: &FsPath) -> Result<()> {
        self.0.on_path(self.0.scheme.ops.delete_dir, "deleting a directory", &self.0.translate(path)?)
    }

    /// A link to a directory looks like one here, so each name is first deleted as a file, which never follows it.
    fn delete_tree(&self, path: &FsPath) -> Result<()> {
        let mut pending = vec![(path.to_owned(), false)];
        while let Some((path, is_emptied)) = pending.pop() {
            if is_emptied {
                // In an object store, a directory may go with its last file.
                self.delete_dir(&path)
                    .or_else(|error| if error.code() == Code::NOT_FOUND { Ok(()) } else { Err(error) })?;
            } else if let Err(error) = self.delete_file(&path) {
                if !self.stat(&path).is_ok_and(|found| found.is_dir()) {
                    return Err(error);
                } else if self.0.scheme.ops.delete_recursively.is_some() {
                    return self.0.delete_recursively(&self.0.translate(&path)?);
                }
                pending.push((path.clone(), true));
                self.list(&path)?
                    .try_for_each(|entry| entry.map(|entry| pending.push((path.join(entry.name), false))))?;
            }
        }
        Ok(())
    }

    fn copy(&self, from: &FsPath, to: &FsPath) -> Result<()> {
        let (copy, from) = (slot(self.0.scheme.ops.copy_file, "copy")?, self.0.translate(from)?);
        self.0.replace(&self.target(to)?, |to| self.0.on_paths(Some(copy), "copy", &from, to))
    }

    /// TensorFlow renames only files, so the host moves a directory piece by piece.
    fn rename(&self, from: &FsPath, to: &FsPath) -> Result<()> {
        let from = self.0.translate(from)?;
        let rename = self.0.scheme.ops.rename_file.filter(|_| !self.0.stat(&from).is_ok_and(|found| found.is_dir()));
        self.0.on_paths(Some(slot(rename, "rename")?), "rename", &from, &self.target(to)?)
    }

    fn same_file(&self, first: &FsPath, second: &FsPath) -> Result<bool> {
        let key = |path| self.0.translate(path).map(|name| FsPath::new(name.as_bytes()).normalize().map_err(|_| name));
        Ok(key(first)? == key(second)?)
    }
}

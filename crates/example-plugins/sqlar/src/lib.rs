//! `sqlar://`: the files inside an [SQLite archive](https://sqlite.org/sqlar.html), as an example of a filesystem.
//!
//! ```text
//! sqlar:///path/to/archive.db!/inner/name
//! sqlar://relative/archive.db!/inner/name
//! sqlar://~/archive.db!/inner/name
//! ```
//!
//! Writing creates the archive and any parent folders, around it and inside it. Each change is one transaction, and
//! waits up to a minute for other writers. A member is held in memory while it is open, and has at most 999 MB.

mod apart;
mod archive;
mod content;
mod listing;
mod location;
mod privacy;
mod reader;
mod tails;
mod tree;
mod writer;

use opdock_plugin_api::fs::{
    Capabilities, FileKind, Filesystem, FsPath, FsPathBuf, Listing, Metadata, ReadableFile, WritableFile, WriteMode,
    WriteOptions,
};
use opdock_plugin_api::{Error, Plugin, Result, export_plugin};

use crate::archive::{Access, Archive};
use crate::listing::Children;
use crate::location::Location;
use crate::reader::Reader;
use crate::tree::{LastLink, Node};
use crate::writer::Writer;

fn register(plugin: &mut Plugin) -> Result<()> {
    plugin.filesystem("sqlar", |options| options.expect_only(&[]).map(|()| Sqlar))
}

export_plugin!(register);

/// Each call opens its own connection, so threads and forked children share nothing but SQLite's locks.
struct Sqlar;

impl Filesystem for Sqlar {
    fn capabilities(&self, _: &FsPath) -> Result<Capabilities> {
        use Capabilities as Can;
        Ok(Can::DIRECTORIES | Can::IMPLICIT_PARENTS | Can::ATOMIC_RENAME | Can::ALL_WRITE_MODES)
    }

    fn stat(&self, path: &FsPath) -> Result<Metadata> {
        Location::parse(path)?.visit(Access::Read, LastLink::Follow, |_, node| node.metadata())
    }

    fn list(&self, path: &FsPath) -> Result<Listing> {
        Ok(Box::new(Children::open(Location::parse(path)?)?))
    }

    fn open_reader(&self, path: &FsPath) -> Result<Box<dyn ReadableFile>> {
        let read = |archive: &Archive, node: Node| archive.content(node.file()?.id);
        Ok(Box::new(Reader::new(Location::parse(path)?.visit(Access::Read, LastLink::Follow, read)?.unpack()?)))
    }

    fn open_writer(&self, path: &FsPath, mode: WriteMode) -> Result<Box<dyn WritableFile>> {
        self.open_writer_with(path, &WriteOptions::new(mode))
    }

    fn open_writer_with(&self, path: &FsPath, options: &WriteOptions) -> Result<Box<dyn WritableFile>> {
        Ok(Box::new(Writer::open(Location::parse(path)?, options.clone())?))
    }

    fn permissions(&self, path: &FsPath) -> Result<u32> {
        Location::parse(path)?.visit(Access::Read, LastLink::Follow, |archive, node| node.permissions(archive))
    }

    fn set_permissions(&self, path: &FsPath, bits: u32) -> Result<()> {
        Location::parse(path)?
            .visit(Access::Change, LastLink::Follow, |archive, node| node.set_permissions(archive, bits))
    }

    fn create_dir(&self, path: &FsPath) -> Result<()> {
        Location::parse(path)?.visit(Access::Create, LastLink::Keep, |archive, node| {
            if node.kind().is_some() && !archive.is_new() {
                return Err(Error::already_exists("it exists already"));
            }
            node.make_directory(archive)
        })
    }

    fn create_dirs(&self, path: &FsPath) -> Result<()> {
        Location::parse(path)?.visit(Access::Create, LastLink::Follow, |archive, node| match node.kind() {
            Some(_) => node.expect_directory(),
            None => node.make_directory(archive),
        })
    }

    fn delete_file(&self, path: &FsPath) -> Result<()> {
        Location::parse(path)?.visit(Access::Change, LastLink::Keep, |archive, node| {
            node.file()?;
            node.delete(archive)
        })
    }

    fn delete_dir(&self, path: &FsPath) -> Result<()> {
        Location::parse(path)?.visit(Access::Change, LastLink::Keep, |archive, node| {
            node.expect_empty_directory(archive)?;
            node.delete(archive)
        })
    }

    fn delete_tree(&self, path: &FsPath) -> Result<()> {
        Location::parse(path)?.visit(Access::Change, LastLink::Keep, |archive, node| {
            node.metadata()?;
            node.delete(archive)
        })
    }

    fn rename(&self, from: &FsPath, to: &FsPath) -> Result<()> {
        let (from, to) = (Location::parse(from)?, Location::parse(to)?);
        if !from.same_archive(&to) {
            // This answer makes the host copy and then delete.
            return Err(Error::unimplemented("a rename cannot leave its archive"));
        }
        from.visit(Access::Change, LastLink::Keep, |archive, source| {
            let (is_dir, target) = (source.metadata()?.is_dir(), Node::find(archive, &to.member, LastLink::Keep)?);
            if source.path == target.path {
                return Ok(());
            }
            if source.contains(&target) {
                return Err(Error::failed_precondition("the target is inside the source"));
            }
            match target.kind() {
                Some(_) if is_dir => target.expect_empty_directory(archive)?,
                Some(FileKind::DIRECTORY) => return Err(Error::failed_precondition("the target is a directory")),
                _ => {}
            }
            target.delete(archive)?;
            source.move_to(archive, &target.path)
        })
    }

    fn same_file(&self, first: &FsPath, second: &FsPath) -> Result<bool> {
        let (first, second) = (Location::parse(first)?, Location::parse(second)?);
        let compare = |archive: &Archive, node: Node| {
            Ok(node.kind().is_some() && node.path == Node::find(archive, &second.member, LastLink::Follow)?.path)
        };
        Ok(first.same_archive(&second) && first.visit_if_exists(compare)?.unwrap_or(false))
    }

    fn container(&self, path: &FsPath) -> Result<Option<FsPathBuf>> {
        Ok(Some(Location::parse(path)?.archive.into_os_string().into()))
    }
}

//! The filesystem whose paths are whole URIs.

use std::num::NonZero;
use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::ArcSwap;
use opdock_plugin_api::ensure;

use super::memo::Memo;
use super::open_files::{TrackedListing, TrackedReader, TrackedWriter};
use super::place::Place;
use super::uri::{Uri, without_end_slashes};
use super::{ABSENT, Transfer, conditional, glob, in_place, tolerate, tree, walk};
use crate::fs::{
    Capabilities, Entry, Files, Filesystem, FsPath, FsPathBuf, Listing, Metadata, ReadableFile, WritableFile,
    WriteMode, WriteOptions, Writer,
};
use crate::registry::Registry;
use crate::{Error, Result};

#[derive(Clone)]
pub(crate) struct FileLayer {
    registry: RegistryLink,
    /// How many operations at once the user has asked for.
    pub(super) wanted_jobs: Option<NonZero<usize>>,
    pub(super) memo: Option<Arc<Memo>>,
}

#[derive(Clone)]
enum RegistryLink {
    Strong(Arc<ArcSwap<Registry>>),
    /// For plugins, which the registry holds.
    Weak(Weak<ArcSwap<Registry>>),
}

impl FileLayer {
    pub(crate) fn strong(registry: &Arc<ArcSwap<Registry>>) -> FileLayer {
        FileLayer { registry: RegistryLink::Strong(registry.clone()), wanted_jobs: None, memo: None }
    }

    pub(crate) fn weak(registry: &Arc<ArcSwap<Registry>>) -> FileLayer {
        FileLayer { registry: RegistryLink::Weak(Arc::downgrade(registry)), wanted_jobs: None, memo: None }
    }

    pub(super) fn with_memo(&self, memo: Option<Arc<Memo>>) -> FileLayer {
        FileLayer { memo, ..self.clone() }
    }

    /// For reading. It would not warn of a writer that is dropped.
    pub(super) fn files(&self) -> Files {
        Files::new(Arc::new(self.clone()), Arc::new(|_| {}))
    }

    pub(super) fn fingerprint(&self, uri: &FsPath) -> Result<String> {
        self.files().open_reader_for(uri, 0, 0)?.fingerprint()
    }

    /// `verb` says in errors what could not be done.
    pub(super) fn place<'a>(&self, verb: &'static str, uri: &'a FsPath) -> Result<Place<'a>> {
        let find = || {
            let Uri { scheme, path, .. } = Uri::parse(uri)?;
            let registry = match &self.registry {
                RegistryLink::Strong(registry) => registry.load(),
                RegistryLink::Weak(registry) => {
                    registry.upgrade().ok_or_else(|| Error::failed_precondition("the host has gone"))?.load()
                }
            };
            Ok(Place { scheme: registry.scheme(&scheme)?.clone(), uri, path, verb })
        };
        find().map_err(|error: Error| error.context(format_args!("cannot {verb} '{}'", uri)))
    }
}

impl Filesystem for FileLayer {
    fn capabilities(&self, uri: &FsPath) -> Result<Capabilities> {
        self.place("use", uri)?.run(|filesystem, path| filesystem.capabilities(path))
    }

    fn stat(&self, uri: &FsPath) -> Result<Metadata> {
        let ask = || self.place("access", uri)?.run(|filesystem, path| filesystem.stat(path));
        self.memo_for(uri).map_or_else(ask, |memo| memo.stats.get_or(uri, ask))
    }

    fn list(&self, uri: &FsPath) -> Result<Listing> {
        if let Some(memo) = self.memo_for(uri) {
            return memo.list(uri, || self.forgetful().list(uri));
        }
        let place = self.place("list", uri)?;
        let listing = place.run(|filesystem, path| filesystem.list(path))?;
        Ok(TrackedListing::of_names(listing, place.origin(), self.clone(), false))
    }

    fn open_reader(&self, uri: &FsPath) -> Result<Box<dyn ReadableFile>> {
        let place = self.place("read", uri)?;
        Ok(TrackedReader::wrap(place.run(|filesystem, path| filesystem.open_reader(path))?, place.origin()))
    }

    fn open_reader_for(&self, uri: &FsPath, offset: i64, length: u64) -> Result<Box<dyn ReadableFile>> {
        let place = self.place("read", uri)?;
        match place.offer(|filesystem, path| filesystem.open_reader_for(path, offset, length))? {
            Some(file) => Ok(TrackedReader::wrap(file, place.origin())),
            None => self.open_reader(uri),
        }
    }

    fn concurrency(&self, uri: &FsPath) -> Result<u32> {
        Ok(self.place("use", uri)?.offer(|filesystem, path| filesystem.concurrency(path))?.unwrap_or(0))
    }

    fn open_writer(&self, uri: &FsPath, mode: WriteMode) -> Result<Box<dyn WritableFile>> {
        self.open_writer_with(uri, &WriteOptions::new(mode))
    }

    fn open_writer_with(&self, uri: &FsPath, options: &WriteOptions) -> Result<Box<dyn WritableFile>> {
        let (place, mode) = (self.place("write", uri)?, options.mode);
        let is_declared = place.run(|filesystem, path| {
            ensure!(options.version.is_none() || mode == WriteMode::REPLACE, "the mode '{mode}' takes no version");
            let capabilities = filesystem.capabilities(path)?;
            if capabilities.can_write(mode) || (mode.is_in_place() && capabilities.can_write(WriteMode::REPLACE)) {
                Ok(capabilities.can_write(mode))
            } else if capabilities.0 & Capabilities::ALL_WRITE_MODES.0 == 0 {
                Err(Error::unimplemented("the filesystem is read-only"))
            } else {
                Err(Error::unimplemented(format!("the filesystem does not support the mode '{mode}'")))
            }
        })?;
        place.check_file_name()?;
        let file = match options.version {
            Some(_) => TrackedWriter::wrap(conditional::open(self, &place, options)?, place.origin()),
            None if is_declared => TrackedWriter::wrap(place.open_writer(options)?, place.origin()),
            None => in_place::open(self, uri, options)?,
        };
        // A plugin in C gets its buffer and its sticky errors from here.
        Ok(Box::new(Writer::new(file, uri, mode, None)))
    }

    fn permissions(&self, uri: &FsPath) -> Result<u32> {
        self.place("access", uri)?.run(|filesystem, path| filesystem.permissions(path))
    }

    fn set_permissions(&self, uri: &FsPath, bits: u32) -> Result<()> {
        self.place("set the permissions of", uri)?.run(|filesystem, path| filesystem.set_permissions(path, bits))
    }

    fn describe(&self, uri: &FsPath) -> Result<Entry> {
        let own = self.place("access", uri)?.offer(|filesystem, path| filesystem.describe(path))?;
        let mut entry = own.map_or_else(|| self.stat(uri).map(|metadata| Entry::new("", metadata)), Ok)?;
        entry.name = uri.into();
        Ok(entry)
    }

    fn sign(&self, uri: &FsPath, lifetime: Duration) -> Result<String> {
        self.place("sign", uri)?.run(|filesystem, path| filesystem.sign(path, lifetime))
    }

    fn create_dir(&self, uri: &FsPath) -> Result<()> {
        self.place("create the directory", uri)?.run(|filesystem, path| filesystem.create_dir(path))
    }

    fn delete_file(&self, uri: &FsPath) -> Result<()> {
        let place = self.place("delete", uri)?;
        place.check_end_slash()?;
        place.run(|filesystem, path| filesystem.delete_file(path))
    }

    fn delete_dir(&self, uri: &FsPath) -> Result<()> {
        self.place("delete the directory", uri)?.run(|filesystem, path| {
            tree::check_named(path)?;
            filesystem.delete_dir(path)
        })
    }

    fn copy(&self, from: &FsPath, to: &FsPath) -> Result<()> {
        Transfer::new(self.clone()).copy(from, to)
    }

    fn rename(&self, from: &FsPath, to: &FsPath) -> Result<()> {
        Transfer::new(self.clone()).rename(from, to)
    }

    fn same_file(&self, first: &FsPath, second: &FsPath) -> Result<bool> {
        let (first, second) = (self.place("access", first)?, self.place("access", second)?);
        if !first.shares_scheme(&second) {
            return Ok(false);
        }
        Ok(match tolerate(first.offer(|filesystem, path| filesystem.same_file(path, second.path)), ABSENT)? {
            None => false,
            Some(Some(answer)) => answer,
            Some(None) => {
                first.path == second.path
                    || matches!((first.path.normalize(), second.path.normalize()), (Ok(a), Ok(b)) if a == b)
            }
        })
    }

    fn create_dirs(&self, uri: &FsPath) -> Result<()> {
        let own = self.place("create the directory", uri)?.offer(|filesystem, path| filesystem.create_dirs(path))?;
        own.map_or_else(|| tree::create_dirs(self, uri), Ok)
    }

    fn delete_tree(&self, uri: &FsPath) -> Result<()> {
        if self.memo.is_some() {
            return self.forgetful().delete_tree(uri);
        }
        let place = self.place("delete", uri)?;
        place.run(|_, path| tree::check_deletable(path))?;
        let bare = without_end_slashes(uri);
        let is_file = bare != uri && tolerate(self.stat(bare), ABSENT)?.is_some_and(|found| !found.is_dir());
        // On an object store a file and a directory may share the name, and then only the slash tells them apart.
        if is_file && !tolerate(self.stat(uri), ABSENT)?.is_some_and(|found| found.is_dir()) {
            return Err(place.origin().blame(Error::failed_precondition("it is not a directory")));
        }
        let uri = if is_file { uri } else { bare };
        let own = self.place("delete", uri)?.offer(|filesystem, path| filesystem.delete_tree(path))?;
        own.map_or_else(|| tree::delete_tree(self, uri), Ok)
    }

    fn walk(&self, uri: &FsPath) -> Result<Listing> {
        if let Some(memo) = self.memo_for(uri) {
            return memo.walk(uri, self.forgetful().walk(uri)?);
        }
        let place = self.place("list", uri)?;
        match place.offer(|filesystem, path| filesystem.walk(path))? {
            Some(listing) => Ok(TrackedListing::of_names(listing, place.origin(), self.clone(), true)),
            None => walk::walk(self, uri),
        }
    }

    fn glob(&self, pattern: &FsPath) -> Result<Listing> {
        let place = self.place("expand", pattern)?;
        let prefix = Uri::parse(pattern)?.prefix.to_owned();
        let Some(paths) = place.offer(|filesystem, path| filesystem.glob(path))? else {
            return place.run(|_, path| glob::expand(self.clone(), &prefix, path));
        };
        let to_uri =
            move |entry: Entry| Entry::new([prefix.as_bytes(), entry.name.as_bytes()].concat(), entry.metadata);
        Ok(Box::new(TrackedListing::wrap(paths, place.origin()).map(move |entry| entry.map(&to_uri))))
    }

    fn container(&self, uri: &FsPath) -> Result<Option<FsPathBuf>> {
        Ok(self.place("access", uri)?.offer(|filesystem, path| filesystem.container(path))?.flatten())
    }
}

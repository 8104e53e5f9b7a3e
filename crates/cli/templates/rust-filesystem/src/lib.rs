//! An opdock plugin with the scheme `@scheme@://`, which keeps its files in a local folder.

#![forbid(unsafe_code)]

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::Write;
use std::path::{Path, PathBuf};

use opdock_plugin_api::fs::{Entry, Filesystem, FsPath, Listing, Metadata};
use opdock_plugin_api::fs::{ReadableFile, WritableFile, WriteMode};
use opdock_plugin_api::prelude::*;

fn register(plugin: &mut Plugin) -> Result<()> {
    // This runs when the scheme is first used.
    plugin.filesystem("@scheme@", |options| {
        options.expect_only(&["root"])?;
        Store::open(Path::new(options.get("root").unwrap_or("store")))
    })
}

export_plugin!(register);

struct Store {
    files: PathBuf,
    /// Holds the files that are being written, where no listing shows them.
    staging: PathBuf,
}

impl Store {
    fn open(root: &Path) -> Result<Store> {
        let root = std::path::absolute(root)?;
        let (files, staging) = (root.join("files"), root.join("staging"));
        fs::create_dir_all(&files)?;
        fs::create_dir_all(&staging)?;
        Ok(Store { files, staging })
    }

    /// A path is all that follows the `://`. `normalize` refuses a `..` that leaves the root.
    fn locate(&self, path: &FsPath) -> Result<PathBuf> {
        Ok(self.files.join(path.normalize()?.to_str()?))
    }
}

fn describe(found: fs::Metadata) -> Metadata {
    if found.is_dir() { Metadata::directory() } else { Metadata::file(found.len()) }
}

/// The host derives copy, rename, walk, glob and the recursive operations from these.
impl Filesystem for Store {
    fn stat(&self, path: &FsPath) -> Result<Metadata> {
        Ok(describe(fs::metadata(self.locate(path)?)?))
    }

    fn list(&self, path: &FsPath) -> Result<Listing> {
        let entry = |found: fs::DirEntry| Ok(Entry::new(found.file_name(), describe(found.metadata()?)));
        Ok(Box::new(fs::read_dir(self.locate(path)?)?.map(move |found| entry(found?))))
    }

    /// For files that are too large for memory, implement `ReadableFile`.
    fn open_reader(&self, path: &FsPath) -> Result<Box<dyn ReadableFile>> {
        Ok(Box::new(fs::read(self.locate(path)?)?))
    }

    /// The mode is always `REPLACE`, unless `capabilities` declares more.
    fn open_writer(&self, path: &FsPath, _: WriteMode) -> Result<Box<dyn WritableFile>> {
        let target = self.locate(path)?;
        let staged = self.staging.join(RandomState::new().hash_one(std::process::id()).to_string());
        Ok(Box::new(Upload { file: File::create_new(&staged)?, staged, target }))
    }

    fn create_dir(&self, path: &FsPath) -> Result<()> {
        Ok(fs::create_dir(self.locate(path)?)?)
    }

    fn delete_file(&self, path: &FsPath) -> Result<()> {
        Ok(fs::remove_file(self.locate(path)?)?)
    }

    fn delete_dir(&self, path: &FsPath) -> Result<()> {
        Ok(fs::remove_dir(self.locate(path)?)?)
    }
}

/// Nothing shows until `close`. Dropping it before then is an abort.
struct Upload {
    file: File,
    staged: PathBuf,
    target: PathBuf,
}

impl WritableFile for Upload {
    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        Ok(self.file.write_all(bytes)?)
    }

    fn close(self: Box<Self>) -> Result<()> {
        self.file.sync_all()?;
        Ok(fs::rename(&self.staged, &self.target)?)
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.staged);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_shows_once_it_is_closed() -> Result<()> {
        let root = std::env::temp_dir().join(format!("@name@-test-{}", std::process::id()));
        let (store, path) = (Store::open(&root)?, FsPath::new("greeting"));
        let mut writer = store.open_writer(path, WriteMode::REPLACE)?;
        writer.append(b"hello")?;
        assert!(store.stat(path).is_err());
        writer.close()?;
        assert_eq!(store.open_reader(path)?.size()?, 5);
        Ok(fs::remove_dir_all(root)?)
    }
}

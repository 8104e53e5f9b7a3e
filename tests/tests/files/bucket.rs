//! `bucket://`: a flat map of keys, which differs from a local folder in every way that an object store may.
//! `distant://` is another, which asks for several operations at once.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use opdock_plugin_api::fs::{
    Capabilities, Entry, Filesystem, FsPath, Listing, Metadata, ReadableFile, WritableFile, WriteMode,
};
use opdock_plugin_api::{Error, Plugin, Result, ensure};

/// The keys, and how many operations at once it asks for.
#[derive(Clone, Default)]
struct Bucket(Arc<Mutex<BTreeMap<String, Vec<u8>>>>, u32);

fn key(path: &FsPath) -> Result<&str> {
    let key = path.to_str()?.strip_suffix('/').unwrap_or(path.to_str()?);
    ensure!(key.is_empty() || !key.split('/').any(|name| matches!(name, "" | "." | "..")), "it is not a key");
    Ok(key)
}

fn missing() -> Error {
    Error::not_found("no such key")
}

impl Filesystem for Bucket {
    fn capabilities(&self, _: &FsPath) -> Result<Capabilities> {
        Ok(Capabilities::IMPLICIT_PARENTS | Capabilities::REPLACE | Capabilities::CREATE_NEW)
    }

    fn concurrency(&self, _: &FsPath) -> Result<u32> {
        Ok(self.1)
    }

    fn stat(&self, path: &FsPath) -> Result<Metadata> {
        let size = self.0.lock().unwrap().get(key(path)?).map(Vec::len);
        size.map_or_else(|| self.list(path).map(|_| Metadata::directory()), |size| Ok(Metadata::file(size as u64)))
    }

    fn list(&self, path: &FsPath) -> Result<Listing> {
        let prefix = FsPath::new(key(path)?).join("").to_string();
        let (keys, mut entries) = (self.0.lock().unwrap(), Vec::new());
        for (key, bytes) in keys.range(prefix.clone()..).take_while(|(key, _)| key.starts_with(&prefix)) {
            entries.push(match key[prefix.len()..].split_once('/') {
                Some((name, _)) => Entry::new(name, Metadata::directory()),
                None => Entry::new(&key[prefix.len()..], Metadata::file(bytes.len() as u64)),
            });
        }
        entries.dedup();
        entries.sort_by_key(|entry| !entry.metadata.is_dir());
        if entries.is_empty() && !prefix.is_empty() {
            Err(missing())
        } else {
            Ok(Box::new(entries.into_iter().map(Ok)))
        }
    }

    fn open_reader(&self, path: &FsPath) -> Result<Box<dyn ReadableFile>> {
        Ok(Box::new(self.0.lock().unwrap().get(key(path)?).cloned().ok_or_else(missing)?))
    }

    fn open_writer(&self, path: &FsPath, mode: WriteMode) -> Result<Box<dyn WritableFile>> {
        Ok(Box::new(Upload { bucket: self.clone(), key: key(path)?.into(), mode, bytes: Vec::new() }))
    }

    fn create_dir(&self, _: &FsPath) -> Result<()> {
        Ok(())
    }

    fn delete_file(&self, path: &FsPath) -> Result<()> {
        let removed = self.0.lock().unwrap().remove(key(path)?);
        removed.map_or_else(|| self.list(path).and(Err(Error::failed_precondition("it is a directory"))), |_| Ok(()))
    }

    fn delete_dir(&self, path: &FsPath) -> Result<()> {
        self.stat(path).and(Err(Error::failed_precondition("it is not an empty directory")))
    }
}

struct Upload {
    bucket: Bucket,
    key: String,
    mode: WriteMode,
    bytes: Vec<u8>,
}

impl WritableFile for Upload {
    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.bytes.extend(bytes);
        Ok(())
    }

    fn close(self: Box<Self>) -> Result<()> {
        let mut keys = self.bucket.0.lock().unwrap();
        if self.mode == WriteMode::CREATE_NEW && keys.contains_key(&self.key) {
            return Err(Error::already_exists("it exists already"));
        }
        keys.insert(self.key, self.bytes);
        Ok(())
    }
}

pub fn register(plugin: &mut Plugin) -> Result<()> {
    plugin.filesystem("bucket", |_| Ok(Bucket::default()))?;
    plugin.filesystem("distant", |_| Ok(Bucket(Arc::default(), 8)))
}

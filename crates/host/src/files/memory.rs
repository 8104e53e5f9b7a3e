//! `mem://`: files in the memory of one host, which behave like local ones.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use super::conditional::changed;
use crate::fs::{
    Capabilities, Entry, Filesystem, FsPath, Listing, Metadata, ReadableFile, Versioned, WritableFile, WriteMode,
    WriteOptions,
};
use crate::{Error, Result};

#[derive(Clone, Default)]
pub(super) struct Memory(Arc<Mutex<Tree>>);

/// Everything but the root, by the path of its directory and its name. So the entries of a directory are neighbours.
#[derive(Default)]
struct Tree(BTreeMap<Key, Node>);

type Key = (Vec<u8>, Vec<u8>);

#[derive(Clone)]
enum Node {
    /// With its permissions, if it was given any.
    Directory(Option<u32>),
    /// Shared with the writers that change it in place, which follow it through a rename.
    File(Arc<Mutex<Contents>>),
}

struct Contents {
    /// Shared with readers, which keep what they opened.
    bytes: Arc<Vec<u8>>,
    modified: SystemTime,
    /// Random, so that no other process has it for other contents.
    version: u64,
    permissions: Option<u32>,
}

impl Contents {
    fn note_change(&mut self) {
        (self.modified, self.version) = (SystemTime::now(), self.version.wrapping_add(1));
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn split(path: &[u8]) -> Key {
    match path.iter().rposition(|byte| *byte == b'/') {
        Some(slash) => (path[..slash].into(), path[slash + 1..].into()),
        None => (Vec::new(), path.into()),
    }
}

fn join((directory, name): &Key) -> Vec<u8> {
    FsPath::new(directory).join(&name[..]).into_bytes()
}

fn is_a_directory() -> Error {
    Error::failed_precondition("it is a directory")
}

impl Node {
    fn empty_file(permissions: Option<u32>) -> Arc<Mutex<Contents>> {
        let modified = SystemTime::now();
        let version = RandomState::new().hash_one(modified);
        Arc::new(Mutex::new(Contents { bytes: Arc::default(), modified, version, permissions }))
    }

    fn metadata(&self) -> Metadata {
        let Node::File(contents) = self else { return Metadata::directory() };
        let contents = lock(contents);
        Metadata::file(contents.bytes.len() as u64).modified_at(contents.modified)
    }
}

impl Tree {
    /// The key of a path whose directory exists, and what is there.
    fn find(&self, path: &FsPath) -> Result<(Key, Option<Node>)> {
        let path = path.normalize()?.into_bytes();
        for slash in (0..path.len()).filter(|at| path[*at] == b'/') {
            match self.0.get(&split(&path[..slash])) {
                Some(Node::Directory(_)) => {}
                Some(Node::File(_)) => return Err(Error::failed_precondition("the path leads through a file")),
                None => return Err(Error::not_found("no such file or directory")),
            }
        }
        let key = split(&path);
        let node = if path.is_empty() { Some(Node::Directory(None)) } else { self.0.get(&key).cloned() };
        Ok((key, node))
    }

    fn existing(&self, path: &FsPath) -> Result<(Key, Node)> {
        let (key, node) = self.find(path)?;
        Ok((key, node.ok_or_else(|| Error::not_found("no such file or directory"))?))
    }

    fn directory(&self, path: &FsPath) -> Result<Key> {
        match self.existing(path)? {
            (key, Node::Directory(_)) => Ok(key),
            _ => Err(Error::failed_precondition("it is not a directory")),
        }
    }

    fn children(&self, directory: &Key) -> impl Iterator<Item = (&Key, &Node)> + use<'_> {
        let path = join(directory);
        self.0.range((path.clone(), Vec::new())..).take_while(move |(key, _)| key.0 == path)
    }

    /// The key at which a file can be written in this mode, and the file that is there.
    fn writable(&self, path: &FsPath, mode: WriteMode) -> Result<(Key, Option<Arc<Mutex<Contents>>>)> {
        match self.find(path)? {
            (key, None) => Ok((key, None)),
            _ if mode == WriteMode::CREATE_NEW => Err(Error::already_exists("it exists already")),
            (key, Some(Node::File(contents))) => Ok((key, Some(contents))),
            _ => Err(is_a_directory()),
        }
    }

    fn check_removable(&self, directory: &Key) -> Result<()> {
        if directory.1.is_empty() {
            return Err(Error::failed_precondition("it is the root"));
        }
        self.children(directory)
            .next()
            .map_or(Ok(()), |_| Err(Error::failed_precondition("the directory is not empty")))
    }
}

impl Filesystem for Memory {
    fn capabilities(&self, _: &FsPath) -> Result<Capabilities> {
        use Capabilities as Can;
        Ok(Can::DIRECTORIES | Can::ATOMIC_RENAME | Can::TRANSIENT | Can::ALL_WRITE_MODES)
    }

    fn stat(&self, path: &FsPath) -> Result<Metadata> {
        Ok(lock(&self.0).existing(path)?.1.metadata())
    }

    fn list(&self, path: &FsPath) -> Result<Listing> {
        let tree = lock(&self.0);
        let entries =
            tree.children(&tree.directory(path)?).map(|(key, node)| Ok(Entry::new(key.1.clone(), node.metadata())));
        Ok(Box::new(entries.collect::<Vec<_>>().into_iter()))
    }

    fn open_reader(&self, path: &FsPath) -> Result<Box<dyn ReadableFile>> {
        let Node::File(contents) = lock(&self.0).existing(path)?.1 else { return Err(is_a_directory()) };
        let contents = lock(&contents);
        Ok(Box::new(Versioned::new(Snapshot(contents.bytes.clone()), contents.version.to_string())))
    }

    fn open_writer(&self, path: &FsPath, mode: WriteMode) -> Result<Box<dyn WritableFile>> {
        self.open_writer_with(path, &WriteOptions::new(mode))
    }

    fn open_writer_with(&self, path: &FsPath, options: &WriteOptions) -> Result<Box<dyn WritableFile>> {
        let (mut tree, mode) = (lock(&self.0), options.mode);
        let (key, existing) = tree.writable(path, mode)?;
        let fresh = Node::empty_file(options.permissions);
        if !mode.is_in_place() {
            let (filesystem, path, expected) = (self.clone(), path.to_owned(), options.version.clone());
            let publish = move |contents: Arc<Mutex<Contents>>| {
                let mut tree = lock(&filesystem.0);
                let (key, replaced) = tree.writable(&path, mode)?;
                if expected.is_some() && expected != replaced.as_ref().map(|old| lock(old).version.to_string()) {
                    return Err(changed());
                }
                if let Some(replaced) = replaced {
                    lock(&contents).permissions = lock(&replaced).permissions;
                }
                tree.0.insert(key, Node::File(contents));
                Ok(())
            };
            return Ok(Box::new(MemoryWriter { contents: fresh, publish: Box::new(publish) }));
        }
        let contents = existing.unwrap_or(fresh);
        if mode == WriteMode::TRUNCATE {
            let mut contents = lock(&contents);
            contents.bytes = Arc::default();
            contents.note_change();
        }
        tree.0.insert(key, Node::File(contents.clone()));
        Ok(Box::new(MemoryWriter { contents, publish: Box::new(|_| Ok(())) }))
    }

    /// They are only kept, for the copies that are made from here.
    fn permissions(&self, path: &FsPath) -> Result<u32> {
        let bits = match lock(&self.0).existing(path)?.1 {
            Node::Directory(bits) => bits,
            Node::File(contents) => lock(&contents).permissions,
        };
        bits.ok_or_else(|| Error::unimplemented("it was given no permissions"))
    }

    fn set_permissions(&self, path: &FsPath, bits: u32) -> Result<()> {
        let mut tree = lock(&self.0);
        let key = tree.existing(path)?.0;
        match tree.0.get_mut(&key).ok_or_else(|| Error::unimplemented("the root has no permissions"))? {
            Node::Directory(own) => *own = Some(bits),
            Node::File(contents) => lock(contents).permissions = Some(bits),
        }
        Ok(())
    }

    fn create_dir(&self, path: &FsPath) -> Result<()> {
        let mut tree = lock(&self.0);
        let key = tree.writable(path, WriteMode::CREATE_NEW)?.0;
        tree.0.insert(key, Node::Directory(None));
        Ok(())
    }

    fn delete_file(&self, path: &FsPath) -> Result<()> {
        let mut tree = lock(&self.0);
        let (key, Node::File(_)) = tree.existing(path)? else { return Err(is_a_directory()) };
        tree.0.remove(&key);
        Ok(())
    }

    fn delete_dir(&self, path: &FsPath) -> Result<()> {
        let mut tree = lock(&self.0);
        let key = tree.directory(path)?;
        tree.check_removable(&key)?;
        tree.0.remove(&key);
        Ok(())
    }

    fn rename(&self, from: &FsPath, to: &FsPath) -> Result<()> {
        let mut tree = lock(&self.0);
        let ((source, node), (target, replaced)) = (tree.existing(from)?, tree.find(to)?);
        if source.1.is_empty() || join(&target).starts_with(&[join(&source), b"/".into()].concat()) {
            return Err(Error::failed_precondition("the target is inside the source"));
        }
        match (&node, replaced) {
            (Node::Directory(_), Some(Node::Directory(_))) => tree.check_removable(&target)?,
            (Node::Directory(_), Some(Node::File(_))) => {
                return Err(Error::failed_precondition("the target is a file"));
            }
            (Node::File(_), Some(Node::Directory(_))) => {
                return Err(Error::failed_precondition("the target is a directory"));
            }
            _ => {}
        }
        let mut moves = vec![(source, target)];
        while let Some((old, new)) = moves.pop() {
            moves.extend(tree.children(&old).map(|(key, _)| (key.clone(), (join(&new), key.1.clone()))));
            let node = tree.0.remove(&old);
            tree.0.extend(node.map(|node| (new, node)));
        }
        Ok(())
    }
}

struct Snapshot(Arc<Vec<u8>>);

impl AsRef<[u8]> for Snapshot {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

struct MemoryWriter {
    contents: Arc<Mutex<Contents>>,
    publish: Box<dyn FnOnce(Arc<Mutex<Contents>>) -> Result<()> + Send>,
}

impl WritableFile for MemoryWriter {
    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        let mut contents = lock(&self.contents);
        contents.note_change();
        let own = Arc::make_mut(&mut contents.bytes);
        own.try_reserve(bytes.len()).map_err(|_| Error::resource_exhausted("out of memory"))?;
        own.extend_from_slice(bytes);
        Ok(())
    }

    fn close(self: Box<Self>) -> Result<()> {
        (self.publish)(self.contents)
    }

    fn tell(&mut self) -> Result<u64> {
        Ok(lock(&self.contents).bytes.len() as u64)
    }

    fn sync(&mut self) -> Result<()> {
        Ok(())
    }
}

//! The modes `TRUNCATE` and `APPEND` on a filesystem that only replaces whole files, such as an object store.
//!
//! Each flush replaces the file with a longer one, on the condition that nobody else has changed it meanwhile.

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use super::open_files::TrackedWriter;
use super::{FileLayer, tolerate};
use crate::fork::ThisProcess;
use crate::fs::{Filesystem, FsPath, FsPathBuf, Reader, WritableFile, WriteMode, WriteOptions};
use crate::{Code, Error, Result};

/// So much waits in memory for a flush, and can be appended again if another writer comes first. More is passed on.
const HELD: usize = 8 << 20;
const CHUNK: usize = 1 << 20;
/// How long other writers may keep coming first.
const PATIENCE: Duration = Duration::from_secs(60);

pub(super) fn open(layer: &FileLayer, uri: &FsPath, options: &WriteOptions) -> Result<Box<dyn WritableFile>> {
    let replacing = WriteOptions::new(WriteMode::REPLACE).with_permissions(options.permissions);
    let target = Target { layer: layer.clone(), uri: uri.into(), replacing };
    let (replacement, start) = match options.mode {
        WriteMode::TRUNCATE => (Some(layer.open_writer_with(uri, &target.replacing)?), 0),
        _ => (None, target.until_unchanged(|| length_of(target.current()?))?),
    };
    Ok(Box::new(InPlace { target: ThisProcess::new(target), replacement, held: Vec::new(), position: start }))
}

struct InPlace {
    target: ThisProcess<Target>,
    /// What takes the file's place at the next flush. While there is one, nothing is held.
    replacement: Option<Box<dyn WritableFile>>,
    held: Vec<u8>,
    position: u64,
}

struct Target {
    layer: FileLayer,
    uri: FsPathBuf,
    replacing: WriteOptions,
}

fn length_of(mut file: Reader) -> Result<u64> {
    file.size()?.map_or_else(|| Ok(std::io::copy(&mut file, &mut std::io::sink())?), Ok)
}

impl Target {
    /// Opens the file, which is made if it is missing.
    fn current(&self) -> Result<Reader> {
        let files = self.layer.files();
        if let Some(file) = tolerate(files.open_reader_for(&self.uri, 0, 0), &[Code::NOT_FOUND])? {
            return Ok(file);
        }
        let made =
            self.layer.open_writer_with(&self.uri, &self.replacing.clone().if_absent()).and_then(|new| new.close());
        // An object store has no file under a directory's name, and yet the name is taken.
        if made.is_err() && files.stat(&self.uri).is_ok_and(|found| found.is_dir()) {
            return self
                .layer
                .place("write", &self.uri)?
                .run(|_, _| Err(Error::failed_precondition("it is a directory")));
        }
        made.and_then(|()| files.open_reader_for(&self.uri, 0, 0))
    }

    /// A replacement that starts with what the file holds now, and the size of that.
    fn extend(&self) -> Result<(Box<dyn WritableFile>, u64)> {
        let (old, place) = (self.current()?, self.layer.place("append to", &self.uri)?);
        let version = old.fingerprint()?;
        if let Some(size) = old.size()?
            && let Some(new) = place.offer(|filesystem, path| filesystem.open_extender(path, &version))?
        {
            return Ok((TrackedWriter::wrap(new, place.origin()), size));
        }
        let mut new = self.layer.open_writer_with(&self.uri, &self.replacing.clone().if_version(version))?;
        let (mut chunk, mut size) = (vec![0; CHUNK], 0);
        while let count @ 1.. = old.read_at(size, &mut chunk)? {
            new.append(&chunk[..count])?;
            size += count as u64;
        }
        Ok((new, size))
    }

    /// Tries until no other writer comes between. The pauses are random, so that two writers fall out of step.
    fn until_unchanged<T>(&self, attempt: impl Fn() -> Result<T>) -> Result<T> {
        let (began, mut longest_pause) = (Instant::now(), 2);
        loop {
            match attempt() {
                Err(error) if error.code() == Code::ABORTED && began.elapsed() < PATIENCE => {}
                outcome => return outcome,
            }
            std::thread::sleep(Duration::from_millis(RandomState::new().hash_one(()) % longest_pause));
            longest_pause = (longest_pause * 2).min(1000);
        }
    }
}

impl InPlace {
    fn target(&self) -> Result<&Target> {
        let inherited = || Error::failed_precondition("it was opened before this process was forked; open it again");
        self.target.get().ok_or_else(inherited)
    }
}

impl WritableFile for InPlace {
    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        if self.replacement.is_none() && self.held.len() + bytes.len() > HELD {
            let target = self.target()?;
            let (mut replacement, size) = target.until_unchanged(|| target.extend())?;
            replacement.append(&self.held)?;
            self.position = size + std::mem::take(&mut self.held).len() as u64;
            self.replacement = Some(replacement);
        }
        match &mut self.replacement {
            Some(replacement) => replacement.append(bytes)?,
            None => self.held.extend_from_slice(bytes),
        }
        self.position += bytes.len() as u64;
        Ok(())
    }

    fn close(mut self: Box<Self>) -> Result<()> {
        self.flush()
    }

    fn tell(&mut self) -> Result<u64> {
        Ok(self.position)
    }

    fn flush(&mut self) -> Result<()> {
        if let Some(replacement) = self.replacement.take() {
            return replacement.close();
        }
        if !self.held.is_empty() {
            let target = self.target()?;
            self.position = target.until_unchanged(|| {
                let (mut replacement, size) = target.extend()?;
                replacement.append(&self.held)?;
                replacement.close().map(|()| size + self.held.len() as u64)
            })?;
            self.held.clear();
        }
        Ok(())
    }

    /// A file that has been replaced is as safe as its filesystem can make it.
    fn sync(&mut self) -> Result<()> {
        self.flush()
    }
}

//! The version of a local file, and the lock under which it is compared and the file replaced.

use std::fs::{self, File, OpenOptions};
use std::io::ErrorKind;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use super::system;
use crate::files::conditional::changed;
use crate::{Code, Error, Result};

/// Another writer holds the lock only for a rename.
const PATIENCE: Duration = Duration::from_secs(30);

/// It leaves out the device, whose number differs between the machines that share a network filesystem.
pub(super) fn version_of(found: &fs::Metadata) -> String {
    let since_epoch = found.modified().ok().and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
    let inode = system::inode(found).map_or(0, |(_, inode)| inode);
    format!("{inode:x}-{:x}-{:x}", found.len(), since_epoch.unwrap_or_default().as_nanos())
}

/// Keeps other conditional writers from replacing a file.
pub(super) struct Claim(File);

impl Claim {
    /// `ABORTED` unless the file at `path` has this version.
    pub(super) fn take(path: &Path, version: &str) -> Result<Claim> {
        let gone = |error: std::io::Error| if error.kind() == ErrorKind::NotFound { changed() } else { error.into() };
        let claim = Claim(OpenOptions::new().write(true).open(path).map_err(gone)?);
        let began = Instant::now();
        while !system::try_lock(&claim.0)? {
            if began.elapsed() > PATIENCE {
                return Err(Error::new(Code::UNAVAILABLE, "another process keeps it locked"));
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        // Whoever held the lock may have given the name to another file.
        let found = [fs::metadata(path).map_err(gone)?, claim.0.metadata()?];
        if found.iter().all(|found| version_of(found) == version) { Ok(claim) } else { Err(changed()) }
    }
}

impl Drop for Claim {
    /// Closing would not do if a child was forked meanwhile.
    fn drop(&mut self) {
        system::unlock(&self.0);
    }
}

/// Makes a replacement newer than what it replaces. Within one tick of the clock it would not be, and since inodes are
/// used again, it could have the version of an earlier file.
pub(super) fn outdate(old: &fs::Metadata, new: &File) {
    if let (Ok(old), Ok(own)) = (old.modified(), new.metadata().and_then(|found| found.modified()))
        && old.duration_since(own).is_ok_and(|ahead| ahead < Duration::from_millis(20))
    {
        // A filesystem that refuses this keeps times that are too coarse for it.
        let _ = new.set_modified(old + Duration::from_micros(1));
    }
}

//! Writing a local file: in place, or to a temporary file that takes the target's name once it is durable.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Seek, Write};
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use super::version::{Claim, outdate};
use super::{access, system};
use crate::fs::{WritableFile, WriteMode, WriteOptions};
use crate::{Error, Result};

/// As many links as the system itself follows.
const MAX_LINKS: usize = 40;
/// A file that `close` will sync starts on its way to the disk after each stretch of this many bytes.
const STRETCH: usize = 16 << 20;

pub(super) struct LocalWriter {
    file: File,
    /// Only regular files can be synced and have a position.
    is_regular: bool,
    staged: Option<Staged>,
    /// The directory of a file written in place, until the first sync has made its name durable.
    unsynced_directory: Option<PathBuf>,
}

/// Where a temporary file goes at `close`.
struct Staged {
    /// `None` where the system has files without a name, which no listing shows and no crash leaves behind.
    temporary: Option<TempPath>,
    target: PathBuf,
    may_replace: bool,
    /// The version that the target must still have.
    version: Option<String>,
    /// The bytes of the current stretch.
    written: usize,
}

pub(super) fn temporary_name() -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(".opdock-").suffix(".tmp");
    builder
}

pub(super) fn directory_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

/// The end of a chain of links, which need not exist. `None` if the chain passes through an open descriptor, as
/// `/dev/stdout` does: replacing the file behind that would cut it off from whoever opened it.
pub(super) fn follow_links(mut path: PathBuf) -> Result<Option<PathBuf>> {
    for _ in 0..=MAX_LINKS {
        let Ok(link) = fs::read_link(&path) else { return Ok(Some(path)) };
        let directory = directory_of(&path).canonicalize()?;
        if directory.starts_with("/proc") && directory.ends_with("fd") {
            return Ok(None);
        }
        path = directory.join(link);
    }
    Err(Error::failed_precondition("it is a link that leads in a circle"))
}

/// For a file that can be written to, but whose name no other file can take.
fn only_in_place(kind: ErrorKind, cause: &str) -> Error {
    let why = "a file is replaced by renaming a finished one onto it, so that a failure leaves the old one whole";
    let remedy =
        "write it in place instead: with `opdock fs cat SOURCE > FILE`, Python's own `open`, or the mode 'truncate'";
    Error::new(Error::from(io::Error::from(kind)).code(), format!("{why}, but {cause}; {remedy}"))
}

impl LocalWriter {
    pub(super) fn open(path: &Path, options: &WriteOptions) -> Result<LocalWriter> {
        let WriteOptions { mode, permissions, version, .. } = options.clone();
        let in_place = |path: &Path, mode| match version {
            Some(_) => Err(Error::failed_precondition("it is not a regular file, so it has no version")),
            None => LocalWriter::in_place(path, mode, permissions),
        };
        // The working directory may change before `close`.
        let path = std::path::absolute(path)?;
        if mode.is_in_place() {
            return in_place(&path, mode);
        }
        if mode == WriteMode::CREATE_NEW && path.symlink_metadata().is_ok() {
            return Err(Error::already_exists("it exists already"));
        }
        let Some(target) = follow_links(path.clone())? else { return in_place(&path, WriteMode::APPEND) };
        let existing = match fs::metadata(&target) {
            Ok(existing) if existing.is_file() => Some(existing),
            Ok(_) => return in_place(&target, WriteMode::TRUNCATE),
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            Err(error) => return Err(error.into()),
        };
        if target.as_os_str().as_encoded_bytes().ends_with(b"/") {
            return Err(Error::failed_precondition("the name of a file cannot end in a slash"));
        }
        if existing.is_some() {
            // A rename would get round the protection of a read-only file.
            system::check_writable(&target)?;
        }
        let options = system::creating(if existing.is_some() { Some(0o600) } else { permissions });
        let (file, temporary) = match system::open_unnamed(directory_of(&target), options.clone()) {
            Some(file) => (file, None),
            None => {
                let open = |path: &Path| options.clone().create_new(true).open(path);
                // The crate's error names the temporary file, which means nothing to the user.
                let explain = |error: io::Error| match error.kind() {
                    ErrorKind::NotFound => Error::not_found("its directory does not exist"),
                    kind @ (ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem) if existing.is_some() => {
                        only_in_place(kind, "its directory is read-only")
                    }
                    kind => io::Error::from(kind).into(),
                };
                let named = temporary_name().make_in(directory_of(&target), open).map_err(explain)?;
                let (file, path) = named.into_parts();
                (file, Some(path))
            }
        };
        existing.map_or(Ok(()), |existing| match access::take_on_identity(&file, &target, &existing) {
            // It has been deleted meanwhile, and the new file stays private.
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            outcome => outcome,
        })?;
        let staged = Staged { temporary, target, may_replace: mode == WriteMode::REPLACE, version, written: 0 };
        Ok(LocalWriter { file, is_regular: true, staged: Some(staged), unsynced_directory: None })
    }

    fn in_place(path: &Path, mode: WriteMode, permissions: Option<u32>) -> Result<LocalWriter> {
        let (append, truncate) = (mode == WriteMode::APPEND, mode == WriteMode::TRUNCATE);
        let file = system::creating(permissions).create(true).append(append).truncate(truncate).open(path)?;
        let is_regular = file.metadata()?.is_file();
        Ok(LocalWriter { file, is_regular, staged: None, unsynced_directory: Some(directory_of(path).into()) })
    }

    pub(super) fn file(&mut self) -> &mut File {
        &mut self.file
    }
}

impl WritableFile for LocalWriter {
    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.write_all(bytes)?;
        if let Some(Staged { written, .. }) = &mut self.staged {
            *written += bytes.len();
            if *written >= STRETCH {
                *written = 0;
                system::start_sync(&self.file);
            }
        }
        Ok(())
    }

    fn close(self: Box<Self>) -> Result<()> {
        let Some(Staged { temporary, target, may_replace, version, .. }) = self.staged else {
            return Ok(system::close(self.file)?);
        };
        if let Ok(old) = fs::metadata(&target) {
            outdate(&old, &self.file);
        }
        self.file.sync_all()?;
        let name_it = || temporary_name().make_in(directory_of(&target), |path| system::name_unnamed(&self.file, path));
        let temporary = temporary.map_or_else(|| name_it().map(|named| named.into_temp_path()), Ok)?;
        system::close(self.file)?;
        let claim = version.map(|version| Claim::take(&target, &version)).transpose()?;
        let renamed = if may_replace { temporary.persist(&target) } else { temporary.persist_noclobber(&target) };
        renamed.map_err(|failure| match failure.error.kind() {
            kind @ ErrorKind::ResourceBusy => only_in_place(kind, "it is mounted by itself"),
            kind @ ErrorKind::PermissionDenied if may_replace => {
                only_in_place(kind, "its directory does not allow that")
            }
            _ => failure.error.into(),
        })?;
        drop(claim);
        Ok(system::sync_directory(directory_of(&target))?)
    }

    fn tell(&mut self) -> Result<u64> {
        Ok(if self.is_regular { self.file.metadata()?.len() } else { self.file.stream_position()? })
    }

    fn sync(&mut self) -> Result<()> {
        if self.is_regular {
            self.file.sync_all()?;
            self.unsynced_directory.take().map_or(Ok(()), |directory| system::sync_directory(&directory))?;
        }
        Ok(())
    }
}

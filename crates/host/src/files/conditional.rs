//! Replacing a file only if it has not changed, for a filesystem that cannot promise that by itself.

use super::place::Place;
use super::{FileLayer, local, tolerate};
use crate::fs::{FsPath, FsPathBuf, WritableFile, WriteMode, WriteOptions};
use crate::{Code, Error, Result};

pub(super) fn changed() -> Error {
    Error::new(Code::ABORTED, "another writer has changed it meanwhile")
}

/// Opens a file that is written only if it still has the version in `options`, or is still absent.
pub(super) fn open(layer: &FileLayer, place: &Place, options: &WriteOptions) -> Result<Box<dyn WritableFile>> {
    let mut plain = options.clone();
    let version = plain.version.take().filter(|version| !version.is_empty());
    if version.is_some() {
        if let Some(file) = place.offer(|filesystem, path| filesystem.open_writer_with(path, options))? {
            return Ok(file);
        }
    } else if place.run(|filesystem, path| filesystem.capabilities(path))?.can_write(WriteMode::CREATE_NEW) {
        plain.mode = WriteMode::CREATE_NEW;
        // That mode takes a dangling link for a file, where a replacement writes through it.
        let behind_link = (place.scheme.is_local() && local::is_link(place.path)).then(|| local::real_path(place.path));
        let behind_link = behind_link.flatten();
        let file = layer.place("write", behind_link.as_deref().unwrap_or(place.uri))?.open_writer(&plain).map_err(
            |error| match error.code() {
                Code::ALREADY_EXISTS => place.origin().blame(changed()),
                _ => error,
            },
        )?;
        return Ok(Box::new(Conditional { file, check: None }));
    }
    let check = Check { layer: layer.clone(), uri: place.uri.into(), version };
    Ok(Box::new(Conditional { file: place.open_writer(&plain)?, check: Some(check) }))
}

struct Conditional {
    file: Box<dyn WritableFile>,
    /// `None` for a file in the mode `CREATE_NEW`, which checks for itself.
    check: Option<Check>,
}

struct Check {
    layer: FileLayer,
    uri: FsPathBuf,
    version: Option<String>,
}

impl WritableFile for Conditional {
    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.append(bytes)
    }

    fn close(self: Box<Self>) -> Result<()> {
        let Some(Check { layer, uri, version }) = self.check else {
            return self
                .file
                .close()
                .map_err(|error| if error.code() == Code::ALREADY_EXISTS { changed() } else { error });
        };
        let scheme = layer.place("write", &uri)?.scheme;
        // No other writer on this machine comes between the check and the close.
        let in_process = scheme.replacing().enter();
        let _on_machine = in_process.as_ref().map(|_| lock_on_machine(&scheme.name, &uri)).transpose()?;
        if tolerate(layer.fingerprint(&uri), &[Code::NOT_FOUND])? != version {
            return Err(changed());
        }
        self.file.close()
    }

    fn flush(&mut self) -> Result<()> {
        self.file.flush()
    }

    fn sync(&mut self) -> Result<()> {
        self.file.sync()
    }
}

/// Locks all files of this name on a scheme, however their directories are spelt. The lock is the name of a socket that
/// nothing connects to, which needs no directory and ends with its process. Where sockets are forbidden there is none.
#[cfg(target_os = "linux")]
fn lock_on_machine(scheme: &str, uri: &FsPath) -> Result<impl Sized + use<>> {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    use std::os::linux::net::SocketAddrExt;
    use std::os::unix::net::{SocketAddr, UnixDatagram};
    use std::time::{Duration, Instant};

    /// The holder may be uploading a large file.
    const PATIENCE: Duration = Duration::from_secs(300);
    let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one((scheme, uri.file_name()));
    let (address, began) = (SocketAddr::from_abstract_name(format!("opdock-replacing-{hash:x}"))?, Instant::now());
    while began.elapsed() < PATIENCE {
        match UnixDatagram::bind_addr(&address) {
            Err(error) if error.kind() == std::io::ErrorKind::AddrInUse => std::thread::sleep(Duration::from_millis(2)),
            bound => return Ok(bound.ok()),
        }
    }
    Err(Error::new(Code::UNAVAILABLE, "another process keeps it locked"))
}

#[cfg(not(target_os = "linux"))]
fn lock_on_machine(_: &str, _: &FsPath) -> Result<()> {
    Ok(())
}

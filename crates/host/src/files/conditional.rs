//! Replacing a file only if it has not changed, for a filesystem that cannot promise that by itself.

use std::sync::Arc;

use super::layer::Place;
use super::{FileLayer, tolerate};
use crate::fs::{Files, FsPathBuf, WritableFile, WriteMode, WriteOptions};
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
        let file = place.open_writer(&plain).map_err(|error| match error.code() {
            Code::ALREADY_EXISTS => place.origin().blame(changed()),
            _ => error,
        })?;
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
        // No other thread of this process comes between the check and the close.
        let _turn = scheme.replacing().enter();
        let present = tolerate(Files::new(Arc::new(layer), Arc::new(|_| {})).open_reader(&uri), &[Code::NOT_FOUND])?;
        if present.map(|reader| reader.fingerprint()).transpose()? != version {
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

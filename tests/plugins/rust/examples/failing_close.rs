//! `lossy://`, which accepts every write and fails at close, as an upload can.

use opdock_plugin_api::fs::{
    Capabilities, Filesystem, FsPath, Listing, Metadata, ReadableFile, WritableFile, WriteMode,
};
use opdock_plugin_api::prelude::*;

struct Lossy;

fn nothing<T>() -> Result<T> {
    Err(Error::not_found("nothing is ever stored"))
}

impl Filesystem for Lossy {
    fn capabilities(&self, _: &FsPath) -> Result<Capabilities> {
        Ok(Capabilities::IMPLICIT_PARENTS | Capabilities::ALL_WRITE_MODES)
    }

    fn stat(&self, _: &FsPath) -> Result<Metadata> {
        nothing()
    }

    fn list(&self, _: &FsPath) -> Result<Listing> {
        nothing()
    }

    fn open_reader(&self, _: &FsPath) -> Result<Box<dyn ReadableFile>> {
        nothing()
    }

    fn open_writer(&self, _: &FsPath, _: WriteMode) -> Result<Box<dyn WritableFile>> {
        Ok(Box::new(Lossy))
    }
}

impl WritableFile for Lossy {
    fn append(&mut self, _: &[u8]) -> Result<()> {
        Ok(())
    }

    fn close(self: Box<Self>) -> Result<()> {
        Err(Error::new(Code::UNAVAILABLE, "the upload failed"))
    }
}

export_plugin!(|plugin| plugin.filesystem("lossy", |_| Ok(Lossy)));

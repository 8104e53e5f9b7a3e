//! A member that is open for writing. Its bytes gather in memory, and reach the archive in one transaction.

use opdock_plugin_api::fs::{WritableFile, WriteMode};
use opdock_plugin_api::{Error, Result};

use crate::archive::Access;
use crate::content::{Content, check_size};
use crate::location::Location;
use crate::tree::{LastLink, Node};

pub(crate) struct Writer {
    location: Location,
    mode: WriteMode,
    /// The size of the member after the last flush.
    flushed: u64,
    pending: Vec<u8>,
}

impl Writer {
    pub(crate) fn open(location: Location, mode: WriteMode) -> Result<Writer> {
        if matches!(location.member.as_bytes(), [] | [.., b'/']) {
            return Err(Error::failed_precondition("this names a directory: put a file's name after the last slash"));
        }
        let mut writer = Writer { location, mode, flushed: 0, pending: Vec::new() };
        match mode {
            WriteMode::TRUNCATE => writer.replace()?,
            WriteMode::APPEND => writer.extend()?,
            // What is wrong already is said now, and not after all the bytes have been produced.
            _ => _ = writer.location.visit_if_exists(|_, node| check_target(&node, mode))?,
        }
        Ok(writer)
    }

    fn replace(&mut self) -> Result<()> {
        // Compression comes first, so that other writers do not wait for it.
        let content = Content::pack(std::mem::take(&mut self.pending))?;
        let last_link = if self.mode == WriteMode::CREATE_NEW { LastLink::Keep } else { LastLink::Follow };
        self.location.visit(Access::Create, last_link, |archive, node| {
            check_target(&node, self.mode)?;
            node.store(archive, &content)
        })
    }

    /// Rewrites the whole member, since it is one zlib stream. Reading it under the lock keeps what others appended.
    fn extend(&mut self) -> Result<()> {
        self.flushed = self.location.visit(Access::Create, LastLink::Follow, |archive, node| {
            let mut bytes = match node.kind() {
                Some(_) => archive.content(node.file()?)?.unpack()?,
                None => Vec::new(),
            };
            let size = bytes.len() + self.pending.len();
            if node.kind().is_none() || !self.pending.is_empty() {
                bytes.append(&mut self.pending);
                node.store(archive, &Content::pack(bytes)?)?;
            }
            Ok(size as u64)
        })?;
        Ok(())
    }
}

fn check_target(node: &Node, mode: WriteMode) -> Result<()> {
    match node.kind() {
        None => Ok(()),
        Some(_) if mode == WriteMode::CREATE_NEW => Err(Error::already_exists("it exists already")),
        Some(_) => node.file().map(drop),
    }
}

impl WritableFile for Writer {
    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        check_size(self.tell()? + bytes.len() as u64)?;
        self.pending.extend_from_slice(bytes);
        Ok(())
    }

    fn close(mut self: Box<Self>) -> Result<()> {
        if self.mode.is_in_place() { self.flush() } else { self.replace() }
    }

    fn tell(&mut self) -> Result<u64> {
        Ok(self.flushed + self.pending.len() as u64)
    }

    fn flush(&mut self) -> Result<()> {
        if self.mode.is_in_place() && !self.pending.is_empty() { self.extend() } else { Ok(()) }
    }

    fn sync(&mut self) -> Result<()> {
        if !self.mode.is_in_place() {
            return Err(Error::unimplemented("nothing reaches the archive before close, which is durable"));
        }
        self.flush()
    }
}

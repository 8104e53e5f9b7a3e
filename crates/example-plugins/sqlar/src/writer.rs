//! A member that is open for writing. Its bytes gather in memory, and reach the archive in one transaction.

use opdock_plugin_api::fs::{WritableFile, WriteMode, WriteOptions};
use opdock_plugin_api::{Code, Error, Result};

use crate::archive::Access;
use crate::content::{Content, check_size};
use crate::location::Location;
use crate::reader::version_of;
use crate::tree::{LastLink, Node};

/// Up to this size, each flush rewrites a member's row. Beyond it, only one that has doubled the size does.
const SMALL: u64 = 64 << 10;

pub(crate) struct Writer {
    location: Location,
    options: WriteOptions,
    /// The size of the member after the last flush.
    flushed: u64,
    /// Whether it then had a tail.
    has_tail: bool,
    pending: Vec<u8>,
}

impl Writer {
    pub(crate) fn open(location: Location, options: WriteOptions) -> Result<Writer> {
        if matches!(location.member.as_bytes(), [] | [.., b'/']) {
            return Err(Error::failed_precondition("this names a directory: put a file's name after the last slash"));
        }
        let mode = options.mode;
        let mut writer = Writer { location, options, flushed: 0, has_tail: false, pending: Vec::new() };
        match mode {
            WriteMode::TRUNCATE => writer.replace()?,
            WriteMode::APPEND => writer.extend(false)?,
            // What is wrong already is said now, and not after all the bytes have been produced.
            _ => _ = writer.location.visit_if_exists(|_, node| check_target(&node, mode))?,
        }
        Ok(writer)
    }

    fn replace(&mut self) -> Result<()> {
        // Compression comes first, so that other writers do not wait for it.
        let content = Content::pack(std::mem::take(&mut self.pending))?;
        let WriteOptions { mode, permissions, version, .. } = &self.options;
        let last_link = if *mode == WriteMode::CREATE_NEW { LastLink::Keep } else { LastLink::Follow };
        self.location.visit(Access::Create, last_link, |archive, node| {
            check_target(&node, *mode)?;
            if let Some(version) = version
                && (node.kind().is_none() || version_of(&archive.content(node.file()?.id)?.unpack()?) != *version)
            {
                return Err(Error::new(Code::ABORTED, "another writer has changed it meanwhile"));
            }
            node.store(archive, &content, *permissions)
        })
    }

    /// Adds the pending bytes to what the member has now, which others may have appended to. The last time leaves no tail.
    fn extend(&mut self, is_last: bool) -> Result<()> {
        let (pending, permissions) = (std::mem::take(&mut self.pending), self.options.permissions);
        (self.flushed, self.has_tail) = self.location.visit(Access::Create, LastLink::Follow, |archive, node| {
            if node.kind().is_none() {
                let size = pending.len() as u64;
                return node.store(archive, &Content::pack(pending)?, permissions).map(|()| (size, false));
            }
            let row = node.file()?;
            let size = row.metadata.size.unwrap_or(0) + pending.len() as u64;
            check_size(size)?;
            let may_wait = !is_last && size > SMALL && size < 2 * row.settled;
            if size != row.settled && !may_wait {
                node.store(archive, &archive.content(row.id)?.extend(&pending)?, None)?;
            } else if !pending.is_empty() {
                archive.extend_tail(row.id, &pending, size)?;
            }
            Ok((size, may_wait && size != row.settled))
        })?;
        Ok(())
    }

    /// Moves the tail into the row. A member that has been deleted meanwhile stays so.
    fn settle(&self) -> Result<()> {
        let settled =
            self.location.visit(Access::Change, LastLink::Follow, |archive, node| archive.settle_tail(node.file()?.id));
        settled.or_else(|error| if error.code() == Code::NOT_FOUND { Ok(()) } else { Err(error) })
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
        if !self.options.mode.is_in_place() {
            return self.replace();
        }
        if self.pending.is_empty() && self.has_tail {
            return self.settle();
        }
        if self.pending.is_empty() { Ok(()) } else { self.extend(true) }
    }

    fn tell(&mut self) -> Result<u64> {
        Ok(self.flushed + self.pending.len() as u64)
    }

    fn flush(&mut self) -> Result<()> {
        if self.options.mode.is_in_place() && !self.pending.is_empty() { self.extend(false) } else { Ok(()) }
    }

    fn sync(&mut self) -> Result<()> {
        if !self.options.mode.is_in_place() {
            return Err(Error::unimplemented("nothing reaches the archive before close, which is durable"));
        }
        self.flush()
    }
}

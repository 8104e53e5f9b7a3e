//! The table `sqlar` and its rows.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use opdock_plugin_api::fs::{FileKind, FsPath, IDENTIFY_BYTES, Metadata, identify};
use opdock_plugin_api::{Code, Error, Result};
use rusqlite::types::ValueRef;
use rusqlite::{Connection, ErrorCode, OpenFlags, Params};

use crate::content::Content;
use crate::{apart, tails};

const SCHEMA: &str = "CREATE TABLE sqlar(name TEXT PRIMARY KEY, mode INT, mtime INT, sz INT, data BLOB)";
const NO_ARCHIVE: &str = "this is not an SQLite archive";
const BUSY_TIMEOUT: Duration = Duration::from_secs(60);

// A row's mode is that of stat(2).
const TYPE_BITS: i64 = 0o170_000;
const DIRECTORY: i64 = 0o040_000;
const FILE: i64 = 0o100_000;
pub(crate) const FILE_PERMISSIONS: u32 = 0o644;
pub(crate) const DIRECTORY_PERMISSIONS: u32 = 0o755;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Access {
    Read,
    Change,
    /// Like `Change`, but makes the archive if it is missing.
    Create,
}

/// All of a row but its name and its data.
#[derive(Clone, Copy)]
pub(crate) struct Row {
    pub(crate) id: i64,
    pub(crate) metadata: Metadata,
    /// How many of the member's bytes are in the row. The others are in its tail.
    pub(crate) settled: u64,
    /// The mode without the type.
    pub(crate) permissions: u32,
}

pub(crate) struct Archive {
    pub(crate) file: PathBuf,
    connection: Connection,
    access: Access,
    is_new: bool,
    pub(crate) has_tails: Cell<bool>,
}

impl Archive {
    /// Opens the archive, runs `work` and commits if that succeeds. Otherwise closing the archive rolls back.
    pub(crate) fn transaction<T: Send>(
        file: &Path,
        access: Access,
        work: impl FnOnce(&Archive) -> Result<T> + Send,
    ) -> Result<T> {
        apart::run(file, || {
            let archive = Archive::begin(file, access).map_err(|error| name_stranger(file, error))?;
            let outcome = work(&archive)?;
            if access != Access::Read {
                archive.drop_empty_tails()?;
            }
            archive.execute("COMMIT", []).map(|()| outcome)
        })
    }

    fn begin(file: &Path, access: Access) -> Result<Archive> {
        // Readers too ask for write access, without which SQLite cannot roll back what a crashed writer left. It falls
        // back to reading if the file is protected.
        let mut flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let about_file = |error: io::Error| Error::from(error).context("cannot open the archive");
        match file.metadata() {
            Ok(found) if found.is_file() => {}
            Ok(_) => return Err(Error::invalid_argument("the archive is not a regular file")),
            Err(error) if error.kind() == io::ErrorKind::NotFound && access == Access::Create => {
                file.parent().map_or(Ok(()), std::fs::create_dir_all).map_err(about_file)?;
                flags |= OpenFlags::SQLITE_OPEN_CREATE;
            }
            Err(error) => return Err(about_file(error)),
        }
        let connection = Connection::open_with_flags(file, flags).map_err(explain)?;
        connection.busy_timeout(BUSY_TIMEOUT).map_err(explain)?;
        let pragma = if access == Access::Read { "PRAGMA query_only = ON" } else { "PRAGMA synchronous = EXTRA" };
        connection.execute_batch(pragma).map_err(explain)?;
        let mut archive = Archive { file: file.into(), connection, access, is_new: false, has_tails: false.into() };
        // A writer locks at once: one that starts as a reader is refused the lock without a wait.
        archive.execute(if access == Access::Read { "BEGIN" } else { "BEGIN IMMEDIATE" }, [])?;
        archive.ensure_table().map(|()| archive)
    }

    /// Whether this connection has made the table.
    pub(crate) fn is_new(&self) -> bool {
        self.is_new
    }

    fn ensure_table(&mut self) -> Result<()> {
        let sql = "SELECT type = 'table' AND lower(name) = 'sqlar', name = ? FROM sqlite_schema";
        let found = self.query(sql, [tails::WITNESS], |row| Ok((row.get::<_, bool>(0)?, row.get::<_, bool>(1)?)))?;
        let (is_ours, is_witness): (Vec<_>, Vec<_>) = found.into_iter().unzip();
        self.has_tails.set(is_witness.contains(&true));
        match (is_ours.is_empty(), self.access) {
            (true, Access::Create) => self.execute(SCHEMA, []).map(|()| self.is_new = true),
            // An empty database is also what one sees while another writer creates the archive.
            (true, _) => Err(Error::not_found("the archive is an empty file")),
            _ if is_ours.contains(&true) => self.execute("SELECT name, mode, mtime, sz, data FROM sqlar LIMIT 0", []),
            _ => Err(Error::invalid_argument("the database is not an archive: it has no table 'sqlar'")),
        }
    }

    /// The rows with exactly this name.
    pub(crate) fn rows(&self, name: &[u8]) -> Result<Vec<Row>> {
        let sql = "SELECT rowid, CAST(mode AS INT), CAST(mtime AS INT), CAST(sz AS INT), typeof(data) = 'null'
                   FROM sqlar WHERE name = ?";
        let mut rows = self.query(sql, [text(name)], |row| {
            let mode = row.get::<_, Option<i64>>(1)?.unwrap_or(0);
            let (mtime, size, no_data): (Option<i64>, Option<i64>, bool) = (row.get(2)?, row.get(3)?, row.get(4)?);
            let metadata = match (mode & TYPE_BITS, size) {
                (DIRECTORY, _) => Metadata::directory(),
                (0, Some(0) | None) if no_data => Metadata::directory(),
                (_, Some(-1)) => Metadata::new(FileKind::LINK),
                (_, Some(size @ 0..)) => Metadata::file(size.unsigned_abs()),
                _ => Metadata::new(FileKind::FILE),
            };
            let permissions = match mode {
                // A script has left it out.
                0 if metadata.is_dir() => DIRECTORY_PERMISSIONS,
                0 => FILE_PERMISSIONS,
                _ => (mode & 0o7777) as u32,
            };
            let (settled, metadata) =
                (metadata.size.unwrap_or(0), metadata.modified_at(mtime.and_then(from_unix_time)));
            Ok(Row { id: row.get(0)?, metadata, settled, permissions })
        })?;
        for row in &mut rows {
            if let Some((size, mtime)) = self.tail_end(row.id)? {
                row.metadata = Metadata::file(size.unsigned_abs()).modified_at(from_unix_time(mtime));
            }
        }
        Ok(rows)
    }

    /// The first name from `start` on in the index, if it begins with `prefix`.
    pub(crate) fn first_name(&self, prefix: &[u8], start: &[u8]) -> Result<Option<Vec<u8>>> {
        let sql = "SELECT name FROM sqlar WHERE name >= ? ORDER BY name LIMIT 1";
        let first = self.query(sql, [text(start)], |row| match row.get_ref(0)? {
            ValueRef::Text(name) => Ok(Some(name.to_vec())),
            _ => Ok(None),
        })?;
        match first.into_iter().next() {
            Some(None) if prefix.is_empty() => Err(Error::data_loss("the archive has a name that is not text")),
            first => Ok(first.flatten().filter(|name| name.starts_with(prefix))),
        }
    }

    /// The id and name of each row that begins with `prefix`, which ends in a slash.
    pub(crate) fn names_below(&self, prefix: &[u8]) -> Result<Vec<(i64, Vec<u8>)>> {
        let sql = "SELECT rowid, name FROM sqlar WHERE name >= ? AND name < ?";
        self.query(sql, [text(prefix), text(&past(prefix))], |row| {
            Ok((row.get(0)?, row.get_ref(1)?.as_bytes()?.to_vec()))
        })
    }

    pub(crate) fn content(&self, id: i64) -> Result<Content> {
        let sql = "SELECT CAST(sz AS INT), CAST(data AS BLOB) FROM sqlar WHERE rowid = ?";
        let mut found = self.query(sql, [id], |row| Ok((row.get::<_, Option<i64>>(0)?, row.get(1)?)))?;
        match found.pop() {
            Some((Some(size), data)) => {
                Ok(Content { size, data: Option::unwrap_or_default(data), tail: self.tail(id)? })
            }
            _ => Err(Error::data_loss("the member is corrupt: it has no size")),
        }
    }

    pub(crate) fn insert_file(&self, name: &FsPath, content: &Content, permissions: u32) -> Result<()> {
        self.insert(name, FILE | i64::from(permissions), content.size, Some(&content.data))
    }

    pub(crate) fn insert_directory(&self, name: &FsPath, permissions: u32) -> Result<()> {
        self.insert(name, DIRECTORY | i64::from(permissions), 0, None)
    }

    pub(crate) fn set_permissions(&self, row: Row, permissions: u32) -> Result<()> {
        let kind = if row.metadata.is_dir() { DIRECTORY } else { FILE };
        self.execute("UPDATE sqlar SET mode = ? WHERE rowid = ?", (kind | i64::from(permissions), row.id))
    }

    fn insert(&self, name: &FsPath, mode: i64, size: i64, data: Option<&[u8]>) -> Result<()> {
        let sql = "INSERT INTO sqlar(name, mode, mtime, sz, data) VALUES (?, ?, unixepoch(), ?, ?)";
        self.execute(sql, (text(name.as_bytes()), mode, size, data))
    }

    pub(crate) fn rename(&self, id: i64, name: &FsPath) -> Result<()> {
        self.execute("UPDATE OR REPLACE sqlar SET name = ? WHERE rowid = ?", (text(name.as_bytes()), id))
    }

    pub(crate) fn delete(&self, id: i64) -> Result<()> {
        self.execute("DELETE FROM sqlar WHERE rowid = ?", [id])
    }

    pub(crate) fn execute_all(&self, statements: &str) -> Result<()> {
        self.connection.execute_batch(statements).map_err(explain)
    }

    pub(crate) fn execute(&self, sql: &str, params: impl Params) -> Result<()> {
        self.query(sql, params, |_| Ok(())).map(drop)
    }

    pub(crate) fn query<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&rusqlite::Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        let statement = self.connection.prepare_cached(sql);
        statement.and_then(|mut statement| statement.query_map(params, read)?.collect()).map_err(explain)
    }
}

/// The first name after all those that begin with `prefix`, which ends in a slash.
pub(crate) fn past(prefix: &[u8]) -> Vec<u8> {
    [&prefix[..prefix.len() - 1], &[b'/' + 1]].concat()
}

/// Names are text to SQLite, though they need not be UTF-8.
fn text(name: &[u8]) -> ValueRef<'_> {
    ValueRef::Text(name)
}

fn from_unix_time(seconds: i64) -> Option<SystemTime> {
    let span = Duration::from_secs(seconds.unsigned_abs());
    if seconds < 0 { SystemTime::UNIX_EPOCH.checked_sub(span) } else { SystemTime::UNIX_EPOCH.checked_add(span) }
}

/// Adds what a file that is no database is instead, where that shows.
fn name_stranger(file: &Path, error: Error) -> Error {
    let mut start = Vec::new();
    if error.message().starts_with(NO_ARCHIVE) {
        _ = File::open(file).and_then(|file| file.take(IDENTIFY_BYTES as u64).read_to_end(&mut start));
    }
    identify(&start).map_or(error, |kind| Error::invalid_argument(format!("{NO_ARCHIVE}: it is {kind}")))
}

/// A file that is no archive is never `FAILED_PRECONDITION`, which a glob takes to mean that nothing is there.
fn explain(error: rusqlite::Error) -> Error {
    let (code, cause) = match error.sqlite_error_code() {
        Some(ErrorCode::NotADatabase) => (Code::INVALID_ARGUMENT, NO_ARCHIVE),
        Some(ErrorCode::DatabaseCorrupt) => (Code::DATA_LOSS, "the archive is corrupt"),
        Some(ErrorCode::DatabaseBusy) => (Code::UNAVAILABLE, "another program has held the archive for a minute"),
        Some(ErrorCode::ReadOnly) => (Code::PERMISSION_DENIED, "the archive or its folder is read-only"),
        Some(ErrorCode::CannotOpen) => (Code::PERMISSION_DENIED, "cannot open the archive"),
        Some(ErrorCode::DiskFull | ErrorCode::OutOfMemory) => (Code::RESOURCE_EXHAUSTED, "there is no room"),
        Some(ErrorCode::SystemIoFailure) => (Code::UNKNOWN, "cannot read or write the archive"),
        _ => (Code::INVALID_ARGUMENT, "the database does not work as an archive"),
    };
    match error {
        rusqlite::Error::SqlInputError { msg, .. } => Error::new(code, msg).context(cause),
        other => Error::new(code, other.to_string()).context(cause),
    }
}

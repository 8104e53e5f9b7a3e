//! Puts the filesystem traits behind the ABI's tables: a plugin's for the host, and the host's for a plugin.

#![allow(unsafe_code)]

use std::ffi::{CString, c_char, c_void};
use std::time::Duration;

use super::{
    Capabilities, Entry, FileKind, Filesystem, FsPath, Listing, Metadata, ReadableFile, WritableFile, WriteMode,
    WriteOptions,
};
use crate::abi::{self, ErrorSink};
use crate::boundary::{StringList, array, c_bytes, c_string, destroy, guard, guard_into, into_state, read_table, text};
use crate::{Code, Error, Result};

/// How many entries of a listing cross the boundary at once.
const BATCH: usize = 256;

/// Hands a filesystem to the other side, which destroys it.
#[doc(hidden)]
pub fn export_filesystem(filesystem: Box<dyn Filesystem>) -> abi::Filesystem {
    abi::Filesystem { table: &FILESYSTEM, state: into_state(filesystem) }
}

/// Hands a listing to the other side, which destroys it.
#[doc(hidden)]
pub fn export_listing(listing: Listing) -> abi::StringStream {
    let stream = Stream { listing, names: Vec::new(), entries: Vec::new(), details: Vec::new(), failure: None };
    abi::StringStream { table: &STREAM, state: into_state(stream) }
}

fn export_entry(entry: Entry) -> abi::StringStream {
    export_listing(Box::new(std::iter::once(Ok(entry))))
}

/// Defines slots that take a state, some arguments, perhaps an `out`, and an error sink. `$borrow` turns the state into
/// `$this`.
macro_rules! slots {
    ($borrow:ident: $($name:ident($this:ident $(, $arg:ident: $type:ty)*) $(-> $out:ty)? = $body:expr;)*) => {$(
        slots!(@one $borrow $name $this [$($arg: $type),*] [$($out)?] $body);
    )*};
    (@one $borrow:ident $name:ident $this:ident [$($arg:ident: $type:ty),*] [] $body:expr) => {
        unsafe extern "C" fn $name(state: *mut c_void, $($arg: $type,)* error: *mut ErrorSink) -> Code {
            // SAFETY: `state` was boxed for this table, and the caller keeps the slot's contract.
            unsafe { guard(error, || { let $this = $borrow(state); $body }) }
        }
    };
    (@one $borrow:ident $name:ident $this:ident [$($arg:ident: $type:ty),*] [$out:ty] $body:expr) => {
        unsafe extern "C" fn $name(state: *mut c_void, $($arg: $type,)* out: *mut $out, error: *mut ErrorSink) -> Code {
            // SAFETY: `state` was boxed for this table, and the caller keeps the slot's contract.
            unsafe { guard_into(out, error, || { let $this = $borrow(state); $body }) }
        }
    };
}

unsafe fn as_filesystem<'a>(state: *mut c_void) -> &'a dyn Filesystem {
    // SAFETY: the caller passes the state of `FILESYSTEM`.
    unsafe { &**state.cast::<Box<dyn Filesystem>>() }
}

unsafe fn as_reader<'a>(state: *mut c_void) -> &'a dyn ReadableFile {
    // SAFETY: the caller passes the state of `READER`.
    unsafe { &**state.cast::<Box<dyn ReadableFile>>() }
}

unsafe fn as_writer<'a>(state: *mut c_void) -> &'a mut dyn WritableFile {
    // SAFETY: the caller passes the state of `WRITER`, which one thread uses at a time.
    unsafe { &mut **state.cast::<Box<dyn WritableFile>>() }
}

unsafe fn as_stream<'a>(state: *mut c_void) -> &'a mut Stream {
    // SAFETY: the caller passes the state of `STREAM`, which one thread uses at a time.
    unsafe { &mut *state.cast::<Stream>() }
}

unsafe fn at<'a>(path: *const c_char) -> &'a FsPath {
    // SAFETY: the caller passes a C string that it has been lent.
    FsPath::new(unsafe { c_bytes(path) })
}

unsafe fn write_options(raw: *const abi::WriteOptions) -> WriteOptions {
    // SAFETY: the caller passes options that it has been lent, whose version is null or a C string.
    unsafe {
        let abi::WriteOptions { mode, permissions, version, size, is_checked, .. } = read_table(raw);
        let version = (!version.is_null()).then(|| text(version).into_owned());
        let options = WriteOptions::new(mode).with_permissions(u32::try_from(permissions).ok()).if_version(version);
        options.with_size(u64::try_from(size).ok()).checked(is_checked != 0)
    }
}

type Path = *const c_char;

slots! { as_filesystem:
    capabilities(fs, path: Path) -> Capabilities = fs.capabilities(at(path));
    stat(fs, path: Path) -> abi::Metadata = Ok(fs.stat(at(path))?.to_abi());
    list(fs, path: Path) -> abi::StringStream = fs.list(at(path)).map(export_listing);
    open_reader(fs, path: Path) -> abi::ReadableFile =
        Ok(abi::ReadableFile { table: &READER, state: into_state(fs.open_reader(at(path))?) });
    open_writer(fs, path: Path, mode: WriteMode) -> abi::WritableFile =
        Ok(abi::WritableFile { table: &WRITER, state: into_state(fs.open_writer(at(path), mode)?) });
    create_dir(fs, path: Path) = fs.create_dir(at(path));
    delete_file(fs, path: Path) = fs.delete_file(at(path));
    delete_dir(fs, path: Path) = fs.delete_dir(at(path));
    copy(fs, from: Path, to: Path) = fs.copy(at(from), at(to));
    rename(fs, from: Path, to: Path) = fs.rename(at(from), at(to));
    same_file(fs, first: Path, second: Path) -> u32 = fs.same_file(at(first), at(second)).map(u32::from);
    create_dirs(fs, path: Path) = fs.create_dirs(at(path));
    delete_tree(fs, path: Path) = fs.delete_tree(at(path));
    walk(fs, path: Path) -> abi::StringStream = fs.walk(at(path)).map(export_listing);
    glob(fs, pattern: Path) -> abi::StringStream = fs.glob(at(pattern)).map(export_listing);
    container(fs, path: Path) -> abi::StringStream = {
        let entry = fs.container(at(path))?.map(|uri| Ok(Entry::new(uri, Metadata::new(FileKind::FILE))));
        Ok(export_listing(Box::new(entry.into_iter())))
    };
    open_writer_with(fs, path: Path, options: *const abi::WriteOptions) -> abi::WritableFile = {
        let file = fs.open_writer_with(at(path), &write_options(options))?;
        Ok(abi::WritableFile { table: &WRITER, state: into_state(file) })
    };
    permissions(fs, path: Path) -> u32 = fs.permissions(at(path));
    set_permissions(fs, path: Path, bits: u32) = fs.set_permissions(at(path), bits);
    describe(fs, path: Path) -> abi::StringStream = fs.describe(at(path)).map(export_entry);
    sign(fs, path: Path, seconds: u64) -> abi::StringStream = {
        let url = fs.sign(at(path), Duration::from_secs(seconds))?;
        Ok(export_entry(Entry::new(url, Metadata::new(FileKind::FILE))))
    };
    open_extender(fs, path: Path, old: *const c_char) -> abi::WritableFile =
        Ok(abi::WritableFile { table: &WRITER, state: into_state(fs.open_extender(at(path), &text(old))?) });
    concurrency(fs, path: Path) -> u32 = fs.concurrency(at(path));
    open_reader_for(fs, path: Path, offset: i64, length: u64) -> abi::ReadableFile =
        Ok(abi::ReadableFile { table: &READER, state: into_state(fs.open_reader_for(at(path), offset, length)?) });
    copy_with(fs, from: Path, to: Path, options: *const abi::WriteOptions) =
        fs.copy_with(at(from), at(to), &write_options(options));
}

static FILESYSTEM: abi::FilesystemTable = abi::FilesystemTable {
    struct_size: size_of::<abi::FilesystemTable>(),
    destroy: Some(destroy::<Box<dyn Filesystem>>),
    capabilities: Some(capabilities),
    stat: Some(stat),
    list: Some(list),
    open_reader: Some(open_reader),
    open_writer: Some(open_writer),
    create_dir: Some(create_dir),
    delete_file: Some(delete_file),
    delete_dir: Some(delete_dir),
    copy: Some(copy),
    rename: Some(rename),
    same_file: Some(same_file),
    create_dirs: Some(create_dirs),
    delete_tree: Some(delete_tree),
    walk: Some(walk),
    glob: Some(glob),
    container: Some(container),
    open_writer_with: Some(open_writer_with),
    permissions: Some(permissions),
    set_permissions: Some(set_permissions),
    describe: Some(describe),
    sign: Some(sign),
    open_extender: Some(open_extender),
    concurrency: Some(concurrency),
    open_reader_for: Some(open_reader_for),
    copy_with: Some(copy_with),
};

slots! { as_reader:
    read(file, offset: u64, buffer: *mut u8, len: usize) -> usize =
        if len == 0 { Ok(0) } else { file.read_at(offset, std::slice::from_raw_parts_mut(buffer, len)) };
    size(file) -> u64 = file.size();
    map(file) -> abi::Bytes = file.map().map(Into::into);
    version(file) -> abi::Bytes = Ok(file.version()?.as_bytes().into());
}

static READER: abi::ReadableFileTable = abi::ReadableFileTable {
    struct_size: size_of::<abi::ReadableFileTable>(),
    destroy: Some(destroy::<Box<dyn ReadableFile>>),
    read: Some(read),
    size: Some(size),
    map: Some(map),
    version: Some(version),
};

slots! { as_writer:
    append(file, bytes: abi::Bytes) = file.append(array(bytes.data, bytes.len));
    tell(file) -> u64 = file.tell();
    flush(file) = file.flush();
    sync(file) = file.sync();
}

unsafe extern "C" fn close(state: *mut c_void, error: *mut ErrorSink) -> Code {
    // SAFETY: `state` was boxed for `WRITER`, and this is the last call on it.
    unsafe { guard(error, || (*Box::from_raw(state.cast::<Box<dyn WritableFile>>())).close()) }
}

static WRITER: abi::WritableFileTable = abi::WritableFileTable {
    struct_size: size_of::<abi::WritableFileTable>(),
    append: Some(append),
    close: Some(close),
    abort: Some(destroy::<Box<dyn WritableFile>>),
    tell: Some(tell),
    flush: Some(flush),
    sync: Some(sync),
};

/// A listing, and the memory of its current batch.
struct Stream {
    listing: Listing,
    names: Vec<CString>,
    entries: Vec<abi::Entry>,
    details: Vec<StringList>,
    /// An error that came after the entries of the current batch.
    failure: Option<Error>,
}

impl Stream {
    fn next_batch(&mut self) -> Result<abi::Batch> {
        self.failure.take().map_or(Ok(()), Err)?;
        self.names.clear();
        self.entries.clear();
        self.details.clear();
        let lend = |entry: Entry| {
            Ok((c_string(entry.name.as_bytes())?, entry.metadata.to_abi(), StringList::new(&entry.details())?))
        };
        for entry in self.listing.by_ref().take(BATCH) {
            match entry.and_then(lend) {
                Ok((name, metadata, details)) => {
                    self.details.push(details);
                    self.entries.push(abi::Entry { name: self.names.push_mut(name).as_ptr(), metadata })
                }
                Err(error) => {
                    self.failure = Some(error);
                    break;
                }
            }
        }
        let more = self.entries.len() == BATCH || self.failure.is_some();
        Ok(abi::Batch { entries: self.entries.as_ptr(), count: self.entries.len(), more: more.into(), reserved: 0 })
    }
}

slots! { as_stream:
    next(stream) -> abi::Batch = stream.next_batch();
    details(stream, index: usize) -> abi::Strings =
        stream.details.get(index).map(StringList::as_abi).ok_or_else(|| Error::internal("the batch has no such entry"));
}

static STREAM: abi::StringStreamTable = abi::StringStreamTable {
    struct_size: size_of::<abi::StringStreamTable>(),
    destroy: Some(destroy::<Stream>),
    next: Some(next),
    details: Some(details),
};

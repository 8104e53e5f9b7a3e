//! The host's file layer as one of TensorFlow's filesystem plugins. Paths stay whole URIs.

use std::cell::RefCell;
use std::ffi::{c_char, c_int, c_void};
use std::ptr;
use std::time::SystemTime;

use opdock_host::fs::{Files, FsPath, FsPathBuf, Reader, WriteMode};
use opdock_host::{Error, Result};
use opdock_plugin_api::boundary::{c_bytes, into_state};
use opdock_plugin_api::ensure;

use super::api::{Handle, Status, guard, tf};
use super::open_files::{self, Slot, WritableFile};

type Filesystem = Slot<Files>;
type Path = *const c_char;
type Strings = *mut *mut *mut c_char;
/// TensorFlow derives what a null slot would do, or reports it as unimplemented.
type Absent = Option<unsafe extern "C" fn()>;

/// The slots that all versions of `TF_FilesystemOps` agree on.
#[repr(C)]
struct Table {
    init: unsafe extern "C" fn(Filesystem, Handle),
    cleanup: unsafe extern "C" fn(Slot<c_void>),
    open_reader: unsafe extern "C" fn(Filesystem, Path, Slot<Reader>, Handle),
    open_writer: unsafe extern "C" fn(Filesystem, Path, Slot<WritableFile>, Handle),
    open_appender: unsafe extern "C" fn(Filesystem, Path, Slot<WritableFile>, Handle),
    map: Absent,
    create_dir: unsafe extern "C" fn(Filesystem, Path, Handle),
    create_dirs: unsafe extern "C" fn(Filesystem, Path, Handle),
    delete_file: unsafe extern "C" fn(Filesystem, Path, Handle),
    delete_dir: unsafe extern "C" fn(Filesystem, Path, Handle),
    delete_tree: unsafe extern "C" fn(Filesystem, Path, *mut u64, *mut u64, Handle),
    rename: unsafe extern "C" fn(Filesystem, Path, Path, Handle),
    copy: unsafe extern "C" fn(Filesystem, Path, Path, Handle),
    exists: unsafe extern "C" fn(Filesystem, Path, Handle),
    all_exist: Absent,
    stat: unsafe extern "C" fn(Filesystem, Path, *mut Statistics, Handle),
    is_directory: Absent,
    size: Absent,
    translate: unsafe extern "C" fn(Filesystem, Path) -> *mut c_char,
    list: unsafe extern "C" fn(Filesystem, Path, Strings, Handle) -> c_int,
    glob: unsafe extern "C" fn(Filesystem, Path, Strings, Handle) -> c_int,
}

/// A slot that takes paths and gives only a status.
macro_rules! forward {
    ($method:ident($($path:ident),+)) => {{
        unsafe extern "C" fn slot(files: Filesystem, $($path: Path,)+ status: Handle) {
            // SAFETY: TensorFlow passes our filesystem, paths and a status.
            unsafe { guard(status, || (**files).$method($(uri($path)),+)) };
        }
        slot
    }};
}

const TABLE: Table = Table {
    init,
    cleanup: open_files::cleanup::<Files>,
    open_reader,
    open_writer: open_writer::<false>,
    open_appender: open_writer::<true>,
    map: None,
    create_dir: forward!(create_dir(path)),
    create_dirs: forward!(create_dirs(path)),
    delete_file: forward!(delete_file(path)),
    delete_dir: forward!(delete_dir(path)),
    delete_tree,
    rename: forward!(rename(from, to)),
    copy: forward!(copy(from, to)),
    exists: forward!(stat(path)),
    all_exist: None,
    stat,
    is_directory: None,
    size: None,
    translate,
    list,
    glob,
};

#[repr(C)]
struct Statistics {
    size: i64,
    modified_ns: i64,
    is_dir: bool,
}

/// A table with its ABI and API numbers, which are 0, and its size.
#[repr(C)]
struct Versioned([c_int; 2], usize, *mut c_void);

#[repr(C)]
struct Scheme {
    name: *mut c_char,
    filesystem: Versioned,
    reader: Versioned,
    writer: Versioned,
    region: Versioned,
}

#[repr(C)]
struct PluginInfo {
    count: usize,
    schemes: *mut Scheme,
    allocate: unsafe extern "C" fn(usize) -> *mut c_void,
    free: unsafe extern "C" fn(*mut c_void),
}

thread_local! {
    /// What is being registered: the callbacks that TensorFlow makes meanwhile have no data of their own.
    static PENDING: RefCell<Option<(String, Files)>> = const { RefCell::new(None) };
}

/// Has TensorFlow open this very library as a filesystem plugin, with one scheme.
pub(super) fn register(scheme: &str, files: &Files) -> Result<()> {
    let library = crate::library::pin()?;
    PENDING.set(Some((scheme.into(), files.clone())));
    // SAFETY: the path is a string, and the status is valid.
    let outcome = Status::new().check(|status| unsafe { (tf().TF_RegisterFilesystemPlugin)(library.as_ptr(), status) });
    PENDING.set(None);
    outcome
}

#[unsafe(no_mangle)]
unsafe extern "C" fn TF_InitPlugin(info: *mut c_void) {
    fn table<T>(table: T) -> Versioned {
        Versioned([0, 0], size_of::<T>(), allocate([table]).cast())
    }
    let scheme = PENDING.with_borrow(|pending| {
        pending.as_ref().map(|(name, _)| Scheme {
            name: string(name.as_bytes()),
            filesystem: table(TABLE),
            reader: table(open_files::READER),
            writer: table(open_files::WRITER),
            region: Versioned([0, 0], 0, ptr::null_mut()),
        })
    });
    let (count, schemes) = (scheme.iter().len(), allocate(scheme));
    // SAFETY: TensorFlow passes the struct to fill in, and frees what it leads to.
    unsafe { info.cast::<PluginInfo>().write(PluginInfo { count, schemes, allocate: libc::malloc, free: libc::free }) };
}

/// An array for TensorFlow to free.
fn allocate<T>(items: impl IntoIterator<Item = T>) -> *mut T {
    let items: Vec<T> = items.into_iter().collect();
    // SAFETY: the block has room for the items, none of which needs more alignment than it has.
    unsafe {
        let block = libc::malloc(size_of_val(&*items).max(1)).cast::<T>();
        if block.is_null() {
            std::alloc::handle_alloc_error(std::alloc::Layout::for_value(&*items));
        }
        items.into_iter().enumerate().for_each(|(index, item)| block.add(index).write(item));
        block
    }
}

fn string(bytes: &[u8]) -> *mut c_char {
    allocate(bytes.iter().copied().chain([0])).cast()
}

/// # Safety
/// `path` is a string that outlives the result.
unsafe fn uri<'a>(path: Path) -> &'a FsPath {
    // SAFETY: the same contract.
    FsPath::new(unsafe { c_bytes(path) })
}

unsafe extern "C" fn init(filesystem: Filesystem, status: Handle) {
    let files = PENDING.with_borrow(|pending| pending.as_ref().map(|(_, files)| files.clone()));
    let files = files.ok_or_else(|| Error::internal("no scheme is being registered"));
    // SAFETY: TensorFlow passes the slot to fill in, and a status.
    unsafe { guard(status, || files.map(|files| filesystem.write(into_state(files).cast()))) };
}

unsafe extern "C" fn translate(_: Filesystem, path: Path) -> *mut c_char {
    // SAFETY: TensorFlow passes a path.
    string(unsafe { c_bytes(path) })
}

unsafe extern "C" fn open_reader(files: Filesystem, path: Path, file: Slot<Reader>, status: Handle) {
    // SAFETY: TensorFlow passes our filesystem, a path, the slot to fill in and a status.
    unsafe { guard(status, || (**files).open_reader(uri(path)).map(|reader| file.write(into_state(reader).cast()))) };
}

unsafe extern "C" fn open_writer<const APPENDS: bool>(
    files: Filesystem,
    path: Path,
    file: Slot<WritableFile>,
    status: Handle,
) {
    // SAFETY: TensorFlow passes our filesystem, a path, the slot to fill in and a status.
    unsafe {
        guard(status, || {
            // TensorFlow's writers expect a flush to show.
            let in_place = (**files).capabilities(uri(path))?.can_write(WriteMode::TRUNCATE);
            let anew = if in_place { WriteMode::TRUNCATE } else { WriteMode::REPLACE };
            let writer = (**files).open_writer(uri(path), if APPENDS { WriteMode::APPEND } else { anew })?;
            file.write(into_state(WritableFile::new(writer)).cast());
            Ok(())
        });
    }
}

unsafe extern "C" fn delete_tree(
    files: Filesystem,
    path: Path,
    files_left: *mut u64,
    dirs_left: *mut u64,
    status: Handle,
) {
    // SAFETY: TensorFlow passes our filesystem, a path, two counts to fill in and a status.
    unsafe {
        files_left.write(0);
        dirs_left.write(guard(status, || (**files).delete_tree(uri(path))).is_none().into());
    }
}

unsafe extern "C" fn stat(files: Filesystem, path: Path, out: *mut Statistics, status: Handle) {
    // SAFETY: TensorFlow passes our filesystem, a path, the struct to fill in and a status.
    unsafe {
        if let Some(found) = guard(status, || (**files).stat(uri(path))) {
            let since_epoch = found.modified.and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
            let modified_ns = since_epoch.map_or(0, |span| span.as_nanos() as i64);
            out.write(Statistics { size: found.size.unwrap_or(0) as i64, modified_ns, is_dir: found.is_dir() });
        }
    }
}

unsafe extern "C" fn list(files: Filesystem, path: Path, out: Strings, status: Handle) -> c_int {
    // SAFETY: TensorFlow passes our filesystem, a path, a place for the names and a status.
    unsafe { give(out, status, || (**files).list(uri(path))?.map(|entry| Ok(entry?.name)).collect()) }
}

unsafe extern "C" fn glob(files: Filesystem, pattern: Path, out: Strings, status: Handle) -> c_int {
    // SAFETY: TensorFlow passes our filesystem, a pattern, a place for the paths and a status.
    unsafe { give(out, status, || (**files).glob(uri(pattern))) }
}

/// # Safety
/// `out` and `status` are valid.
unsafe fn give(out: Strings, status: Handle, names: impl FnOnce() -> Result<Vec<FsPathBuf>>) -> c_int {
    let body = || {
        let names = names()?;
        ensure!(c_int::try_from(names.len()).is_ok(), "there are more names than TensorFlow can count");
        // SAFETY: the same contract.
        unsafe { out.write(allocate(names.iter().map(|name| string(name.as_bytes())))) };
        Ok(names.len() as c_int)
    };
    // SAFETY: the same contract.
    unsafe { guard(status, body) }.unwrap_or(-1)
}

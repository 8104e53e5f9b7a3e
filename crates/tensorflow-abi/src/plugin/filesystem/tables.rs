//! The tables of `filesystem_interface.h`, and how a plugin's are read.

use std::ffi::{c_char, c_int, c_void};
use std::ptr;

use opdock_host::{Error, LogLevel, Result};
use opdock_plugin_api::boundary::{Plain, array, text};
use opdock_plugin_api::ensure;

use crate::env::TF_FileStatistics;
use crate::logging::log;
use crate::status::TF_Status;

/// A filesystem, a file or a region: a struct with one pointer, which is the plugin's.
pub(super) type Object = *mut *mut c_void;
pub(super) type Status = *mut TF_Status;
type Path = *const c_char;

pub(super) type Cleanup = Option<unsafe extern "C" fn(Object)>;
pub(super) type Open = Option<unsafe extern "C" fn(Object, Path, Object, Status)>;
pub(super) type OnObject<T = ()> = Option<unsafe extern "C" fn(Object, Status) -> T>;
pub(super) type OnPath<T = ()> = Option<unsafe extern "C" fn(Object, Path, Status) -> T>;
pub(super) type OnPaths = Option<unsafe extern "C" fn(Object, Path, Path, Status)>;
type Configure = Option<unsafe extern "C" fn(Object, *const Setting, c_int, Status)>;

/// The slots on which all versions agree.
#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct FilesystemOps {
    pub(super) init: OnObject,
    pub(super) cleanup: Cleanup,
    pub(super) new_random_access_file: Open,
    pub(super) new_writable_file: Open,
    pub(super) new_appendable_file: Open,
    pub(super) new_read_only_memory_region_from_file: Open,
    pub(super) create_dir: OnPath,
    pub(super) recursively_create_dir: OnPath,
    pub(super) delete_file: OnPath,
    pub(super) delete_dir: OnPath,
    pub(super) delete_recursively: Option<unsafe extern "C" fn(Object, Path, *mut u64, *mut u64, Status)>,
    pub(super) rename_file: OnPaths,
    pub(super) copy_file: OnPaths,
    pub(super) path_exists: OnPath,
    paths_exist: usize,
    pub(super) stat: Option<unsafe extern "C" fn(Object, Path, *mut TF_FileStatistics, Status)>,
    pub(super) is_directory: OnPath<bool>,
    pub(super) get_file_size: OnPath<i64>,
    pub(super) translate_name: Option<unsafe extern "C" fn(Object, Path) -> *mut c_char>,
    pub(super) get_children: Option<unsafe extern "C" fn(Object, Path, *mut *mut *mut c_char, Status) -> c_int>,
}

/// The slot of `set_filesystem_configuration`, by the size of the table: it moved when transactions were dropped.
const CONFIGURE_SLOTS: [(usize, usize); 2] = [(216, 23), (264, 29)];

#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct ReaderOps {
    pub(super) cleanup: Cleanup,
    pub(super) read: Option<unsafe extern "C" fn(Object, u64, usize, *mut u8, Status) -> i64>,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct WriterOps {
    pub(super) cleanup: Cleanup,
    pub(super) append: Option<unsafe extern "C" fn(Object, *const u8, usize, Status)>,
    pub(super) tell: OnObject<i64>,
    pub(super) flush: OnObject,
    pub(super) sync: OnObject,
    pub(super) close: OnObject,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct RegionOps {
    pub(super) cleanup: Cleanup,
    pub(super) data: Option<unsafe extern "C" fn(Object) -> *const u8>,
    pub(super) length: Option<unsafe extern "C" fn(Object) -> u64>,
}

macro_rules! plain {
    ($($type:ty),*) => {$(
        // SAFETY: integers, raw pointers and optional function pointers are valid as zeros.
        unsafe impl Plain for $type {}
    )*};
}
plain!(FilesystemOps, ReaderOps, WriterOps, RegionOps, PluginInfo);

/// `TF_Filesystem_Option`.
#[repr(C)]
pub(super) struct Setting {
    pub(super) name: *const c_char,
    pub(super) description: *const c_char,
    pub(super) per_file: c_int,
    pub(super) values: *const Values,
}

/// `TF_Filesystem_Option_Value`.
#[repr(C)]
pub(super) struct Values {
    /// 0, 1 or 2 for the fields of a value, in their order.
    pub(super) kind: c_int,
    pub(super) count: c_int,
    pub(super) values: *const Value,
}

#[repr(C)]
pub(super) union Value {
    pub(super) int: i64,
    pub(super) real: f64,
    pub(super) buffer: Buffer,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct Buffer(pub(super) *const c_char, pub(super) c_int);

#[repr(C)]
struct Table<T> {
    abi: c_int,
    api: c_int,
    size: usize,
    slots: *mut T,
}

impl<T: Plain> Table<T> {
    /// Copies as many slots as both sides know.
    ///
    /// # Safety
    /// The table is null or has its size.
    unsafe fn read(&self) -> Result<T> {
        let mut copy = T::zeroed();
        if !self.slots.is_null() {
            if self.abi != 0 {
                return Err(Error::failed_precondition(format!("a table has ABI {}, but only 0 is known", self.abi)));
            }
            let words = self.size.min(size_of::<T>()) / size_of::<usize>();
            // SAFETY: the copy stays within both tables.
            unsafe { ptr::copy_nonoverlapping(self.slots.cast::<usize>(), (&raw mut copy).cast(), words) };
        }
        Ok(copy)
    }
}

#[repr(C)]
struct PluginOps {
    scheme: *mut c_char,
    filesystem: Table<FilesystemOps>,
    reader: Table<ReaderOps>,
    writer: Table<WriterOps>,
    region: Table<RegionOps>,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub(in crate::plugin) struct PluginInfo {
    num_schemes: usize,
    ops: *mut PluginOps,
    allocate: usize,
    free: Option<unsafe extern "C" fn(*mut c_void)>,
}

pub(in crate::plugin) type InitPlugin = unsafe extern "C" fn(*mut PluginInfo);

/// A copy of all that a plugin says of one scheme.
pub(in crate::plugin) struct Scheme {
    pub(in crate::plugin) name: String,
    pub(super) ops: FilesystemOps,
    pub(super) configure: Configure,
    pub(super) reader: ReaderOps,
    pub(super) writer: WriterOps,
    pub(super) region: RegionOps,
    pub(super) free: unsafe extern "C" fn(*mut c_void),
}

/// No scheme repeats another, so a second one of the same name is the clash that it should be.
impl PartialEq for Scheme {
    fn eq(&self, other: &Scheme) -> bool {
        ptr::eq(self, other)
    }
}

/// Calls a plugin's `TF_InitPlugin`, and frees what that allocates.
///
/// # Safety
/// The function keeps TensorFlow's promises.
pub(in crate::plugin) unsafe fn schemes(init: InitPlugin) -> Result<Vec<Scheme>> {
    let (mut info, mut schemes) = (PluginInfo::zeroed(), Vec::new());
    // SAFETY: the same contract.
    unsafe {
        init(&mut info);
        let free = info.free.ok_or_else(|| Error::failed_precondition("TF_InitPlugin sets no plugin_memory_free"))?;
        for ops @ PluginOps { scheme, filesystem, reader, writer, region } in array(info.ops, info.num_schemes) {
            match &*text(*scheme) {
                "" => log(LogLevel::WARNING, "opdock", "a filesystem for paths without a scheme is left out"),
                name => schemes.push(copy(ops, free).map_err(|error| error.context(format_args!("scheme '{name}'")))),
            }
            let parts: [*mut c_void; 5] =
                [scheme.cast(), filesystem.slots.cast(), reader.slots.cast(), writer.slots.cast(), region.slots.cast()];
            parts.into_iter().filter(|part| !part.is_null()).for_each(|part| free(part));
        }
        if !info.ops.is_null() {
            free(info.ops.cast());
        }
    }
    schemes.into_iter().collect()
}

unsafe fn copy(given: &PluginOps, free: unsafe extern "C" fn(*mut c_void)) -> Result<Scheme> {
    // SAFETY: the plugin's tables have their sizes.
    unsafe {
        let (ops, slots) = (given.filesystem.read()?, given.filesystem.slots.cast::<Configure>());
        ensure!(ops.init.is_some(), "it has no init function");
        let configure =
            CONFIGURE_SLOTS.iter().find(|row| row.0 == given.filesystem.size).and_then(|row| *slots.add(row.1));
        let (reader, writer, region) = (given.reader.read()?, given.writer.read()?, given.region.read()?);
        Ok(Scheme { name: text(given.scheme).into(), ops, configure, reader, writer, region, free })
    }
}

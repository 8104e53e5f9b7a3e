//! The tables of TensorFlow's `filesystem_interface.h`. The bridge fills them in, and the C library reads a plugin's.
//!
//! TensorFlow derives what an empty slot would do, or reports it as unimplemented.

#![allow(missing_docs, reason = "the names are those of TensorFlow's header")]

use std::ffi::{c_char, c_int, c_void};

/// A filesystem, a file or a region: a struct with one pointer, which is the plugin's.
pub type Object = *mut *mut c_void;
pub type Status = *mut c_void;
pub type Path = *const c_char;

pub type Cleanup = Option<unsafe extern "C" fn(Object)>;
pub type Open = Option<unsafe extern "C" fn(Object, Path, Object, Status)>;
pub type OnObject<T = ()> = Option<unsafe extern "C" fn(Object, Status) -> T>;
pub type OnPath<T = ()> = Option<unsafe extern "C" fn(Object, Path, Status) -> T>;
pub type OnPaths = Option<unsafe extern "C" fn(Object, Path, Path, Status)>;
pub type List = Option<unsafe extern "C" fn(Object, Path, *mut *mut *mut c_char, Status) -> c_int>;
pub type Configure = Option<unsafe extern "C" fn(Object, *const Setting, c_int, Status)>;

/// The slots on which all versions agree.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct FilesystemOps {
    pub init: OnObject,
    pub cleanup: Cleanup,
    pub new_random_access_file: Open,
    pub new_writable_file: Open,
    pub new_appendable_file: Open,
    pub new_read_only_memory_region_from_file: Open,
    pub create_dir: OnPath,
    pub recursively_create_dir: OnPath,
    pub delete_file: OnPath,
    pub delete_dir: OnPath,
    pub delete_recursively: Option<unsafe extern "C" fn(Object, Path, *mut u64, *mut u64, Status)>,
    pub rename_file: OnPaths,
    pub copy_file: OnPaths,
    pub path_exists: OnPath,
    pub paths_exist: Option<unsafe extern "C" fn()>,
    pub stat: Option<unsafe extern "C" fn(Object, Path, *mut Statistics, Status)>,
    pub is_directory: OnPath<bool>,
    pub get_file_size: OnPath<i64>,
    pub translate_name: Option<unsafe extern "C" fn(Object, Path) -> *mut c_char>,
    pub get_children: List,
    pub get_matching_paths: List,
}

/// The slot of `set_filesystem_configuration`, by the size of the table: it moved when transactions were dropped.
pub const CONFIGURE_SLOTS: [(usize, usize); 2] = [(216, 23), (264, 29)];

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct ReaderOps {
    pub cleanup: Cleanup,
    pub read: Option<unsafe extern "C" fn(Object, u64, usize, *mut u8, Status) -> i64>,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct WriterOps {
    pub cleanup: Cleanup,
    pub append: Option<unsafe extern "C" fn(Object, *const u8, usize, Status)>,
    pub tell: OnObject<i64>,
    pub flush: OnObject,
    pub sync: OnObject,
    pub close: OnObject,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct RegionOps {
    pub cleanup: Cleanup,
    pub data: Option<unsafe extern "C" fn(Object) -> *const u8>,
    pub length: Option<unsafe extern "C" fn(Object) -> u64>,
}

/// `TF_Filesystem_Option`.
#[repr(C)]
pub struct Setting {
    pub name: *const c_char,
    pub description: *const c_char,
    pub per_file: c_int,
    pub values: *const Values,
}

/// `TF_Filesystem_Option_Value`.
#[repr(C)]
pub struct Values {
    /// 0, 1 or 2 for the fields of a value, in their order.
    pub kind: c_int,
    pub count: c_int,
    pub values: *const Value,
}

#[repr(C)]
pub union Value {
    pub int: i64,
    pub real: f64,
    pub buffer: Buffer,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Buffer(pub *const c_char, pub c_int);

/// `TF_FileStatistics`.
#[repr(C)]
#[derive(Default)]
pub struct Statistics {
    pub length: i64,
    pub mtime_nsec: i64,
    pub is_directory: bool,
}

/// A table with its version numbers, which are 0, and its size. It may be null.
#[repr(C)]
#[derive(Default)]
pub struct Table<T> {
    pub abi: c_int,
    pub api: c_int,
    pub size: usize,
    pub slots: *mut T,
}

/// `TF_FilesystemPluginOps`: one scheme.
#[repr(C)]
pub struct PluginOps {
    pub scheme: *mut c_char,
    pub filesystem: Table<FilesystemOps>,
    pub reader: Table<ReaderOps>,
    pub writer: Table<WriterOps>,
    pub region: Table<RegionOps>,
}

/// What `TF_InitPlugin` fills in. Its caller frees all that it leads to.
#[repr(C)]
#[derive(Default)]
pub struct PluginInfo {
    pub num_schemes: usize,
    pub ops: *mut PluginOps,
    pub allocate: Option<unsafe extern "C" fn(usize) -> *mut c_void>,
    pub free: Option<unsafe extern "C" fn(*mut c_void)>,
}

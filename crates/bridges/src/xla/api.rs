//! The part of XLA's foreign function interface that the bridge uses, as version 0.3 lays it out.

use std::ffi::{c_char, c_int, c_void};

use opdock_host::DType;

/// The version of the XLA in JAX 0.5.3.
const OLDEST_VERSION: [c_int; 2] = [0, 1];
pub(super) const METADATA_EXTENSION: c_int = 1;
pub(super) const STRING_ATTR: c_int = 4;

pub(super) const DTYPES: &[(DType, c_int)] = &[
    (DType::F32, 11),
    (DType::F64, 12),
    (DType::F16, 10),
    (DType::BF16, 16),
    (DType::BOOL, 1),
    (DType::I8, 2),
    (DType::I16, 3),
    (DType::I32, 4),
    (DType::I64, 5),
    (DType::U8, 6),
    (DType::U16, 7),
    (DType::U32, 8),
    (DType::U64, 9),
    (DType::COMPLEX64, 15),
    (DType::COMPLEX128, 18),
];

/// Nearly every struct starts with its size and a chain of extensions.
#[repr(C)]
pub(super) struct Struct<T> {
    size: usize,
    pub(super) extension: *mut Extension,
    pub(super) fields: T,
}

impl<T> Struct<T> {
    pub(super) fn new(fields: T) -> Struct<T> {
        Struct { size: size_of::<Struct<T>>(), extension: std::ptr::null_mut(), fields }
    }

    /// Whether XLA's struct has all of our fields.
    pub(super) fn is_whole(&self) -> bool {
        self.size >= size_of::<Struct<T>>()
    }
}

/// The version to answer with. XLA refuses one above its own or more than a year below it, and what the bridge uses has been
/// the same in every minor version. An XLA that does not show its table with the question is old enough for the oldest.
pub(super) fn version(api: Option<&Struct<Api>>) -> [c_int; 2] {
    api.map(|api| api.fields.version.fields).filter(|own| own[0] == OLDEST_VERSION[0]).unwrap_or(OLDEST_VERSION)
}

#[repr(C)]
pub(super) struct Extension {
    size: usize,
    pub(super) kind: c_int,
    next: *mut Extension,
    /// Only an extension of the kind `METADATA_EXTENSION` has this.
    pub(super) metadata: *mut Metadata,
}

#[repr(C)]
pub(super) struct Metadata {
    size: usize,
    pub(super) version: Struct<[c_int; 2]>,
    pub(super) traits: u32,
}

#[repr(C)]
pub(super) struct CallFrame {
    pub(super) api: *const Struct<Api>,
    pub(super) context: *mut c_void,
    stage: c_int,
    pub(super) inputs: Struct<Buffers>,
    pub(super) outputs: Struct<Buffers>,
    pub(super) attrs: Struct<Attrs>,
}

#[repr(C)]
pub(super) struct Buffers {
    pub(super) count: i64,
    kinds: *const c_int,
    pub(super) items: *const *const Struct<Buffer>,
}

#[repr(C)]
pub(super) struct Buffer {
    pub(super) dtype: c_int,
    pub(super) data: *mut u8,
    pub(super) rank: i64,
    pub(super) dims: *const i64,
}

#[repr(C)]
pub(super) struct Attrs {
    pub(super) count: i64,
    pub(super) kinds: *const c_int,
    names: *const *const Span,
    pub(super) values: *const *const Span,
}

#[repr(C)]
pub(super) struct Span {
    pub(super) data: *const u8,
    pub(super) len: usize,
}

#[repr(C)]
pub(super) struct NewError {
    pub(super) message: *const c_char,
    pub(super) code: c_int,
}

#[repr(C)]
pub(super) struct Task {
    pub(super) context: *mut c_void,
    pub(super) run: unsafe extern "C" fn(*mut c_void),
    pub(super) data: *mut c_void,
}

#[repr(C)]
pub(super) struct ThreadCount {
    pub(super) context: *mut c_void,
    pub(super) count: *mut i64,
}

/// Each function gives null or an error.
#[repr(C)]
pub(super) struct Api {
    version: Struct<[c_int; 2]>,
    internal: *const c_void,
    pub(super) create_error: unsafe extern "C" fn(*mut Struct<NewError>) -> *mut c_void,
    error_message: *const c_void,
    pub(super) destroy_error: unsafe extern "C" fn(*mut Struct<*mut c_void>),
    others: [*const c_void; 8],
    pub(super) schedule: unsafe extern "C" fn(*mut Struct<Task>) -> *mut c_void,
    pub(super) thread_count: unsafe extern "C" fn(*mut Struct<ThreadCount>) -> *mut c_void,
}

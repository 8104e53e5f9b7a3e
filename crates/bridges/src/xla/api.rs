//! The part of XLA's foreign function interface that the bridge uses, which is laid out alike in versions 0.1 to 0.6.

use std::ffi::{CStr, c_char, c_int, c_void};

use opdock_host::{DType, Error, Result};
use opdock_plugin_api::boundary::text;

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
    (DType::F8E5M2, 19),
    (DType::F8E4M3FN, 20),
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
}

/// The version to answer with. XLA refuses one above its own or more than a year below it, and what the bridge uses has been
/// the same in every minor version. An XLA that does not show its table with the question is old enough for the oldest.
///
/// # Safety
/// `api` is null or XLA's table.
pub(super) unsafe fn version(api: *const Struct<Api>) -> [c_int; 2] {
    // SAFETY: the caller vouches for the table.
    let own = unsafe { api.as_ref() }.map(|api| api.fields.version.fields);
    own.filter(|own| own[0] == OLDEST_VERSION[0]).unwrap_or(OLDEST_VERSION)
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

/// A question about a call.
#[repr(C)]
pub(super) struct Query<T> {
    pub(super) context: *mut c_void,
    pub(super) answer: T,
}

#[repr(C)]
pub(super) struct Allocation {
    pub(super) context: *mut c_void,
    pub(super) size: usize,
    pub(super) alignment: usize,
    pub(super) data: *mut c_void,
}

#[repr(C)]
pub(super) struct Release {
    pub(super) context: *mut c_void,
    pub(super) size: usize,
    pub(super) data: *mut c_void,
}

#[repr(C)]
struct ErrorDetails {
    error: *mut c_void,
    message: *const c_char,
    /// Later versions give this too.
    code: c_int,
}

/// A function of XLA's table, or a handler. It gives null or an error.
type Function<T> = unsafe extern "C" fn(*mut Struct<T>) -> *mut c_void;

#[repr(C)]
pub(super) struct Registration {
    name: Span,
    platform: Span,
    earlier_stages: [usize; 3],
    execute: Function<CallFrame>,
    /// The traits, which from version 0.4 come after one more stage. Zeros are right for both.
    rest: [usize; 2],
}

impl Registration {
    pub(super) fn new(name: &'static CStr, platform: &'static CStr, execute: Function<CallFrame>) -> Registration {
        let [name, platform] =
            [name, platform].map(|text| Span { data: text.as_ptr().cast(), len: text.count_bytes() });
        Registration { name, platform, earlier_stages: [0; 3], execute, rest: [0; 2] }
    }
}

/// Version 0.1 has all of these, though it states a smaller size.
#[repr(C)]
pub(super) struct Api {
    version: Struct<[c_int; 2]>,
    internal: *const c_void,
    pub(super) create_error: Function<NewError>,
    error_details: unsafe extern "C" fn(*mut Struct<ErrorDetails>),
    destroy_error: unsafe extern "C" fn(*mut Struct<*mut c_void>),
    pub(super) register: Function<Registration>,
    pub(super) stream: Function<Query<*mut c_void>>,
    types_and_states: [*const c_void; 4],
    pub(super) allocate: Function<Allocation>,
    pub(super) free: Function<Release>,
    pub(super) schedule: Function<Task>,
    pub(super) thread_count: Function<ThreadCount>,
}

impl Api {
    /// # Safety
    /// `error` is what a function of the table has just given.
    #[inline]
    pub(super) unsafe fn check(&self, error: *mut c_void) -> Result<()> {
        if error.is_null() {
            return Ok(());
        }
        let mut details = Struct::new(ErrorDetails { error, message: std::ptr::null(), code: 0 });
        // SAFETY: the error is ours to read and destroy, and its message is copied first.
        unsafe {
            (self.error_details)(&mut details);
            let copy = Error::internal(text(details.fields.message));
            (self.destroy_error)(&mut Struct::new(error));
            Err(copy)
        }
    }
}

/// The function that tells the device of a call, if the table is long enough to have it.
///
/// # Safety
/// `api` is XLA's table.
pub(super) unsafe fn device_ordinal(api: *const Struct<Api>) -> Option<Function<Query<i32>>> {
    #[repr(C)]
    struct LongerApi {
        first: Struct<Api>,
        futures_and_run: [*const c_void; 4],
        device_ordinal: Function<Query<i32>>,
    }
    // SAFETY: the table is valid as far as its size says.
    unsafe { ((*api).size >= size_of::<LongerApi>()).then(|| (*api.cast::<LongerApi>()).device_ordinal) }
}

//! The services that a host offers to a plugin.

use std::ffi::{c_char, c_void};

use super::{Bytes, Call, Code, ErrorSink, Filesystem, StringStream, Tensor};

/// Offers `output` no input to reuse.
pub const NO_REUSE: u64 = 0;

/// How much a log message matters.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "layout-check", derive(abi_stable::StableAbi))]
pub struct LogLevel(pub u32);

impl LogLevel {
    /// Of interest to the plugin's author.
    pub const DEBUG: LogLevel = LogLevel(0);
    /// Normal progress.
    pub const INFO: LogLevel = LogLevel(1);
    /// Something that the user should look at.
    pub const WARNING: LogLevel = LogLevel(2);
    /// A failure that has no caller to go to.
    pub const ERROR: LogLevel = LogLevel(3);
}

/// Does the items from `begin` up to `end` for `parallel_for`.
#[repr(transparent)]
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "layout-check", derive(abi_stable::StableAbi))]
pub struct TaskFn(pub Option<unsafe extern "C" fn(data: *mut c_void, begin: usize, end: usize)>);

/// Frees an object that was given to `resource_init`. May be null.
#[repr(transparent)]
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "layout-check", derive(abi_stable::StableAbi))]
pub struct DestroyFn(pub Option<unsafe extern "C" fn(object: *mut c_void)>);

/// Changes the contents of variables for `variable_update`.
#[repr(transparent)]
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "layout-check", derive(abi_stable::StableAbi))]
pub struct UpdateFn(
    pub Option<unsafe extern "C" fn(data: *mut c_void, values: *const *const Tensor, error: *mut ErrorSink) -> Code>,
);

/// The host's function table, valid until the plugin's instance is destroyed. A process may hold several hosts, so the
/// table belongs in the instance and never in a static.
///
/// A function that takes a `call` is for the thread that runs `compute`, while it runs, unless it says otherwise.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "layout-check", derive(abi_stable::StableAbi))]
pub struct Host {
    /// The size of this struct.
    pub struct_size: usize,
    /// The host's `ABI_MAJOR`.
    pub abi_major: u32,
    /// The host's `ABI_MINOR`.
    pub abi_minor: u32,
    /// The first argument of the next five functions.
    pub handle: *mut c_void,
    /// Keeps `handle` valid past the end of the instance, until a matching `release`. Any thread.
    pub retain: Option<unsafe extern "C" fn(handle: *mut c_void)>,
    /// Undoes one `retain`. Any thread.
    pub release: Option<unsafe extern "C" fn(handle: *mut c_void)>,
    /// Logs a message under the plugin's name. Any thread.
    pub log: Option<unsafe extern "C" fn(handle: *mut c_void, level: LogLevel, message: *const c_char)>,
    /// Gives the host's file layer: a filesystem whose paths are whole URIs of any scheme, with every slot filled. The
    /// plugin destroys it. Its operations fail once the host has gone. Any thread.
    pub files: Option<unsafe extern "C" fn(handle: *mut c_void, out: *mut Filesystem)>,
    /// Gives the local folders for temporary files, best first. The plugin destroys the stream. Any thread.
    pub temp_dirs: Option<unsafe extern "C" fn(handle: *mut c_void, out: *mut StringStream)>,

    /// Produces output `index`, once. The host owns it, and the kernel writes all of it before it returns; strings
    /// start empty and go in through `set_string`. Bit `i` of `reuse` offers input `i`, whose memory the output may
    /// take over if their types and dims agree and nobody else holds that input. The two then have the same `data`;
    /// otherwise an output overlaps nothing. Until the call ends, it is not to be retained, shared or assigned. Off the
    /// CPU, work that the kernel has queued on the call's stream counts as done: on outputs, inputs and scratch alike.
    pub output: Option<
        unsafe extern "C" fn(
            call: *mut Call,
            index: usize,
            dims: *const usize,
            rank: usize,
            reuse: u64,
            out: *mut *const Tensor,
            error: *mut ErrorSink,
        ) -> Code,
    >,
    /// Produces output `index`, once, from the elements of `tensor` under other `dims`. The host retains or copies
    /// `tensor`, so the kernel still releases a handle that it holds.
    pub share_output: Option<
        unsafe extern "C" fn(
            call: *mut Call,
            index: usize,
            tensor: *const Tensor,
            dims: *const usize,
            rank: usize,
            error: *mut ErrorSink,
        ) -> Code,
    >,
    /// Copies `value` into one element of a string output that came from `output`.
    pub set_string: Option<
        unsafe extern "C" fn(
            call: *mut Call,
            index: usize,
            element: usize,
            value: Bytes,
            error: *mut ErrorSink,
        ) -> Code,
    >,
    /// Gives `size` uninitialised bytes on the call's device, aligned to 64. The host frees them after the call.
    pub scratch: Option<
        unsafe extern "C" fn(call: *mut Call, size: usize, out: *mut *mut c_void, error: *mut ErrorSink) -> Code,
    >,
    /// Runs `task` on disjoint ranges that cover `0..count`, from several threads at once, and returns when all are
    /// done. Every range but the last has at least `grain` items. Any thread during the call, a task's included.
    pub parallel_for:
        Option<unsafe extern "C" fn(call: *mut Call, count: usize, grain: usize, task: TaskFn, data: *mut c_void)>,
    /// Gives 1 if the caller wants the call to stop with `CANCELLED`, else 0. Any thread during the call.
    pub is_cancelled: Option<unsafe extern "C" fn(call: *mut Call) -> u32>,

    /// Gives a scalar tensor that refers to the resource of this name in the call's context and device. A resource
    /// starts empty, and an empty name makes one that nobody else can open. The plugin releases the tensor.
    pub resource_open: Option<
        unsafe extern "C" fn(
            call: *mut Call,
            name: *const c_char,
            out: *mut *const Tensor,
            error: *mut ErrorSink,
        ) -> Code,
    >,
    /// Empties a resource; `NOT_FOUND` if it is empty already.
    pub resource_clear:
        Option<unsafe extern "C" fn(call: *mut Call, resource: *const Tensor, error: *mut ErrorSink) -> Code>,
    /// Puts an object of the plugin's into an empty resource; `ALREADY_EXISTS` if it holds something. Even then the
    /// host takes the object, and calls `destroy` once, on any thread, before it destroys the plugin's instance.
    pub resource_init: Option<
        unsafe extern "C" fn(
            call: *mut Call,
            resource: *const Tensor,
            type_name: *const c_char,
            object: *mut c_void,
            destroy: DestroyFn,
            error: *mut ErrorSink,
        ) -> Code,
    >,
    /// Gives the object that this instance put in under `type_name`, valid until the call ends. Other calls may be
    /// using it. `NOT_FOUND` if the resource is empty, and `INVALID_ARGUMENT` if it holds anything else.
    pub resource_get: Option<
        unsafe extern "C" fn(
            call: *mut Call,
            resource: *const Tensor,
            type_name: *const c_char,
            out: *mut *mut c_void,
            error: *mut ErrorSink,
        ) -> Code,
    >,
    /// Gives a snapshot of a variable, which later writes do not change. The plugin releases it.
    pub variable_read: Option<
        unsafe extern "C" fn(
            call: *mut Call,
            resource: *const Tensor,
            out: *mut *const Tensor,
            error: *mut ErrorSink,
        ) -> Code,
    >,
    /// Makes `value`, which the host retains, the contents of a variable or of an empty resource.
    pub variable_assign: Option<
        unsafe extern "C" fn(
            call: *mut Call,
            resource: *const Tensor,
            value: *const Tensor,
            error: *mut ErrorSink,
        ) -> Code,
    >,
    /// Locks `count` different variables of numbers and runs `update` on this thread with their contents, in order,
    /// which it may change in place but not retain. It may not use any resource meanwhile.
    pub variable_update: Option<
        unsafe extern "C" fn(
            call: *mut Call,
            resources: *const *const Tensor,
            count: usize,
            update: UpdateFn,
            data: *mut c_void,
            error: *mut ErrorSink,
        ) -> Code,
    >,
}

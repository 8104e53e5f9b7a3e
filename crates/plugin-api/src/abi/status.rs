//! How a failure crosses the boundary: a code, and a message that the receiver copies.

use std::ffi::c_char;

/// One of the 17 canonical status codes, numbered as in gRPC and TensorFlow.
#[repr(transparent)]
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "layout-check", derive(abi_stable::StableAbi))]
pub struct Code(pub i32);

impl Code {
    /// Success.
    pub const OK: Code = Code(0);
    /// The caller cancelled the work.
    pub const CANCELLED: Code = Code(1);
    /// No other code is known to fit.
    pub const UNKNOWN: Code = Code(2);
    /// An argument is wrong, whatever the state of the system.
    pub const INVALID_ARGUMENT: Code = Code(3);
    /// Time ran out.
    pub const DEADLINE_EXCEEDED: Code = Code(4);
    /// The thing named does not exist.
    pub const NOT_FOUND: Code = Code(5);
    /// The thing to be created exists.
    pub const ALREADY_EXISTS: Code = Code(6);
    /// The caller is known and is not allowed to do this.
    pub const PERMISSION_DENIED: Code = Code(7);
    /// Memory, disk space or a quota ran out.
    pub const RESOURCE_EXHAUSTED: Code = Code(8);
    /// The system is not in a state that allows this, as when a file is a directory.
    pub const FAILED_PRECONDITION: Code = Code(9);
    /// A concurrent change got in the way.
    pub const ABORTED: Code = Code(10);
    /// A position lies past the end.
    pub const OUT_OF_RANGE: Code = Code(11);
    /// The operation is not supported.
    pub const UNIMPLEMENTED: Code = Code(12);
    /// A bug: a panic or a broken promise.
    pub const INTERNAL: Code = Code(13);
    /// A passing fault. Trying again may work.
    pub const UNAVAILABLE: Code = Code(14);
    /// Stored data is truncated or corrupt.
    pub const DATA_LOSS: Code = Code(15);
    /// Credentials are missing or invalid.
    pub const UNAUTHENTICATED: Code = Code(16);
}

/// Receives the message of a failure. The caller of a function owns the sink that it passes, which is never null.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "layout-check", derive(abi_stable::StableAbi))]
pub struct ErrorSink {
    /// The size of this struct.
    pub struct_size: usize,
    /// Copies `message`, replacing any earlier one. One thread at a time, until the function given the sink returns.
    pub set: Option<unsafe extern "C" fn(sink: *mut ErrorSink, message: *const c_char)>,
}

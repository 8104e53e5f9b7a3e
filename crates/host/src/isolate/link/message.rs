//! What a parent and a child say to each other. No type here contains itself, so decoding never goes deep.

use std::ffi::OsString;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::schema::Declaration;
use crate::{Code, Error, Shape};

/// Both ends have to give the same. The last number counts changes to this file between releases.
pub(crate) const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "/1");

/// An object that one process holds for the other.
pub(crate) type Id = u64;

#[derive(Serialize, Deserialize)]
pub(crate) enum Message {
    Request(Request),
    Reply(Result<Reply, Failure>),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    /// Asks for the `VERSION`. This and its reply keep their places in every release.
    Hello,
    Release(Id),
    Log {
        level: u32,
        source: String,
        text: String,
    },
    File(Id, FileRequest),
    Call(CallRequest),
    Plugin(PluginRequest),
}

/// What the parent asks of the plugin. Ops, kernels and schemes go by their index in the manifest.
#[derive(Serialize, Deserialize)]
pub(crate) enum PluginRequest {
    /// `files` is the parent's file layer.
    Load {
        path: OsString,
        threads: usize,
        files: Id,
    },
    Unload,
    ChangeDirectory(OsString),
    Mount {
        scheme: usize,
        options: Vec<String>,
    },
    InferShapes {
        op: usize,
        attrs: Vec<Attr>,
        inputs: Vec<(u32, Dims, Option<Packed>)>,
    },
    Prepare {
        kernel: usize,
        attrs: Vec<Attr>,
        inputs: Vec<Arg>,
        outputs: Vec<Arg>,
    },
    Compute {
        op: Id,
        call: u64,
        inputs: Vec<Packed>,
    },
    /// The reply says whether that call is running.
    Cancel {
        call: u64,
    },
}

/// What is asked within a kernel's call. All but the last go to the parent, and start with the resource's handle.
#[derive(Serialize, Deserialize)]
pub(crate) enum CallRequest {
    Open(String),
    Clear(Packed),
    Init(Packed, String, Id),
    Get(Packed, String),
    Read(Packed),
    Assign(Packed, Packed),
    /// Gives an output. In the call's own reply, a handle could be overtaken by its release.
    Output(Packed, usize),
    Update(Vec<Packed>),
    /// Runs the function of an `Update` on these values.
    Apply(Vec<Packed>),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum FileRequest {
    Path(PathVerb, ByteBuf),
    Paths(PathsVerb, ByteBuf, ByteBuf),
    ReadAt { offset: u64, len: usize },
    Size,
    Version,
    Append(ByteBuf),
    Tell,
    Flush,
    Sync,
    Close,
    NextBatch,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum PathVerb {
    Capabilities,
    Stat,
    List,
    OpenReader,
    OpenWriter { mode: u32 },
    CreateDir,
    DeleteFile,
    DeleteDir,
    CreateDirs,
    DeleteTree,
    Walk,
    Glob,
    Container,
    OpenWriterWith(WriteOptions),
    Permissions,
    SetPermissions(u32),
    Describe,
    Sign { seconds: u64 },
    OpenExtender { version: String },
    Concurrency,
    OpenReaderFor { offset: i64, length: u64 },
}

#[derive(Serialize, Deserialize)]
pub(crate) struct WriteOptions {
    pub(super) mode: u32,
    pub(super) permissions: Option<u32>,
    pub(super) version: Option<String>,
    pub(super) size: Option<u64>,
    pub(super) is_checked: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum PathsVerb {
    Copy,
    CopyWith(WriteOptions),
    Rename,
    SameFile,
}

macro_rules! replies {
    ($($variant:ident($type:ty),)*) => {
        #[derive(Serialize, Deserialize)]
        pub(crate) enum Reply {
            $($variant($type),)*
        }
        $(
            impl From<$type> for Reply {
                fn from(value: $type) -> Reply {
                    Reply::$variant(value)
                }
            }

            impl TryFrom<Reply> for $type {
                type Error = ();

                fn try_from(reply: Reply) -> Result<$type, ()> {
                    if let Reply::$variant(value) = reply { Ok(value) } else { Err(()) }
                }
            }
        )*
    };
}

replies! {
    Text(String),
    Done(()),
    Flag(bool),
    Number(u64),
    Bytes(ByteBuf),
    Uri(Option<ByteBuf>),
    Tensor(Packed),
    Tensors(Vec<Packed>),
    Shapes(Vec<Dims>),
    Metadata(Metadata),
    Batch(Batch),
    Manifest(Box<Manifest>),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Failure {
    code: i32,
    message: String,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        Failure { code: error.code().0, message: error.message().into() }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Error {
        Error::new(Code(failure.code), failure.message)
    }
}

/// What a plugin offers.
#[derive(PartialEq, Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub(crate) name: String,
    pub(crate) version: String,
    pub(crate) abi_version: (u32, u32),
    pub(crate) namespace: Option<String>,
    /// Each with whether it has a shape function.
    pub(crate) ops: Vec<(Declaration, bool)>,
    pub(crate) kernels: Vec<Kernel>,
    pub(crate) schemes: Vec<String>,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub(crate) struct Kernel {
    pub(crate) op: String,
    pub(crate) device: i32,
    pub(crate) priority: i32,
    pub(crate) constraints: Vec<(String, Vec<u32>)>,
    pub(crate) host_memory: Vec<String>,
    pub(crate) checks_shapes: bool,
}

/// An input or output, with the type of each of its tensors.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Arg {
    pub(crate) name: String,
    /// The bits of `InputFlags`.
    pub(crate) flags: u32,
    pub(crate) types: Vec<u32>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Attr {
    pub(crate) name: String,
    pub(crate) kind: u32,
    pub(crate) is_list: bool,
    pub(crate) items: Vec<AttrItem>,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum AttrItem {
    Int(i64),
    Float(f64),
    Bool(bool),
    String(ByteBuf),
    Type(u32),
    Shape(Dims),
    Tensor(Packed),
    Function(String),
}

/// A shape of which parts may be unknown.
#[derive(Serialize, Deserialize)]
pub(crate) struct Dims(Option<Vec<Option<usize>>>);

impl From<&Shape> for Dims {
    fn from(shape: &Shape) -> Dims {
        Dims(shape.dims().map(<[_]>::to_vec))
    }
}

impl From<Dims> for Shape {
    fn from(dims: Dims) -> Shape {
        dims.0.map_or_else(Shape::unknown, Shape::new)
    }
}

/// A tensor on its way.
#[derive(Serialize, Deserialize)]
pub(crate) struct Packed {
    pub(crate) dtype: u32,
    pub(crate) dims: Vec<usize>,
    pub(crate) elements: Elements,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Elements {
    Inline(ByteBuf),
    /// They are in the next descriptor of the message. The sender leaves that memory alone until the loan is released.
    Shared(Id),
    Strings {
        lengths: Vec<usize>,
        bytes: ByteBuf,
    },
    /// A resource handle, which the parent holds.
    Handle(Id),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Metadata {
    pub(crate) kind: u32,
    pub(crate) size: Option<u64>,
    /// How long after the epoch, or else before it.
    pub(crate) modified: Option<Result<Duration, Duration>>,
}

/// A part of a listing. One that is not full is the last.
#[derive(Serialize, Deserialize)]
pub(crate) struct Batch {
    /// Each with its details.
    pub(crate) entries: Vec<(ByteBuf, Metadata, Vec<String>)>,
    /// What came after the entries.
    pub(crate) failure: Option<Failure>,
}

impl Batch {
    pub(crate) const FULL: usize = 256;
}

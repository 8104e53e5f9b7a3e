//! Filesystems: the traits that a plugin implements, and [`Files`], through which any scheme is used.

pub(crate) mod export;
mod files;
mod home;
mod identify;
pub(crate) mod import;
mod metadata;
mod options;
mod path;
mod reader;
mod traits;
pub(crate) mod uri;
mod version;
mod write_options;
mod writer;

pub use self::files::Files;
pub use self::home::expand_home;
pub use self::identify::{IDENTIFY_BYTES, identify};
pub use self::metadata::{Entry, Metadata};
pub use self::options::Options;
pub use self::path::{FsPath, FsPathBuf};
pub use self::reader::Reader;
pub use self::traits::{Filesystem, Listing, ReadableFile, WritableFile};
pub use self::version::Versioned;
pub use self::write_options::WriteOptions;
pub use self::writer::Writer;
pub use crate::abi::{Capabilities, FileKind, WriteMode};

//! Paths and URIs, which are bytes taken literally.

use std::borrow::Borrow;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::ops::Deref;
use std::path::{Path, PathBuf};

use crate::{Error, Result};

/// A path or a URI, with `/` between its components. Usually UTF-8, but a local name need not be.
#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct FsPath([u8]);

/// An owned [`FsPath`].
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FsPathBuf(Vec<u8>);

impl FsPath {
    /// Borrows text or bytes as a path.
    #[allow(unsafe_code)]
    pub fn new(path: &(impl AsRef<[u8]> + ?Sized)) -> &FsPath {
        // SAFETY: `FsPath` is transparent over the bytes.
        unsafe { &*(std::ptr::from_ref(path.as_ref()) as *const FsPath) }
    }

    /// The bytes.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// The path as text, or `INVALID_ARGUMENT`.
    pub fn to_str(&self) -> Result<&str> {
        str::from_utf8(&self.0).map_err(|_| Error::invalid_argument("the name is not UTF-8"))
    }

    /// The path followed by `name`, with a `/` between them unless the path is empty or ends in one.
    pub fn join(&self, name: impl AsRef<FsPath>) -> FsPathBuf {
        let separator: &[u8] = if self.0.is_empty() || self.0.ends_with(b"/") { b"" } else { b"/" };
        FsPathBuf([&self.0, separator, &name.as_ref().0].concat())
    }

    /// The names between the slashes, without empty ones and `.`. A `..` stays.
    pub fn components(&self) -> impl DoubleEndedIterator<Item = &FsPath> {
        self.0.split(|byte| *byte == b'/').filter(|name| !name.is_empty() && *name != b".").map(FsPath::new)
    }

    /// The components joined by single slashes, with each `..` resolved, and no slash at either end. That is a key for
    /// a filesystem that has one root and no links. Fails if a `..` leaves the root.
    pub fn normalize(&self) -> Result<FsPathBuf> {
        let mut names = Vec::new();
        for name in self.components() {
            if &name.0 != b".." {
                names.push(&name.0);
            } else if names.pop().is_none() {
                return Err(Error::invalid_argument("'..' leads outside the filesystem"));
            }
        }
        Ok(FsPathBuf(names.join(&b'/')))
    }
}

impl FsPathBuf {
    /// The bytes.
    pub fn into_bytes(self) -> Vec<u8> {
        self.0
    }
}

/// A byte that is not UTF-8 shows as `\xNN`.
impl fmt::Display for FsPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.utf8_chunks().try_for_each(|chunk| write!(f, "{}{}", chunk.valid(), chunk.invalid().escape_ascii()))
    }
}

impl fmt::Debug for FsPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.without_secrets())
    }
}

impl fmt::Display for FsPathBuf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&**self, f)
    }
}

impl fmt::Debug for FsPathBuf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&**self, f)
    }
}

impl Deref for FsPathBuf {
    type Target = FsPath;

    fn deref(&self) -> &FsPath {
        FsPath::new(&self.0)
    }
}

impl Borrow<FsPath> for FsPathBuf {
    fn borrow(&self) -> &FsPath {
        self
    }
}

impl ToOwned for FsPath {
    type Owned = FsPathBuf;

    fn to_owned(&self) -> FsPathBuf {
        FsPathBuf(self.0.to_vec())
    }
}

impl<P: AsRef<FsPath> + ?Sized> From<&P> for FsPathBuf {
    fn from(path: &P) -> FsPathBuf {
        path.as_ref().to_owned()
    }
}

impl From<Vec<u8>> for FsPathBuf {
    fn from(bytes: Vec<u8>) -> FsPathBuf {
        FsPathBuf(bytes)
    }
}

impl From<String> for FsPathBuf {
    fn from(text: String) -> FsPathBuf {
        FsPathBuf(text.into_bytes())
    }
}

impl From<OsString> for FsPathBuf {
    fn from(name: OsString) -> FsPathBuf {
        FsPathBuf(name.into_encoded_bytes())
    }
}

macro_rules! as_path {
    ($($($type:ty),+ => |$this:ident| $bytes:expr;)*) => {$($(
        impl AsRef<FsPath> for $type {
            fn as_ref(&self) -> &FsPath {
                let $this = self;
                FsPath::new($bytes)
            }
        }
    )+)*};
}

as_path! {
    FsPath, FsPathBuf => |path| &path.0;
    str, String, [u8] => |text| text;
    OsStr, OsString, Path, PathBuf => |path| OsStr::new(path).as_encoded_bytes();
}

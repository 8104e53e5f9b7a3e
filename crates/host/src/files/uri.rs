//! The parts of a URI. Nothing in one is ever decoded.

use std::collections::BTreeMap;

use opdock_plugin_api::boundary::scheme_of;
use opdock_plugin_api::ensure;

use crate::Result;
use crate::fs::FsPath;

pub(super) struct Uri<'a> {
    /// In lower case.
    pub(super) scheme: String,
    /// All that precedes the path, as typed.
    pub(super) prefix: &'a FsPath,
    /// What the filesystem gets.
    pub(super) path: &'a FsPath,
}

impl Uri<'_> {
    pub(super) fn parse(uri: &FsPath) -> Result<Uri<'_>> {
        let (bytes, scheme) = (uri.as_bytes(), scheme_of(uri));
        let mut start = scheme.map_or(0, |scheme| scheme.len() + "://".len());
        let scheme = scheme.unwrap_or("file").to_ascii_lowercase();
        if scheme == "file" && start > 0 && bytes[start..].starts_with(b"localhost/") {
            start += "localhost".len();
        }
        ensure!(scheme != "file" || start < bytes.len(), "the path is empty");
        Ok(Uri { scheme, prefix: FsPath::new(&bytes[..start]), path: FsPath::new(&bytes[start..]) })
    }
}

/// The URI without its last component, if that leaves one.
pub(super) fn parent(uri: &FsPath) -> Option<&FsPath> {
    let Uri { prefix, path, .. } = Uri::parse(uri).ok()?;
    let last = |bytes: &[u8], slash: bool| bytes.iter().rposition(|byte| (*byte == b'/') == slash);
    let path = path.as_bytes();
    let slash = last(&path[..last(path, false)?], true)?;
    Some(FsPath::new(&uri.as_bytes()[..=prefix.as_bytes().len() + last(&path[..slash], false)?]))
}

/// For a URI that is not a root. With a slash at its end, the name of a link means the directory that it leads to.
pub(super) fn without_end_slashes(uri: &FsPath) -> &FsPath {
    let bytes = uri.as_bytes();
    FsPath::new(&bytes[..bytes.iter().rposition(|byte| *byte != b'/').map_or(0, |last| last + 1)])
}

/// Whether a name from a listing stays inside the directory that it is joined to.
pub(super) fn is_plain_name(name: &[u8]) -> bool {
    !matches!(name, b"" | b"." | b"..")
        && !name.iter().any(|byte| *byte == b'/' || (cfg!(windows) && b"\\:".contains(byte)))
}

/// The directories above a URI, from the nearest on.
pub(super) fn ancestors(uri: &FsPath) -> impl Iterator<Item = &FsPath> {
    std::iter::successors(parent(uri), |uri| parent(uri))
}

/// Groups items by the depth of their URIs, from the top down. No item lies below another of its group.
pub(super) fn by_depth<T>(items: impl IntoIterator<Item = T>, uri: impl Fn(&T) -> &FsPath) -> Vec<Vec<T>> {
    let mut levels = BTreeMap::<_, Vec<_>>::new();
    for item in items {
        let depth = uri(&item).as_bytes().split(|byte| *byte == b'/').filter(|name| !name.is_empty()).count();
        levels.entry(depth).or_default().push(item);
    }
    levels.into_values().collect()
}

//! The parts of a URI. Nothing in one is ever decoded.

use opdock_plugin_api::ensure;

use crate::Result;
use crate::fs::FsPath;

pub(crate) fn is_scheme(name: &[u8]) -> bool {
    name.first().is_some_and(u8::is_ascii_alphabetic)
        && name.iter().all(|c| c.is_ascii_alphanumeric() || b"+-.".contains(c))
}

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
        let bytes = uri.as_bytes();
        let colon = bytes.iter().position(|byte| *byte == b':');
        let scheme =
            colon.filter(|&at| bytes[at..].starts_with(b"://") && is_scheme(&bytes[..at])).map(|at| &bytes[..at]);
        let mut start = scheme.map_or(0, |scheme| scheme.len() + "://".len());
        let scheme = String::from_utf8_lossy(scheme.unwrap_or(b"file")).to_ascii_lowercase();
        if scheme == "file" && start > 0 && bytes[start..].starts_with(b"localhost/") {
            start += "localhost".len();
        }
        ensure!(scheme != "file" || start < bytes.len(), "the path is empty");
        Ok(Uri { scheme, prefix: FsPath::new(&bytes[..start]), path: FsPath::new(&bytes[start..]) })
    }
}

/// A URI for a message: without the password before its host, and without the query of a web address, which may be
/// signed. A web address's user name goes too, since tokens are put there.
pub(super) fn without_secrets(uri: &FsPath) -> String {
    let Some(Uri { scheme, prefix, path }) = Uri::parse(uri).ok().filter(|uri| uri.scheme != "file") else {
        return uri.to_string();
    };
    let (is_web, mut path) = (matches!(&*scheme, "http" | "https"), path.to_string());
    if let Some(mark) = path.find('?').filter(|_| is_web) {
        path.replace_range(mark + 1.., "***");
    }
    // Secret keys are pasted with their slashes, so after `name:` anything up to an `@` is hidden, unless it is a port.
    let authority = path.split('/').next().unwrap_or_default();
    let has_password = authority.rsplit_once(':').is_some_and(|(_, rest)| rest.parse::<u16>().is_err());
    let end = match authority.rfind('@') {
        Some(end) => Some(end).filter(|end| is_web || authority[..*end].contains(':')),
        None => path.find('@').filter(|_| has_password),
    };
    if let Some(end) = end {
        path.replace_range(..end, "***");
    }
    format!("{prefix}{path}")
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

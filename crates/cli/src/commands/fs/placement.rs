//! Where `cp` and `mv` put a source: at the target, or under its own name inside it.

use opdock_host::fs::{Capabilities, Files, FsPath, FsPathBuf};
use opdock_host::{Code, Error, Result};

use super::is_directory;

pub(super) struct Target<'a> {
    uri: &'a FsPath,
    /// Whether sources go into it.
    is_container: bool,
}

pub(super) struct Placement<'a> {
    pub(super) from: &'a FsPath,
    pub(super) to: FsPathBuf,
    pub(super) is_dir: bool,
    /// `None` for a root and for a path that ends in `.` or `..`, which stand for their contents.
    pub(super) name: Option<&'a FsPath>,
}

impl<'a> Target<'a> {
    pub(super) fn find(files: &Files, uri: &'a FsPath, sources: usize) -> Result<Target<'a>> {
        let can = files.capabilities(uri)?;
        let needs_no_mkdir = can.contains(Capabilities::IMPLICIT_PARENTS) || !can.contains(Capabilities::DIRECTORIES);
        let is_container = (needs_no_mkdir && ends_in_slash(uri))
            || files.stat_if_exists(uri)?.is_some_and(|metadata| metadata.is_dir());
        if sources > 1 && !is_container {
            let remedy = if needs_no_mkdir { "; end its name with a slash" } else { "" };
            let uri = uri.without_secrets();
            let message = format!("the target of several sources must be a directory, and '{uri}' is none{remedy}");
            return Err(Error::failed_precondition(message));
        }
        Ok(Target { uri, is_container })
    }

    pub(super) fn place(&self, files: &Files, from: &'a FsPath) -> Result<Placement<'a>> {
        let is_dir = is_directory(files, from);
        let name = own_name(files, from, is_dir);
        if !self.is_container && !is_dir && ends_in_slash(self.uri) {
            files.stat(from)?;
            let (from, to) = (from.without_secrets(), self.uri.without_secrets());
            return Err(Error::not_found(format!("cannot put '{from}' in '{to}': there is no such directory")));
        }
        let to = name.filter(|_| self.is_container).map_or_else(|| self.uri.into(), |name| self.uri.join(name));
        Ok(Placement { from, to, is_dir, name })
    }
}

fn ends_in_slash(uri: &FsPath) -> bool {
    uri.as_bytes().ends_with(b"/")
}

fn own_name<'a>(files: &Files, uri: &'a FsPath, is_dir: bool) -> Option<&'a FsPath> {
    let bytes = uri.as_bytes();
    let end = bytes.iter().rposition(|byte| *byte != b'/')? + 1;
    let start = bytes[..end].iter().rposition(|byte| *byte == b'/').map_or(0, |slash| slash + 1);
    let (parent, name) = (&bytes[..start], &bytes[start..end]);
    let is_root = match parent {
        [] => name.ends_with(b":") && bytes[end..].starts_with(b"//"),
        _ if parent.eq_ignore_ascii_case(b"file://") => false,
        // Only a filesystem knows where its root is. What lies above one, such as `sqlar://a.db!/`, is no path to it.
        _ => is_dir && files.stat(parent).is_err_and(|error| error.code() == Code::INVALID_ARGUMENT),
    };
    (!is_root && !matches!(name, b"." | b"..")).then(|| FsPath::new(name))
}

//! Where `cp` and `mv` put a source: at the target, or under its own name inside it.

use opdock_host::fs::{Capabilities, FsPath, FsPathBuf};
use opdock_host::{Bulk, Error, Result};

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
}

impl<'a> Target<'a> {
    pub(super) fn find(bulk: &Bulk, uri: &'a FsPath, sources: usize) -> Result<Target<'a>> {
        let can = bulk.files().capabilities(uri)?;
        let needs_no_mkdir = can.contains(Capabilities::IMPLICIT_PARENTS) || !can.contains(Capabilities::DIRECTORIES);
        let is_container = (needs_no_mkdir && ends_in_slash(uri)) || bulk.is_directory_target(uri)?;
        if sources > 1 && !is_container {
            let remedy = if needs_no_mkdir { "; end its name with a slash" } else { "" };
            let message = format!("the target of several sources must be a directory, and '{uri}' is none{remedy}");
            return Err(Error::failed_precondition(message));
        }
        Ok(Target { uri, is_container })
    }

    pub(super) fn place(&self, bulk: &Bulk, from: &'a FsPath) -> Result<Placement<'a>> {
        let is_dir = is_directory(&bulk.files(), from);
        if !self.is_container && !is_dir && ends_in_slash(self.uri) {
            bulk.files().stat(from)?;
            let to = self.uri;
            return Err(Error::not_found(format!("cannot put '{from}' in '{to}': there is no such directory")));
        }
        let name = self.is_container.then(|| bulk.transfer().own_name(from)).flatten();
        let to = name.map_or_else(|| self.uri.into(), |name| self.uri.join(name));
        Ok(Placement { from, to, is_dir })
    }
}

fn ends_in_slash(uri: &FsPath) -> bool {
    uri.as_bytes().ends_with(b"/")
}

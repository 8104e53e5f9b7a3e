//! `~` in a local path that no shell has expanded.

use std::path::{Path, PathBuf};

use crate::{Error, Result, ensure};

/// The path with the home folder in place of a first component `~`. Write `./~` for a folder of that name.
///
/// `~NAME/...` is refused unless there is such a folder, so that none is made by mistake.
pub fn expand_home(path: &Path) -> Result<PathBuf> {
    if let Ok(rest) = path.strip_prefix("~") {
        let home = std::env::home_dir().filter(|home| !home.as_os_str().is_empty());
        return Ok(home.ok_or_else(|| Error::failed_precondition("'~' needs a home folder; set HOME"))?.join(rest));
    }
    let mut components = path.iter();
    if let (Some(first), Some(_)) = (components.next(), components.next()) {
        let is_user = first.as_encoded_bytes().starts_with(b"~") && !Path::new(first).exists();
        ensure!(!is_user, "only '~' stands for a home folder; write out the path of '{}'", first.display());
    }
    Ok(path.into())
}

//! Whoever can read an archive can read all its members, so its file is as private as the most private of them.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use opdock_plugin_api::{Error, Result};

/// The permissions of an archive's root: those of its file, with the right to enter for whoever may read.
pub(crate) fn of_root(archive: &Path) -> Result<u32> {
    let bits = archive.metadata()?.permissions().mode() & 0o666;
    Ok(bits | ((bits & 0o444) >> 2))
}

/// Shuts the group and the others out of the archive and its journals, unless `bits` let them read.
pub(crate) fn narrow(archive: &Path, bits: u32) -> Result<()> {
    let shut: u32 = [0o070, 0o007].into_iter().filter(|class| bits & class & 0o444 == 0).sum();
    let archive = archive.canonicalize()?.into_os_string();
    for ending in ["", "-journal", "-wal"] {
        let mut file = archive.clone();
        file.push(ending);
        let Ok(mode) = fs::metadata(&file).map(|found| found.permissions().mode()) else { continue };
        if mode & shut != 0 {
            fs::set_permissions(&file, Permissions::from_mode(mode & !shut)).map_err(|error| {
                // A copy would go on after `PERMISSION_DENIED`, which a disk without permissions gives too.
                Error::failed_precondition(format!(
                    "it is private, and the archive cannot be closed to others: {error}"
                ))
            })?;
        }
    }
    Ok(())
}

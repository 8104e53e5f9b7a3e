//! Keeps what is private from becoming readable when it is copied.

use super::plan::containers;
use crate::files::{FileLayer, tolerate};
use crate::fs::{Filesystem, FsPath, FsPathBuf};
use crate::{Code, Result};

/// The answers of a filesystem that has no permissions, or none that this user can change, such as a mounted FAT.
const FIXED: &[Code] = &[Code::UNIMPLEMENTED, Code::PERMISSION_DENIED];

pub(super) fn permissions(layer: &FileLayer, uri: &FsPath) -> Result<Option<u32>> {
    tolerate(layer.permissions(uri), &[Code::UNIMPLEMENTED])
}

/// Takes away the permissions that `allowed` lacks.
pub(super) fn narrow(layer: &FileLayer, uri: &FsPath, allowed: u32) -> Result<()> {
    let own = permissions(layer, uri)?;
    let bits = own.unwrap_or(0o777) & allowed;
    // Setting no rights for the group also takes them from those whom an ACL names, which `own` does not show.
    if own == Some(bits) && allowed & 0o070 != 0 { Ok(()) } else { set(layer, uri, bits) }
}

pub(super) fn set(layer: &FileLayer, uri: &FsPath, bits: u32) -> Result<()> {
    tolerate(layer.set_permissions(uri, bits), FIXED).map(drop)
}

/// The outermost file in which `uri` is stored, if that does not exist yet. Any fault shows when `uri` is written.
pub(super) fn missing_archive(layer: &FileLayer, uri: &FsPath) -> Option<FsPathBuf> {
    let archive = containers(layer, uri).ok()?.pop()?;
    layer.stat(&archive).is_err_and(|error| error.code() == Code::NOT_FOUND).then_some(archive)
}

/// Whoever can read an archive can read every member, so a new one is closed to those who may not read this member.
pub(super) fn protect_archive(layer: &FileLayer, archive: &FsPath, member: u32) -> Result<()> {
    let if_readable = |class: u32| if member & class & 0o444 == 0 { 0 } else { class };
    match 0o700 | if_readable(0o070) | if_readable(0o007) {
        0o777 => Ok(()),
        // A filesystem may make its archive only when the first member is closed.
        allowed => tolerate(narrow(layer, archive, allowed), &[Code::NOT_FOUND]).map(drop),
    }
}

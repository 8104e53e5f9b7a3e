//! Who may use a local file: its owner, permission bits and ACL. None of it widens when the file is replaced or copied.

#[cfg(unix)]
pub(super) use self::unix::*;
#[cfg(windows)]
pub(super) use self::windows::*;

#[cfg(unix)]
mod unix {
    use std::fs::{self, File, Permissions};
    use std::io;
    use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
    use std::path::Path;

    use super::super::attributes;

    // The tags of the entries of an ACL.
    const NAMED_USER: u8 = 2;
    const OWNING_GROUP: u8 = 4;
    const NAMED_GROUP: u8 = 8;

    /// The tag and the rights of each entry of an ACL, as Linux stores it.
    fn entries(acl: &[u8]) -> impl Iterator<Item = (u8, u32)> {
        acl.get(4..).unwrap_or_default().as_chunks::<8>().0.iter().map(|entry| (entry[0], u32::from(entry[2])))
    }

    /// Permission bits that alone allow nobody more than `mode` and `acl` do together. Beside an ACL, the middle bits of
    /// a mode are a mask, and not the group's rights.
    fn without_acl(mode: u32, acl: &[u8]) -> u32 {
        let mask = mode >> 3 & 7;
        let (mut group, mut others) = (mask, mode & 7);
        for (tag, rights) in entries(acl) {
            if matches!(tag, NAMED_USER | OWNING_GROUP) {
                group &= rights;
            }
            if matches!(tag, NAMED_USER | NAMED_GROUP) {
                others &= rights & mask;
            }
        }
        mode & !0o77 | group << 3 | others
    }

    /// The nine permission bits for a copy, which has no ACL.
    pub(crate) fn permissions(path: &Path) -> io::Result<u32> {
        Ok(without_acl(fs::metadata(path)?.mode(), &attributes::acl(path)?.unwrap_or_default()) & 0o777)
    }

    /// Leaves the other bits alone, such as the one by which a directory passes on its group.
    pub(crate) fn set_permissions(path: &Path, bits: u32) -> io::Result<()> {
        fs::set_permissions(path, Permissions::from_mode(fs::metadata(path)?.mode() & 0o7000 | bits))
    }

    /// Gives `file` the permissions, ACL and extended attributes of the file at `path`, whose place it takes, and its
    /// owner and group as far as that is allowed. What cannot be carried over narrows the permissions.
    pub(crate) fn take_on_identity(file: &File, path: &Path, old: &fs::Metadata) -> io::Result<()> {
        let is_same_owner = fchown(file, Some(old.uid()), Some(old.gid())).is_ok();
        let is_same_group = is_same_owner || fchown(file, None, Some(old.gid())).is_ok();
        // The bits that run a program as its owner must not pass to another owner.
        let mut mode = old.mode() & if is_same_owner { 0o7777 } else { 0o777 };
        let mut acl = attributes::acl(path)?;
        if !is_same_group && file.metadata()?.gid() != old.gid() {
            // The members of the new group were others before, and those of the old one are others now.
            let narrow = without_acl(mode, acl.as_deref().unwrap_or_default());
            let shared = narrow >> 3 & narrow & 7;
            mode = mode & !7 | shared;
            match acl.as_mut().and_then(|acl| acl.get_mut(4..)) {
                Some(all) => all
                    .as_chunks_mut::<8>()
                    .0
                    .iter_mut()
                    .filter(|entry| entry[0] == OWNING_GROUP)
                    .for_each(|entry| entry[2] = shared as u8),
                None => mode = mode & !0o70 | shared << 3,
            }
        }
        attributes::copy(path, file, old.is_dir())?;
        if attributes::set_acl(file, acl.as_deref()).is_err() {
            attributes::set_acl(file, None)?;
            mode = without_acl(mode, &acl.unwrap_or_default());
        }
        if file.metadata()?.mode() & 0o7777 == mode {
            Ok(())
        } else {
            file.set_permissions(Permissions::from_mode(mode))
        }
    }
}

#[cfg(windows)]
mod windows {
    use std::fs::{self, File};
    use std::io;
    use std::path::Path;

    pub(crate) fn permissions(_: &Path) -> io::Result<u32> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub(crate) fn set_permissions(_: &Path, _: u32) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub(crate) fn take_on_identity(file: &File, _: &Path, old: &fs::Metadata) -> io::Result<()> {
        file.set_permissions(old.permissions())
    }
}

//! The extended attributes of a local file, of which its ACL is one. They are carried over on Linux.

#[cfg(not(target_os = "linux"))]
pub(super) use self::elsewhere::*;
#[cfg(target_os = "linux")]
pub(super) use self::linux::*;

#[cfg(target_os = "linux")]
mod linux {
    use std::fs::File;
    use std::io;
    use std::path::Path;

    use rustix::fs::{XattrFlags, fremovexattr, fsetxattr, getxattr, listxattr};
    use rustix::io::Errno;

    const ACL: &[u8] = b"system.posix_acl_access";
    /// The ACL that a directory passes on.
    const DEFAULT_ACL: &[u8] = b"system.posix_acl_default";
    /// These vouch for the old contents, or grant them privileges.
    const OF_CONTENTS: [&[u8]; 3] = [b"security.capability", b"security.evm", b"security.ima"];
    /// The answers for an attribute that is not there.
    const MISSING: [Errno; 2] = [Errno::NODATA, Errno::NOTSUP];
    /// The system's limit for a value, and for the list of names.
    const LARGEST: usize = 64 << 10;

    fn fetch(call: impl Fn(&mut [u8]) -> Result<usize, Errno>) -> Result<Option<Vec<u8>>, Errno> {
        let mut bytes = vec![0; LARGEST];
        match call(&mut bytes) {
            Err(error) if MISSING.contains(&error) => Ok(None),
            len => Ok(Some(bytes[..len?].to_vec())),
        }
    }

    fn remove(file: &File, name: &[u8]) -> Result<(), Errno> {
        fremovexattr(file, name).or_else(|error| if MISSING.contains(&error) { Ok(()) } else { Err(error) })
    }

    pub(crate) fn acl(path: &Path) -> io::Result<Option<Vec<u8>>> {
        Ok(fetch(|buffer| getxattr(path, ACL, buffer))?)
    }

    /// `None` removes the one that a new file has from its directory.
    pub(crate) fn set_acl(file: &File, acl: Option<&[u8]>) -> io::Result<()> {
        Ok(acl.map_or_else(|| remove(file, ACL), |acl| fsetxattr(file, ACL, acl, XattrFlags::empty()))?)
    }

    /// Copies all but the ACL, as far as this user may and the target's filesystem has them.
    pub(crate) fn copy(from: &Path, to: &File, is_dir: bool) -> io::Result<()> {
        if is_dir {
            remove(to, DEFAULT_ACL)?;
        }
        let names = fetch(|buffer| listxattr(from, buffer))?.unwrap_or_default();
        for name in names.split(|byte| *byte == 0) {
            if name.is_empty() || name == ACL || OF_CONTENTS.contains(&name) {
                continue;
            }
            let set = |value: Vec<u8>| fsetxattr(to, name, &value, XattrFlags::empty());
            match fetch(|buffer| getxattr(from, name, buffer)).and_then(|value| value.map_or(Ok(()), set)) {
                Err(Errno::ACCESS | Errno::PERM | Errno::NOTSUP | Errno::INVAL) => {}
                outcome => outcome?,
            }
        }
        Ok(())
    }
}

#[cfg(not(target_os = "linux"))]
mod elsewhere {
    use std::fs::File;
    use std::io;
    use std::path::Path;

    pub(crate) fn acl(_: &Path) -> io::Result<Option<Vec<u8>>> {
        Ok(None)
    }

    pub(crate) fn set_acl(_: &File, _: Option<&[u8]>) -> io::Result<()> {
        Ok(())
    }

    pub(crate) fn copy(_: &Path, _: &File, _: bool) -> io::Result<()> {
        Ok(())
    }
}

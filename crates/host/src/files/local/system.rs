//! What the local filesystem needs of the operating system beyond the standard library's portable part.

#![allow(unsafe_code)]

use std::fs::{self, File, OpenOptions};
use std::io;
use std::path::Path;

#[cfg(unix)]
pub(super) use self::unix::*;
#[cfg(windows)]
pub(super) use self::windows::*;
use crate::Result;
use crate::fs::FsPath;

/// Starts writing a file to its disk, where the system can, and does not wait. A failure shows at the next real sync.
pub(super) fn start_sync(file: &File) {
    #[cfg(target_os = "linux")]
    // SAFETY: the descriptor is open, and the call touches no memory.
    unsafe {
        libc::sync_file_range(std::os::fd::AsRawFd::as_raw_fd(file), 0, 0, libc::SYNC_FILE_RANGE_WRITE)
    };
    let _ = file;
}

/// Locks a file unless another has. A filesystem that has no locks lets everybody pass.
pub(super) fn try_lock(file: &File) -> io::Result<bool> {
    match set_lock(file, true) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(false),
        Err(error) if error.kind() == io::ErrorKind::Unsupported || error.raw_os_error() == Some(libc::ENOLCK) => {
            Ok(true)
        }
        outcome => outcome.map(|()| true),
    }
}

pub(super) fn unlock(file: &File) {
    let _ = set_lock(file, false);
}

/// A lock of this kind reaches other machines, and does not wait for a `flock FILE opdock ...` that runs this process.
#[cfg(target_os = "linux")]
fn set_lock(file: &File, is_locked: bool) -> io::Result<()> {
    // SAFETY: zeros are a valid `flock`, which stands for the whole file. It outlives the call, and the descriptor is open.
    let status = unsafe {
        let mut range: libc::flock = std::mem::zeroed();
        range.l_type = if is_locked { libc::F_WRLCK } else { libc::F_UNLCK } as libc::c_short;
        libc::fcntl(std::os::fd::AsRawFd::as_raw_fd(file), libc::F_OFD_SETLK, &raw const range)
    };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

#[cfg(not(target_os = "linux"))]
fn set_lock(file: &File, is_locked: bool) -> io::Result<()> {
    if is_locked { Ok(file.try_lock()?) } else { file.unlock() }
}

#[cfg(unix)]
mod unix {
    use std::ffi::{CString, OsStr};
    use std::fs::Permissions;
    use std::os::fd::IntoRawFd;
    use std::os::unix::ffi::OsStrExt;
    use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, PermissionsExt, lchown, symlink};

    use super::*;

    fn checked(status: libc::c_int) -> io::Result<()> {
        if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    }

    pub(crate) fn native(path: &FsPath) -> Result<&Path> {
        Ok(Path::new(OsStr::from_bytes(path.as_bytes())))
    }

    pub(crate) fn same_inode(first: &Path, second: &Path) -> io::Result<bool> {
        Ok(inode(&fs::metadata(first)?) == inode(&fs::metadata(second)?))
    }

    /// What the names of one file have in common.
    pub(crate) fn inode(found: &fs::Metadata) -> Option<(u64, u64)> {
        Some((found.dev(), found.ino()))
    }

    pub(crate) fn create_private_dir(path: &Path) -> io::Result<()> {
        fs::DirBuilder::new().mode(0o700).create(path)
    }

    /// Lets the owner of a directory delete what is in it.
    pub(crate) fn unlock_dir(path: &Path, found: &fs::Metadata) -> io::Result<()> {
        fs::set_permissions(path, Permissions::from_mode(found.mode() | 0o700))
    }

    pub(crate) fn copy_link(from: &Path, to: &Path, old: &fs::Metadata) -> io::Result<()> {
        symlink(fs::read_link(from)?, to)?;
        let _ = lchown(to, Some(old.uid()), Some(old.gid()));
        Ok(())
    }

    pub(crate) fn read_at(file: &File, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        file.read_at(buffer, offset)
    }

    pub(crate) fn check_writable(path: &Path) -> io::Result<()> {
        let path = CString::new(path.as_os_str().as_bytes())?;
        // SAFETY: the path is a C string.
        checked(unsafe { libc::faccessat(libc::AT_FDCWD, path.as_ptr(), libc::W_OK, libc::AT_EACCESS) })
    }

    /// Options for a new file that is never more open than `permissions`.
    pub(crate) fn creating(permissions: Option<u32>) -> OpenOptions {
        let mut options = OpenOptions::new();
        options.write(true).mode(permissions.unwrap_or(0o666));
        options
    }

    #[cfg(target_os = "linux")]
    pub(crate) fn open_unnamed(directory: &Path, mut options: OpenOptions) -> Option<File> {
        Path::new("/proc/self/fd").exists().then(|| options.custom_flags(libc::O_TMPFILE).open(directory).ok())?
    }

    #[cfg(not(target_os = "linux"))]
    pub(crate) fn open_unnamed(_: &Path, _: OpenOptions) -> Option<File> {
        None
    }

    pub(crate) fn name_unnamed(file: &File, name: &Path) -> io::Result<()> {
        let descriptor = CString::new(format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(file)))?;
        let (name, here) = (CString::new(name.as_os_str().as_bytes())?, libc::AT_FDCWD);
        // SAFETY: both paths are C strings.
        checked(unsafe { libc::linkat(here, descriptor.as_ptr(), here, name.as_ptr(), libc::AT_SYMLINK_FOLLOW) })
    }

    /// Dropping a file would ignore the error, and a network filesystem may report a full disk only here.
    pub(crate) fn close(file: File) -> io::Result<()> {
        // SAFETY: the descriptor is ours, and is not used again.
        checked(unsafe { libc::close(file.into_raw_fd()) })
    }

    /// Makes the names in a directory durable, where the directory can be read and its filesystem can do that.
    pub(crate) fn sync_directory(directory: &Path) -> io::Result<()> {
        use io::ErrorKind::{InvalidInput, PermissionDenied, Unsupported};
        match File::open(directory).and_then(|directory| directory.sync_all()) {
            Err(error) if matches!(error.kind(), InvalidInput | PermissionDenied | Unsupported) => Ok(()),
            outcome => outcome,
        }
    }
}

#[cfg(windows)]
mod windows {
    use super::*;

    pub(crate) fn native(path: &FsPath) -> Result<&Path> {
        path.to_str().map(Path::new)
    }

    pub(crate) fn same_inode(first: &Path, second: &Path) -> io::Result<bool> {
        Ok(first.canonicalize()? == second.canonicalize()?)
    }

    pub(crate) fn inode(_: &fs::Metadata) -> Option<(u64, u64)> {
        None
    }

    pub(crate) fn create_private_dir(path: &Path) -> io::Result<()> {
        fs::create_dir(path)
    }

    pub(crate) fn unlock_dir(_: &Path, _: &fs::Metadata) -> io::Result<()> {
        Ok(())
    }

    pub(crate) fn copy_link(from: &Path, to: &Path, _: &fs::Metadata) -> io::Result<()> {
        use std::os::windows::fs::{symlink_dir, symlink_file};
        if from.is_dir() { symlink_dir(fs::read_link(from)?, to) } else { symlink_file(fs::read_link(from)?, to) }
    }

    pub(crate) fn read_at(file: &File, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        std::os::windows::fs::FileExt::seek_read(file, buffer, offset)
    }

    pub(crate) fn check_writable(path: &Path) -> io::Result<()> {
        OpenOptions::new().write(true).open(path).map(drop)
    }

    pub(crate) fn creating(_: Option<u32>) -> OpenOptions {
        OpenOptions::new().write(true).clone()
    }

    pub(crate) fn open_unnamed(_: &Path, _: OpenOptions) -> Option<File> {
        None
    }

    pub(crate) fn name_unnamed(_: &File, _: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub(crate) fn close(_: File) -> io::Result<()> {
        Ok(())
    }

    pub(crate) fn sync_directory(_: &Path) -> io::Result<()> {
        Ok(())
    }
}

//! Notices that the shell has connected a standard stream to the very file that a command works on.

use std::io;

use opdock_host::fs::FsPath;
use opdock_host::local_path;
use same_file::Handle;

/// Whether `stream` is redirected to or from this file, which would then grow for as long as it is read.
pub(super) fn feeds_itself(stream: io::Result<Handle>, uri: &FsPath) -> bool {
    let Ok(stream) = stream else { return false };
    stream.as_file().metadata().is_ok_and(|found| found.is_file() && found.len() > 0)
        // To compare them the file is opened, which would wait if it were a pipe.
        && local_path(uri).is_some_and(|path| path.is_file() && Handle::from_path(path).is_ok_and(|file| file == stream))
}

//! The functions of `c_api.h` that load plugins, whichever API those are written for.

use std::ffi::{OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use opdock_host::{Error, PluginInfo, Result};
use opdock_plugin_api::boundary::c_bytes;
use opdock_plugin_api::ensure;
use opdock_tensorflow_proto::{Message, OpDef, OpList};

use crate::arguments::given;
use crate::buffer::TF_Buffer;
use crate::guard::{delete, guard, guard_silent};
use crate::process::host;
use crate::status::TF_Status;

/// A plugin that has been loaded.
pub struct TF_Library {
    op_list: Vec<u8>,
}

/// As for the system's loader, a name without a slash is not one in the working directory.
///
/// # Safety
/// `name` is null or a string, and the library keeps the promises of its API.
unsafe fn load(name: *const c_char) -> Result<Arc<PluginInfo>> {
    ensure!(!name.is_null(), "the name of the library is null");
    // SAFETY: the same contract.
    let name = Path::new(OsStr::from_bytes(unsafe { c_bytes(name) }));
    let search = || {
        let folders = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        let folders = std::env::split_paths(&folders).filter(|folder| !folder.as_os_str().is_empty());
        folders.map(|folder| folder.join(name)).find(|path| path.is_file()).ok_or_else(|| {
            let name = name.display();
            Error::not_found(format!("there is no '{name}' in LD_LIBRARY_PATH; give a path, such as './{name}'"))
        })
    };
    let path = if name.as_os_str().as_bytes().contains(&b'/') { name.into() } else { search()? };
    // SAFETY: the same contract.
    unsafe { host().load(path) }
}

/// Loads an opdock plugin, or one written for TensorFlow's C API, with all of its ops, kernels and filesystems.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_LoadLibrary(
    library_filename: *const c_char,
    status: Option<&mut TF_Status>,
) -> Option<Box<TF_Library>> {
    guard(status, || {
        // SAFETY: whoever names a plugin asks for its code to run.
        let plugin = unsafe { load(library_filename) }?;
        let op = plugin.ops.iter().map(|name| OpDef::new(&*host().op(name)?)).collect::<Result<_>>()?;
        Ok(Some(Box::new(TF_Library { op_list: OpList { op }.encode_to_vec() })))
    })
}

/// The ops that a plugin declares, as a serialised OpList that the handle owns.
#[unsafe(no_mangle)]
pub extern "C" fn TF_GetOpList(lib_handle: Option<&mut TF_Library>) -> TF_Buffer {
    guard_silent("TF_GetOpList", || {
        let bytes = &given(lib_handle, "the library")?.op_list;
        Ok(TF_Buffer { data: bytes.as_ptr().cast(), length: bytes.len(), data_deallocator: None })
    })
}

/// Deletes the handle. The plugin stays loaded.
#[unsafe(no_mangle)]
pub extern "C" fn TF_DeleteLibraryHandle(lib_handle: Option<Box<TF_Library>>) {
    delete(lib_handle);
}

/// Loads a plugin as TF_LoadLibrary does, and fails if it has no filesystem.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_RegisterFilesystemPlugin(plugin_filename: *const c_char, status: Option<&mut TF_Status>) {
    guard(status, || {
        // SAFETY: whoever names a plugin asks for its code to run.
        let plugin = unsafe { load(plugin_filename) }?;
        if plugin.schemes.is_empty() { Err(Error::not_found(format!("{plugin} has no filesystem"))) } else { Ok(()) }
    });
}

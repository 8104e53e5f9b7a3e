//! The shared library that this code is part of, and the functions of the others in the process.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};
use std::ptr::NonNull;

use opdock_host::{Error, Result};

/// Keeps the library in memory for good, and gives its path. A framework may close a library whose callbacks it still
/// has, and the host's threads outlive any call.
pub(crate) fn pin() -> Result<&'static CStr> {
    system::pin().ok_or_else(|| Error::internal("the bridge cannot find its own library"))
}

/// A function of a library that the process has loaded, if only privately, as Python does. The library then stays.
pub(crate) fn find_in(library: &CStr, name: &CStr) -> Option<NonNull<c_void>> {
    system::find_in(library, name)
}

/// A function among the process's global symbols. On Windows those are the program's own exports.
pub(crate) fn find_global(name: &CStr) -> Option<NonNull<c_void>> {
    system::find_global(name)
}

#[cfg(unix)]
mod system {
    use std::mem::MaybeUninit;

    use super::*;

    pub(super) fn pin() -> Option<&'static CStr> {
        let mut info = MaybeUninit::<libc::Dl_info>::zeroed();
        // SAFETY: the loader fills the struct in, with a name that lives as long as the library, which is now for good.
        unsafe {
            if libc::dladdr(pin as *const c_void, info.as_mut_ptr()) == 0 {
                return None;
            }
            let path = info.assume_init().dli_fname;
            libc::dlopen(path, libc::RTLD_NOW | libc::RTLD_NOLOAD | libc::RTLD_NODELETE);
            Some(CStr::from_ptr(path))
        }
    }

    pub(super) fn find_in(library: &CStr, name: &CStr) -> Option<NonNull<c_void>> {
        // SAFETY: `RTLD_NOLOAD` runs no constructor, and the handle that it gives is live.
        unsafe {
            let library = NonNull::new(libc::dlopen(library.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD))?;
            NonNull::new(libc::dlsym(library.as_ptr(), name.as_ptr()))
        }
    }

    pub(super) fn find_global(name: &CStr) -> Option<NonNull<c_void>> {
        // SAFETY: the name is a string, and the default scope always exists.
        NonNull::new(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) })
    }
}

#[cfg(windows)]
mod system {
    use std::ffi::CString;
    use std::ptr::{null, null_mut};
    use std::sync::OnceLock;

    use windows_sys::Win32::System::LibraryLoader::{
        GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, GET_MODULE_HANDLE_EX_FLAG_PIN, GetModuleFileNameW, GetModuleHandleExA,
        GetProcAddress,
    };

    use super::*;

    /// The most UTF-16 units that a path has, with its terminator.
    const MAX_PATH: usize = 32_768;

    pub(super) fn pin() -> Option<&'static CStr> {
        static PATH: OnceLock<Option<CString>> = OnceLock::new();
        let find = || {
            let mut path = vec![0; MAX_PATH];
            // SAFETY: with this flag the pointer is only an address, and the buffer is as long as it is said to be.
            let len = unsafe {
                let own = pinned(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, pin as *const u8)?;
                GetModuleFileNameW(own.as_ptr(), path.as_mut_ptr(), MAX_PATH as u32)
            };
            CString::new(String::from_utf16(&path[..len as usize]).ok()?).ok().filter(|path| !path.is_empty())
        };
        PATH.get_or_init(find).as_deref()
    }

    pub(super) fn find_in(library: &CStr, name: &CStr) -> Option<NonNull<c_void>> {
        // SAFETY: the library's name is a string.
        unsafe { export(library.as_ptr().cast(), name) }
    }

    pub(super) fn find_global(name: &CStr) -> Option<NonNull<c_void>> {
        // SAFETY: a null pointer stands for the program.
        unsafe { export(null(), name) }
    }

    /// # Safety
    /// `module` is a string or null.
    unsafe fn export(module: *const u8, name: &CStr) -> Option<NonNull<c_void>> {
        // SAFETY: the caller vouches for `module`, and a pinned module's handle stays valid.
        let function = unsafe { GetProcAddress(pinned(0, module)?.as_ptr(), name.as_ptr().cast()) }?;
        NonNull::new(function as *mut c_void)
    }

    /// A module that is loaded already, and from now on for good.
    ///
    /// # Safety
    /// `module` is a string or null, unless `flags` say that it is an address.
    unsafe fn pinned(flags: u32, module: *const u8) -> Option<NonNull<c_void>> {
        let mut handle = null_mut();
        // SAFETY: the caller vouches for `module`. A failure leaves the handle null.
        unsafe { GetModuleHandleExA(flags | GET_MODULE_HANDLE_EX_FLAG_PIN, module, &mut handle) };
        NonNull::new(handle)
    }
}

//! The shared library that this code is part of.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::mem::MaybeUninit;

use opdock_host::{Error, Result};

/// Keeps the library in memory for good, and gives its path. A framework may close a library whose callbacks it still
/// has, and the host's threads outlive any call.
pub(crate) fn pin() -> Result<&'static CStr> {
    let mut info = MaybeUninit::<libc::Dl_info>::zeroed();
    // SAFETY: the loader fills the struct in, with a name that lives as long as the library, which is now for good.
    unsafe {
        if libc::dladdr(pin as *const libc::c_void, info.as_mut_ptr()) == 0 {
            return Err(Error::internal("the bridge cannot find its own library"));
        }
        let path = info.assume_init().dli_fname;
        libc::dlopen(path, libc::RTLD_NOW | libc::RTLD_NOLOAD | libc::RTLD_NODELETE);
        Ok(CStr::from_ptr(path))
    }
}

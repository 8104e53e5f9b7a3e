//! A custom-op library for ONNX Runtime that has the ops of the plugins in `OPDOCK_PLUGIN_PATH`.

#![allow(unsafe_code)]

use std::ffi::c_void;

use opdock_bridges::{host_from_env, onnxruntime};

#[unsafe(no_mangle)]
unsafe extern "C" fn RegisterCustomOps(options: *mut c_void, api: *const c_void) -> *mut c_void {
    // SAFETY: ONNX Runtime passes these, and whoever sets the variable trusts the plugins.
    unsafe { onnxruntime::register(options, api, || host_from_env().map(|host| (host.clone(), host.ops()))) }
}

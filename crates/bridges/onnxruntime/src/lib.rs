//! A custom-op library for ONNX Runtime that has the ops of the plugins in `OPDOCK_PLUGIN_PATH`.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::sync::{LazyLock, Mutex};

use opdock_bridges::{host_from_env, onnxruntime};

#[unsafe(no_mangle)]
unsafe extern "C" fn RegisterCustomOps(options: *mut c_void, api: *const c_void) -> *mut c_void {
    // All options get the same ops, so they share their domains.
    static DOMAINS: LazyLock<Mutex<onnxruntime::Domains>> = LazyLock::new(Mutex::default);
    // SAFETY: ONNX Runtime passes these, the domains stay for good, and whoever sets the variable trusts the plugins.
    unsafe { onnxruntime::register(options, api, &DOMAINS, || host_from_env().map(|host| (host.clone(), host.ops()))) }
}

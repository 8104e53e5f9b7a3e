//! A library for libtorch that has the ops of the plugins in `OPDOCK_PLUGIN_PATH`.

#![allow(unsafe_code)]

use std::io::Write;

use opdock_bridges::{host_from_env, torch};
use opdock_host::Error;

/// PyTorch calls no function of a library by name: operators are registered by its constructors.
#[used]
#[cfg_attr(target_vendor = "apple", unsafe(link_section = "__DATA,__mod_init_func"))]
#[cfg_attr(windows, unsafe(link_section = ".CRT$XCU"))]
#[cfg_attr(not(any(target_vendor = "apple", windows)), unsafe(link_section = ".init_array"))]
static CONSTRUCTOR: extern "C" fn() = register_all;

extern "C" fn register_all() {
    // SAFETY: whoever sets the variable trusts the plugins.
    match unsafe { host_from_env() } {
        Ok(host) => host.ops().iter().filter_map(|op| torch::register(&host, op).err()).for_each(warn),
        Err(error) => warn(error),
    }
}

/// A constructor has nobody to return a failure to.
fn warn(error: Error) {
    let _ = writeln!(std::io::stderr(), "warning: opdock: {}", error.message());
}

//! An op library for TensorFlow that has the ops and schemes of the plugins in `OPDOCK_PLUGIN_PATH`.

#![allow(unsafe_code)]

use std::io::Write;

use opdock_bridges::{Framework, host_from_env, ops_of, tensorflow};
use opdock_host::{Host, PluginInfo, Result};

/// `TF_LoadLibrary` calls no function by name: it only runs a library's constructors.
#[used]
#[cfg_attr(target_vendor = "apple", unsafe(link_section = "__DATA,__mod_init_func"))]
#[cfg_attr(windows, unsafe(link_section = ".CRT$XCU"))]
#[cfg_attr(not(any(target_vendor = "apple", windows)), unsafe(link_section = ".init_array"))]
static CONSTRUCTOR: extern "C" fn() = register_all;

extern "C" fn register_all() {
    let threads = std::env::var("TF_NUM_INTRAOP_THREADS").ok().and_then(|threads| threads.parse().ok());
    tensorflow::limit_threads(threads.unwrap_or(0));
    // SAFETY: whoever sets the variable trusts the plugins.
    let host = unsafe { host_from_env() };
    report(host.map(|host| {
        // Only a model with compiled functions needs it, and XLA says so if it is missing.
        _ = tensorflow::register_xla_handler(&host);
        let plugins = host.plugins();
        plugins.iter().filter(|plugin| plugin.path.is_some()).for_each(|plugin| report(register(&host, plugin)));
    }));
}

fn register(host: &Host, plugin: &PluginInfo) -> Result<()> {
    let ops = ops_of(host, plugin)?;
    tensorflow::register_ops(host, &ops)?;
    ops.iter().for_each(|op| report(Framework::TensorFlow.check(op)));
    plugin.schemes.iter().for_each(|scheme| report(tensorflow::register_scheme(host, scheme)));
    Ok(())
}

/// A constructor has nobody to return a failure to.
fn report(outcome: Result<()>) {
    if let Err(error) = outcome {
        let _ = writeln!(std::io::stderr(), "warning: opdock: {}", error.message());
    }
}

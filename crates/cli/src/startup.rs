//! Builds the host that the global flags describe, and loads its plugins.

#![allow(unsafe_code)]

use opdock_host::{Config, Host, LogLevel, Result};

use crate::args::{Globals, SchemeOption};
use crate::console;

pub(crate) fn start(globals: &Globals) -> Result<Host> {
    let configs = globals.configs.iter().map(Config::read).collect::<Result<Vec<_>>>()?;
    let mut builder =
        configs.iter().fold(Host::builder().logger(console::log), |builder, config| builder.config(config));
    // Flags come last, so that they win over a file.
    for option in &globals.options {
        builder = builder.option(&option.scheme, &option.key, &option.value);
    }
    if let Some(threads) = globals.threads {
        builder = builder.threads(threads.into());
    }
    let host = builder.build();
    #[cfg(feature = "std-kernels")]
    host.link("opdock_std", opdock_std_kernels::register)?;

    for path in globals.plugins.iter().chain(configs.iter().flat_map(|config| &config.plugins)) {
        // SAFETY: whoever names a plugin asks for its code to run.
        unsafe { host.load_path(path) }?;
    }
    // SAFETY: as above.
    unsafe { host.load_env() }?;
    warn_of_unused_options(&host, globals);
    Ok(host)
}

/// A misspelt scheme would otherwise leave its filesystem on the defaults without a word.
fn warn_of_unused_options(host: &Host, globals: &Globals) {
    for SchemeOption { scheme, key, .. } in &globals.options {
        if !host.plugins().iter().flat_map(|plugin| &plugin.schemes).any(|known| known.eq_ignore_ascii_case(scheme)) {
            let text = format!("--option {scheme}.{key} has no effect: no plugin has the scheme '{scheme}'");
            console::log(LogLevel::WARNING, "opdock", &text);
        }
    }
}

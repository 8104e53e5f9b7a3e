//! The one host of the process.

use std::sync::OnceLock;

use opdock_host::{Host, LogLevel};

use crate::logging::log;

/// The host, with the standard ops and the plugins of `OPDOCK_PLUGIN_PATH`. It starts on first use.
pub(crate) fn host() -> &'static Host {
    static HOST: OnceLock<Host> = OnceLock::new();
    HOST.get_or_init(|| {
        let host = Host::builder().logger(log).build();
        let linked = host.link("opdock_std", opdock_std_kernels::register);
        // SAFETY: whoever names a plugin asks for its code to run.
        if let Err(error) = linked.and_then(|_| unsafe { host.load_env() }) {
            log(LogLevel::ERROR, "opdock", error.message());
        }
        host
    })
}

//! The one host of the process, which all frameworks share.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use opdock_host::{Host, HostBuilder, PluginInfo};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::errors::OrRaise;

static HOST: OnceLock<Host> = OnceLock::new();
static LOADS: AtomicU64 = AtomicU64::new(0);

const STANDARD: &str = "opdock_std";

/// The options of each scheme.
pub(crate) type SchemeOptions = BTreeMap<String, BTreeMap<String, String>>;

/// The host, which has the standard ops. It starts on first use, and is never dropped.
pub(crate) fn host() -> &'static Host {
    HOST.get_or_init(|| start(Host::builder()))
}

/// A number that changes whenever a plugin may have added kernels.
#[inline]
pub(crate) fn generation() -> u64 {
    LOADS.load(Ordering::Acquire)
}

fn start(builder: HostBuilder) -> Host {
    let host = builder.build();
    host.link(STANDARD, opdock_std_kernels::register).expect("the standard ops are valid, and nothing can clash yet");
    host
}

pub(crate) fn builder_with(options: &SchemeOptions) -> HostBuilder {
    let all = options.iter().flat_map(|(scheme, options)| options.iter().map(move |option| (scheme, option)));
    all.fold(Host::builder(), |builder, (scheme, (key, value))| builder.option(scheme, key, value))
}

/// Starts the host with these settings. Gives false if it has been started before.
#[pyfunction]
pub(crate) fn configure(threads: Option<usize>, options: SchemeOptions) -> bool {
    let builder = threads.into_iter().fold(builder_with(&options), HostBuilder::threads);
    HOST.get().is_none() && HOST.set(start(builder)).is_ok()
}

/// Loads a plugin, and describes it.
#[pyfunction]
pub(crate) fn load(py: Python<'_>, path: PathBuf) -> PyResult<Bound<'_, PyDict>> {
    let host = host();
    // SAFETY: whoever names a plugin asks for its code to run.
    let plugin = py.detach(|| unsafe { host.load(path) }).or_raise()?;
    LOADS.fetch_add(1, Ordering::Release);
    describe(py, &plugin)
}

/// Describes the plugin that is built in.
#[pyfunction]
pub(crate) fn standard_ops(py: Python<'_>) -> PyResult<Bound<'_, PyDict>> {
    let plugins = host().plugins();
    let mut standard = plugins.iter().filter(|plugin| plugin.path.is_none() && plugin.name == STANDARD);
    describe(py, standard.next().expect("the host starts with the standard ops"))
}

fn describe<'py>(py: Python<'py>, plugin: &PluginInfo) -> PyResult<Bound<'py, PyDict>> {
    let fields = PyDict::new(py);
    fields.set_item("name", &plugin.name)?;
    fields.set_item("path", plugin.path.as_deref().map(|path| path.as_os_str()))?;
    fields.set_item("ops", &plugin.ops)?;
    fields.set_item("schemes", &plugin.schemes)?;
    Ok(fields)
}

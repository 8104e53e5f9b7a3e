//! The one host of the process, which all frameworks share.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use opdock_host::{Host, HostBuilder, Isolation, PluginInfo, Result};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::command;
use crate::errors::OrRaise;

static HOST: OnceLock<Host> = OnceLock::new();

const STANDARD: &str = "opdock_std";

/// The options of each scheme.
pub(crate) type SchemeOptions = BTreeMap<String, BTreeMap<String, String>>;

/// The host, which has the standard ops. It starts on first use, and is never dropped.
pub(crate) fn host() -> &'static Host {
    HOST.get_or_init(|| start(builder_with(&SchemeOptions::new())))
}

fn start(builder: HostBuilder) -> Host {
    #[cfg(unix)]
    let builder = builder.interrupts(crate::interrupt::INTERRUPTS);
    let host = builder.build();
    host.link(STANDARD, opdock_std_kernels::register).expect("the standard ops are valid, and nothing can clash yet");
    host
}

pub(crate) fn builder_with(options: &SchemeOptions) -> HostBuilder {
    let all = options.iter().flat_map(|(scheme, options)| options.iter().map(move |option| (scheme, option)));
    let builder = Host::builder().child_program(command::program());
    all.fold(builder, |builder, (scheme, (key, value))| builder.option(scheme, key, value))
}

/// Starts the host with these settings. Gives false if it has been started before.
#[pyfunction]
pub(crate) fn configure(threads: Option<usize>, options: SchemeOptions) -> bool {
    let builder = threads.into_iter().fold(builder_with(&options), HostBuilder::threads);
    HOST.get().is_none() && HOST.set(start(builder)).is_ok()
}

#[cfg(target_os = "linux")]
fn can_import_tensorflow(py: Python<'_>) -> PyResult<bool> {
    Ok(!py.import("importlib.util")?.call_method1("find_spec", ("tensorflow",))?.is_none())
}

fn allow_for_tensorflow() {
    #[cfg(target_os = "linux")]
    if Python::attach(can_import_tensorflow).unwrap_or(true) {
        opdock_host::tensorflow::expect_real_library();
    }
}

/// With a time-out, in seconds and 0 for none, the plugin is isolated.
pub(crate) fn load_into(host: &Host, path: PathBuf, timeout: Option<f64>) -> Result<Arc<PluginInfo>> {
    allow_for_tensorflow();
    let isolation = timeout.map(|seconds| Isolation::new().with_timeout_seconds(seconds)).transpose()?;
    let loader = isolation.map_or_else(|| host.clone(), |isolation| host.isolating(isolation));
    // SAFETY: whoever names a plugin asks for its code to run.
    unsafe { loader.load(path) }
}

/// Loads a plugin into the process's host, and describes it.
#[pyfunction]
pub(crate) fn load(
    py: Python<'_>,
    path: PathBuf,
    timeout: Option<f64>,
    namespace: Option<String>,
) -> PyResult<Bound<'_, PyDict>> {
    let host = namespace.map_or_else(|| Ok(host().clone()), |namespace| host().in_namespace(&namespace)).or_raise()?;
    let plugin = py.detach(|| load_into(&host, path, timeout)).or_raise()?;
    describe(py, &plugin)
}

/// Loads the libraries in and below a folder, and describes the plugins that are new.
#[pyfunction]
pub(crate) fn load_folder(py: Python<'_>, path: PathBuf) -> PyResult<Vec<Bound<'_, PyDict>>> {
    allow_for_tensorflow();
    let (host, known) = (host(), host().plugins().len());
    // SAFETY: whoever names a folder of plugins asks for their code to run.
    py.detach(|| unsafe { host.load_path(path) }).or_raise()?;
    host.plugins()[known..].iter().map(|plugin| describe(py, plugin)).collect()
}

/// Describes the plugin that is built in.
#[pyfunction]
pub(crate) fn standard_ops(py: Python<'_>) -> PyResult<Bound<'_, PyDict>> {
    let plugins = host().plugins();
    let mut standard = plugins.iter().filter(|plugin| plugin.path.is_none() && plugin.name == STANDARD);
    describe(py, standard.next().expect("the host starts with the standard ops"))
}

fn describe<'py>(py: Python<'py>, plugin: &PluginInfo) -> PyResult<Bound<'py, PyDict>> {
    // The program is about to have kernels to call.
    #[cfg(unix)]
    crate::interrupt::listen(py)?;
    let fields = PyDict::new(py);
    fields.set_item("namespace", &plugin.namespace)?;
    fields.set_item("name", &plugin.name)?;
    fields.set_item("path", plugin.path.as_deref().map(|path| path.as_os_str()))?;
    let seconds = |isolation: Isolation| isolation.timeout().unwrap_or_default().as_secs_f64();
    fields.set_item("timeout", plugin.isolation.map(seconds))?;
    fields.set_item("ops", &plugin.ops)?;
    fields.set_item("schemes", &plugin.schemes)?;
    Ok(fields)
}

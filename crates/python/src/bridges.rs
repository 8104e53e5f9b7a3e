//! The bridges to TensorFlow, XLA and ONNX Runtime, on the package's host.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::{Arc, Mutex};

use opdock_bridges::{Framework, onnxruntime, tensorflow, xla};
use opdock_host::OpSchema;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::errors::OrRaise;
use crate::host::host;
use crate::op::Op;
use crate::signature::Signature;

fn schemas(ops: &[PyRef<Op>]) -> Vec<Arc<OpSchema>> {
    ops.iter().map(|op| op.schema.clone()).collect()
}

fn named(framework: &str) -> PyResult<Framework> {
    let found = Framework::ALL.iter().find(|known| known.to_string() == framework);
    found.copied().ok_or_else(|| PyValueError::new_err(format!("there is no framework {framework}")))
}

/// The message for using an op in a framework that cannot express it.
#[pyfunction]
pub(crate) fn refusal(framework: &str, op: &Op) -> PyResult<Option<String>> {
    Ok(named(framework)?.check(&op.schema).err().map(|error| error.message().into()))
}

/// Registers ops with TensorFlow, and limits the threads of their calls.
#[pyfunction]
pub(crate) fn tensorflow_ops(ops: Vec<PyRef<Op>>, threads: usize) -> PyResult<()> {
    tensorflow::limit_threads(threads);
    tensorflow::register_ops(host(), &schemas(&ops)).or_raise()
}

#[pyfunction]
pub(crate) fn tensorflow_scheme(scheme: &str) -> PyResult<()> {
    tensorflow::register_scheme(host(), scheme).or_raise()
}

/// Lets the XLA inside TensorFlow run ops.
#[pyfunction]
pub(crate) fn tensorflow_xla_handler() -> PyResult<()> {
    tensorflow::register_xla_handler(host()).or_raise()
}

/// The name of the string attr that has all 64 bits of a float attr.
#[pyfunction]
pub(crate) fn tensorflow_exact_name(attr: &str) -> String {
    tensorflow::exact_name(attr)
}

/// What a kernel reads from the 32 bits of a float attr.
#[pyfunction]
pub(crate) fn tensorflow_widen(number: f64) -> f64 {
    tensorflow::widen(number as f32)
}

/// Each platform that XLA needs a handler for, with the handler's address.
#[pyfunction]
pub(crate) fn xla_handlers() -> Vec<(&'static str, usize)> {
    xla::handlers(host()).into_iter().map(|(platform, handler)| (platform, handler.expose_provenance())).collect()
}

/// The attr `call` of a custom call.
#[pyfunction]
pub(crate) fn xla_description(framework: &str, call: &Signature) -> PyResult<String> {
    xla::describe(named(framework)?, &call.schema, &call.resolved).or_raise()
}

/// Checks that a described call can run on a platform, and gives its attr `constants`.
#[pyfunction]
pub(crate) fn xla_prepare(
    py: Python,
    description: &str,
    platform: &str,
    numbers: Vec<Option<u64>>,
) -> PyResult<String> {
    py.detach(|| xla::prepare(host(), description, platform, &numbers)).or_raise()
}

#[pyfunction]
pub(crate) fn xla_needs_host_scalars(op: &Op) -> bool {
    xla::needs_host_scalars(host(), &op.schema)
}

type Offer = (Arc<Mutex<onnxruntime::Domains>>, Vec<Arc<OpSchema>>);

thread_local! {
    static OFFERED: Cell<Option<Offer>> = const { Cell::new(None) };
}

/// The domains of one `onnxruntime.SessionOptions`, which must not outlive this.
#[pyclass(frozen)]
#[derive(Default)]
pub(crate) struct OnnxDomains(Arc<Mutex<onnxruntime::Domains>>);

#[pymethods]
impl OnnxDomains {
    #[new]
    fn new() -> OnnxDomains {
        OnnxDomains::default()
    }

    /// Chooses the ops that ONNX Runtime gets when this thread next has it open this module as a custom-op library.
    fn offer(&self, ops: Vec<PyRef<Op>>) {
        OFFERED.set(Some((self.0.clone(), schemas(&ops))));
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn RegisterCustomOps(options: *mut c_void, api: *const c_void) -> *mut c_void {
    let (domains, ops) = OFFERED.take().unwrap_or_default();
    // SAFETY: ONNX Runtime passes these. `opdock.onnxruntime` keeps the domains for as long as the options, and without an
    // offer there are none.
    unsafe { onnxruntime::register(options, api, &domains, || Ok((host().clone(), ops))) }
}

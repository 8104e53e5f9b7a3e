//! The bridges to TensorFlow, XLA and ONNX Runtime, on the package's host.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::{Arc, Mutex};

use opdock_bridges::{Framework, onnxruntime, tensorflow, xla};
use opdock_host::OpSchema;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::attrs::{self, Attrs};
use crate::errors::OrRaise;
use crate::host::host;
use crate::op::Op;

fn schemas(ops: &[PyRef<Op>]) -> Vec<Arc<OpSchema>> {
    ops.iter().map(|op| op.schema.clone()).collect()
}

/// The message for using an op in a framework that cannot express it.
#[pyfunction]
pub(crate) fn refusal(framework: &str, op: &Op) -> PyResult<Option<String>> {
    let found = Framework::ALL.iter().find(|known| known.to_string() == framework);
    let framework = found.ok_or_else(|| PyValueError::new_err(format!("there is no framework {framework}")))?;
    Ok(framework.check(&op.schema).err().map(|error| error.message().into()))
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

/// The address of the handler for XLA.
#[pyfunction]
pub(crate) fn xla_handler() -> usize {
    xla::handler(host()).expose_provenance()
}

/// The attr of a custom call on inputs of these types, which are flattened. `lengths` are those of their lists.
#[pyfunction]
pub(crate) fn xla_description(
    op: &Op,
    types: Vec<Bound<PyAny>>,
    lengths: Vec<usize>,
    given: &Bound<PyDict>,
) -> PyResult<String> {
    let (schema, types) = (&op.schema, types.iter().map(attrs::dtype).collect::<PyResult<Vec<_>>>()?);
    let named = schema.with_lengths(&types, &lengths, Attrs::of(schema, given)?.named(schema)).or_raise()?;
    given.py().detach(|| xla::describe(host(), &schema.name, &types, &named)).or_raise()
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

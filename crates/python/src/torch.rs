//! Calls from PyTorch: DLPack capsules in and out, and parallel work on PyTorch's own threads.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::sync::Arc;

use opdock_host::ThreadPool;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::attrs::Attrs;
use crate::call::{self, Options};
use crate::inputs::Inputs;
use crate::op::Op;
use crate::outputs::group;
use crate::tensor::into_capsule;

type Task = unsafe extern "C" fn(begin: i64, end: i64, context: *mut c_void);

/// `torch_parallel_for`, of PyTorch's stable C interface. It returns when all is done.
type ParallelFor = unsafe extern "C" fn(begin: i64, end: i64, grain: i64, task: Task, context: *mut c_void) -> i32;

/// Runs ops on PyTorch's threads, given the address of `torch_parallel_for`. With an address of 0, it uses the host's.
#[pyclass(frozen, module = "opdock._native")]
pub(crate) struct TorchRunner(Option<ParallelFor>);

#[pymethods]
impl TorchRunner {
    #[new]
    fn new(address: usize) -> TorchRunner {
        // SAFETY: `opdock/torch` has looked the function up by its name, in a library that stays loaded.
        TorchRunner(unsafe { std::mem::transmute::<usize, Option<ParallelFor>>(address) })
    }

    /// Takes a capsule or a list of them for each input, and gives the same for each output.
    fn run<'py>(
        &self,
        op: &Op,
        inputs: &Bound<'py, PyAny>,
        attrs: &Bound<'py, PyDict>,
        threads: usize,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let (py, schema) = (inputs.py(), &op.schema);
        let inputs = Inputs::of(&schema.name, &schema.inputs, inputs)?;
        let prepared = op.prepare(&inputs, &Attrs::of(schema, attrs)?)?;
        let options = Options { targets: &[], threads, pool: self.0.map(|_| self as _) };
        // SAFETY: there are no targets.
        let results = unsafe { call::run(py, &prepared, &inputs, options) }?;
        group(py, &prepared, results.into_iter().flatten().map(|tensor| into_capsule(py, tensor)))
    }
}

impl ThreadPool for TorchRunner {
    fn spread(&self, helpers: usize, mut work: Arc<dyn Fn() + Send + Sync>) {
        unsafe extern "C" fn task(_: i64, _: i64, work: *mut c_void) {
            // SAFETY: `spread` waits for its tasks, so the work is live.
            unsafe { (*work.cast::<Arc<dyn Fn() + Send + Sync>>())() }
        }
        if let Some(parallel_for) = self.0 {
            // SAFETY: the task takes this context on any thread. After a failure, the host does what is left.
            unsafe { parallel_for(0, helpers as i64 + 1, 1, task, (&raw mut work).cast()) };
        }
    }
}

//! Calls from PyTorch: tensors in and out through DLPack, and parallel work on PyTorch's own threads.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::sync::Arc;

use opdock_host::ThreadPool;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyTuple};

use crate::attrs::Attrs;
use crate::call::{self, Options};
use crate::inputs::Inputs;
use crate::op::Op;
use crate::outputs::arrange;
use crate::tensor::into_capsule;

type Task = unsafe extern "C" fn(begin: i64, end: i64, context: *mut c_void);

/// `torch_parallel_for`, of PyTorch's stable C interface. It returns when all is done.
type ParallelFor = unsafe extern "C" fn(begin: i64, end: i64, grain: i64, task: Task, context: *mut c_void) -> i32;

/// The kernel of an operator, which PyTorch's dispatcher calls with its tensors.
#[pyclass(frozen, module = "opdock._native")]
pub(crate) struct TorchKernel {
    op: Py<Op>,
    /// The index of the attribute that each keyword stands for.
    attrs: Py<PyDict>,
    to_dlpack: Py<PyAny>,
    from_dlpack: Py<PyAny>,
    count_threads: Py<PyAny>,
    parallel_for: Option<ParallelFor>,
}

#[pymethods]
impl TorchKernel {
    /// The last argument is the address of `torch_parallel_for`. If that is 0, the host's threads do the work.
    #[new]
    fn new(
        op: Py<Op>,
        attrs: Py<PyDict>,
        to_dlpack: Py<PyAny>,
        from_dlpack: Py<PyAny>,
        count_threads: Py<PyAny>,
        parallel_for: usize,
    ) -> TorchKernel {
        // SAFETY: `opdock/torch` has looked the function up by its name, in a library that stays loaded.
        let parallel_for = unsafe { std::mem::transmute::<usize, Option<ParallelFor>>(parallel_for) };
        TorchKernel { op, attrs, to_dlpack, from_dlpack, count_threads, parallel_for }
    }

    /// A keyword that is `None` has its default, if it has one.
    #[pyo3(signature = (*values, **keywords))]
    fn __call__<'py>(
        &self,
        values: &Bound<'py, PyTuple>,
        keywords: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, op) = (values.py(), self.op.get());
        let (schema, mut inputs, mut attrs) = (&*op.schema, Inputs::default(), Attrs::default());
        for (arg, value) in schema.inputs.iter().zip(values) {
            let capsules = if arg.is_list() {
                let items = value.try_iter()?.map(|item| self.capsule(&item?)).collect::<PyResult<Vec<_>>>()?;
                PyList::new(py, items)?.into_any()
            } else {
                self.capsule(&value)?
            };
            inputs.push(&schema.name, arg, &capsules)?;
        }
        // The dispatcher keeps them in the order of the schema.
        for (name, value) in keywords.into_iter().flatten() {
            let index: usize = self.attrs.bind(py).as_any().get_item(name)?.extract()?;
            if !value.is_none() || schema.attrs[index].default.is_none() {
                attrs.push(schema, index, &value)?;
            }
        }
        let prepared = op.prepare(py, &inputs, &attrs)?;
        let threads = self.count_threads.call0(py)?.extract(py)?;
        let options = Options { targets: &[], threads, pool: self.parallel_for.map(|_| self as _) };
        // SAFETY: there are no targets.
        let results = unsafe { call::run(py, &prepared, &inputs, options) }?;
        arrange(py, &prepared, results, |tensor| self.from_dlpack.bind(py).call1((into_capsule(py, tensor)?,)))
    }
}

impl TorchKernel {
    fn capsule<'py>(&self, tensor: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let py = tensor.py();
        if !tensor.getattr(intern!(py, "is_cpu"))?.is_truthy()? {
            let error =
                py.import("opdock.torch._fake")?.call_method1("wrong_device", (&self.op.get().schema.name, tensor));
            return Err(PyErr::from_value(error?));
        }
        self.to_dlpack.bind(py).call1((tensor,))
    }
}

impl ThreadPool for TorchKernel {
    fn spread(&self, helpers: usize, mut work: Arc<dyn Fn() + Send + Sync>) {
        unsafe extern "C" fn task(_: i64, _: i64, work: *mut c_void) {
            // SAFETY: `spread` waits for its tasks, so the work is live.
            unsafe { (*work.cast::<Arc<dyn Fn() + Send + Sync>>())() }
        }
        if let Some(parallel_for) = self.parallel_for {
            // SAFETY: the task takes this context on any thread. After a failure, the host does what is left.
            unsafe { parallel_for(0, helpers as i64 + 1, 1, task, (&raw mut work).cast()) };
        }
    }
}

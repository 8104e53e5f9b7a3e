//! The bridge to PyTorch, on the package's host.

#![allow(unsafe_code)]

use opdock_bridges::torch::{Operator, take_error};
use opdock_host::{Device, KernelInfo};
use pyo3::prelude::*;

use crate::errors::{OrRaise, raise};
use crate::host::host;
use crate::op::Op;
use crate::schema::type_name;

/// One overload of the operator for an op.
#[pyclass(frozen, module = "opdock._native")]
pub(crate) struct TorchOverload(Operator);

#[pymethods]
impl TorchOverload {
    #[getter]
    fn namespace(&self) -> &str {
        self.0.namespace()
    }

    #[getter]
    fn suffix(&self) -> &str {
        self.0.suffix()
    }

    #[getter]
    fn signature(&self) -> String {
        self.0.signature()
    }

    #[getter]
    fn attrs(&self) -> Vec<&str> {
        self.0.attrs().map(|attr| attr.name.as_str()).collect()
    }

    /// Registers the kernel of the operator `name`.
    fn implement(&self, name: &str) -> PyResult<()> {
        // SAFETY: `opdock/torch` has just defined it with this overload's signature.
        unsafe { self.0.implement(name) }.or_raise()
    }
}

#[pyfunction]
pub(crate) fn torch_overloads(op: &Op) -> PyResult<Vec<TorchOverload>> {
    Ok(Operator::overloads(host(), &op.schema).or_raise()?.into_iter().map(TorchOverload).collect())
}

/// The package's exception for one of PyTorch's with this text, if a kernel on this thread has just thrown that.
#[pyfunction]
pub(crate) fn torch_error(text: &str) -> Option<PyErr> {
    take_error(text).map(raise)
}

/// The types that a kernel takes for each of some attrs, and the names of its arguments in host memory.
type Kernel = (Vec<(String, Vec<String>)>, Vec<String>);

/// An op's kernels for "cpu", "cuda" or "privateuse1".
#[pyfunction]
pub(crate) fn torch_kernels(op: &Op, device: &str) -> Vec<Kernel> {
    let device = match device {
        "cpu" => Device::CPU,
        "cuda" => Device::CUDA,
        "privateuse1" => Device::EXTENSION,
        _ => return Vec::new(),
    };
    let plain = |KernelInfo { constraints, host_memory, .. }| {
        let constraints =
            constraints.into_iter().map(|(attr, types)| (attr, types.into_iter().map(type_name).collect()));
        (constraints.collect(), host_memory)
    };
    host().kernels(&op.schema.name).into_iter().filter(|kernel| kernel.device == device).map(plain).collect()
}

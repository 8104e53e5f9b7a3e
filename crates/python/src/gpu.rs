//! Calls on the arrays of a GPU library, whose stream and memory `opdock/_gpu.py` supplies. Nothing here needs CUDA.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr;

use opdock_host::overlap::{repeats_elements, shares_elements};
use opdock_host::{Caller, DType, Device, Error, Lent, PreparedOp, Result, TensorView};
use opdock_plugin_api::boundary::array;
use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyFloat, PyInt, PyList};

use crate::attrs::Attrs;
use crate::errors::OrRaise;
use crate::host::host;
use crate::inputs::{Inputs, View};
use crate::op::Op;
use crate::prepared::check_current;
use crate::schema::type_name;
use crate::signature::Signature;
use crate::tensor::peek;

/// DLPack's number for CUDA's managed memory, which a kernel takes like any other on the device.
const MANAGED: Device = Device(13);

/// Whether a value says through DLPack that it lies on a CUDA device.
#[pyfunction]
#[inline]
pub(crate) fn is_on_gpu(value: &Bound<PyAny>) -> bool {
    let device = || {
        let ask = value.getattr_opt(intern!(value.py(), "__dlpack_device__")).ok()??;
        ask.call0().and_then(|answer| answer.get_item(0)?.extract()).map(Device).ok()
    };
    !value.is_instance_of::<PyFloat>()
        && !value.is_instance_of::<PyInt>()
        && matches!(device(), Some(Device::CUDA | MANAGED))
}

/// The array in a DLPack capsule, in any layout. The capsule stays unused, and so keeps the memory.
#[pyclass(frozen, module = "opdock._native")]
pub(crate) struct GpuView {
    _capsule: Py<PyAny>,
    dtype: DType,
    dims: Vec<usize>,
    /// Empty for row-major order.
    strides: Vec<isize>,
    index: usize,
    address: usize,
    #[pyo3(get)]
    is_read_only: bool,
}

impl GpuView {
    fn lend(&self) -> Result<Lent<'_>> {
        let data = ptr::with_exposed_provenance(self.address);
        // SAFETY: the producer vouches for these elements while the capsule lives.
        unsafe {
            let lent = if self.strides.is_empty() {
                Lent::new(self.dtype, &self.dims, data)
            } else {
                Lent::strided(self.dtype, &self.dims, &self.strides, data)
            };
            Ok(lent?.on_device(Device::CUDA, self.index))
        }
    }
}

#[pymethods]
impl GpuView {
    #[new]
    fn new(capsule: Bound<PyAny>) -> PyResult<GpuView> {
        let (tensor, is_read_only) = peek(&capsule)?;
        let dtype = DType(u32::from(tensor.dtype_code) | u32::from(tensor.dtype_bits) << 8);
        if tensor.dtype_lanes != 1 || !dtype.is_plain() || !DType::all().any(|known| known == dtype) {
            return Err(PyTypeError::new_err("opdock has no type for its elements"));
        }
        let rank = usize::try_from(tensor.ndim)?;
        let size = dtype.size().cast_signed();
        // SAFETY: a DLPack tensor has `ndim` sizes, and as many strides unless they are null.
        let (shape, strides) = unsafe { (array(tensor.shape, rank), array(tensor.strides, rank)) };
        Ok(GpuView {
            dtype,
            dims: shape.iter().map(|dim| usize::try_from(*dim)).collect::<Result<_, _>>()?,
            // CuPy 14 divides a negative stride by the element's size as if it had no sign. In bytes it is right again.
            strides: strides.iter().map(|stride| (*stride as isize).wrapping_mul(size) / size).collect(),
            index: usize::try_from(tensor.device_id)?,
            address: tensor.data.expose_provenance().wrapping_add(tensor.byte_offset as usize),
            is_read_only,
            _capsule: capsule.unbind(),
        })
    }

    fn is_dense(&self) -> PyResult<bool> {
        Ok(self.lend().or_raise()?.is_contiguous())
    }

    fn repeats_elements(&self) -> PyResult<bool> {
        Ok(repeats_elements(&*self.lend().or_raise()?))
    }

    /// Whether the two have an element in common.
    fn overlaps(&self, other: &GpuView) -> PyResult<bool> {
        Ok(shares_elements(&*self.lend().or_raise()?, &*other.lend().or_raise()?))
    }
}

struct Call<'a> {
    op: &'a PreparedOp,
    index: usize,
    stream: usize,
    allocate: &'a Py<PyAny>,
    /// What `allocate` has raised.
    failure: Cell<Option<PyErr>>,
}

impl Call<'_> {
    fn allocate(&self, result: Option<usize>, dtype: DType, dims: &[usize]) -> Result<*mut u8> {
        let on_host = result.is_some_and(|index| self.op.result_device(index) == Device::CPU);
        let address =
            Python::attach(|py| self.allocate.call1(py, (result, type_name(dtype), dims, on_host))?.extract(py));
        address.map(ptr::with_exposed_provenance_mut).map_err(|error| {
            self.failure.set(Some(error));
            Error::resource_exhausted("the array library gave no memory")
        })
    }
}

// SAFETY: `allocate` gives new arrays that outlast the call, from a library that frees them in the order of the stream.
unsafe impl Caller for Call<'_> {
    fn output(&self, index: usize, dtype: DType, dims: &[usize], _: u64) -> Result<*mut u8> {
        self.allocate(Some(index), dtype, dims)
    }

    fn device_index(&self) -> usize {
        self.index
    }

    fn stream(&self) -> *mut c_void {
        ptr::with_exposed_provenance_mut(self.stream)
    }

    fn scratch(&self, size: usize) -> Result<*mut u8> {
        self.allocate(None, DType::U8, &[size])
    }
}

/// Enqueues an op on a stream of GPU `index`. `inputs` has the tensors of each input: `GpuView`s, or values on the host.
///
/// `allocate(result, dtype, dims, on_host)` gives the address of a new array, for a result or, with None, for scratch.
#[pyfunction]
pub(crate) fn call_on_gpu(
    op: &Op,
    inputs: Vec<Vec<Bound<PyAny>>>,
    attrs: &Bound<PyDict>,
    index: usize,
    stream: usize,
    allocate: Py<PyAny>,
) -> PyResult<Signature> {
    let (py, schema, mut on_host) = (attrs.py(), &op.schema, Inputs::default());
    for (arg, values) in schema.inputs.iter().zip(&inputs) {
        let rest: Vec<_> = values.iter().filter(|value| !value.is_instance_of::<GpuView>()).collect();
        match rest[..] {
            [] => {}
            [value] if !arg.is_list() => on_host.require(&schema.name, arg, value)?,
            _ => on_host.require(&schema.name, arg, PyList::new(py, rest)?.as_any())?,
        }
    }
    let mut rest = on_host.tensors.iter();
    let views = inputs.iter().flatten().filter_map(|value| match value.cast::<GpuView>() {
        Ok(own) => Some(own.get().lend().map(View::Lent)),
        Err(_) => rest.next().map(|input| input.view()),
    });
    let views = views.collect::<Result<Vec<_>>>().or_raise()?;
    let views: Vec<&TensorView> = views.iter().map(|view| &**view).collect();
    let types: Vec<_> = views.iter().map(|view| view.dtype()).collect();
    let lengths: Vec<_> = inputs.iter().map(Vec::len).collect();
    let attrs = schema.with_lengths(&types, &lengths, Attrs::of(schema, attrs)?.named(schema)).or_raise()?;
    let resolved = py.detach(|| {
        check_current(schema).or_raise()?;
        let op = host().prepare_cached_on(Device::CUDA, &schema.name, &types, &attrs).or_raise()?;
        let call = Call { op: &op, index, stream, allocate: &allocate, failure: Cell::new(None) };
        // SAFETY: `_gpu.py` and `Inputs` take only writable arrays for `mut` inputs, and we leave it to the program that
        // nothing else uses them meanwhile.
        let outcome = unsafe { op.call_in_place(&views, &call) };
        outcome.or_raise().map_err(|error| call.failure.take().unwrap_or(error))?;
        PyResult::Ok(op.signature().clone())
    })?;
    on_host.write_back().map(|()| Signature { resolved, schema: schema.clone() })
}

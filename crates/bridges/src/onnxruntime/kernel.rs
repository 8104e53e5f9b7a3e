//! A node's kernel: a prepared op.

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use opdock_host::{Caller, DType, PreparedOp, Result, Tensor, ThreadPool};
use opdock_plugin_api::boundary::{self, into_state};
use opdock_plugin_api::ensure;
use ort_sys::{OrtApi, OrtCustomOp, OrtKernelContext, OrtKernelInfo, OrtStatusPtr, OrtValue};

use super::api::{Api, fetch, ort};
use super::attrs;
use super::custom_op::CustomOp;
use crate::call::{self, signed};

struct Kernel {
    api: Api,
    op: PreparedOp,
    input_types: Vec<DType>,
}

/// The types of `count` tensors, of which those past the last argument belong to its list.
fn flattened(types: &[DType], count: usize) -> Vec<DType> {
    types.iter().chain(types.last().into_iter().cycle()).copied().take(count).collect()
}

pub(super) unsafe extern "system" fn create(
    op: *const OrtCustomOp,
    _: *const OrtApi,
    info: *const OrtKernelInfo,
    out: *mut *mut c_void,
) -> OrtStatusPtr {
    // SAFETY: ONNX Runtime passes our op, a valid description of the node and a place for the kernel.
    unsafe {
        let custom @ CustomOp { api, host, schema, .. } = CustomOp::of(op);
        api.guard(|| {
            let overload = custom.overload.as_ref().map_err(Clone::clone)?;
            let input_types = flattened(&overload.inputs, fetch!(api, KernelInfo_GetInputCount(info))?);
            let output_types = flattened(&overload.outputs, fetch!(api, KernelInfo_GetOutputCount(info))?);
            attrs::check_names(*api, info, schema)?;
            let mut attrs = attrs::collect(schema, |name| attrs::of_kernel(*api, info, name))?;
            custom.add_length(&mut attrs, output_types.len());
            let op = host.prepare(&schema.name, &input_types, &attrs)?;
            let given: Vec<_> = op.outputs().map(|(_, dtype)| dtype).collect();
            ensure!(
                given == output_types,
                "op {} gives {given:?}, but its node has to give {output_types:?}",
                schema.name
            );
            out.write(into_state(Kernel { api: *api, op, input_types }));
            Ok(())
        })
    }
}

pub(super) unsafe extern "system" fn destroy(kernel: *mut c_void) {
    if !kernel.is_null() {
        // SAFETY: `create` made it.
        unsafe { boundary::destroy::<Kernel>(kernel) };
    }
}

pub(super) unsafe extern "system" fn compute(kernel: *mut c_void, context: *mut OrtKernelContext) -> OrtStatusPtr {
    // SAFETY: ONNX Runtime passes our kernel and a valid context, whose inputs have the overload's types.
    unsafe {
        let Kernel { api, op, input_types } = &*kernel.cast();
        let input = |index| {
            let value = fetch!(api, KernelContext_GetInput(context, index))?;
            ensure!(!value.is_null(), "the node of op {} lacks input {index}", op.schema().name);
            api.input(value, Some(input_types[index]))
        };
        api.guard(|| call::run(op, input_types.len(), input, &Call { api: *api, context, is_parallel: false.into() }))
    }
}

struct Call {
    api: Api,
    context: *mut OrtKernelContext,
    /// ONNX Runtime's pool does not take a loop from within another.
    is_parallel: AtomicBool,
}

// SAFETY: other threads only start loops, one at a time.
unsafe impl Sync for Call {}

impl Call {
    fn allocate(&self, index: usize, dims: &[usize]) -> Result<*mut OrtValue> {
        let dims = signed(dims);
        // SAFETY: the context is valid, and the node has this output.
        let value =
            unsafe { fetch!(self.api, KernelContext_GetOutput(self.context, index, dims.as_ptr(), dims.len())) }?;
        ensure!(!value.is_null(), "the node has no name for output {index}");
        Ok(value)
    }
}

// SAFETY: the output has the dims that were asked for and the overload's type, and no input is declared to share it.
unsafe impl Caller for Call {
    fn output(&self, index: usize, _: DType, dims: &[usize], _: u64) -> Result<*mut u8> {
        let value = self.allocate(index, dims)?;
        // SAFETY: the value is a tensor.
        Ok(unsafe { fetch!(self.api, GetTensorMutableData(value)) }?.cast())
    }

    fn receive(&self, index: usize, tensor: Tensor) -> Result<()> {
        let value = self.allocate(index, tensor.dims())?;
        for (element, string) in tensor.strings()?.enumerate().filter(|(_, string)| !string.is_empty()) {
            // SAFETY: the value has this element, whose buffer gets the size of the string.
            unsafe {
                let buffer = fetch!(self.api, GetResizedStringTensorElementBuffer(value, element, string.len()))?;
                buffer.cast::<u8>().copy_from_nonoverlapping(string.as_ptr(), string.len());
            }
        }
        Ok(())
    }

    fn pool(&self) -> Option<&dyn ThreadPool> {
        Some(self)
    }
}

impl ThreadPool for Call {
    fn spread(&self, helpers: usize, mut work: Arc<dyn Fn() + Send + Sync>) {
        unsafe extern "C" fn run(data: *mut c_void, _: usize) {
            // SAFETY: the data is the work below, which outlives the loop.
            (unsafe { &*data.cast::<Arc<dyn Fn() + Send + Sync>>() })();
        }
        if !self.is_parallel.swap(true, Ordering::Acquire) {
            let data = std::ptr::from_mut(&mut work).cast();
            // SAFETY: the context is valid, and the loop ends before this returns. If it fails, the host does the work.
            _ = unsafe { ort!(self.api, KernelContext_ParallelFor(self.context, run, helpers + 1, 0, data)) };
            self.is_parallel.store(false, Ordering::Release);
        }
    }
}

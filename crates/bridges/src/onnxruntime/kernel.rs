//! A node's kernel: a prepared op.

use std::cell::RefCell;
use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use opdock_host::{AttrValue, Caller, DType, PreparedOp, Result, Tensor, ThreadPool};
use opdock_plugin_api::boundary::{self, into_state};
use opdock_plugin_api::ensure;
use ort_sys::{OrtApi, OrtCustomOp, OrtKernelContext, OrtKernelInfo, OrtStatusPtr, OrtValue};

use super::api::{Api, fetch, ort};
use super::attrs;
use super::custom_op::CustomOp;
use crate::call::{self, signed};

/// A node keeps a position for an absent input and for its result, where the host's calls close up.
struct Kernel {
    api: Api,
    op: PreparedOp,
    /// The position and type of each input that is present.
    inputs: Vec<(usize, DType)>,
    /// The position of each result, unless the node leaves it out.
    results: Vec<Option<usize>>,
    lends_inputs: bool,
}

impl Kernel {
    /// # Safety
    /// `info` is valid.
    unsafe fn new(custom: &CustomOp, info: *const OrtKernelInfo) -> Result<Kernel> {
        let CustomOp { api, host, schema, .. } = custom;
        let overload = custom.overload.as_ref().map_err(Clone::clone)?;
        // SAFETY: the caller vouches for `info`.
        let (given, wanted, mut attrs) = unsafe {
            attrs::check_names(*api, info, schema)?;
            let attrs = attrs::collect(schema, |name| attrs::of_kernel(*api, info, name))?;
            (named::<true>(*api, info)?, named::<false>(*api, info)?, attrs)
        };
        // The positions past the last argument belong to its list.
        let (mut inputs, mut lengths) = (Vec::new(), vec![0; schema.inputs.len()]);
        for position in (0..given.len()).filter(|position| given[*position]) {
            let arg = position.min(lengths.len().saturating_sub(1));
            ensure!(arg < lengths.len(), "op {} takes no inputs", schema.name);
            inputs.push((position, overload.inputs[arg]));
            lengths[arg] += 1;
        }
        if let Some(name) = schema.results.last().and_then(|arg| arg.number_attr.as_deref())
            && !schema.is_inferred(name)
            && !attrs.iter().any(|(given, _)| *given == name)
        {
            attrs.push((name, AttrValue::Int((wanted.len() + 1).saturating_sub(schema.results.len()) as i64)));
        }
        let types: Vec<_> = inputs.iter().map(|(_, dtype)| *dtype).collect();
        let op = host.prepare(&schema.name, &types, &schema.with_lengths(&types, &lengths, attrs)?)?;

        let mut results = Vec::new();
        for (index, (arg, own)) in schema.results.iter().zip(&op.signature().results).enumerate() {
            let count = if arg.is_list() { wanted.len().saturating_sub(index) } else { own.len() };
            let declared = vec![overload.outputs[index]; count];
            ensure!(*own == declared, "op {} gives {own:?}, but its node has to give {declared:?}", schema.name);
            results.extend((index..index + count).map(|position| wanted.get(position)?.then_some(position)));
        }
        let lends_inputs = api.has_views && !types.contains(&DType::STRING);
        Ok(Kernel { api: *api, op, inputs, results, lends_inputs })
    }
}

/// For each position among a node's inputs or outputs, whether it has a name.
///
/// # Safety
/// `info` is valid.
unsafe fn named<const IS_INPUT: bool>(api: Api, info: *const OrtKernelInfo) -> Result<Vec<bool>> {
    // SAFETY: the caller vouches for `info`. With no buffer, the functions give the size of the name and its terminator.
    unsafe {
        let (count, size) = if IS_INPUT {
            (fetch!(api, KernelInfo_GetInputCount(info))?, (*api.table).KernelInfo_GetInputName)
        } else {
            (fetch!(api, KernelInfo_GetOutputCount(info))?, (*api.table).KernelInfo_GetOutputName)
        };
        let is_named = |position| {
            let mut len = 0;
            api.check(size(info, position, ptr::null_mut(), &mut len)).map(|()| len > 1)
        };
        (0..count).map(is_named).collect()
    }
}

pub(super) unsafe extern "system" fn create(
    op: *const OrtCustomOp,
    _: *const OrtApi,
    info: *const OrtKernelInfo,
    out: *mut *mut c_void,
) -> OrtStatusPtr {
    // SAFETY: ONNX Runtime passes our op, a valid description of the node and a place for the kernel.
    unsafe {
        let custom = CustomOp::of(op);
        custom.api.guard(|| Kernel::new(custom, info).map(|kernel| out.write(into_state(kernel))))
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
        let kernel @ Kernel { api, op, inputs, .. } = &*kernel.cast();
        let call = Call {
            kernel,
            loops: Loops { api: *api, context, is_running: false.into() },
            unwanted: RefCell::default(),
        };
        let value = |index: usize| {
            let value = fetch!(api, KernelContext_GetInput(context, inputs[index].0))?;
            ensure!(!value.is_null(), "the node of op {} lacks input {}", op.schema().name, inputs[index].0);
            Ok(value)
        };
        api.guard(|| {
            if kernel.lends_inputs {
                call::run_lent(op, inputs.len(), |index| api.lend(value(index)?, inputs[index].1), &call)
            } else {
                call::run(op, inputs.len(), |index| api.input(value(index)?, Some(inputs[index].1)), &call)
            }
        })
    }
}

struct Call<'a> {
    kernel: &'a Kernel,
    loops: Loops,
    /// The results that the node leaves out.
    unwanted: RefCell<Vec<Tensor>>,
}

impl Call<'_> {
    #[inline]
    fn allocate(&self, position: usize, dims: &[usize]) -> Result<*mut OrtValue> {
        let (Loops { api, context, .. }, dims) = (&self.loops, signed(dims));
        // SAFETY: the context is valid, and the node has this output.
        let value = unsafe { fetch!(api, KernelContext_GetOutput(*context, position, dims.as_ptr(), dims.len())) }?;
        ensure!(!value.is_null(), "ONNX Runtime has no memory for output {position}");
        Ok(value)
    }
}

// SAFETY: the output has the dims that were asked for and the overload's type, and no input is declared to share it.
unsafe impl Caller for Call<'_> {
    #[inline]
    fn output(&self, index: usize, dtype: DType, dims: &[usize], _: u64) -> Result<*mut u8> {
        let Some(position) = self.kernel.results[index] else {
            return Ok(self.unwanted.borrow_mut().push_mut(Tensor::zeros(dtype, dims)?).as_mut_bytes()?.as_mut_ptr());
        };
        let value = self.allocate(position, dims)?;
        // SAFETY: the value is a tensor.
        Ok(unsafe { fetch!(self.kernel.api, GetTensorMutableData(value)) }?.cast())
    }

    fn receive(&self, index: usize, tensor: Tensor) -> Result<()> {
        let Some(position) = self.kernel.results[index] else { return Ok(()) };
        let value = self.allocate(position, tensor.dims())?;
        for (element, string) in tensor.strings()?.enumerate().filter(|(_, string)| !string.is_empty()) {
            // SAFETY: the value has this element, whose buffer gets the size of the string.
            unsafe {
                let buffer =
                    fetch!(self.kernel.api, GetResizedStringTensorElementBuffer(value, element, string.len()))?;
                buffer.cast::<u8>().copy_from_nonoverlapping(string.as_ptr(), string.len());
            }
        }
        Ok(())
    }

    fn pool(&self) -> Option<&dyn ThreadPool> {
        Some(&self.loops)
    }
}

/// The session's threads, during one call.
struct Loops {
    api: Api,
    context: *mut OrtKernelContext,
    /// ONNX Runtime's pool does not take a loop from within another.
    is_running: AtomicBool,
}

// SAFETY: other threads only start loops, one at a time.
unsafe impl Sync for Loops {}

impl ThreadPool for Loops {
    fn spread(&self, helpers: usize, mut work: Arc<dyn Fn() + Send + Sync>) {
        unsafe extern "C" fn run(data: *mut c_void, _: usize) {
            // SAFETY: the data is the work below, which outlives the loop.
            (unsafe { &*data.cast::<Arc<dyn Fn() + Send + Sync>>() })();
        }
        if !self.is_running.swap(true, Ordering::Acquire) {
            let data = ptr::from_mut(&mut work).cast();
            // SAFETY: the context is valid, and the loop ends before this returns. If it fails, the host does the work.
            _ = unsafe { ort!(self.api, KernelContext_ParallelFor(self.context, run, helpers + 1, 0, data)) };
            self.is_running.store(false, Ordering::Release);
        }
    }
}

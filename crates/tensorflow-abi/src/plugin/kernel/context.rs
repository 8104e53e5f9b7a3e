//! One call of a kernel: its inputs, and what it can ask about itself.

use std::collections::BTreeMap;
use std::ffi::{c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::sync::Mutex;

use opdock_host::{Code, Error, Result, Tensor, TensorView};
use opdock_plugin_api::abi;
use opdock_plugin_api::boundary::{self, array};

use super::construction::TF_StringView;
use super::outputs::Outputs;
use super::pending::TF_AsyncOpKernelDoneCallback;
use super::{Compute, Instance};
use crate::arguments::{given, text};
use crate::data_type::TF_DataType;
use crate::guard::{guard, guard_silent};
use crate::status::TF_Status;
use crate::sync::lock;
use crate::tensor::{ALIGNMENT, TF_Tensor};

/// One call of a kernel. It lasts until the call ends.
pub struct TF_OpKernelContext {
    pub(super) call: *mut abi::Call,
    instance: *const Instance,
    /// The thread of the call, or 0 if the kernel is asynchronous.
    pub(super) thread: libc::pthread_t,
    pub(super) pending: *const TF_AsyncOpKernelDoneCallback,
    pub(super) outputs: Outputs,
    /// Inputs that had to be copied. A kernel may go on reading one after it has deleted its tensor.
    copies: Mutex<Vec<TF_Tensor>>,
    outcome: Result<()>,
}

/// The results of TF_InputRange.
#[repr(C)]
pub struct TF_InputRange_Args {
    /// The size of this struct.
    pub struct_size: usize,
    /// Not used.
    pub priv_: *mut c_void,
    /// The index of the first tensor.
    pub start: c_int,
    /// The index after the last.
    pub stop: c_int,
    /// The caller's status, which gets the outcome.
    pub status: *mut TF_Status,
}

pub(super) unsafe extern "C" fn compute(instance: *mut c_void, call: *mut abi::Call) -> Code {
    // SAFETY: the state is an `Instance`, the host lends the call, and the kernel is done with both after the wait.
    unsafe {
        boundary::guard((*call).error, || {
            let (instance, pending) = (&*instance.cast::<Instance>(), TF_AsyncOpKernelDoneCallback::default());
            let (outputs, copies) = (Outputs::new(instance.output_types.len()), Mutex::default());
            let thread = if matches!(instance.compute, Compute::Sync(_)) { libc::pthread_self() } else { 0 };
            let mut context =
                TF_OpKernelContext { call, instance, thread, pending: &pending, outputs, copies, outcome: Ok(()) };
            match instance.compute {
                Compute::Sync(compute) => compute(instance.state, &raw mut context),
                Compute::Async(compute) => {
                    pending.begin();
                    compute(instance.state, &raw mut context, (&raw const pending).cast_mut());
                }
            }
            pending.wait();
            context.outcome?;
            context.outputs.deliver(call)
        })
    }
}

impl TF_OpKernelContext {
    #[inline]
    pub(super) fn instance(&self) -> &Instance {
        // SAFETY: a kernel outlives its calls.
        unsafe { &*self.instance }
    }

    #[inline]
    fn inputs(&self) -> &[&TensorView] {
        // SAFETY: the host lends the inputs with the call, and a view is a tensor of the ABI.
        unsafe { array((*self.call).inputs.cast(), (*self.call).input_count) }
    }

    #[inline]
    pub(super) fn input(&self, index: c_int) -> Result<&TensorView> {
        self.inputs().get(index as usize).copied().ok_or_else(|| out_of_range("input", index))
    }

    #[inline]
    pub(super) fn output_type(&self, index: c_int) -> Result<TF_DataType> {
        self.instance().output_types.get(index as usize).copied().ok_or_else(|| out_of_range("output", index))
    }

    fn device_index(&self) -> usize {
        // SAFETY: the call outlives its context.
        unsafe { (*self.call).device_index }
    }
}

#[cold]
fn out_of_range(side: &str, index: c_int) -> Error {
    Error::new(Code::OUT_OF_RANGE, format!("the op has no {side} {index}"))
}

/// Makes the call fail with a copy of the status. The first failure counts.
#[unsafe(no_mangle)]
pub extern "C" fn TF_OpKernelContext_Failure(ctx: Option<&mut TF_OpKernelContext>, status: Option<&mut TF_Status>) {
    if let Some((ctx, status)) = ctx.filter(|ctx| ctx.outcome.is_ok()).zip(status) {
        ctx.outcome = status.result();
    }
}

/// The number of input tensors, with lists flattened.
#[unsafe(no_mangle)]
pub extern "C" fn TF_NumInputs(ctx: Option<&TF_OpKernelContext>) -> c_int {
    ctx.map_or(0, |ctx| ctx.inputs().len() as c_int)
}

/// The number of output tensors, with lists flattened.
#[unsafe(no_mangle)]
pub extern "C" fn TF_NumOutputs(ctx: Option<&TF_OpKernelContext>) -> c_int {
    ctx.map_or(0, |ctx| ctx.instance().output_types.len() as c_int)
}

/// Gives an input, for the caller to delete. It must not be written to.
#[unsafe(no_mangle)]
pub extern "C" fn TF_GetInput(
    ctx: Option<&TF_OpKernelContext>,
    i: c_int,
    tensor: Option<&mut MaybeUninit<Box<TF_Tensor>>>,
    status: Option<&mut TF_Status>,
) {
    guard(status, || {
        let ctx = given(ctx, "the context")?;
        let original = ctx.input(i)?;
        let mut input = Tensor::sharing(original)?;
        if !input.as_ptr().addr().is_multiple_of(ALIGNMENT) && input.dtype().is_plain() {
            input = Tensor::copy_of(original)?;
        }
        let input = TF_Tensor::from_host(input)?;
        if original.as_ptr() != input.data() {
            lock(&ctx.copies).push(TF_Tensor::clone(&input));
        }
        given(tensor, "tensor")?.write(input);
        Ok(())
    });
}

/// Finds the tensors of an input by its name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_InputRange(
    ctx: Option<&TF_OpKernelContext>,
    name: *const c_char,
    args: *mut TF_InputRange_Args,
) {
    if args.is_null() {
        return;
    }
    // SAFETY: the name is a string, and of `args` only the status has to be initialised.
    unsafe {
        ((*args).start, (*args).stop) = (-1, -1);
        guard((*args).status.as_mut(), || {
            let (inputs, name) = (&given(ctx, "the context")?.instance().inputs, text(name, "name")?);
            let index = inputs.iter().position(|input| input.0 == name);
            let index = index.ok_or_else(|| Error::invalid_argument(format!("the op has no input '{name}'")))?;
            let start: usize = inputs[..index].iter().map(|input| input.1).sum();
            ((*args).start, (*args).stop) = (start as c_int, (start + inputs[index].1) as c_int);
            Ok(())
        });
    }
}

/// The type of an input.
#[unsafe(no_mangle)]
pub extern "C" fn TF_InputDatatype(ctx: Option<&TF_OpKernelContext>, index: c_int) -> TF_DataType {
    guard_silent("TF_InputDatatype", || TF_DataType::from_host(given(ctx, "the context")?.input(index)?.dtype()))
}

/// The type that an output has to have.
#[unsafe(no_mangle)]
pub extern "C" fn TF_ExpectedOutputDataType(ctx: Option<&TF_OpKernelContext>, i: c_int) -> TF_DataType {
    guard_silent("TF_ExpectedOutputDataType", || given(ctx, "the context")?.output_type(i))
}

/// Whether an input is in host memory, as all are.
#[unsafe(no_mangle)]
pub extern "C" fn TF_IsHostMemoryInput(
    ctx: Option<&TF_OpKernelContext>,
    i: c_int,
    status: Option<&mut TF_Status>,
) -> bool {
    guard(status, || given(ctx, "the context")?.input(i).map(|_| true))
}

/// Whether an output is in host memory, as all are.
#[unsafe(no_mangle)]
pub extern "C" fn TF_IsHostMemoryOutput(
    ctx: Option<&TF_OpKernelContext>,
    i: c_int,
    status: Option<&mut TF_Status>,
) -> bool {
    guard(status, || given(ctx, "the context")?.output_type(i).map(|_| true))
}

/// The loop that the call is in: 0, since graphs have none.
#[unsafe(no_mangle)]
pub extern "C" fn TF_GetFrameId(_ctx: *const TF_OpKernelContext) -> u64 {
    0
}

/// The pass through that loop: 0.
#[unsafe(no_mangle)]
pub extern "C" fn TF_GetIterId(_ctx: *const TF_OpKernelContext) -> i64 {
    0
}

/// Which CPU device the call runs on.
#[unsafe(no_mangle)]
pub extern "C" fn TF_GetDeviceId(ctx: Option<&TF_OpKernelContext>) -> c_int {
    ctx.map_or(0, |ctx| ctx.device_index() as c_int)
}

/// The full name of that device.
#[unsafe(no_mangle)]
pub extern "C" fn TF_GetDeviceName(ctx: Option<&TF_OpKernelContext>) -> TF_StringView {
    static NAMES: Mutex<BTreeMap<usize, &str>> = Mutex::new(BTreeMap::new());
    let index = TF_GetDeviceId(ctx) as usize;
    let name = || &*format!("/job:localhost/replica:0/task:0/device:CPU:{index}").leak();
    (*lock(&NAMES).entry(index).or_insert_with(name)).into()
}

/// The name of the op: one kernel serves all nodes that have the same attributes.
#[unsafe(no_mangle)]
pub extern "C" fn TF_GetOpKernelName(ctx: Option<&TF_OpKernelContext>) -> TF_StringView {
    ctx.map_or("", |ctx| &ctx.instance().kernel.op).into()
}

/// The container of resources that name none.
#[unsafe(no_mangle)]
pub extern "C" fn TF_GetResourceMgrDefaultContainerName(_ctx: *const TF_OpKernelContext) -> TF_StringView {
    "localhost".into()
}

/// The version of GraphDef that opdock writes.
#[unsafe(no_mangle)]
pub extern "C" fn TF_GetGraphDefVersion(_ctx: *const TF_OpKernelContext) -> c_int {
    guard_silent("TF_GetGraphDefVersion", || {
        Ok(opdock_graph::Graph::new(crate::process::bare_host()).versions().producer)
    })
}

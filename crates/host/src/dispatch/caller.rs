//! Calls from a program that has tensors, devices and threads of its own, such as a framework.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr;

use opdock_plugin_api::strides::{Direction, copy_view};
use opdock_plugin_api::{abi, ensure};
use smallvec::SmallVec;

use super::frame::{self, Mode};
use super::{Context, PreparedOp, checked};
use crate::tensor::{Access, Header, Place};
use crate::threads::{ThreadPool, Threads};
use crate::{DType, Device, Error, Result, Tensor, TensorView};

/// The program that makes a call through [`PreparedOp::call_with`]. It gives the memory of each result once the kernel
/// has said how large that is. Results are numbered as in [`PreparedOp::outputs`].
///
/// # Safety
/// The memory and the stream that it gives are as each method describes.
pub unsafe trait Caller {
    /// Memory for the numbers of a result: on its [device](PreparedOp::result_device), aligned, writable until the call
    /// ends, and null only if empty.
    ///
    /// It overlaps nothing else in the call, with one exception. If bit `i` of `reuse` is set, input `i` is dense and has
    /// this type and these dims, and the result may be its memory if nobody else needs that.
    fn output(&self, index: usize, dtype: DType, dims: &[usize], reuse: u64) -> Result<*mut u8>;

    /// Takes an output of strings or a resource, after the kernel has succeeded.
    fn receive(&self, index: usize, tensor: Tensor) -> Result<()> {
        Err(Error::unimplemented(format!("output {index} is {}, which the caller cannot take", tensor.dtype())))
    }

    /// The most threads that the call may use. The host's own limit holds too.
    fn threads(&self) -> usize {
        usize::MAX
    }

    /// The threads that help with the call, in place of the host's.
    fn pool(&self) -> Option<&dyn ThreadPool> {
        None
    }

    /// Which device of the op's type the call runs on. This and the next two are asked only off the CPU.
    fn device_index(&self) -> usize {
        0
    }

    /// The stream of that device on which the kernel enqueues its work.
    fn stream(&self) -> *mut c_void {
        ptr::null_mut()
    }

    /// `size` bytes on that device, aligned to 64, which the caller frees behind the work on the stream.
    fn scratch(&self, size: usize) -> Result<*mut u8> {
        Err(Error::unimplemented(format!(
            "the kernel needs {size} bytes of scratch memory, which the caller cannot give"
        )))
    }
}

/// How a program's user stops the calls that [`Caller`]s make, as with Ctrl-C.
#[doc(hidden)]
#[derive(Clone, Copy)]
pub struct Interrupts {
    /// Gives a mark for a call that starts on this thread.
    pub mark: fn() -> u64,
    /// Whether the call with this mark has been interrupted. Any thread.
    pub have_come_since: fn(u64) -> bool,
}

/// What a caller brings to one call.
pub(super) struct Supply<'a> {
    pub(super) caller: &'a dyn Caller,
    pub(super) threads: Threads<'a>,
    pub(super) interrupt_mark: u64,
    /// For the first output. A slot that leads here holds no count.
    pub(super) first: Place,
}

impl PreparedOp {
    /// Runs the op, with the results, threads, device and stream that `caller` supplies.
    ///
    /// A `mut` input is a value: the kernel changes a leading result, into which the input is copied unless the caller
    /// gives the input's own memory for it.
    #[inline]
    pub fn call_with(&self, inputs: &[&TensorView], caller: &dyn Caller) -> Result<()> {
        if !self.0.changed.is_empty() {
            return self.call_with_values(inputs, caller);
        }
        // SAFETY: the slots and the mode come from `with_caller`.
        self.with_caller(caller, |context, slots, mode| unsafe { frame::run(&self.0, context, inputs, slots, || mode) })
    }

    /// [`call_with`](Self::call_with), but `mut` inputs are changed where they lie, and the caller is not asked for them.
    ///
    /// # Safety
    /// The elements of each `mut` input are writable, and nothing else uses them until the call ends.
    #[inline]
    pub unsafe fn call_in_place(&self, inputs: &[&TensorView], caller: &dyn Caller) -> Result<()> {
        if self.0.changed.is_empty() {
            return self.call_with(inputs, caller);
        }
        self.with_caller(caller, |context, slots, mode| {
            self.0.check(context, inputs)?;
            // SAFETY: the inputs were checked, the caller lets us change them, and the rest comes from `with_caller`.
            unsafe { checked::run_in_place(&self.0, context, inputs, slots, mode) }
        })
    }

    #[inline(never)]
    fn call_with_values(&self, inputs: &[&TensorView], caller: &dyn Caller) -> Result<()> {
        let op = &*self.0;
        self.with_caller(caller, |context, slots, mode| {
            op.check(context, inputs)?;
            let mut results = SmallVec::<[Tensor; 2]>::new();
            for (result, &index) in op.changed.iter().enumerate() {
                let in_result =
                    |error: Error| op.misuse(error.context(format_args!("the result for '{}'", op.input_name(index))));
                results.push(value_of(inputs[index], index, result, caller).map_err(in_result)?);
            }
            let mut views = SmallVec::<[&TensorView; 8]>::from_slice(inputs);
            op.changed.iter().zip(&results).for_each(|(index, result)| views[*index] = result);
            // SAFETY: each `mut` view is writable memory of the caller's, with the type and dims that were checked.
            unsafe { checked::run_in_place(op, context, &views, slots, mode) }
        })
    }

    /// Gives `run` a null slot for each output, and hands the caller those that it fills with anything but numbers.
    #[inline(always)]
    fn with_caller(
        &self,
        caller: &dyn Caller,
        run: impl FnOnce(&Context, &mut [*const abi::Tensor], Mode) -> Result<()>,
    ) -> Result<()> {
        let op = &*self.0;
        let threads = Threads { most: caller.threads().clamp(1, op.threads), pool: caller.pool() };
        let interrupt_mark = op.host.interrupts.map_or(0, |own| (own.mark)());
        let supply = Supply { caller, threads, interrupt_mark, first: Place::new() };
        // SAFETY: a caller vouches for its stream.
        let on_device = (op.device != Device::CPU).then(|| unsafe {
            op.host.context.clone().with_device_index(caller.device_index()).with_stream(caller.stream())
        });
        let (mut few, mut many) = ([ptr::null(); 4], None);
        let slots = few.get_mut(..op.outputs.len()).unwrap_or_else(|| many.insert(vec![ptr::null(); op.outputs.len()]));
        run(on_device.as_ref().unwrap_or(&op.host.context), slots, Mode::With { supply: &supply, may_reuse: true })?;
        let mut outcome = Ok(());
        for (index, slot) in slots.iter().enumerate().filter(|(_, slot)| **slot != supply.first.tensor()) {
            // SAFETY: after a success each slot holds a count.
            let tensor = unsafe { Tensor::from_raw(*slot) };
            if !tensor.dtype().is_plain() && outcome.is_ok() {
                outcome = caller.receive(op.changed.len() + index, tensor).map_err(|error| op.misuse(error));
            }
        }
        outcome
    }
}

/// Whether a caller may be offered an input's memory for a result. A kernel that has retained lent memory has a copy,
/// but any other of the host's tensors it may share.
#[inline]
pub(super) fn may_offer(input: &TensorView) -> bool {
    input.is_contiguous()
        && Tensor::recognize(input).is_none_or(|own| own.is_exclusive() || own.access() == Access::Lent)
}

/// The caller's memory for a result, holding the numbers of input `index`.
fn value_of(input: &TensorView, index: usize, result: usize, caller: &dyn Caller) -> Result<Tensor> {
    let reuse = if may_offer(input) { 1_u64.checked_shl(index.min(64) as u32).unwrap_or(0) } else { 0 };
    let memory = || caller.output(result, input.dtype(), input.dims(), reuse);
    // SAFETY: the caller vouches for the memory until the call ends, and the kernel sees it only as a `Lent`.
    let value = unsafe { Tensor::unowned(Header::of(input).in_callers_memory(memory)?.0) }?;
    if value.as_ptr() != input.as_ptr() && !input.is_empty() {
        let device = input.device();
        ensure!(device == Device::CPU, "it has to be the input's own memory, since the host makes no copy on {device}");
        // SAFETY: both are in host memory, and a result that is not the input's own memory overlaps nothing.
        unsafe { copy_view(Direction::Gather, input, value.data()) };
    }
    Ok(value)
}

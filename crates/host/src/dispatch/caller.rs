//! Calls from a program that has tensors and threads of its own, such as a framework.

#![allow(unsafe_code)]

use std::ptr;

use opdock_plugin_api::ensure;

use super::PreparedOp;
use super::frame::{self, Mode};
use crate::threads::{ThreadPool, Threads};
use crate::{DType, Device, Error, Result, Tensor, TensorView};

/// The program that makes a call through [`PreparedOp::call_with`]. It gives the memory of each output once the kernel
/// has said how large that is.
///
/// # Safety
/// The memory that [`output`](Self::output) gives is as it describes.
pub unsafe trait Caller {
    /// Host memory for the numbers of an output: aligned, writable until the call ends, and null only if empty.
    ///
    /// It overlaps nothing else in the call, with one exception. If bit `i` of `reuse` is set, input `i` has this type
    /// and these dims and appears once, and the result may be its memory if nobody else needs that.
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
}

impl PreparedOp {
    /// Runs the op on the CPU, with outputs and threads that `caller` supplies.
    #[inline]
    pub fn call_with(&self, inputs: &[&TensorView], caller: &dyn Caller) -> Result<()> {
        let op = &*self.0;
        ensure!(op.device == Device::CPU, "op {} was prepared for {}, and not for the CPU", op.schema.name, op.device);
        let threads = Threads { most: caller.threads().clamp(1, op.threads), pool: caller.pool() };
        let mut slots = smallvec::SmallVec::<[_; 4]>::from_elem(ptr::null(), op.outputs.len());
        // SAFETY: there is a slot for each output.
        unsafe { frame::run(op, &op.host.context, inputs, &mut slots, Mode::With(caller, &threads)) }?;
        let mut outcome = Ok(());
        for (index, slot) in slots.iter().enumerate() {
            // SAFETY: after a success each slot holds a count.
            let tensor = unsafe { Tensor::from_raw(*slot) };
            if !tensor.dtype().is_plain() && outcome.is_ok() {
                outcome = caller.receive(index, tensor).map_err(|error| op.misuse(error));
            }
        }
        outcome
    }
}

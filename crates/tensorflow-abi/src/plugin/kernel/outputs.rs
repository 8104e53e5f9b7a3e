//! A kernel's outputs and temporary tensors.
//!
//! The host lays strings out in another way, and gives outputs only to the thread of the call. So it is asked at once
//! only when a synchronous kernel allocates numbers there. All else is kept here until the call ends.

use std::ffi::c_int;
use std::ptr;

use opdock_host::{Error, Result, Tensor, TensorView};
use opdock_plugin_api::boundary::{fetch, invoke, slot};
use opdock_plugin_api::{abi, ensure};
use smallvec::SmallVec;

use super::context::TF_OpKernelContext;
use crate::arguments::{self, given, slice};
use crate::data_type::TF_DataType;
use crate::guard::guard;
use crate::status::TF_Status;
use crate::tensor::{ALIGNMENT, TF_Tensor};

/// How a temporary tensor is allocated.
#[repr(C)]
pub struct TF_AllocatorAttributes {
    /// The size of this struct.
    pub struct_size: usize,
    /// Not used: all are in host memory.
    pub on_host: u8,
}

pub(super) struct Outputs(SmallVec<[Output; 2]>);

struct Output {
    /// The host's own tensor, if it has been asked for one.
    claimed: *const abi::Tensor,
    /// What the kernel has produced, unless that is the claimed tensor itself.
    value: Option<TF_Tensor>,
}

impl Output {
    #[inline]
    fn claimed(&self) -> Option<&TensorView> {
        // SAFETY: the host keeps an output until the call ends.
        (!self.claimed.is_null()).then(|| unsafe { TensorView::from_raw(self.claimed) })
    }
}

impl Outputs {
    #[inline]
    pub(super) fn new(count: usize) -> Outputs {
        let mut outputs = SmallVec::new();
        (0..count).for_each(|_| outputs.push(Output { claimed: ptr::null(), value: None }));
        Outputs(outputs)
    }

    /// Gives the host what it does not have yet. It notices an output that is missing.
    ///
    /// # Safety
    /// `call` is running on this thread, and these are its outputs.
    #[inline]
    pub(super) unsafe fn deliver(&self, call: *mut abi::Call) -> Result<()> {
        for (index, output) in self.0.iter().enumerate() {
            let Some(value) = output.value.as_ref().map(TF_Tensor::to_host).transpose()? else { continue };
            // SAFETY: the same contract. A claimed tensor is ours to write, and the value has its type and dims.
            unsafe {
                if let Some(claimed) = output.claimed() {
                    let bytes = value.as_bytes()?;
                    if !bytes.is_empty() {
                        claimed.as_ptr().cast_mut().cast::<u8>().copy_from(bytes.as_ptr(), bytes.len());
                    }
                } else {
                    let (share, dims) = (slot((*(*call).host).share_output, "share_output")?, value.dims());
                    invoke(|error| {
                        share(call, index, ptr::from_ref(value.view()).cast(), dims.as_ptr(), dims.len(), error)
                    })?;
                }
            }
        }
        Ok(())
    }
}

impl TF_OpKernelContext {
    /// `reuse` has a bit for each input whose memory the output may take over.
    #[inline]
    fn allocate(&mut self, index: c_int, dims: &[usize], reuse: u64) -> Result<Box<TF_Tensor>> {
        // SAFETY: any thread may ask.
        let (dtype, is_sync) = (self.output_type(index)?, self.thread == unsafe { libc::pthread_self() });
        let (call, output) = (self.call, &mut self.outputs.0[index as usize]);
        if output.claimed().is_some() || output.value.is_some() {
            return Err(Error::internal(format!("output {index} has been produced already")));
        }
        if is_sync && dtype != TF_DataType::STRING {
            // SAFETY: the call is running, on this thread.
            let claimed = unsafe {
                let claim = slot((*(*call).host).output, "output")?;
                output.claimed =
                    fetch(|out, error| claim(call, index as usize, dims.as_ptr(), dims.len(), reuse, out, error))?;
                TensorView::from_raw(output.claimed)
            };
            // The kernel may keep its tensor, and counts on the alignment. Memory that a caller lent allows neither.
            let shared = Tensor::sharing(claimed)?;
            if shared.as_ptr() == claimed.as_ptr() && shared.as_ptr().addr().is_multiple_of(ALIGNMENT) {
                return TF_Tensor::from_host(shared);
            }
        }
        Ok(Box::new(output.value.insert(TF_Tensor::uninit(dtype, dims)?).clone()))
    }

    fn check_type(&self, index: c_int, dtype: TF_DataType) -> Result<()> {
        let expected = self.output_type(index)?;
        ensure!(
            dtype == expected,
            "output {index} has to be {}, but its type is number {}",
            expected.to_host()?,
            dtype.0
        );
        Ok(())
    }
}

/// Allocates an output for the kernel to write, and gives a tensor of it for the caller to delete. `len` is not used.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_AllocateOutput(
    ctx: Option<&mut TF_OpKernelContext>,
    index: c_int,
    dtype: TF_DataType,
    dims: *const i64,
    num_dims: c_int,
    _len: usize,
    status: Option<&mut TF_Status>,
) -> Option<Box<TF_Tensor>> {
    guard(status, || {
        let ctx = given(ctx, "the context")?;
        ctx.check_type(index, dtype)?;
        // SAFETY: the caller has these dims.
        ctx.allocate(index, unsafe { arguments::dims(dims, num_dims) }?, abi::NO_REUSE).map(Some)
    })
}

/// Like TF_AllocateOutput, but the output may take over the memory of a candidate that has its type and dims and that
/// nothing else holds. `forwarded_input`, unless it is null, gets the index of that input or -1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_ForwardInputOrAllocateOutput(
    ctx: Option<&mut TF_OpKernelContext>,
    candidate_input_indices: *const c_int,
    num_candidate_input_indices: c_int,
    output_index: c_int,
    output_dims: *const i64,
    output_num_dims: c_int,
    forwarded_input: *mut c_int,
    status: Option<&mut TF_Status>,
) -> Option<Box<TF_Tensor>> {
    // SAFETY: the caller has both arrays, and the place for the index unless that is null.
    guard(status, || unsafe {
        let ctx = given(ctx, "the context")?;
        let candidates = slice(candidate_input_indices, num_candidate_input_indices, "candidate_input_indices")?;
        let offer = |mask: u64, &index: &c_int| ctx.input(index).map(|_| mask | 1_u64.unbounded_shl(index as u32));
        let reuse = candidates.iter().try_fold(abi::NO_REUSE, offer)?;
        let output = ctx.allocate(output_index, arguments::dims(output_dims, output_num_dims)?, reuse)?;
        if !forwarded_input.is_null() {
            let is_taken =
                |index: &c_int| ctx.input(*index).is_ok_and(|x| !x.is_empty() && x.as_ptr() == output.data());
            forwarded_input.write(candidates.iter().copied().find(is_taken).unwrap_or(-1));
        }
        Ok(Some(output))
    })
}

/// Makes an output share a tensor, which the caller still deletes. If the output has been allocated, the dims must agree.
#[unsafe(no_mangle)]
pub extern "C" fn TF_SetOutput(
    ctx: Option<&mut TF_OpKernelContext>,
    i: c_int,
    tensor: Option<&TF_Tensor>,
    status: Option<&mut TF_Status>,
) {
    guard(status, || {
        let (ctx, tensor) = (given(ctx, "the context")?, given(tensor, "the tensor")?);
        ctx.check_type(i, tensor.dtype())?;
        let (output, dims) = (&mut ctx.outputs.0[i as usize], tensor.dims());
        if let Some(claimed) = output.claimed().map(TensorView::dims) {
            ensure!(
                claimed == dims,
                "output {i} was allocated with the shape {claimed:?}, so it cannot become {dims:?}"
            );
        }
        let is_claimed = output.claimed().is_some_and(|claimed| claimed.as_ptr() == tensor.data());
        output.value = (!is_claimed).then(|| tensor.clone());
        Ok(())
    });
}

/// A tensor of an output that has been produced, for the caller to delete.
#[unsafe(no_mangle)]
pub extern "C" fn TF_GetMutableOutput(
    ctx: Option<&mut TF_OpKernelContext>,
    i: c_int,
    status: Option<&mut TF_Status>,
) -> Option<Box<TF_Tensor>> {
    guard(status, || {
        let ctx = given(ctx, "the context")?;
        let output = ctx.output_type(i).map(|_| &ctx.outputs.0[i as usize])?;
        match (&output.value, output.claimed()) {
            (Some(value), _) => Ok(Some(Box::new(value.clone()))),
            (None, Some(claimed)) => TF_Tensor::from_host(Tensor::sharing(claimed)?).map(Some),
            (None, None) => Err(Error::failed_precondition(format!("output {i} has not been produced"))),
        }
    })
}

/// A tensor for the kernel to write and to delete.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_AllocateTemp(
    _ctx: *mut TF_OpKernelContext,
    dtype: TF_DataType,
    dims: *const i64,
    num_dims: c_int,
    alloc_attrs: Option<&TF_AllocatorAttributes>,
    status: Option<&mut TF_Status>,
) -> Option<Box<TF_Tensor>> {
    guard(status, || {
        ensure!(alloc_attrs.is_none_or(|attrs| attrs.struct_size != 0), "the struct_size of alloc_attrs is not set");
        // SAFETY: the caller has these dims.
        Ok(Some(Box::new(TF_Tensor::uninit(dtype, unsafe { arguments::dims(dims, num_dims) }?)?)))
    })
}

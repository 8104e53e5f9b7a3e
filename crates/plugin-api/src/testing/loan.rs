//! The copy that a kernel gets of a `mut` or `strided` input in a unit test.

#![allow(unsafe_code)]

use std::mem::ManuallyDrop;
use std::ptr;

use super::frame::zeros;
use crate::abi::{self, InputFlags};
use crate::strides::{Direction, copy_view};
use crate::{Device, Result, Tensor, TensorView};

/// A `strided` input has a gap after each row, which shows a kernel that takes it to be dense.
pub(super) struct Loan {
    tensor: abi::Tensor,
    _memory: (Tensor, Vec<usize>, Vec<isize>),
}

/// A kernel that retains a loan gets a copy, which has a table of its own.
const TABLE: &abi::TensorTable =
    &abi::TensorTable { struct_size: size_of::<abi::TensorTable>(), retain: Some(retain), release: None };

unsafe extern "C" fn retain(tensor: *const abi::Tensor) -> *const abi::Tensor {
    // SAFETY: only a live loan has this table.
    copy_of(unsafe { TensorView::from_raw(tensor) }).map_or(ptr::null(), |copy| ManuallyDrop::new(copy).as_raw())
}

/// A dense copy of numbers in host memory.
pub(super) fn copy_of(view: &TensorView) -> Result<Tensor> {
    let copy = zeros(view.dtype(), view.dims())?;
    // SAFETY: the new tensor has room for the elements, and nobody else has it yet.
    unsafe { copy_view(Direction::Gather, view, copy.as_ptr().cast_mut().cast()) };
    Ok(copy)
}

impl Loan {
    pub(super) fn new(input: &TensorView, flags: InputFlags) -> Result<Loan> {
        let (bytes, dims, mut padded) = (input.as_bytes()?, input.dims().to_vec(), input.dims().to_vec());
        let has_gaps = flags.0 & InputFlags::STRIDED.0 != 0 && dims.len() > 1 && !input.is_empty();
        if has_gaps {
            padded[dims.len() - 1] += 1;
        }
        let memory = zeros(input.dtype(), &padded)?;
        let strides: Vec<_> = (1..=dims.len()).map(|next| padded[next..].iter().product::<usize>() as isize).collect();
        let tensor = abi::Tensor {
            struct_size: size_of::<abi::Tensor>(),
            data: memory.as_ptr().cast_mut(),
            len: input.len(),
            dims: dims.as_ptr(),
            rank: dims.len(),
            dtype: input.dtype(),
            device: Device::CPU,
            device_index: 0,
            table: TABLE,
            strides: if has_gaps { strides.as_ptr() } else { ptr::null() },
        };
        let loan = Loan { tensor, _memory: (memory, dims, strides) };
        // SAFETY: the strides stay within the new memory, which nobody else has, and the bytes are only read.
        unsafe { copy_view(Direction::Scatter, loan.view(), bytes.as_ptr().cast_mut()) };
        Ok(loan)
    }

    pub(super) fn view(&self) -> &TensorView {
        // SAFETY: the loan owns all that its tensor leads to.
        unsafe { TensorView::from_raw(&self.tensor) }
    }
}

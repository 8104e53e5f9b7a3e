//! The way to a kernel for every call but the plainest: it checks the inputs in full, and gives the kernel the layouts
//! and the exclusive access that the op's schema promises.

#![allow(unsafe_code)]

use std::ops::Range;

use opdock_plugin_api::strides::{Direction, copy_view};
use opdock_plugin_api::{abi, ensure};
use smallvec::SmallVec;

use super::Context;
use super::frame::{self, Mode};
use super::prepared::{Port, Prepared};
use crate::overlap::{extent, repeats_elements, shares_elements};
use crate::{Code, Device, Error, Lent, Result, Tensor, TensorView};

/// Runs a call that lends all of its inputs read-only.
///
/// # Safety
/// There is one null slot for each output, and `mode` is as its variant describes.
#[inline(never)]
pub(super) unsafe fn run(
    op: &Prepared,
    context: &Context,
    inputs: &[&TensorView],
    slots: &mut [*const abi::Tensor],
    mode: Mode,
) -> Result<()> {
    op.check(context, inputs)?;
    if let Some(changed) = op.changed.first() {
        let name = op.input_name(*changed);
        return Err(op.misuse(Error::failed_precondition(format!(
            "it changes '{name}', which this call lends read-only; use call_mut, or call_owned"
        ))));
    }
    // SAFETY: the inputs were checked and none is changed, and the caller vouches for the slots and the mode.
    unsafe {
        if inputs.iter().zip(&op.inputs).all(|(input, port)| port.is_strided || input.is_contiguous()) {
            frame::enter(op, context, inputs, slots, mode)
        } else {
            run_in_place(op, context, inputs, slots, mode)
        }
    }
}

/// Runs a call with copies of the inputs that the kernel cannot take as they are.
///
/// # Safety
/// The inputs have passed [`Prepared::check`], and the elements of those that are `mut` are the caller's to change.
/// There is one null slot for each output, and `mode` is as its variant describes.
pub(super) unsafe fn run_in_place(
    op: &Prepared,
    context: &Context,
    inputs: &[&TensorView],
    slots: &mut [*const abi::Tensor],
    mode: Mode,
) -> Result<()> {
    let copies = op.copies(inputs).map_err(|error| op.misuse(error))?;
    let mut views = SmallVec::<[&TensorView; 8]>::from_slice(inputs);
    copies.iter().for_each(|(index, copy)| views[*index] = copy);
    // A kernel that retains a `mut` input must get a copy, and that is what the table of a `Lent` gives.
    let lent: SmallVec<[Lent; 2]> = op.changed.iter().map(|index| Lent::of(views[*index])).collect();
    let mut views = SmallVec::<[&TensorView; 8]>::from_slice(&views);
    op.changed.iter().zip(&lent).for_each(|(index, lent)| views[*index] = lent);
    // SAFETY: each view has a layout that its port takes, and no element of a `mut` one is in another. The caller
    // vouches for the rest. These are not the caller's inputs any more, so no output may take one over.
    unsafe { frame::enter(op, context, &views, slots, mode.without_reuse()) }?;
    for (index, copy) in copies.iter().filter(|(index, _)| op.inputs[*index].is_mut) {
        // SAFETY: the copy was made from this input in host memory, which is the caller's to change.
        unsafe { copy_view(Direction::Scatter, inputs[*index], copy.data()) };
    }
    Ok(())
}

impl Prepared {
    /// Refuses inputs that the kernel must not see, whatever their layout.
    #[inline]
    pub(super) fn check(&self, context: &Context, inputs: &[&TensorView]) -> Result<()> {
        let is_fit = inputs.len() == self.inputs.len()
            && inputs.iter().zip(&self.inputs).all(|(input, port)| self.takes(port, input, context));
        if !is_fit || context.is_cancelled() {
            return Err(self.refusal(context, inputs));
        }
        self.shape_guard.as_ref().map_or(Ok(()), |guard| guard.check(&self.signature, inputs))
    }

    #[inline]
    fn takes(&self, port: &Port, input: &TensorView, context: &Context) -> bool {
        if !port.is_scalar {
            return port.fits(input, context);
        }
        let on_device = Port { device: self.device, ..*port };
        let is_placed =
            port.fits(input, context) || (self.kernel.info.takes_device_scalars && on_device.fits(input, context));
        is_placed && input.rank() == 0
    }

    #[cold]
    fn refusal(&self, context: &Context, inputs: &[&TensorView]) -> Error {
        let (wanted, given) = (self.inputs.len(), inputs.len());
        self.misuse(match self.inputs.iter().zip(inputs).find(|(port, input)| !self.takes(port, input, context)) {
            _ if wanted != given => {
                Error::invalid_argument(format!("it was prepared for {wanted} inputs, but got {given}"))
            }
            Some((port, input)) if port.is_scalar && input.rank() > 0 => {
                let (name, dims) = (&self.schema.inputs[port.arg].name, input.dims());
                Error::invalid_argument(format!("'{name}' is a scalar, but has the shape {dims:?}"))
            }
            Some((port, input)) => port.misfit(&self.schema.inputs, input, context),
            None => Error::new(Code::CANCELLED, "the call was cancelled"),
        })
    }

    /// A dense copy of each input that has strides which its kernel does not take, or that a `mut` input would change.
    fn copies(&self, inputs: &[&TensorView]) -> Result<SmallVec<[(usize, Tensor); 2]>> {
        let (changed, mut copies) = (Changed::new(self, inputs), SmallVec::new());
        for (index, (input, port)) in inputs.iter().zip(&self.inputs).enumerate() {
            let (name, sharer) = (self.input_name(index), changed.sharing_with(index));
            if port.is_mut {
                ensure!(
                    !repeats_elements(input),
                    "'{name}' is changed in place, but it has some elements more than once"
                );
                if let Some(other) = sharer.map(|other| self.input_name(other)) {
                    return Err(Error::invalid_argument(format!(
                        "'{name}' and '{other}' are both changed in place, but they overlap"
                    )));
                }
            }
            if sharer.is_some() || !(port.is_strided || input.is_contiguous()) {
                let (device, fault) =
                    (input.device(), if sharer.is_some() { "overlaps a mut input" } else { "is not contiguous" });
                ensure!(device == Device::CPU, "'{name}' {fault}, and the host makes no copy on {device}");
                copies.push((index, Tensor::copy_of(input)?));
            }
        }
        Ok(copies)
    }
}

/// The `mut` inputs of a call in order of address, so that long lists are not compared pair by pair.
struct Changed<'a> {
    inputs: &'a [&'a TensorView],
    /// The index of each, where its extent starts, and the highest end of that and the earlier extents.
    sorted: SmallVec<[(usize, Range<usize>); 4]>,
}

impl<'a> Changed<'a> {
    fn new(op: &Prepared, inputs: &'a [&'a TensorView]) -> Changed<'a> {
        let mut sorted: SmallVec<[_; 4]> = op.changed.iter().map(|index| (*index, extent(inputs[*index]))).collect();
        sorted.sort_unstable_by_key(|(_, extent)| extent.start);
        for later in 1..sorted.len() {
            sorted[later].1.end = sorted[later].1.end.max(sorted[later - 1].1.end);
        }
        Changed { inputs, sorted }
    }

    /// Another input that is `mut` and shares an element with this one.
    fn sharing_with(&self, index: usize) -> Option<usize> {
        let (input, own) = (self.inputs[index], extent(self.inputs[index]));
        let earlier = &self.sorted[..self.sorted.partition_point(|(_, extent)| extent.start < own.end)];
        let near = earlier.iter().rev().take_while(|(_, extent)| extent.end > own.start).map(|(other, _)| *other);
        near.filter(|other| *other != index).find(|other| shares_elements(input, self.inputs[*other]))
    }
}

//! One run of a kernel, and the services that belong to it.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::c_void;
use std::slice;

use super::Workers;
use crate::boundary::{fetch, slot};
use crate::{Element, Error, Result, Services, TensorView, abi};

/// What is the same in each call of one kernel.
pub(super) struct Fixture {
    pub(super) services: Services,
    /// The flags of each input tensor.
    pub(super) flags: Box<[abi::InputFlags]>,
}

/// Reads a field that ABI 1.0 has. An older host's call ends there, so no reference to the whole struct is made.
macro_rules! field {
    ($frame:expr, $name:ident) => {{
        let call = $frame.call;
        // SAFETY: the call outlives the frame, and the host does not change it.
        unsafe { (*call).$name }
    }};
}

/// The SDK's side of a call. It is neither `Send` nor `Sync`, which keeps the tokens that borrow it on this thread.
pub struct Frame<'a> {
    pub(super) call: *mut abi::Call,
    fixture: &'a Fixture,
    host: &'a abi::Host,
    /// How many outputs have been written in full.
    finished: Cell<usize>,
}

impl<'a> Frame<'a> {
    /// # Safety
    /// `call` is a running call of the kernel that has `fixture`, and outlives the frame.
    #[inline]
    pub(super) unsafe fn new(call: *mut abi::Call, fixture: &'a Fixture) -> Frame<'a> {
        Frame { call, fixture, host: fixture.services.table(), finished: Cell::new(0) }
    }

    #[inline]
    pub(super) fn host(&self) -> &'a abi::Host {
        self.host
    }

    /// Fails unless the schema lets the kernel change this input.
    pub(super) fn check_mut(&self, index: usize) -> Result<()> {
        let is_mut = self.fixture.flags[index].0 & abi::InputFlags::MUT.0 != 0;
        if is_mut {
            Ok(())
        } else {
            Err(Error::internal(format!("the kernel wants to change input {index}, which is not mut")))
        }
    }

    #[inline]
    pub(super) fn input(&self, index: usize) -> &TensorView {
        assert!(index < field!(self, input_count), "the call has fewer inputs than the kernel was created for");
        let inputs = field!(self, inputs);
        // SAFETY: the host lends the inputs with the call.
        unsafe { TensorView::from_raw(*inputs.add(index)) }
    }

    #[inline]
    pub(super) fn workers(&self) -> Workers<'_> {
        // SAFETY: the call runs for as long as the frame is borrowed.
        unsafe { Workers::new(self.call, self.host()) }
    }

    #[inline]
    pub(super) fn finish_output(&self) {
        self.finished.set(self.finished.get() + 1);
    }

    /// Fails the call if an output could hold uninitialised memory.
    #[inline]
    pub(super) fn check_finished(&self) -> Result<()> {
        #[cold]
        fn unfinished(finished: usize, count: usize) -> Error {
            Error::internal(format!("the kernel returned with {finished} of its {count} outputs written"))
        }
        let (finished, count) = (self.finished.get(), field!(self, output_count));
        if finished == count { Ok(()) } else { Err(unfinished(finished, count)) }
    }
}

/// The services of one call. Take it as a parameter of `compute`.
#[derive(Clone, Copy)]
pub struct Context<'a>(pub(super) &'a Frame<'a>);

impl<'a> Context<'a> {
    /// The host's threads, and cancellation.
    #[inline]
    pub fn workers(self) -> Workers<'a> {
        self.0.workers()
    }

    /// The host's logging and files.
    pub fn services(self) -> &'a Services {
        &self.0.fixture.services
    }

    /// Which device of the kernel's type the call runs on.
    pub fn device_index(self) -> usize {
        field!(self.0, device_index)
    }

    /// The stream on which to enqueue device work. Null on the CPU.
    pub fn stream(self) -> *mut c_void {
        field!(self.0, stream)
    }

    /// Zeroed host memory that lasts until the call ends. For kernels on the CPU.
    pub fn scratch<T: Element>(self, len: usize) -> Result<&'a mut [T]> {
        if field!(self.0, device) != crate::Device::CPU {
            return Err(Error::failed_precondition("scratch memory off the CPU is a pointer: use device_scratch"));
        }
        if len == 0 {
            return Ok(&mut []);
        }
        let memory = self.device_scratch(len.saturating_mul(size_of::<T>()))?.cast::<T>();
        // SAFETY: the host gave this much aligned host memory to us alone, and zero is a valid element.
        unsafe {
            memory.write_bytes(0, len);
            Ok(slice::from_raw_parts_mut(memory, len))
        }
    }

    /// `size` uninitialised bytes on the call's device, aligned to 64, that last until the call ends.
    pub fn device_scratch(self, size: usize) -> Result<*mut c_void> {
        let scratch = slot(self.0.host().scratch, "scratch memory")?;
        // SAFETY: the call is running, on this thread.
        fetch(|out, error| unsafe { scratch(self.0.call, size, out, error) })
    }
}

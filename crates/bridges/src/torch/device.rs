//! Where a tensor lies, and PyTorch's current device and stream.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::{fmt, ptr};

use opdock_host::{Device, Error, Result};

use super::api::{Api, DEVICES, Handle, check, fetch, torch};

/// One device. It prints as PyTorch writes it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Place {
    pub(super) device: Device,
    /// As in PyTorch, -1 for the CPU.
    pub(super) index: i32,
}

impl Place {
    pub(super) const CPU: Place = Place { device: Device::CPU, index: -1 };

    /// What a kernel gets as its stream: on CUDA the `cudaStream_t`, and on a private back end the stream's id.
    pub(super) fn current_stream(self, api: &Api) -> Result<*mut c_void> {
        match self.device {
            Device::CPU => Ok(ptr::null_mut()),
            Device::CUDA => {
                let current = api.cuda_stream.ok_or_else(|| Error::unimplemented("this PyTorch is not for CUDA"))?;
                let mut stream = ptr::null_mut();
                // SAFETY: the pointer is valid for the result.
                check(unsafe { current(self.index, &mut stream) }, "aoti_torch_get_current_cuda_stream")?;
                Ok(stream)
            }
            // SAFETY: the handle is ours, and is deleted once.
            _ => unsafe {
                let stream = fetch!(api, aoti_torch_get_current_stream(self.index))?;
                let id = fetch!(api, aoti_torch_stream_id(stream));
                torch!(api, aoti_torch_delete_stream(stream))?;
                Ok(ptr::without_provenance_mut(id? as usize))
            },
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = DEVICES.iter().find(|row| row.0 == self.device).map_or("?", |row| row.1);
        if *self == Place::CPU { f.write_str(name) } else { write!(f, "{name}:{}", self.index) }
    }
}

/// Keeps a device the thread's current one.
pub(super) struct Guard(&'static Api, Handle);

impl Guard {
    /// The CPU needs none.
    #[inline]
    pub(super) fn new(api: &'static Api, place: Place) -> Result<Option<Guard>> {
        if place == Place::CPU {
            return Ok(None);
        }
        // SAFETY: any index may be asked for.
        unsafe { fetch!(api, aoti_torch_create_device_guard(place.index)) }.map(|guard| Some(Guard(api, guard)))
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and its raw pointer has kept it on the thread that made it.
        let _ = unsafe { torch!(self.0, aoti_torch_delete_device_guard(self.1)) };
    }
}

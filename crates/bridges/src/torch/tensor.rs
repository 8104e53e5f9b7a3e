//! PyTorch's tensors.

#![allow(unsafe_code)]

use std::mem::ManuallyDrop;

use opdock_host::{DType, Error, Lent, Result};
use opdock_plugin_api::boundary::array;

use super::api::{Api, Handle, Word, fetch, torch};
use super::device::Place;
use crate::call::{SignedDims, signed};

/// A reference to a tensor.
pub(super) struct Tensor(&'static Api, Handle);

impl Tensor {
    /// # Safety
    /// The word is a tensor's handle, which nobody else deletes.
    pub(super) unsafe fn from_word(api: &'static Api, word: Word) -> Tensor {
        Tensor(api, word as Handle)
    }

    pub(super) fn into_word(self) -> Word {
        ManuallyDrop::new(self).1 as Word
    }

    /// A dense tensor from PyTorch's allocator for the device.
    #[inline]
    pub(super) fn empty(api: &'static Api, dtype: DType, dims: &[usize], place: Place) -> Result<Tensor> {
        let dtype_number = api.dtypes.iter().find(|row| row.0 == dtype);
        let dtype_number = dtype_number.ok_or_else(|| Error::unimplemented(format!("PyTorch has no {dtype}")))?.1;
        let device = api.devices.iter().find(|row| row.0 == place.device).map_or(-1, |row| row.1);
        let sizes = signed(dims);
        let mut strides = SignedDims::from_elem(1, dims.len());
        for axis in (1..dims.len()).rev() {
            strides[axis - 1] = strides[axis].saturating_mul(sizes[axis].max(1));
        }
        let (rank, sizes, strides) = (dims.len() as i64, sizes.as_ptr(), strides.as_ptr());
        // SAFETY: both arrays have an item for each axis.
        let made =
            unsafe { fetch!(api, aoti_torch_empty_strided(rank, sizes, strides, dtype_number, device, place.index)) };
        let no_memory = |_| Error::resource_exhausted(format!("PyTorch cannot allocate {dtype}{dims:?} on {place}"));
        Ok(Tensor(api, made.map_err(no_memory)?))
    }

    /// It is queued on the current stream.
    pub(super) fn copy_from(&self, source: &Tensor) -> Result<()> {
        // SAFETY: both handles are live.
        unsafe { torch!(self.0, aoti_torch_copy_(self.1, source.1, 0)) }
    }

    #[inline]
    pub(super) fn dims(&self) -> Result<&[usize]> {
        // SAFETY: the sizes live as long as the tensor, and none is negative.
        unsafe {
            let rank = fetch!(self.0, aoti_torch_get_dim(self.1))? as usize;
            Ok(array(fetch!(self.0, aoti_torch_get_sizes(self.1))?.cast(), rank))
        }
    }

    /// Asking for memory to write to ends PyTorch's lazy sharing of it with a clone.
    #[inline]
    pub(super) fn data(&self, is_written: bool) -> Result<*mut u8> {
        // SAFETY: the handle is live.
        unsafe {
            if is_written {
                fetch!(self.0, torch_get_mutable_data_ptr(self.1))
            } else {
                fetch!(self.0, torch_get_const_data_ptr(self.1))
            }
        }
    }

    /// Fails, with the end of a sentence about the tensor, if no kernel could take it.
    #[inline]
    pub(super) fn describe(&self) -> Result<Description> {
        let Tensor(api, tensor) = *self;
        // SAFETY: the handle is live.
        unsafe {
            if fetch!(api, aoti_torch_get_layout(tensor))? != api.strided_layout {
                return Err(Error::unimplemented("its layout is not torch.strided; to_dense() gives one that is"));
            }
            let number = fetch!(api, aoti_torch_get_dtype(tensor))?;
            let dtype = api.dtypes.iter().find(|row| row.1 == number);
            let dtype = dtype.ok_or_else(|| Error::unimplemented("opdock has no element type like its dtype"))?.0;
            let number = fetch!(api, aoti_torch_get_device_type(tensor))?;
            let place = match api.devices.iter().find(|row| row.1 == number) {
                None => return Err(Error::unimplemented("it is on a type of device that opdock has no kernels for")),
                Some(&(device, _)) if device == Place::CPU.device => Place::CPU,
                Some(&(device, _)) => Place { device, index: fetch!(api, aoti_torch_get_device_index(tensor))?.max(0) },
            };
            Ok(Description { dtype, place, is_dense: fetch!(api, aoti_torch_is_contiguous(tensor))? })
        }
    }

    /// # Safety
    /// The description is this tensor's, and only the kernel changes its elements while the view is in use.
    #[inline]
    pub(super) unsafe fn lend(&self, description: Description, is_written: bool) -> Result<Lent<'_>> {
        let Description { dtype, place, is_dense } = description;
        let (dims, data) = (self.dims()?, self.data(is_written)?);
        if data.is_null() && !dims.contains(&0) {
            return Err(Error::invalid_argument("it has no memory"));
        }
        // SAFETY: the tensor holds its sizes, its strides, which count elements, and its memory.
        unsafe {
            let lent = if is_dense {
                Lent::new(dtype, dims, data)
            } else {
                let strides = fetch!(self.0, aoti_torch_get_strides(self.1))?;
                Lent::strided(dtype, dims, array(strides.cast(), dims.len()), data)
            }?;
            Ok(if place == Place::CPU { lent } else { lent.on_device(place.device, place.index as usize) })
        }
    }
}

impl Drop for Tensor {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the handle is ours.
        let _ = unsafe { torch!(self.0, aoti_torch_delete_tensor_object(self.1)) };
    }
}

/// What decides the kernel for a tensor, and whether it has to be copied.
#[derive(Clone, Copy)]
pub(super) struct Description {
    pub(super) dtype: DType,
    pub(super) place: Place,
    pub(super) is_dense: bool,
}

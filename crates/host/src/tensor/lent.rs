//! A view of the caller's memory, which allocates nothing.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Deref;
use std::{fmt, ptr};

use opdock_plugin_api::{abi, ensure};

use super::{Header, Tensor, check_plain, is_aligned};
use crate::{DType, Device, Result, TensorView};

/// An input in the caller's host memory, for the length of a call. A kernel that keeps it gets a copy.
///
/// ```
/// # use opdock_host::{DType, Lent};
/// let values = [1.0_f32, 2.0, 3.0];
/// // SAFETY: the array has these elements, and outlives the view.
/// let x = unsafe { Lent::new(DType::F32, &[3], values.as_ptr().cast()) }?;
/// assert_eq!(x.as_slice::<f32>()?, values);
/// # Ok::<(), opdock_host::Error>(())
/// ```
pub struct Lent<'a>(abi::Tensor, PhantomData<&'a TensorView>);

// SAFETY: it is a view, and any thread may read one.
unsafe impl Send for Lent<'_> {}
// SAFETY: as above.
unsafe impl Sync for Lent<'_> {}

/// The handle that `retain` gives is a copy, which a plugin may release through either table.
static TABLE: abi::TensorTable = abi::TensorTable {
    struct_size: size_of::<abi::TensorTable>(),
    retain: Some(copy),
    release: Some(super::block::release),
};

unsafe extern "C" fn copy(tensor: *const abi::Tensor) -> *const abi::Tensor {
    // SAFETY: only a live view has this table.
    Tensor::copy_of(unsafe { TensorView::from_raw(tensor) }).map_or(ptr::null(), Tensor::into_raw)
}

impl<'a> Lent<'a> {
    /// Describes dense, row-major numbers. Fails if they are not aligned for their type.
    ///
    /// # Safety
    /// `data` leads to the elements, which stay valid while the view is in use, and unchanged except as an output that
    /// a [`Caller`](crate::Caller) puts there. It may be null if there are none.
    #[inline]
    pub unsafe fn new(dtype: DType, dims: &'a [usize], data: *const u8) -> Result<Lent<'a>> {
        check_plain(dtype)?;
        let len = Header::on_cpu(dtype, dims, data.cast_mut()).measure()?.0;
        let data = if len == 0 { ptr::null() } else { data };
        ensure!(is_aligned(dtype, data), "the address {data:p} is not aligned for {dtype}");
        let tensor = abi::Tensor {
            struct_size: size_of::<abi::Tensor>(),
            data: data.cast_mut().cast(),
            len,
            dims: dims.as_ptr(),
            rank: dims.len(),
            dtype,
            device: Device::CPU,
            device_index: 0,
            table: &TABLE,
        };
        Ok(Lent(tensor, PhantomData))
    }
}

impl Deref for Lent<'_> {
    type Target = TensorView;

    #[inline]
    fn deref(&self) -> &TensorView {
        // SAFETY: `new` made a valid tensor of the ABI.
        unsafe { TensorView::from_raw(&self.0) }
    }
}

impl fmt::Debug for Lent<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}

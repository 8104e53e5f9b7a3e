//! `tf_tensor.h`.

use std::ffi::{c_int, c_void};
use std::ptr;

use opdock_host::{DType, Result, Tensor};
use opdock_plugin_api::ensure;

use super::{ALIGNMENT, TF_Tensor, byte_size};
use crate::arguments::{self, given};
use crate::data_type::TF_DataType;
use crate::guard::{delete, guard, guard_silent};
use crate::status::TF_Status;

/// Memory of the caller's, which gets it back when this is dropped.
pub(crate) struct Loan {
    pub(crate) data: *mut c_void,
    pub(crate) len: usize,
    pub(crate) deallocator: Option<unsafe extern "C" fn(*mut c_void, usize, *mut c_void)>,
    pub(crate) argument: *mut c_void,
}

// SAFETY: TensorFlow calls a deallocator from any thread too.
unsafe impl Send for Loan {}
// SAFETY: nothing is done with it but to drop it.
unsafe impl Sync for Loan {}

impl Drop for Loan {
    fn drop(&mut self) {
        if let Some(deallocator) = self.deallocator {
            // SAFETY: the function goes with these arguments.
            unsafe { deallocator(self.data, self.len, self.argument) };
        }
    }
}

fn check_size(dtype: TF_DataType, dims: &[usize], len: usize) -> Result<usize> {
    let needed = byte_size(dtype, dims)?;
    ensure!(len >= needed, "the shape {dims:?} needs {needed} bytes, but there are {len}");
    Ok(needed)
}

/// A tensor with `len` bytes behind it. Strings are empty, and other elements are for the caller to write.
pub(super) fn allocate(dtype: TF_DataType, dims: &[usize], len: usize) -> Result<TF_Tensor> {
    let is_exact = check_size(dtype, dims, len)? == len;
    // SAFETY: C writes the elements before it hands them on, and the bytes are enough for them.
    unsafe {
        let bytes = match dtype.to_host() {
            Ok(DType::STRING) => Tensor::zeros(DType::U8, &[len])?,
            Ok(own) if is_exact => return Ok(TF_Tensor { dtype, memory: Tensor::uninit(own, dims)?, original: None }),
            _ => Tensor::uninit(DType::U8, &[len])?,
        };
        TF_Tensor::wrap(dtype, dims, bytes.as_ptr().cast_mut(), bytes)
    }
}

impl TF_Tensor {
    /// Numbers that do not lie at a multiple of `alignment` are copied.
    ///
    /// # Safety
    /// The loan's bytes last as long as it does.
    pub(crate) unsafe fn of_loan(
        dtype: TF_DataType,
        dims: &[usize],
        loan: Loan,
        alignment: usize,
    ) -> Result<TF_Tensor> {
        let Loan { data, len, .. } = loan;
        ensure!(check_size(dtype, dims, len)? == 0 || !data.is_null(), "data is null");
        if dtype == TF_DataType::STRING {
            ensure!(data.cast::<usize>().is_aligned(), "the address {data:p} is not aligned for strings");
        } else if !data.addr().is_multiple_of(alignment) {
            let copy = allocate(dtype, dims, len)?;
            // SAFETY: both have this many bytes.
            unsafe { copy.data().copy_from_nonoverlapping(data, len) };
            return Ok(copy);
        }
        // SAFETY: the same contract.
        unsafe { TF_Tensor::wrap(dtype, dims, data, loan) }
    }
}

/// A tensor of the caller's bytes, or null if they are too few. `deallocator` is called once, when they are no longer
/// needed: at once if the call fails, or if they are numbers not aligned to TF_TensorDefaultAlignment, which are copied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_NewTensor(
    dtype: TF_DataType,
    dims: *const i64,
    num_dims: c_int,
    data: *mut c_void,
    len: usize,
    deallocator: Option<unsafe extern "C" fn(data: *mut c_void, len: usize, arg: *mut c_void)>,
    deallocator_arg: *mut c_void,
) -> Option<Box<TF_Tensor>> {
    // SAFETY: the caller has these dims, and `len` bytes that last as long as the loan.
    guard_silent("TF_NewTensor", || unsafe {
        let loan = Loan { data, len, deallocator, argument: deallocator_arg };
        Ok(Some(Box::new(TF_Tensor::of_loan(dtype, arguments::dims(dims, num_dims)?, loan, ALIGNMENT)?)))
    })
}

/// The alignment at which TF_NewTensor makes no copy.
#[unsafe(no_mangle)]
pub extern "C" fn TF_TensorDefaultAlignment() -> usize {
    ALIGNMENT
}

/// A tensor of `len` bytes for the caller to write, or null if they are too few. Strings stay the caller's to free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_AllocateTensor(
    dtype: TF_DataType,
    dims: *const i64,
    num_dims: c_int,
    len: usize,
) -> Option<Box<TF_Tensor>> {
    guard_silent("TF_AllocateTensor", || {
        // SAFETY: the caller has these dims.
        Ok(Some(Box::new(allocate(dtype, unsafe { arguments::dims(dims, num_dims) }?, len)?)))
    })
}

/// The tensor itself if nothing else can see its elements, and otherwise null.
#[unsafe(no_mangle)]
pub extern "C" fn TF_TensorMaybeMove(tensor: Option<&mut TF_Tensor>) -> *mut TF_Tensor {
    let Some(tensor) = tensor else { return ptr::null_mut() };
    if tensor.memory.as_mut_bytes().is_ok() { tensor } else { ptr::null_mut() }
}

/// Deletes a tensor. Its elements last as long as anything shares them.
#[unsafe(no_mangle)]
pub extern "C" fn TF_DeleteTensor(tensor: Option<Box<TF_Tensor>>) {
    delete(tensor);
}

/// The type of the elements.
#[unsafe(no_mangle)]
pub extern "C" fn TF_TensorType(tensor: Option<&TF_Tensor>) -> TF_DataType {
    guard_silent("TF_TensorType", || Ok(given(tensor, "the tensor")?.dtype))
}

/// Gives a tensor other dims, which may not call for more elements than it has.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetShape(tensor: Option<&mut TF_Tensor>, dims: *const i64, num_dims: c_int) {
    // SAFETY: the caller has these dims, and the old tensor has their elements.
    guard_silent("TF_SetShape", || unsafe {
        let (tensor, dims) = (given(tensor, "the tensor")?, arguments::dims(dims, num_dims)?);
        check_size(tensor.dtype, dims, TF_TensorByteSize(Some(tensor)))?;
        *tensor = tensor.recast(tensor.dtype, dims)?;
        Ok(())
    });
}

/// The rank.
#[unsafe(no_mangle)]
pub extern "C" fn TF_NumDims(tensor: Option<&TF_Tensor>) -> c_int {
    guard_silent("TF_NumDims", || Ok(given(tensor, "the tensor")?.dims().len() as c_int))
}

/// The size of one dimension.
#[unsafe(no_mangle)]
pub extern "C" fn TF_Dim(tensor: Option<&TF_Tensor>, dim_index: c_int) -> i64 {
    guard_silent("TF_Dim", || {
        let dims = given(tensor, "the tensor")?.dims();
        ensure!((dim_index as usize) < dims.len(), "the shape {dims:?} has no dimension {dim_index}");
        Ok(dims[dim_index as usize] as i64)
    })
}

/// The size of all elements, in bytes.
#[unsafe(no_mangle)]
pub extern "C" fn TF_TensorByteSize(tensor: Option<&TF_Tensor>) -> usize {
    guard_silent("TF_TensorByteSize", || {
        let (tensor, view) = given(tensor, "the tensor").map(|tensor| (tensor, tensor.view()))?;
        if view.dtype() == DType::U8 {
            byte_size(tensor.dtype, view.dims())
        } else {
            Ok(view.len() * view.dtype().size())
        }
    })
}

/// The first element.
#[unsafe(no_mangle)]
pub extern "C" fn TF_TensorData(tensor: Option<&TF_Tensor>) -> *mut c_void {
    guard_silent("TF_TensorData", || Ok(given(tensor, "the tensor")?.data()))
}

/// The number of elements.
#[unsafe(no_mangle)]
pub extern "C" fn TF_TensorElementCount(tensor: Option<&TF_Tensor>) -> i64 {
    guard_silent("TF_TensorElementCount", || Ok(given(tensor, "the tensor")?.view().len() as i64))
}

/// Makes `to` share the bytes of `from`, as numbers of another type and shape that take exactly as many.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_TensorBitcastFrom(
    from: *const TF_Tensor,
    dtype: TF_DataType,
    to: *mut TF_Tensor,
    new_dims: *const i64,
    num_new_dims: c_int,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the pointers are valid. The tensors may be the same one, so `to` is not borrowed before the end.
    guard(status, || unsafe {
        let (from, dims) = (given(from.as_ref(), "from")?.clone(), arguments::dims(new_dims, num_new_dims)?);
        ensure!(![from.dtype, dtype].contains(&TF_DataType::STRING), "strings cannot be bitcast");
        let (have, want) = (byte_size(from.dtype, from.dims())?, byte_size(dtype, dims)?);
        ensure!(have == want, "the tensor has {have} bytes, but the new type and the shape {dims:?} take {want}");
        *given(to.as_mut(), "to")? = from.recast(dtype, dims)?;
        Ok(())
    });
}

/// Whether the elements are aligned to TF_TensorDefaultAlignment.
#[unsafe(no_mangle)]
pub extern "C" fn TF_TensorIsAligned(tensor: Option<&TF_Tensor>) -> bool {
    let is_aligned = |tensor: &TF_Tensor| tensor.data().addr().is_multiple_of(ALIGNMENT);
    tensor.is_some_and(|tensor| tensor.dtype == TF_DataType::STRING || is_aligned(tensor))
}

//! `TF_Tensor`, and its way to and from the host's tensors.

mod exports;

use std::ffi::c_void;

use opdock_host::{DType, Error, Result, Tensor, TensorView};
use opdock_plugin_api::boundary::array;
use opdock_plugin_api::element_count;

pub(crate) use self::exports::Loan;
use crate::data_type::{TF_DataType, TF_DataTypeSize};
use crate::tstring::TF_TString;

/// That of the host's tensors, on which TensorFlow's kernels count.
pub(crate) const ALIGNMENT: usize = 64;

/// A dense, row-major array in host memory.
#[derive(Clone)]
pub struct TF_Tensor {
    dtype: TF_DataType,
    /// Has the dims and the address, and keeps the elements alive. If the host has no such type, or lays it out in
    /// another way as it does strings, this is a tensor of bytes, which covers only the start of the elements.
    memory: Tensor,
    /// What `memory` is another view of, so that views of views form no chain.
    original: Option<Tensor>,
}

/// The elements of a string tensor that the library made.
struct Strings(Vec<TF_TString>);

impl Drop for Strings {
    fn drop(&mut self) {
        // SAFETY: each was initialised, and C keeps it so.
        self.0.iter_mut().for_each(|string| unsafe { string.release() });
    }
}

impl TF_Tensor {
    /// Shares the elements, unless they are strings, which are copied.
    #[inline(always)]
    pub(crate) fn from_host(tensor: Tensor) -> Result<Box<TF_Tensor>> {
        if tensor.dtype() == DType::STRING {
            return TF_Tensor::of_strings(tensor.dims(), tensor.strings()?).map(Box::new);
        }
        Ok(Box::new(TF_Tensor { dtype: TF_DataType::from_host(tensor.dtype())?, memory: tensor, original: None }))
    }

    /// Shares the elements, unless they are strings, which are copied.
    #[inline]
    pub(crate) fn to_host(&self) -> Result<Tensor> {
        if self.dtype == TF_DataType::STRING {
            // SAFETY: a string tensor has this many strings, which C has initialised before it hands them on.
            return Tensor::from_strings(self.dims(), unsafe {
                array(self.data().cast::<TF_TString>(), self.view().len()).iter().map(|string| string.bytes())
            });
        }
        self.dtype.to_host().map(|_| self.memory.clone())
    }

    /// A tensor for C to write, with empty strings if it has strings.
    pub(crate) fn uninit(dtype: TF_DataType, dims: &[usize]) -> Result<TF_Tensor> {
        match dtype {
            TF_DataType::STRING => TF_Tensor::of_strings(dims, std::iter::repeat_n(&[][..], element_count(dims)?)),
            _ => exports::allocate(dtype, dims, byte_size(dtype, dims)?),
        }
    }

    fn of_strings<'a>(dims: &[usize], values: impl Iterator<Item = &'a [u8]>) -> Result<TF_Tensor> {
        let mut strings = Strings(Vec::new());
        let no_memory = |_| Error::resource_exhausted(format!("out of memory for strings with the shape {dims:?}"));
        strings.0.try_reserve_exact(element_count(dims)?).map_err(no_memory)?;
        for value in values {
            strings.0.push(TF_TString::copy_of(value)?);
        }
        // SAFETY: the vector has the elements.
        unsafe { TF_Tensor::wrap(TF_DataType::STRING, dims, strings.0.as_mut_ptr().cast(), strings) }
    }

    /// # Safety
    /// `data` leads to the elements for as long as `owner` lives.
    unsafe fn wrap(
        dtype: TF_DataType,
        dims: &[usize],
        data: *mut c_void,
        owner: impl Send + Sync + 'static,
    ) -> Result<TF_Tensor> {
        let own = dtype.to_host().ok().filter(|dtype| dtype.is_plain()).unwrap_or(DType::U8);
        // SAFETY: the same contract. As in TensorFlow, C must not write to elements that an op is reading.
        let memory = unsafe { Tensor::from_raw_parts(own, dims, data.cast(), owner) }?;
        Ok(TF_Tensor { dtype, memory, original: None })
    }

    /// The same bytes as other elements.
    ///
    /// # Safety
    /// The bytes are enough for them.
    unsafe fn recast(&self, dtype: TF_DataType, dims: &[usize]) -> Result<TF_Tensor> {
        let original = self.original.as_ref().unwrap_or(&self.memory);
        // SAFETY: the original keeps the bytes alive.
        let view = unsafe { TF_Tensor::wrap(dtype, dims, self.data(), original.clone()) }?;
        Ok(TF_Tensor { original: Some(original.clone()), ..view })
    }

    #[inline]
    pub(crate) fn dtype(&self) -> TF_DataType {
        self.dtype
    }

    #[inline]
    fn view(&self) -> &TensorView {
        &self.memory
    }

    #[inline]
    pub(crate) fn dims(&self) -> &[usize] {
        self.view().dims()
    }

    #[inline]
    pub(crate) fn data(&self) -> *mut c_void {
        self.view().as_ptr().cast_mut()
    }
}

/// The size of the elements of a tensor that C can lay out.
fn byte_size(dtype: TF_DataType, dims: &[usize]) -> Result<usize> {
    let width = if dtype == TF_DataType::STRING { size_of::<TF_TString>() } else { TF_DataTypeSize(dtype) };
    if width == 0 {
        return Err(Error::invalid_argument(format!("a tensor of {} cannot be made of bytes", dtype.to_host()?)));
    }
    let too_large = || Error::resource_exhausted(format!("the shape {dims:?} is too large"));
    element_count(dims)?.checked_mul(width).ok_or_else(too_large)
}

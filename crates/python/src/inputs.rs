//! The inputs of a call: NumPy's arrays where they lie, if their layout allows it, and the host's tensors.

#![allow(unsafe_code)]

use std::ops::Deref;

use opdock_host::schema::ArgSchema;
use opdock_host::{DType, Lent, Result, Tensor, TensorView};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyCapsule, PyList, PyString, PyTuple};
use smallvec::SmallVec;

use crate::errors::{OrRaise, in_context};
use crate::numpy::{Array, Dims};
use crate::tensor::{PyTensor, take_capsule};

pub(crate) enum Input<'py> {
    /// It is dense.
    Array(Array<'py>, DType, Dims),
    Tensor(Tensor),
}

impl<'py> Input<'py> {
    /// Takes a plain `ndarray`, one of our tensors or a DLPack capsule. Anything else gives `None`.
    #[inline]
    pub(crate) fn take(value: &Bound<'py, PyAny>) -> PyResult<Option<Input<'py>>> {
        Ok(Some(match Array::exact(value)? {
            Some(array) => Input::of_array(array)?,
            None if value.is_instance_of::<PyCapsule>() => Input::Tensor(take_capsule(value)?),
            None => match value.cast::<PyTensor>() {
                Ok(tensor) => Input::Tensor(tensor.get().0.clone()),
                Err(_) => return Ok(None),
            },
        }))
    }

    #[inline]
    fn of_array(array: Array<'py>) -> PyResult<Input<'py>> {
        let dims = array.dims();
        match array.dtype() {
            Some(DType::STRING) => strings(array.object(), &dims).map(Input::Tensor),
            Some(dtype) if array.is_dense() => Ok(Input::Array(array, dtype, dims)),
            Some(dtype) => {
                let copy = Array::empty(array.object().py(), dtype, &dims)?;
                copy.assign(&array).map(|()| Input::Array(copy, dtype, dims))
            }
            None => Err(PyTypeError::new_err(format!("opdock has no type for {}", array.object().getattr("dtype")?))),
        }
    }

    #[inline]
    pub(crate) fn dtype(&self) -> DType {
        match self {
            Input::Array(_, dtype, _) => *dtype,
            Input::Tensor(tensor) => tensor.dtype(),
        }
    }

    #[inline]
    pub(crate) fn view(&self) -> Result<View<'_>> {
        match self {
            // SAFETY: the array is dense, and we hold it. Like NumPy, we leave it to the program that no other thread
            // changes it meanwhile.
            Input::Array(array, dtype, dims) => unsafe { Lent::new(*dtype, dims, array.data()) }.map(View::Lent),
            Input::Tensor(tensor) => Ok(View::Tensor(tensor)),
        }
    }

    /// A tensor that stays as it is, whatever becomes of the input.
    pub(crate) fn to_tensor(&self) -> Result<Tensor> {
        let view = self.view()?;
        if let (Input::Tensor(tensor), false) = (self, view.dtype().is_plain()) {
            return Ok(tensor.clone());
        }
        let mut copy = Tensor::zeros(view.dtype(), view.dims())?;
        copy.as_mut_bytes()?.copy_from_slice(view.as_bytes()?);
        Ok(copy)
    }
}

pub(crate) enum View<'a> {
    Lent(Lent<'a>),
    Tensor(&'a Tensor),
}

impl Deref for View<'_> {
    type Target = TensorView;

    #[inline]
    fn deref(&self) -> &TensorView {
        match self {
            View::Lent(lent) => lent,
            View::Tensor(tensor) => tensor,
        }
    }
}

/// The bytes of a `bytes`, or of a `str` as UTF-8. Surrogate escapes, as in names of files, give their bytes back.
pub(crate) fn string_bytes<'py>(value: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyBytes>> {
    if let Ok(text) = value.cast::<PyString>() {
        return text
            .encode_utf8()
            .or_else(|_| Ok(text.call_method1("encode", ("utf-8", "surrogateescape"))?.cast_into()?));
    }
    let wrong = |_| PyTypeError::new_err(format!("expected str or bytes, but got {}", class_name(value)));
    value.cast::<PyBytes>().cloned().map_err(wrong)
}

pub(crate) fn class_name(value: &Bound<PyAny>) -> String {
    value.get_type().name().map_or_else(|_| "an object".into(), |name| name.to_string())
}

fn strings(array: &Bound<PyAny>, dims: &[usize]) -> PyResult<Tensor> {
    let items = array.call_method0("ravel")?.call_method0("tolist")?;
    let items = items.try_iter()?.map(|item| string_bytes(&item?)).collect::<PyResult<Vec<_>>>()?;
    Tensor::from_strings(dims, items.iter().map(|item| item.as_bytes())).or_raise()
}

/// The inputs of a call, with lists flattened.
#[derive(Default)]
pub(crate) struct Inputs<'py> {
    pub(crate) tensors: SmallVec<[Input<'py>; 3]>,
    /// The length of each input that is a list.
    pub(crate) lengths: SmallVec<[usize; 2]>,
}

impl<'py> Inputs<'py> {
    /// Adds the value of one input of an op. Gives false if that is nothing that [`Input::take`] knows.
    #[inline]
    pub(crate) fn push(&mut self, op: &str, arg: &ArgSchema, value: &Bound<'py, PyAny>) -> PyResult<bool> {
        let pushed = if arg.is_list() { self.push_list(value) } else { self.push_one(value) };
        pushed.map_err(|error| in_context(value.py(), error, &format!("input '{}' of op {op}", arg.name)))
    }

    #[inline]
    fn push_one(&mut self, value: &Bound<'py, PyAny>) -> PyResult<bool> {
        Ok(Input::take(value)?.map(|input| self.tensors.push(input)).is_some())
    }

    fn push_list(&mut self, values: &Bound<'py, PyAny>) -> PyResult<bool> {
        if !values.is_instance_of::<PyList>() && !values.is_instance_of::<PyTuple>() {
            return Ok(false);
        }
        let start = self.tensors.len();
        for value in values.try_iter()? {
            if !self.push_one(&value?)? {
                return Ok(false);
            }
        }
        self.lengths.push(self.tensors.len() - start);
        Ok(true)
    }

    /// Takes a sequence with a value for each input of an op.
    pub(crate) fn of(op: &str, args: &[ArgSchema], values: &Bound<'py, PyAny>) -> PyResult<Inputs<'py>> {
        let mut inputs = Inputs::default();
        for (index, arg) in args.iter().enumerate() {
            if !inputs.push(op, arg, &values.get_item(index)?)? {
                return Err(PyTypeError::new_err(format!("input '{}' of op {op} is no tensor", arg.name)));
            }
        }
        Ok(inputs)
    }
}

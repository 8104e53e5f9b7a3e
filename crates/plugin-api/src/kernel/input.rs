//! A kernel's inputs.

#![allow(unsafe_code)]

use std::ops::{Deref, DerefMut};
use std::ptr;

use super::context::Frame;
use crate::{Element, Result, TensorView};

/// An input of any type on any device. It dereferences to a [`TensorView`].
pub struct AnyInput<'a> {
    pub(super) view: &'a TensorView,
    pub(super) frame: &'a Frame<'a>,
    pub(super) index: usize,
}

// SAFETY: a shared token reaches only the view. The frame, which belongs to one thread, is used by consuming the token.
unsafe impl Sync for AnyInput<'_> {}

impl<'a> AnyInput<'a> {
    /// # Safety
    /// This is the only token for the input, so whoever consumes it knows that nothing borrows the contents.
    #[inline]
    pub(super) unsafe fn new(frame: &'a Frame<'a>, index: usize) -> Result<AnyInput<'a>> {
        Ok(AnyInput { view: frame.input(index), frame, index })
    }

    /// The same input with its type known. Fails for another type, off the CPU, and with strides.
    #[inline]
    pub fn typed<T: Element>(self) -> Result<Input<'a, T>> {
        Ok(Input { values: self.view.as_slice()?, any: self })
    }

    /// [`typed`](Self::typed) for a `mut` input.
    #[inline]
    pub fn typed_mut<T: Element>(self) -> Result<InputMut<'a, T>> {
        self.frame.check_mut(self.index)?;
        let len = self.view.as_slice::<T>()?.len();
        let data = if len == 0 { ptr::dangling_mut() } else { self.view.as_ptr().cast_mut().cast() };
        // SAFETY: these are valid elements, which the host lets the kernel change and which no other argument has. Their
        // only token is consumed, and a handle that was retained through it is a copy.
        Ok(InputMut { values: unsafe { std::slice::from_raw_parts_mut(data, len) }, dims: self.view.dims() })
    }
}

impl Deref for AnyInput<'_> {
    type Target = TensorView;

    #[inline]
    fn deref(&self) -> &TensorView {
        self.view
    }
}

/// An input of numbers in host memory. It dereferences to a slice of them, in row-major order.
pub struct Input<'a, T> {
    pub(super) any: AnyInput<'a>,
    /// A pointer, because an output that consumes the input may write here.
    pub(super) values: *const [T],
}

// SAFETY: a shared token only reads the values.
unsafe impl<T: Sync> Sync for Input<'_, T> {}

impl<'a, T: Element> Input<'a, T> {
    /// # Safety
    /// This is the only token for the input, which is of this type and not `strided`.
    #[inline]
    pub(super) unsafe fn new(frame: &'a Frame<'a>, index: usize) -> Result<Input<'a, T>> {
        // SAFETY: there is no other token, every call has the types that its kernel was created for, and the host gives
        // strides only to a `strided` input.
        unsafe {
            let any = AnyInput::new(frame, index)?;
            Ok(Input { values: any.view.as_contiguous_slice()?, any })
        }
    }

    /// The size of each dimension.
    #[inline]
    pub fn dims(&self) -> &[usize] {
        self.any.dims()
    }

    /// The input as a tensor, to retain or to share as an output.
    #[inline]
    pub fn view(&self) -> &TensorView {
        &self.any
    }
}

impl<T> Deref for Input<'_, T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: the values are valid for the call, and are overwritten only after the token has been consumed.
        unsafe { &*self.values }
    }
}

/// A `mut` input of numbers in host memory. It dereferences to a mutable slice of them, in row-major order.
///
/// The caller sees whatever a kernel has changed by the time that it fails, so check first and change afterwards.
pub struct InputMut<'a, T> {
    values: &'a mut [T],
    dims: &'a [usize],
}

impl<'a, T> InputMut<'a, T> {
    /// The size of each dimension.
    #[inline]
    pub fn dims(&self) -> &'a [usize] {
        self.dims
    }
}

impl<T> Deref for InputMut<'_, T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        self.values
    }
}

impl<T> DerefMut for InputMut<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        self.values
    }
}

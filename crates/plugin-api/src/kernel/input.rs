//! A kernel's inputs.

#![allow(unsafe_code)]

use std::ops::Deref;

use super::context::Frame;
use crate::{Element, Result, TensorView};

/// An input of any type on any device. It dereferences to a [`TensorView`].
pub struct AnyInput<'a> {
    pub(super) view: &'a TensorView,
    pub(super) frame: &'a Frame<'a>,
    pub(super) index: usize,
}

impl<'a> AnyInput<'a> {
    /// # Safety
    /// This is the only token for the input, so whoever consumes it knows that nothing borrows the contents.
    #[inline]
    pub(super) unsafe fn new(frame: &'a Frame<'a>, index: usize) -> Result<AnyInput<'a>> {
        Ok(AnyInput { view: frame.input(index), frame, index })
    }

    /// The same input with its type known. Fails for another type, and off the CPU.
    #[inline]
    pub fn typed<T: Element>(self) -> Result<Input<'a, T>> {
        Ok(Input { values: self.view.as_slice()?, any: self })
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
///
/// A task on another thread takes the slice, not the input: `let values = &x[..]`.
pub struct Input<'a, T> {
    pub(super) any: AnyInput<'a>,
    /// A pointer, because an output that consumes the input may write here.
    pub(super) values: *const [T],
}

impl<'a, T: Element> Input<'a, T> {
    /// # Safety
    /// As for [`AnyInput::new`].
    #[inline]
    pub(super) unsafe fn new(frame: &'a Frame<'a>, index: usize) -> Result<Input<'a, T>> {
        // SAFETY: the same contract.
        unsafe { AnyInput::new(frame, index) }?.typed()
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

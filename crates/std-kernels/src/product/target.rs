//! Where the result of a product or a convolution goes, and what is applied to it on the way.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ptr;

use opdock_plugin_api::element_count;
use opdock_plugin_api::prelude::*;

use super::tile::Store;
use crate::math::{Number, narrowed};

/// Memory for a result, whose parts several threads may write.
pub(crate) struct Target<'a, T> {
    values: *mut [T],
    adds: bool,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: a shared target gives only pointers, and whoever writes through them has to keep to a part of their own.
unsafe impl<T: Send> Sync for Target<'_, T> {}

/// What happens to each sum once it is complete, in the order of the fields.
#[derive(Clone, Copy, Default)]
pub(crate) struct Finish<'a, T> {
    /// A term for each column.
    pub(crate) bias: Option<&'a [T]>,
    pub(crate) bounds: Option<[T; 2]>,
    pub(crate) function: Option<fn(&mut [T])>,
}

impl<'a, T: Element> Target<'a, T> {
    pub(crate) fn fresh(slots: &'a mut [MaybeUninit<T>]) -> Target<'a, T> {
        Target { values: ptr::from_mut(slots) as *mut [T], adds: false, borrow: PhantomData }
    }

    /// The result replaces the values.
    pub(crate) fn over(values: &'a mut [T]) -> Target<'a, T> {
        Target { values, adds: false, borrow: PhantomData }
    }

    /// The values are terms of the result's sums.
    pub(crate) fn onto(values: &'a mut [T]) -> Target<'a, T> {
        Target { values, adds: true, borrow: PhantomData }
    }

    pub(crate) fn len(&self) -> usize {
        self.values.len()
    }

    /// The values to which terms can be added: zeros, unless the target has terms already.
    pub(crate) fn into_totals(self) -> &'a mut [T] {
        // SAFETY: the target is borrowed, zero is a valid element, and a target that adds holds values.
        unsafe {
            if !self.adds {
                self.values.cast::<T>().write_bytes(0, self.len());
            }
            self.into_values()
        }
    }

    /// # Safety
    /// Every element has been written.
    pub(crate) unsafe fn into_values(self) -> &'a mut [T] {
        // SAFETY: the target is borrowed for `'a`, and the caller vouches for the values.
        unsafe { &mut *self.values }
    }

    /// A store for complete sums that starts at an element, in a result whose rows have `row_len` elements.
    pub(crate) fn store(&self, start: usize, row_len: usize, finish: &Finish<T>) -> Store<T> {
        let bias = finish.bias.map_or(ptr::null(), |bias| bias[..row_len][start % row_len..].as_ptr());
        let to = self.values.cast::<T>().wrapping_add(start);
        Store { to, row_stride: row_len, adds: self.adds, bias, bounds: finish.bounds }
    }
}

impl<T: Number> Finish<'_, T> {
    /// Finishes whole rows, or any elements if there is no bias.
    pub(crate) fn apply(&self, sums: &mut [T]) {
        if let Some(bias) = self.bias {
            sums.iter_mut().zip(bias.iter().cycle()).for_each(|(sum, bias)| *sum = sum.add(*bias));
        }
        if let Some([low, high]) = self.bounds {
            sums.iter_mut().for_each(|sum| *sum = sum.maximum(low).minimum(high));
        }
        if let Some(function) = self.function {
            function(sums);
        }
    }
}

/// Fills a target, and returns it.
pub(crate) type Compute<'a, T> = &'a dyn Fn(Target<T>) -> Result<&mut [T]>;

/// Has `compute` make sums, and gives them as the output, rounded once.
pub(crate) fn produce<T: Number>(
    context: Context,
    output: Output<T>,
    dims: &[usize],
    compute: Compute<T::Sum>,
) -> Result<()> {
    if T::DTYPE == T::Sum::DTYPE {
        // SAFETY: two elements of one dtype are the same type.
        let written = output.write_uninit(dims, |slots| unsafe {
            let sums = compute(Target::fresh(slots.align_to_mut().1))?;
            Ok(sums.align_to_mut().1)
        });
        return written.map(drop);
    }
    narrowed(compute(Target::over(context.scratch(element_count(dims)?)?))?, dims, output)
}

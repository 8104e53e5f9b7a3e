//! Writing to fresh memory from safe code.

#![allow(unsafe_code)]

use std::mem::MaybeUninit;

use crate::{Element, Error, Result};

/// A part of an output, filled from front to back. Writing too little or too much fails the call.
pub struct Sink<'s, T> {
    slots: &'s mut [MaybeUninit<T>],
    /// The slots before this are initialised.
    filled: usize,
    overflowed: bool,
}

impl<T: Element> Sink<'_, T> {
    /// Lets `fill` write to `slots`. If this succeeds, all of them are initialised.
    #[inline(always)]
    pub(crate) fn run(slots: &mut [MaybeUninit<T>], fill: impl FnOnce(&mut Sink<T>) -> Result<()>) -> Result<()> {
        #[cold]
        fn misfit(overflowed: bool, filled: usize, len: usize) -> Error {
            let written = if overflowed { "more than all".into() } else { filled.to_string() };
            Error::internal(format!("the kernel wrote {written} of the {len} elements that it had to write"))
        }
        let mut sink = Sink { slots, filled: 0, overflowed: false };
        fill(&mut sink)?;
        if sink.remaining() == 0 && !sink.overflowed {
            Ok(())
        } else {
            Err(misfit(sink.overflowed, sink.filled, sink.slots.len()))
        }
    }

    /// A sink that overwrites `values`.
    pub(crate) fn over(values: &mut [T]) -> Sink<'_, T> {
        // SAFETY: a sink writes only initialised values, so the slots stay valid.
        let slots = unsafe { &mut *(std::ptr::from_mut(values) as *mut [MaybeUninit<T>]) };
        Sink { slots, filled: 0, overflowed: false }
    }

    /// How many elements are still to be written.
    #[inline(always)]
    pub fn remaining(&self) -> usize {
        self.slots.len() - self.filled
    }

    /// Writes one element.
    #[inline(always)]
    pub fn push(&mut self, value: T) {
        self.extend([value]);
    }

    /// Writes the values, and returns them for further changes. A loop over slices compiles to vector instructions.
    #[inline(always)]
    pub fn extend<I: IntoIterator<Item = T, IntoIter: ExactSizeIterator>>(&mut self, values: I) -> &mut [T] {
        let values = values.into_iter();
        self.overflowed |= values.len() > self.remaining();
        let slots = &mut self.slots[self.filled..];
        let mut count = 0;
        for (slot, value) in slots.iter_mut().zip(values) {
            slot.write(value);
            count += 1;
        }
        self.filled += count;
        // SAFETY: the loop initialised these.
        unsafe { slots[..count].assume_init_mut() }
    }

    /// Writes `function` of each index below `count`, and returns the results for further changes. Unlike the function of
    /// an iterator, one that is marked `#[inline(always)]` is sure to be inlined here, however long it is.
    #[inline(always)]
    pub fn extend_with(&mut self, count: usize, mut function: impl FnMut(usize) -> T) -> &mut [T] {
        let Some(slots) = self.slots[self.filled..].get_mut(..count) else {
            self.overflowed = true;
            return &mut [];
        };
        #[expect(clippy::needless_range_loop, reason = "a plain count lets the function's own bounds checks go")]
        for index in 0..count {
            slots[index].write(function(index));
        }
        self.filled += count;
        // SAFETY: the loop initialised these.
        unsafe { slots.assume_init_mut() }
    }

    /// Copies the values, and returns them for further changes.
    #[inline(always)]
    pub fn extend_from_slice(&mut self, values: &[T]) -> &mut [T] {
        // SAFETY: all of the slots are initialised.
        let slots = unsafe { self.claim(values.len()) };
        slots.write_copy_of_slice(&values[..slots.len()])
    }

    /// Writes `value` `count` times, and returns those elements for further changes.
    #[inline(always)]
    pub fn repeat(&mut self, value: T, count: usize) -> &mut [T] {
        // SAFETY: all of the slots are initialised.
        unsafe {
            let slots = self.claim(count);
            slots.fill(MaybeUninit::new(value));
            slots.assume_init_mut()
        }
    }

    /// The next `count` slots, or none if there are not so many.
    ///
    /// # Safety
    /// The caller initialises them, and runs no code that could panic first.
    #[inline(always)]
    unsafe fn claim(&mut self, count: usize) -> &mut [MaybeUninit<T>] {
        self.overflowed |= count > self.remaining();
        let (start, count) = (self.filled, if count > self.remaining() { 0 } else { count });
        self.filled += count;
        &mut self.slots[start..][..count]
    }
}

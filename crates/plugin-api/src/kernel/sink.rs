//! Writing to fresh memory from safe code.

#![allow(unsafe_code)]

use std::array::from_fn;
use std::iter::zip;
use std::mem::MaybeUninit;

use crate::{DType, Element, Error, Float, Result, simd};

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

impl<T: Float> Sink<'_, T> {
    /// Writes `function` of the elements of some slices, computed in the wide type, and returns the results for further
    /// changes. For a narrow type that is faster than converting inside the function, most of all for `f16`.
    ///
    /// A long function is vectorised only if it is marked `#[inline(always)]`.
    ///
    /// ```
    /// # use opdock_plugin_api::prelude::*;
    /// fn write_gated<T: Float>(gates: &[T], values: &[T], y: &mut Sink<T>) {
    ///     y.extend_wide([gates, values], #[inline(always)] |[gate, value]| math::sigmoid(gate) * value);
    /// }
    /// ```
    ///
    /// # Panics
    /// If the slices differ in length.
    #[inline(always)]
    pub fn extend_wide<const N: usize>(
        &mut self,
        inputs: [&[T]; N],
        function: impl Fn([T::Wide; N]) -> T::Wide,
    ) -> &mut [T] {
        const BLOCK: usize = 256;
        let (first, len) = (self.filled, inputs.first().map_or(0, |input| input.len()));
        assert!(inputs.iter().all(|input| input.len() == len), "the slices differ in length");
        if T::DTYPE == T::Wide::DTYPE {
            let inputs: [&[T]; N] = from_fn(|input| &inputs[input][..len]);
            return self.extend_with(
                len,
                #[inline(always)]
                |index| T::narrow(function(from_fn(|input| inputs[input][index].widen()))),
            );
        }
        // Short loops over a block keep more of the processor busy than one long chain of steps does. Widening `bf16` is
        // a shift, which needs no loop of its own.
        let is_brain = T::DTYPE == DType::BF16;
        let (mut wide, mut results) = ([[T::Wide::default(); BLOCK]; N], [T::Wide::default(); BLOCK]);
        for start in (0..len).step_by(BLOCK) {
            let count = BLOCK.min(len - start);
            let parts: [&[T]; N] = from_fn(|input| &inputs[input][start..][..count]);
            if !is_brain {
                zip(parts, &mut wide).for_each(|(part, wide)| simd::widen(part, &mut wide[..count]));
            }
            for index in 0..count {
                results[index] =
                    function(from_fn(|input| if is_brain { parts[input][index].widen() } else { wide[input][index] }));
            }
            if T::DTYPE == DType::F16 {
                let halves = self.repeat(T::default(), count);
                simd::narrow(&results[..halves.len()], halves);
            } else {
                self.extend_with(
                    count,
                    #[inline(always)]
                    |index| T::narrow(results[index]),
                );
            }
        }
        // SAFETY: the slots before `filled` are initialised.
        unsafe { self.slots[first..self.filled].assume_init_mut() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Real, bf16, f8e4m3fn, f16, for_types};

    #[test]
    fn computing_in_the_wide_type_rounds_once_and_cannot_overrun() {
        for_types!(T in [f8e4m3fn, f16, bf16, f32, f64] {
            let values: Vec<T> = (0..601).map(|index| T::narrow(Real::from_f64(f64::from(index) / 70.0))).collect();
            let (a, b) = (&values[1..], &values[..600]);
            let expected: Vec<T> = zip(a, b).map(|(a, b)| T::narrow(a.widen() * a.widen() - b.widen())).collect();
            let fill = |sink: &mut Sink<T>| {
                sink.push(T::default());
                let written = sink.extend_wide([a, b], |[a, b]| a * a - b);
                assert_eq!(written, &expected[..written.len()]);
                Ok(())
            };
            let fits = [600, 601, 602].map(|len| Sink::run(&mut Box::new_uninit_slice(len), fill).is_ok());
            assert_eq!(fits, [false, true, false]);
        });
    }
}

//! Working memory that each thread keeps, so that it is in the thread's cache already and costs no page faults.

#![allow(unsafe_code)]

use std::cell::RefCell;

use super::Accumulator;

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct CacheLine([u8; 64]);

thread_local!(static SPARE: RefCell<Vec<Vec<CacheLine>>> = const { RefCell::new(Vec::new()) });

/// Lends `len` elements with any values. The thread keeps them, so `len` has to have a small bound.
pub(crate) fn with_room<T: Accumulator, R>(len: usize, work: impl FnOnce(&mut [T]) -> R) -> R {
    if len == 0 {
        return work(&mut []);
    }
    // A kernel may run while its thread ends, and then has memory of its own.
    let mut room = SPARE.try_with(|spare| spare.borrow_mut().pop()).ok().flatten().unwrap_or_default();
    let lines = (len * size_of::<T>()).div_ceil(size_of::<CacheLine>());
    if room.len() < lines {
        room = vec![CacheLine([0; 64]); lines];
    }
    // SAFETY: any bits are a valid float or integer.
    let result = work(&mut unsafe { room.align_to_mut().1 }[..len]);
    let _ = SPARE.try_with(|spare| spare.borrow_mut().push(room));
    result
}

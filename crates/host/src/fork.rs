//! State that does not survive a `fork`. The child has none of the parent's threads, and may inherit locks that are held
//! for good, so it builds such state anew and never touches, or drops, the old.

#![allow(unsafe_code)]

use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicPtr, AtomicU32, Ordering};

/// How many forks lie between the first process and this one.
fn generation() -> u32 {
    watch();
    GENERATION.load(Ordering::Relaxed)
}

/// Changes with each fork, in both processes.
#[cfg(target_os = "linux")]
pub(crate) fn count() -> u32 {
    watch();
    FORKS.load(Ordering::SeqCst)
}

static GENERATION: AtomicU32 = AtomicU32::new(0);
#[cfg(unix)]
static FORKS: AtomicU32 = AtomicU32::new(0);

fn watch() {
    #[cfg(unix)]
    {
        static WATCH: std::sync::Once = std::sync::Once::new();
        extern "C" fn before() {
            FORKS.fetch_add(1, Ordering::SeqCst);
        }
        extern "C" fn in_child() {
            GENERATION.fetch_add(1, Ordering::Relaxed);
        }
        // SAFETY: the handlers only change atomics, which is allowed between `fork` and `exec`.
        WATCH.call_once(|| _ = unsafe { libc::pthread_atfork(Some(before), None, Some(in_child)) });
    }
}

/// A value that only the process that made it can use or drop.
pub struct ThisProcess<T> {
    generation: u32,
    value: ManuallyDrop<T>,
}

impl<T> ThisProcess<T> {
    /// Ties `value` to this process.
    pub fn new(value: T) -> ThisProcess<T> {
        ThisProcess { generation: generation(), value: ManuallyDrop::new(value) }
    }

    /// The value, unless this is a forked child.
    pub fn get(&self) -> Option<&T> {
        (self.generation == generation()).then_some(&self.value)
    }

    pub(crate) fn get_mut(&mut self) -> Option<&mut T> {
        (self.generation == generation()).then_some(&mut self.value)
    }
}

impl<T> Drop for ThisProcess<T> {
    fn drop(&mut self) {
        if self.generation == generation() {
            // SAFETY: this is the only place that drops the value.
            unsafe { ManuallyDrop::drop(&mut self.value) };
        }
    }
}

/// A value that starts again from its default in each forked child.
pub struct PerProcess<T: Send + Sync>(AtomicPtr<ThisProcess<T>>);

impl<T: Send + Sync> Default for PerProcess<T> {
    fn default() -> PerProcess<T> {
        PerProcess(AtomicPtr::default())
    }
}

impl<T: Default + Send + Sync> PerProcess<T> {
    /// The value of this process.
    pub fn get(&self) -> &T {
        loop {
            let current = self.0.load(Ordering::Acquire);
            // SAFETY: a box that has been published is freed only by `drop`, and one that was replaced never.
            if let Some(value) = unsafe { current.as_ref() }.and_then(ThisProcess::get) {
                return value;
            }
            let fresh = Box::into_raw(Box::new(ThisProcess::new(T::default())));
            if self.0.compare_exchange(current, fresh, Ordering::AcqRel, Ordering::Acquire).is_err() {
                // SAFETY: nobody else has seen this box.
                drop(unsafe { Box::from_raw(fresh) });
            }
        }
    }
}

impl<T: Send + Sync> Drop for PerProcess<T> {
    fn drop(&mut self) {
        if !self.0.get_mut().is_null() {
            // SAFETY: the pointer is a box of ours, and nothing borrows it any more.
            drop(unsafe { Box::from_raw(*self.0.get_mut()) });
        }
    }
}

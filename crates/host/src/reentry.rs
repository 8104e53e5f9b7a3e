//! A lock that is held while a plugin's code runs, and so may be asked for again by the thread that holds it.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};

#[derive(Default)]
pub(crate) struct Gate {
    lock: Mutex<()>,
    holder: Mutex<Option<ThreadId>>,
}

pub(crate) struct Passage<'a> {
    gate: &'a Gate,
    _lock: MutexGuard<'a, ()>,
}

impl Gate {
    /// Waits for the lock. `None` if this thread holds it, and so would wait for ever.
    pub(crate) fn enter(&self) -> Option<Passage<'_>> {
        let this_thread = Some(thread::current().id());
        if *self.holder() == this_thread {
            return None;
        }
        let lock = self.lock.lock().unwrap_or_else(PoisonError::into_inner);
        *self.holder() = this_thread;
        Some(Passage { gate: self, _lock: lock })
    }

    fn holder(&self) -> MutexGuard<'_, Option<ThreadId>> {
        self.holder.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Passage<'_> {
    fn drop(&mut self) {
        *self.gate.holder() = None;
    }
}

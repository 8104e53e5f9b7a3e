//! Work on the host's threads.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ops::Range;
use std::sync::OnceLock;
use std::{ptr, slice};

use crate::boundary::catch;
use crate::{Code, Error, Result, abi, ensure, simd};

/// The host's threads for one call. It can be shared with the tasks that it runs.
#[derive(Clone, Copy)]
pub struct Workers<'a> {
    call: *mut abi::Call,
    host: &'a abi::Host,
}

// SAFETY: `parallel_for` and `is_cancelled` may be called from any thread during the call.
unsafe impl Send for Workers<'_> {}
// SAFETY: a shared reference gives no more than a copy does, and a copy may be sent.
unsafe impl Sync for Workers<'_> {}

type Task<'t> = &'t (dyn Fn(Range<usize>) -> Result<()> + Sync);

impl<'a> Workers<'a> {
    /// About how many elements of simple arithmetic it takes to repay the waking of a thread.
    pub const GRAIN: usize = 1 << 16;
    /// How many elements are computed at a time when an operand has to be gathered first. They stay in the nearest cache.
    pub const BLOCK: usize = 1024;

    /// # Safety
    /// `call` is a call of this host that runs for all of `'a`.
    #[inline]
    pub(super) unsafe fn new(call: *mut abi::Call, host: &'a abi::Host) -> Workers<'a> {
        Workers { call, host }
    }

    /// The most threads that work at once.
    #[inline]
    pub fn threads(self) -> usize {
        // SAFETY: the call is running.
        unsafe { (*self.call).threads }
    }

    /// Fails with `CANCELLED` if the caller has asked for that. A long kernel checks now and then.
    pub fn check_cancelled(self) -> Result<()> {
        // SAFETY: the call is running.
        match self.host.is_cancelled.map(|is_cancelled| unsafe { is_cancelled(self.call) }) {
            None | Some(0) => Ok(()),
            Some(_) => Err(Error::new(Code::CANCELLED, "the call was cancelled")),
        }
    }

    /// Runs `task` on disjoint ranges that cover `0..count`, and returns when all are done or one has failed.
    ///
    /// Each range but the last has at least `grain` items, so less work than that stays on this thread.
    #[inline]
    pub fn parallel_for(
        self,
        count: usize,
        grain: usize,
        task: impl Fn(Range<usize>) -> Result<()> + Sync,
    ) -> Result<()> {
        match count {
            0 => Ok(()),
            _ if count <= grain || self.threads() <= 1 => task(0..count),
            _ => self.spread(count, grain, &task),
        }
    }

    /// Runs `task` on disjoint parts of `items`, each with the index of its first row.
    ///
    /// A part is a whole number of rows of `row_len` items, and at least `grain` rows. The last row may be short.
    #[inline]
    pub fn parallel_rows<T: Send>(
        self,
        items: &mut [T],
        row_len: usize,
        grain: usize,
        task: impl Fn(usize, &mut [T]) -> Result<()> + Sync,
    ) -> Result<()> {
        let (len, row_len) = (items.len(), row_len.max(1));
        let items = Shared(items.as_mut_ptr());
        self.parallel_for(len.div_ceil(row_len), grain, |rows| {
            let (start, end) = (rows.start * row_len, rows.end.saturating_mul(row_len).min(len));
            // SAFETY: the ranges are disjoint and within the slice, which is borrowed until all tasks have ended.
            task(rows.start, unsafe { slice::from_raw_parts_mut(items.get().add(start), end - start) })
        })
    }

    /// Lets `update` change each row of some slices of one length, given its number: with vector instructions, and on the
    /// host's threads if the slices are large. The last row may be short.
    ///
    /// A long function is vectorised only if it is marked `#[inline(always)]`.
    ///
    /// ```
    /// # use opdock_plugin_api::prelude::*;
    /// fn swap_rows(context: Context, mut a: InputMut<f32>, mut b: InputMut<f32>) -> Result<()> {
    ///     let row_len = a.row_len();
    ///     context.workers().update_rows([&mut a, &mut b], row_len, |_, [a, b]| a.swap_with_slice(b))
    /// }
    /// ```
    #[inline(always)]
    pub fn update_rows<T: Send, const N: usize>(
        self,
        slices: [&mut [T]; N],
        row_len: usize,
        update: impl Fn(usize, [&mut [T]; N]) + Sync,
    ) -> Result<()> {
        let (len, row_len) = (slices.first().map_or(0, |first| first.len()), row_len.max(1));
        ensure!(slices.iter().all(|slice| slice.len() == len), "the tensors whose rows are changed differ in size");
        let slices = slices.map(|slice| Shared(slice.as_mut_ptr()));
        self.parallel_for(len.div_ceil(row_len), Workers::GRAIN.div_ceil(row_len.saturating_mul(N.max(1))), |part| {
            simd::dispatch(
                #[inline(always)]
                || {
                    for row in part {
                        let (start, own_len) = (row * row_len, row_len.min(len - row * row_len));
                        // SAFETY: the row is within each slice, which is borrowed until all tasks have ended, and it is
                        // in one task's range.
                        let of = |index: usize| unsafe {
                            slice::from_raw_parts_mut(slices[index].get().add(start), own_len)
                        };
                        update(row, std::array::from_fn(of));
                    }
                },
            );
            Ok(())
        })
    }

    fn spread(self, count: usize, grain: usize, task: Task) -> Result<()> {
        struct Job<'t> {
            task: Task<'t>,
            failure: OnceLock<Error>,
        }

        unsafe extern "C" fn run(data: *mut c_void, begin: usize, end: usize) {
            // SAFETY: `data` is the job below, which outlives `parallel_for`.
            let job = unsafe { &*data.cast::<Job>() };
            if job.failure.get().is_none()
                && let Err(error) = catch(|| (job.task)(begin..end))
            {
                let _ = job.failure.set(error);
            }
        }

        let Some(parallel_for) = self.host.parallel_for else { return task(0..count) };
        let job = Job { task, failure: OnceLock::new() };
        // SAFETY: the call is running, and the job may be shared between threads.
        unsafe { parallel_for(self.call, count, grain, abi::TaskFn(Some(run)), ptr::from_ref(&job).cast_mut().cast()) };
        job.failure.into_inner().map_or(Ok(()), Err)
    }
}

/// A pointer to memory of which each task uses a part of its own.
pub(super) struct Shared<T>(pub(super) *mut T);

// SAFETY: tasks reach disjoint elements, which amounts to sending those elements to their threads.
unsafe impl<T: Send> Sync for Shared<T> {}

impl<T> Shared<T> {
    #[inline]
    pub(super) fn get(&self) -> *mut T {
        self.0
    }
}

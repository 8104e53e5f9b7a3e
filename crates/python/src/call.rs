//! Runs a prepared op, with the GIL released unless the call is tiny.

#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use opdock_host::overlap::extent;
use opdock_host::{Caller, DType, Error, Result, Tensor, TensorView};
use opdock_plugin_api::ensure;
use pyo3::prelude::*;
use smallvec::SmallVec;

use crate::errors::OrRaise;
use crate::inputs::Inputs;
use crate::numpy::Dims;
use crate::prepared::Prepared;

/// A call is tiny if its op is simple, its tensors have at most this many elements, and the last such call was quick.
/// Giving up the GIL would cost it up to 5 ms, the time that a busy thread keeps the lock.
const TINY: usize = 4096;
const QUICK: Duration = Duration::from_micros(50);

/// An array that the program has given for an output.
pub(crate) struct Target {
    pub(crate) dims: Dims,
    /// Its memory, if a kernel can write to that. It overlaps that of no other target.
    pub(crate) memory: Option<Range<*mut u8>>,
}

// SAFETY: the memory is not tied to a thread.
unsafe impl Sync for Target {}

/// For each output, a tensor that nobody else holds, or `None` if the kernel has written to its target.
pub(crate) type Results = SmallVec<[Option<Tensor>; 2]>;

struct Call<'a> {
    prepared: &'a Prepared,
    inputs: &'a [&'a TensorView],
    targets: &'a [Target],
    results: RefCell<Results>,
    holds_gil: bool,
    is_tiny: Cell<bool>,
}

/// Runs the op, which changes its `mut` inputs in place. There are no `targets`, or one for each output tensor.
///
/// # Safety
/// The memory of each target holds its dims of the output's type, and is valid until this returns.
#[inline]
pub(crate) unsafe fn run(py: Python, prepared: &Prepared, inputs: &Inputs, targets: &[Target]) -> PyResult<Results> {
    let mut views = SmallVec::<[_; 3]>::new();
    for input in &inputs.tensors {
        views.push(input.view().or_raise()?);
    }
    // Loops, because collecting into a `SmallVec` costs as much as a small kernel.
    let mut inputs = SmallVec::<[&TensorView; 3]>::new();
    let mut size = targets.iter().fold(0, |size, target| len(&target.dims).saturating_add(size));
    for view in &views {
        size = size.saturating_add(view.len());
        inputs.push(view);
    }
    let is_tiny = prepared.is_simple && size <= TINY;

    let attempt = |holds_gil| {
        let mut results = RefCell::new(Results::new());
        (prepared.changed..prepared.op.outputs().len()).for_each(|_| results.get_mut().push(None));
        let call = Call { prepared, inputs: &inputs, targets, results, holds_gil, is_tiny: Cell::new(is_tiny) };
        let start = is_tiny.then(Instant::now);
        // SAFETY: `Inputs` takes only writable arrays for `mut` inputs. Like NumPy, we leave it to the program that no
        // other thread uses them meanwhile.
        let outcome = unsafe { prepared.op.call_in_place(call.inputs, &call) };
        if let Some(start) = start.filter(|_| call.is_tiny.get()) {
            prepared.was_quick.store(start.elapsed() < QUICK, Ordering::Relaxed);
        }
        (outcome.map(|()| call.results.into_inner()), call.is_tiny.get())
    };
    if is_tiny && prepared.was_quick.load(Ordering::Relaxed) {
        // A call that turns out to have a large output is stopped there. It has no effects, so it can start again.
        if let (outcome, true) = attempt(true) {
            return outcome.or_raise();
        }
    }
    py.detach(|| attempt(false).0).or_raise()
}

#[inline]
fn len(dims: &[usize]) -> usize {
    dims.iter().fold(1, |len, dim| dim.saturating_mul(len))
}

impl Call<'_> {
    /// The memory of an output's target, unless the kernel still needs to read an input from it.
    fn target(&self, index: usize, target: &Target, dims: &[usize], reuse: u64) -> Result<Option<*mut u8>> {
        let name = || self.prepared.op.outputs().nth(index).map_or("", |output| output.0);
        let given = &target.dims[..];
        ensure!(given == dims, "output '{}' has the shape {dims:?}, but the array given for it has {given:?}", name());
        let Some(Range { start, end }) = target.memory else { return Ok(None) };
        let is_free = |(position, input): (usize, &&TensorView)| {
            let own = extent(input);
            let is_offered = position < u64::BITS as usize && reuse >> position & 1 == 1;
            end.addr() <= own.start || own.end <= start.addr() || (is_offered && own.start == start.addr())
        };
        Ok(self.inputs.iter().enumerate().all(is_free).then_some(start))
    }
}

// SAFETY: an output is a new tensor, or a target of the right size that overlaps only an input that was offered.
unsafe impl Caller for Call<'_> {
    fn output(&self, index: usize, dtype: DType, dims: &[usize], reuse: u64) -> Result<*mut u8> {
        let output = index - self.prepared.changed;
        if let Some(target) = self.targets.get(output) {
            if let Some(memory) = self.target(index, target, dims, reuse)? {
                return Ok(memory);
            }
        } else if len(dims) > TINY {
            self.is_tiny.set(false);
            if self.holds_gil {
                return Err(Error::resource_exhausted("the output is too large for a call that holds the GIL"));
            }
        }
        // SAFETY: the kernel writes the output, or else fails and the output is dropped unread.
        let tensor = unsafe { Tensor::uninit(dtype, dims) }?;
        Ok(self.results.borrow_mut()[output].insert(tensor).as_ptr().cast_mut().cast())
    }

    fn receive(&self, index: usize, tensor: Tensor) -> Result<()> {
        self.results.borrow_mut()[index - self.prepared.changed] = Some(tensor);
        Ok(())
    }
}

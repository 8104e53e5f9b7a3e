//! One call: on the device of its tensors, on PyTorch's current stream, with PyTorch's memory and threads.

#![allow(unsafe_code)]

use std::cell::RefCell;
use std::ffi::c_void;
use std::sync::Arc;
use std::{ptr, slice};

use opdock_host::overlap::{repeats_elements, shares_elements};
use opdock_host::schema::ArgSchema;
use opdock_host::{AttrValue, Caller, DType, Error, Lent, PreparedOp, Result, TensorView, ThreadPool};
use smallvec::SmallVec;

use super::api::{Api, Word, fetch, torch};
use super::device::{Guard, Place};
use super::stack::{self, Arguments, Value};
use super::tensor::{Description, Tensor};
use super::{Operator, sizes};

/// Lists of inputs are filled by loops, because collecting into a `SmallVec` costs as much as a small kernel.
type PerInput<T> = SmallVec<[T; 6]>;

/// # Safety
/// The stack is that of a call of this operator.
pub(super) unsafe fn run(operator: &Operator, stack: *mut Word) -> Result<()> {
    let (op, api) = (&*operator.op, operator.api);
    let mut arguments = Arguments::default();
    // SAFETY: the stack has a word for each parameter, which is ours.
    unsafe { arguments.take(operator, slice::from_raw_parts(stack, op.inputs.len() + operator.attrs.len() + 1)) }?;
    let mut inputs = Inputs { operator, values: &mut arguments.values, descriptions: PerInput::new() };
    inputs.describe()?;
    let place = inputs.place();
    let prepared = inputs.prepare(place, &arguments.attrs)?;
    inputs.check_places(&prepared, place)?;

    let in_op = |error: Error| error.context(format_args!("op {}", op.name));
    let _guard = Guard::new(api, place).map_err(in_op)?;
    let stream = place.current_stream(api).map_err(in_op)?;
    let originals = inputs.make_dense(place)?;
    let mut call = Call { pool: Pool(api), prepared: &prepared, place, stream, memory: RefCell::default() };
    prepared.outputs().for_each(|_| call.memory.get_mut().push(None));

    let mut lent = PerInput::new();
    for index in 0..inputs.values.len() {
        lent.push(inputs.lend(index)?);
    }
    let mut views = PerInput::<&TensorView>::new();
    lent.iter().for_each(|lent| views.push(lent));
    // SAFETY: the schema tells PyTorch which inputs are changed, and their memory was asked for as writable.
    unsafe { prepared.call_in_place(&views, &call) }?;
    for (index, original) in &originals {
        inputs.tensor(*index).map_or(Ok(()), |copy| original.copy_from(copy)).map_err(in_op)?;
    }

    let results = &mut call.memory.get_mut()[..prepared.outputs().len()];
    if let Some(assumed) = &arguments.assumed_sizes {
        let given: Vec<_> = views.iter().flat_map(|view| view.dims()).copied().collect();
        let made = results.iter().flatten().map(Tensor::dims).collect::<Result<Vec<_>>>()?;
        sizes::check(&op.name, &String::from_utf8_lossy(assumed), &given, &made.concat())?;
    }
    let changed = op.results.len() - op.outputs.len();
    for (index, arg) in op.outputs.iter().enumerate() {
        let mut tensors =
            results[prepared.signature().result_span(changed + index)].iter_mut().filter_map(Option::take);
        let word = if arg.is_list() {
            stack::list_word(api, tensors)?
        } else {
            tensors.next().ok_or_else(|| in_op(Error::internal("an output was not made")))?.into_word()
        };
        // SAFETY: the stack has room for each output.
        unsafe { stack.add(index).write(word) };
    }
    Ok(())
}

struct Inputs<'a> {
    operator: &'a Operator,
    values: &'a mut [(usize, Value)],
    descriptions: PerInput<Description>,
}

impl Inputs<'_> {
    #[inline]
    fn describe(&mut self) -> Result<()> {
        for (index, (_, value)) in self.values.iter().enumerate() {
            self.descriptions.push(match value {
                Value::Tensor(tensor) => tensor.describe().map_err(|error| self.blame(index, error))?,
                Value::Number(dtype, _) => Description { dtype: *dtype, place: Place::CPU, is_dense: true },
            });
        }
        Ok(())
    }

    /// The device of the call. Some inputs may be in host memory for a kernel on another.
    #[inline]
    fn place(&self) -> Place {
        let is_elsewhere = |&index: &usize| self.descriptions[index].place != Place::CPU && !self.arg(index).is_scalar;
        (0..self.values.len()).find(is_elsewhere).map_or(Place::CPU, |index| self.descriptions[index].place)
    }

    #[inline]
    fn prepare(&self, place: Place, attrs: &[(&str, AttrValue)]) -> Result<PreparedOp> {
        let Operator { host, op, .. } = self.operator;
        let mut types = PerInput::new();
        self.descriptions.iter().for_each(|description| types.push(description.dtype));
        let prepared = if self.operator.has_lengths {
            let mut lengths = PerInput::from_elem(0, op.inputs.len());
            self.values.iter().for_each(|(arg, _)| lengths[*arg] += 1);
            host.prepare_cached_on(place.device, &op.name, &types, &op.with_lengths(&types, &lengths, attrs.to_vec())?)
        } else {
            host.prepare_cached_on(place.device, &op.name, &types, attrs)
        }?;
        if !Arc::ptr_eq(op, prepared.schema()) {
            let (name, plugin) = (&op.name, &prepared.schema().plugin);
            return Err(Error::failed_precondition(format!("plugin '{plugin}' has taken the place of the op {name}")));
        }
        Ok(prepared)
    }

    #[inline]
    fn check_places(&self, prepared: &PreparedOp, place: Place) -> Result<()> {
        for (index, &Description { place: found, .. }) in self.descriptions.iter().enumerate() {
            let wanted = if prepared.input_device(index) == place.device { place } else { Place::CPU };
            let is_allowed = || found == place && self.arg(index).is_scalar && prepared.kernel().takes_device_scalars;
            if found != wanted && !is_allowed() {
                let cause = format!("it is on {found}, but the kernel for {place} takes it on {wanted}");
                return Err(self.blame(index, Error::invalid_argument(cause)));
            }
        }
        Ok(())
    }

    /// Has PyTorch copy the tensors that the kernel cannot take where they lie. Gives the `mut` ones among them, which
    /// have to be written back.
    ///
    /// On the CPU, the host deals with `mut` inputs and with what overlaps them.
    #[inline]
    fn make_dense(&mut self, place: Place) -> Result<Vec<(usize, Tensor)>> {
        let is_copied = |index: usize| !self.descriptions[index].is_dense && !self.arg(index).is_strided;
        let mut copied = PerInput::new();
        for index in 0..self.values.len() {
            if is_copied(index) && !(self.arg(index).is_mut && place == Place::CPU) {
                copied.push(index);
            }
        }
        if place != Place::CPU && self.operator.op.has_mut_inputs() {
            copied.extend(self.overlapping()?.into_iter().filter(|&index| !is_copied(index)));
        }
        let mut originals = Vec::new();
        for index in copied {
            let (Some(original), Description { dtype, place, .. }) = (self.tensor(index), self.descriptions[index])
            else {
                continue;
            };
            let copy = original.dims().and_then(|dims| Tensor::empty(self.operator.api, dtype, dims, place));
            let copy = copy.and_then(|copy| copy.copy_from(original).map(|()| copy));
            let copy = Value::Tensor(copy.map_err(|error| self.blame(index, error))?);
            self.descriptions[index].is_dense = true;
            if let Value::Tensor(original) = std::mem::replace(&mut self.values[index].1, copy)
                && self.arg(index).is_mut
            {
                originals.push((index, original));
            }
        }
        Ok(originals)
    }

    /// The inputs that are only read and share an element with a `mut` one. Fails if `mut` inputs share any.
    fn overlapping(&self) -> Result<Vec<usize>> {
        let lent = (0..self.values.len()).map(|index| self.lend(index)).collect::<Result<Vec<_>>>()?;
        let mut overlapping = Vec::new();
        for (index, own) in lent.iter().enumerate() {
            let is_changed =
                |other: usize| other != index && self.arg(other).is_mut && shares_elements(&lent[other], own);
            let is_shared = (0..lent.len()).any(is_changed);
            if self.arg(index).is_mut && (is_shared || repeats_elements(own)) {
                let cause = "it is changed in place, but overlaps itself or another input that is";
                return Err(self.blame(index, Error::invalid_argument(cause)));
            }
            overlapping.extend(is_shared.then_some(index));
        }
        Ok(overlapping)
    }

    #[inline]
    fn lend(&self, index: usize) -> Result<Lent<'_>> {
        // SAFETY: the values outlive the view, and the description is that of this one. A program that changes a tensor
        // on another thread during a call has a race with any of PyTorch's own ops too.
        let lent = unsafe {
            match &self.values[index].1 {
                Value::Tensor(tensor) => tensor.lend(self.descriptions[index], self.arg(index).is_mut),
                Value::Number(dtype, word) => Lent::new(*dtype, &[], ptr::from_ref(word).cast()),
            }
        };
        lent.map_err(|error| self.blame(index, error))
    }

    #[inline]
    fn arg(&self, index: usize) -> &ArgSchema {
        &self.operator.op.inputs[self.values[index].0]
    }

    fn tensor(&self, index: usize) -> Option<&Tensor> {
        if let Value::Tensor(tensor) = &self.values[index].1 { Some(tensor) } else { None }
    }

    #[cold]
    fn blame(&self, index: usize, error: Error) -> Error {
        error.context(format_args!("input '{}' of op {}", self.arg(index).name, self.operator.op.name))
    }
}

struct Call<'a> {
    pool: Pool,
    prepared: &'a PreparedOp,
    place: Place,
    stream: *mut c_void,
    /// A slot for each result, and then the scratch memory, which PyTorch's allocator takes back in the stream's order.
    memory: RefCell<SmallVec<[Option<Tensor>; 3]>>,
}

// SAFETY: each output and each piece of scratch memory is a new tensor, which lives until the call ends.
unsafe impl Caller for Call<'_> {
    #[inline]
    fn output(&self, index: usize, dtype: DType, dims: &[usize], _: u64) -> Result<*mut u8> {
        let place = if self.prepared.result_device(index) == self.place.device { self.place } else { Place::CPU };
        let tensor = Tensor::empty(self.pool.0, dtype, dims, place)?;
        self.memory.borrow_mut()[index].insert(tensor).data(true)
    }

    fn scratch(&self, size: usize) -> Result<*mut u8> {
        let tensor = Tensor::empty(self.pool.0, DType::U8, &[size], self.place)?;
        let data = tensor.data(true);
        self.memory.borrow_mut().push(Some(tensor));
        data
    }

    fn device_index(&self) -> usize {
        self.place.index.max(0) as usize
    }

    fn stream(&self) -> *mut c_void {
        self.stream
    }

    fn threads(&self) -> usize {
        // SAFETY: it has no arguments.
        unsafe { fetch!(self.pool.0, torch_get_num_threads()) }.map_or(1, |threads| threads as usize)
    }

    fn pool(&self) -> Option<&dyn ThreadPool> {
        Some(&self.pool)
    }
}

struct Pool(&'static Api);

impl ThreadPool for Pool {
    fn spread(&self, helpers: usize, mut work: Arc<dyn Fn() + Send + Sync>) {
        unsafe extern "C" fn task(_: i64, _: i64, work: *mut c_void) {
            // SAFETY: `spread` waits for its tasks, so the work is live.
            unsafe { (*work.cast::<Arc<dyn Fn() + Send + Sync>>())() }
        }
        // SAFETY: the task takes this context on any thread. After a failure, the host does what is left.
        let _ = unsafe { torch!(self.0, torch_parallel_for(0, helpers as i64 + 1, 1, task, (&raw mut work).cast())) };
    }
}

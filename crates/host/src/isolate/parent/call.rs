//! One call of a kernel in the child, and the resources that it uses meanwhile. Those all live in the parent, but for
//! the plugin's own objects.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::c_void;

use opdock_plugin_api::abi::{self, ErrorSink};
use opdock_plugin_api::boundary::{array, c_string, destroy, fetch, guard, into_state, invoke};
use opdock_plugin_api::strides::{Direction, copy_view};

use crate::dispatch::{frame, resource_calls};
use crate::isolate::link::message::{CallRequest, Packed, PluginRequest, Reply, Request};
use crate::isolate::link::{Exchange, Remote, Scope};
use crate::{Code, DType, Result, Tensor, TensorView};

pub(super) struct Call<'a> {
    raw: *mut abi::Call,
    op: &'a Remote,
    id: u64,
    is_cancelled: Cell<bool>,
    /// The outputs that the child has given before its reply.
    given: Cell<Vec<usize>>,
}

impl<'a> Call<'a> {
    /// # Safety
    /// `raw` is a call of this host that runs on this thread for as long as the result is used.
    pub(super) unsafe fn new(raw: *mut abi::Call, op: &'a Remote) -> Call<'a> {
        Call { raw, op, id: op.peer.new_id(), is_cancelled: Cell::new(false), given: Cell::default() }
    }

    /// The child changes copies of the `changed` inputs, so after a failure or a crash they are as they were.
    pub(super) fn run(&self, changed: &[usize]) -> Result<()> {
        let mut exchange = Exchange::new(&self.op.peer);
        // SAFETY: the call is running, and its inputs are views.
        let (inputs, output_count) = unsafe {
            (array((*self.raw).inputs.cast::<&TensorView>(), (*self.raw).input_count), (*self.raw).output_count)
        };
        let pack = |input: &&TensorView| {
            let dense = (!input.is_contiguous()).then(|| Tensor::copy_of(input)).transpose()?;
            exchange.pack_with(dense.as_deref().unwrap_or(input), |target, source| self.copy(target, source))
        };
        let packed = inputs.iter().map(pack).collect::<Result<_>>()?;
        let request = PluginRequest::Compute { op: self.op.id, call: self.id, inputs: packed };
        let mut results: Vec<Packed> = exchange.call_in(Some(self), Request::Plugin(request))?;
        let given = self.given.take();
        if given.len() + results.len() != changed.len() + output_count || results.len() < changed.len() {
            return Err(self.op.peer.distrust("the wrong number of outputs"));
        }
        let values = exchange.unpack_all(results.drain(..changed.len()).collect())?;
        let mut outputs = (0..output_count).filter(|index| !given.contains(index)).zip(results);
        outputs.try_for_each(|(index, output)| self.give(index, &exchange.unpack(output)?))?;
        // SAFETY: the host lets a kernel change its `mut` inputs, which are numbers in host memory.
        unsafe { self.overwrite(&changed.iter().map(|index| inputs[*index]).collect::<Vec<_>>(), &values) }
    }

    /// Changes all of `old`, or none.
    ///
    /// # Safety
    /// They are numbers in host memory, and ours to write.
    unsafe fn overwrite(&self, old: &[&TensorView], new: &[Tensor]) -> Result<()> {
        let fits = |(old, new): (&&TensorView, &Tensor)| old.dtype() == new.dtype() && old.dims() == new.dims();
        if new.len() != old.len() || !old.iter().zip(new).all(fits) {
            return Err(self.op.peer.distrust("values that do not fit the tensors that they replace"));
        }
        // The tensors may be a Rust program's own `bool`s, which no other byte may get into.
        new.iter().filter(|new| new.dtype() == DType::BOOL).try_for_each(|new| new.as_slice::<bool>().map(drop))?;
        // SAFETY: each pair has the same type and dims, and the caller lets us write.
        old.iter().zip(new).for_each(|(old, new)| unsafe { copy_view(Direction::Scatter, old, new.data()) });
        Ok(())
    }

    /// The host checks the index and the type.
    fn give(&self, index: usize, output: &Tensor) -> Result<()> {
        let dims = output.dims();
        // SAFETY: the call is running, and the tensor is valid.
        invoke(|error| unsafe {
            frame::share_output(self.raw, index, output.as_raw(), dims.as_ptr(), dims.len(), error)
        })
    }

    /// Copies on as many threads as the kernel may use.
    fn copy(&self, target: &mut [u8], source: &[u8]) {
        const GRAIN: usize = 1 << 20;
        unsafe extern "C" fn copy_range(data: *mut c_void, begin: usize, end: usize) {
            // SAFETY: `data` is the pair below, and each task has a range of its own within both slices.
            unsafe {
                let (target, source) = *data.cast::<(*mut u8, *const u8)>();
                target.add(begin).copy_from_nonoverlapping(source.add(begin), end - begin);
            }
        }
        let mut pair = (target[..source.len()].as_mut_ptr(), source.as_ptr());
        // SAFETY: the call is running, and both slices are borrowed until all tasks have ended.
        unsafe {
            frame::parallel_for(self.raw, source.len(), GRAIN, abi::TaskFn(Some(copy_range)), (&raw mut pair).cast())
        };
    }

    /// Locks the variables while the child changes copies of them. If that fails, they stay as they were.
    fn update(&self, handles: &[Tensor]) -> Result<()> {
        unsafe extern "C" fn apply(
            data: *mut c_void,
            values: *const *const abi::Tensor,
            error: *mut ErrorSink,
        ) -> Code {
            // SAFETY: `data` is the pair below, and the host gives that many tensors, which are ours to write.
            unsafe {
                let (call, count) = *data.cast::<(&Call, usize)>();
                guard(error, || call.apply(array(values.cast(), count)))
            }
        }
        let (mut pair, update) = ((self, handles.len()), abi::UpdateFn(Some(apply)));
        // SAFETY: the call is running, a tensor is a pointer to its view, and the host checks the handles.
        invoke(|error| unsafe {
            resource_calls::update(
                self.raw,
                handles.as_ptr().cast(),
                handles.len(),
                update,
                (&raw mut pair).cast(),
                error,
            )
        })
    }

    /// # Safety
    /// The values are numbers in host memory, and ours to write.
    unsafe fn apply(&self, values: &[&TensorView]) -> Result<()> {
        let mut exchange = Exchange::new(&self.op.peer);
        let old = values.iter().map(|value| exchange.pack(value)).collect::<Result<_>>()?;
        let new = exchange.call_in(Some(self), Request::Call(CallRequest::Apply(old)))?;
        // SAFETY: the caller says that the values are ours to write.
        unsafe { self.overwrite(values, &exchange.unpack_all(new)?) }
    }
}

impl Scope for Call<'_> {
    fn answer(&self, exchange: &mut Exchange, request: CallRequest) -> Result<Reply> {
        let call = self.raw;
        // SAFETY: the call is running on this thread, the host checks each handle, and the tensors that it gives are its
        // own, with a count for us. Every object of this instance is a `Remote`, kept until the call ends.
        unsafe {
            match request {
                CallRequest::Open(name) => {
                    let name = c_string(name)?;
                    let handle = fetch(|out, error| resource_calls::open(call, name.as_ptr(), out, error))?;
                    exchange.pack(&Tensor::from_raw(handle)).map(Reply::from)
                }
                CallRequest::Clear(handle) => {
                    let handle = exchange.unpack(handle)?;
                    invoke(|error| resource_calls::clear(call, handle.as_raw(), error)).map(Reply::from)
                }
                CallRequest::Init(handle, type_name, id) => {
                    let object = Remote { peer: exchange.peer.clone(), id };
                    let (handle, name) = (exchange.unpack(handle)?, c_string(type_name)?);
                    let (object, destroy) = (into_state(object), abi::DestroyFn(Some(destroy::<Remote>)));
                    invoke(|error| resource_calls::init(call, handle.as_raw(), name.as_ptr(), object, destroy, error))
                        .map(Reply::from)
                }
                CallRequest::Get(handle, type_name) => {
                    let (handle, name) = (exchange.unpack(handle)?, c_string(type_name)?);
                    let object =
                        fetch(|out, error| resource_calls::get(call, handle.as_raw(), name.as_ptr(), out, error))?;
                    let object = &*object.cast::<Remote>();
                    object.check().map_err(|error| error.context("cannot use the object in the resource"))?;
                    Ok(object.id.into())
                }
                CallRequest::Read(handle) => {
                    let handle = exchange.unpack(handle)?;
                    let value = fetch(|out, error| resource_calls::read(call, handle.as_raw(), out, error))?;
                    exchange.pack(&Tensor::from_raw(value)).map(Reply::from)
                }
                CallRequest::Assign(handle, value) => {
                    let (handle, value) = (exchange.unpack(handle)?, exchange.unpack(value)?);
                    invoke(|error| resource_calls::assign(call, handle.as_raw(), value.as_raw(), error))
                        .map(Reply::from)
                }
                CallRequest::Output(handle, index) => {
                    self.give(index, &exchange.unpack(handle)?)?;
                    self.given.set([self.given.take(), vec![index]].concat());
                    Ok(().into())
                }
                CallRequest::Update(handles) => self.update(&exchange.unpack_all(handles)?).map(Reply::from),
                CallRequest::Apply(_) => Err(exchange.peer.distrust("a request that only a parent makes")),
            }
        }
    }

    /// Passes a cancellation on, and tries again if the call has not reached the kernel yet.
    fn while_waiting(&self) {
        // SAFETY: the call is running.
        if !self.is_cancelled.get() && unsafe { frame::is_cancelled(self.raw) } != 0 {
            let request = Request::Plugin(PluginRequest::Cancel { call: self.id });
            self.is_cancelled.set(Exchange::new(&self.op.peer).call(request).unwrap_or(false));
        }
    }
}

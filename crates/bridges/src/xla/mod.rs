//! Ops as custom calls in XLA, on the CPU. One handler serves them all, and the call's one attr says which is meant.

#![allow(unsafe_code)]

mod api;
mod description;

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ptr;
use std::sync::{Arc, OnceLock, PoisonError, RwLock};

use opdock_host::{AttrValue, Caller, DType, Error, Host, PreparedOp, Result, ThreadPool};
use opdock_plugin_api::boundary::{array, catch};
use opdock_plugin_api::ensure;

use self::api::{Buffer, Buffers, CallFrame, Struct};
use crate::Framework;
use crate::call::{self, Input, dtype_of, unsigned};

/// When this many ops are prepared, those without state are dropped.
const MAX_PREPARED: usize = 4096;

/// XLA gives a handler no data of its own.
static HOST: OnceLock<Host> = OnceLock::new();
static PREPARED: RwLock<BTreeMap<Box<[u8]>, PreparedOp>> = RwLock::new(BTreeMap::new());

/// The address of the `XLA_FFI_Handler` that runs the ops of `host`. A process has one, so the first host stays.
///
/// This is to be called again after each load, so that a new plugin's kernels are chosen.
pub fn handler(host: &Host) -> *const c_void {
    HOST.get_or_init(|| host.clone());
    forget_stateless();
    handle as *const c_void
}

/// The string attr for a custom call of this op. It fails if the op cannot run so.
pub fn describe(host: &Host, op: &str, input_types: &[DType], attrs: &[(&str, AttrValue)]) -> Result<String> {
    let schema = host.op(op)?;
    Framework::Jax.check(&schema)?;
    let text =
        description::write(op, input_types, attrs).map_err(|error| Framework::Jax.refuse(&schema, error.message()))?;
    match prepared(host, text.as_bytes())?.outputs().find(|(_, dtype)| !Framework::Jax.carries(*dtype)) {
        Some((name, dtype)) => Err(Framework::Jax.refuse(&schema, format_args!("'{name}' would be a {dtype} tensor"))),
        None => Ok(text),
    }
}

fn forget_stateless() {
    PREPARED.write().unwrap_or_else(PoisonError::into_inner).retain(|_, op| op.schema().is_stateful);
}

/// Calls with the same description share one kernel state.
fn prepared(host: &Host, description: &[u8]) -> Result<PreparedOp> {
    let is_full = {
        let prepared = PREPARED.read().unwrap_or_else(PoisonError::into_inner);
        if let Some(op) = prepared.get(description) {
            return Ok(op.clone());
        }
        prepared.len() >= MAX_PREPARED
    };
    if is_full {
        forget_stateless();
    }
    let op = description::prepare(host, &String::from_utf8_lossy(description))?;
    Ok(PREPARED.write().unwrap_or_else(PoisonError::into_inner).entry(description.into()).or_insert(op).clone())
}

unsafe extern "C" fn handle(frame: *mut Struct<CallFrame>) -> *mut c_void {
    // SAFETY: XLA lends a frame and all that it leads to. When it asks for metadata, only the extension is filled in.
    unsafe {
        let extension = (*frame).extension;
        if !extension.is_null() && (*extension).kind == api::METADATA_EXTENSION {
            let metadata = (*extension).metadata;
            (*metadata).version = Struct::new(api::version((*frame).fields.api.as_ref()));
            (*metadata).traits = 0;
            return ptr::null_mut();
        }
        let call = Call(&(*frame).fields);
        let Err(error) = catch(|| call.run()) else { return ptr::null_mut() };
        let message = call::message(&error);
        let error = api::NewError { message: message.as_ptr(), code: error.code().0 as _ };
        ((*call.0.api).fields.create_error)(&mut Struct::new(error))
    }
}

/// A frame that XLA has lent.
struct Call<'a>(&'a CallFrame);

// SAFETY: other threads only schedule tasks, which XLA's pool allows.
unsafe impl Sync for Call<'_> {}

impl Call<'_> {
    fn run(&self) -> Result<()> {
        let (host, attrs) = (HOST.get().ok_or_else(|| Error::internal("there is no host"))?, &self.0.attrs.fields);
        // SAFETY: the frame is valid, and XLA's buffers are dense and row-major unless a call asks for another layout.
        unsafe {
            ensure!(attrs.count == 1 && *attrs.kinds == api::STRING_ATTR, "an opdock call has one attr, a string");
            let op = prepared(host, array((**attrs.values).data, (**attrs.values).len))?;
            let (wanted, given) = (op.outputs().len(), self.0.outputs.fields.count as usize);
            ensure!(wanted == given, "op {} has {wanted} outputs, but XLA expects {given}", op.schema().name);
            let input = |index| {
                let (buffer, dims) = buffer(&self.0.inputs.fields, index);
                Ok(Input::Numbers(dtype_of(api::DTYPES, buffer.dtype)?, unsigned(dims.iter().copied()), buffer.data))
            };
            call::run(&op, self.0.inputs.fields.count as usize, input, self)
        }
    }

    /// Calls a function of the thread pool, and says whether that worked.
    ///
    /// # Safety
    /// `function` gives null or an error.
    unsafe fn ask_pool(&self, function: impl FnOnce(&api::Api) -> *mut c_void) -> bool {
        // SAFETY: the table is valid as far as its size says, and the error is ours to destroy.
        unsafe {
            let api = &*self.0.api;
            api.is_whole() && {
                let error = function(&api.fields);
                if !error.is_null() {
                    (api.fields.destroy_error)(&mut Struct::new(error));
                }
                error.is_null()
            }
        }
    }
}

/// # Safety
/// The buffers belong to a live frame, and have this index.
unsafe fn buffer(buffers: &Buffers, index: usize) -> (&Buffer, &[i64]) {
    // SAFETY: the same contract.
    unsafe {
        let buffer = &(**buffers.items.add(index)).fields;
        (buffer, array(buffer.dims, buffer.rank as usize))
    }
}

// SAFETY: XLA has allocated each result apart from all else, and its type and dims are checked.
unsafe impl Caller for Call<'_> {
    fn output(&self, index: usize, dtype: DType, dims: &[usize], _: u64) -> Result<*mut u8> {
        // SAFETY: there are as many results as the op has outputs.
        let (buffer, expected) = unsafe { buffer(&self.0.outputs.fields, index) };
        let expected_type = dtype_of(api::DTYPES, buffer.dtype)?;
        if expected_type != dtype || !expected.iter().copied().eq(dims.iter().map(|dim| *dim as i64)) {
            return Err(Error::internal(format!(
                "output {index} is {dtype}{dims:?}, but the shape function said {expected_type}{expected:?}"
            )));
        }
        Ok(buffer.data)
    }

    fn threads(&self) -> usize {
        let mut count = 1;
        let mut query = Struct::new(api::ThreadCount { context: self.0.context, count: &mut count });
        // SAFETY: the query is valid. Without a pool, the count stays 1.
        unsafe { self.ask_pool(|api| (api.thread_count)(&mut query)) };
        count as usize
    }

    fn pool(&self) -> Option<&dyn ThreadPool> {
        Some(self)
    }
}

impl ThreadPool for Call<'_> {
    fn spread(&self, helpers: usize, work: Arc<dyn Fn() + Send + Sync>) {
        unsafe extern "C" fn run(data: *mut c_void) {
            // SAFETY: the data is the box below, and XLA runs a task once.
            (unsafe { Box::from_raw(data.cast::<Arc<dyn Fn() + Send + Sync>>()) })();
        }
        for work in std::iter::repeat_n(work, helpers) {
            let data = Box::into_raw(Box::new(work));
            let mut task = Struct::new(api::Task { context: self.0.context, run, data: data.cast() });
            // SAFETY: the task owns the box if it was scheduled, and else we still do.
            unsafe {
                if !self.ask_pool(|api| (api.schedule)(&mut task)) {
                    drop(Box::from_raw(data));
                }
            }
        }
    }
}

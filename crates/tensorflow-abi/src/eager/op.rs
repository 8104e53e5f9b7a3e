//! `TFE_Op`: the name, device and inputs of an op that is being described.

use std::ffi::{CStr, CString, c_char, c_int};
use std::ptr::NonNull;
use std::sync::Arc;

use opdock_cluster::ParallelDevice;
use opdock_graph::Context;
use opdock_host::schema::length_value;
use opdock_host::{AttrValue, Cancellation, DeviceName, Error, OpSchema, Result};
use opdock_plugin_api::ensure;
use smallvec::SmallVec;

use super::context::TFE_Context;
use super::handle::{Handle, TFE_TensorHandle};
use crate::arguments::{given, text};
use crate::guard::{delete, guard, guard_or};
use crate::status::{TF_Status, c_text};

/// An op or a call of a function, with its inputs and attrs. It is for one thread at a time, and its context has to
/// outlive it.
pub struct TFE_Op {
    context: NonNull<TFE_Context>,
    /// UTF-8, and then a NUL.
    name: SmallVec<[u8; 40]>,
    /// A function has none, and nor has an op that only a device knows.
    pub(super) schema: Option<Arc<OpSchema>>,
    pub(super) device: Option<Box<(DeviceName, CString)>>,
    pub(super) inputs: SmallVec<[Handle; 4]>,
    /// How many of the schema's inputs have been given, and how many of those as lists.
    arguments: (usize, usize),
    pub(super) attrs: Vec<(String, AttrValue)>,
    pub(super) cancellation: Option<Cancellation>,
    /// The first bad attr from a function without a status.
    pub(super) mistake: Option<Error>,
}

impl TFE_Op {
    /// # Safety
    /// The context outlives all uses of the op.
    #[inline(always)]
    pub(super) unsafe fn new(context: &TFE_Context, name: &str) -> Result<TFE_Op> {
        let library = context.eager.library();
        let is_device_op = || [ParallelDevice::PACK, ParallelDevice::UNPACK].contains(&name);
        let schema = match library.schema(name) {
            Ok(schema) => Some(schema),
            Err(_) if library.contains(name) || is_device_op() => None,
            Err(error) => return Err(error),
        };
        let mut bytes = SmallVec::from_slice(name.as_bytes());
        bytes.push(0);
        Ok(TFE_Op {
            context: context.into(),
            name: bytes,
            schema,
            device: None,
            inputs: SmallVec::new(),
            arguments: (0, 0),
            attrs: Vec::new(),
            cancellation: None,
            mistake: None,
        })
    }

    #[inline]
    pub(super) fn context(&self) -> &TFE_Context {
        // SAFETY: whoever made the op vouches for that.
        unsafe { self.context.as_ref() }
    }

    #[inline]
    pub(super) fn name(&self) -> &str {
        // SAFETY: it was copied from a string, and a NUL was added.
        unsafe { str::from_utf8_unchecked(&self.name[..self.name.len() - 1]) }
    }

    /// Whether it is an op of the host.
    #[inline]
    pub(super) fn has_kernels(&self) -> bool {
        self.schema.as_ref().is_some_and(|schema| !schema.plugin.is_empty())
    }

    /// As in TensorFlow, the first value of an attr holds.
    pub(super) fn set_attr(&mut self, name: &str, value: AttrValue) {
        if self.attrs.iter().all(|attr| attr.0 != name) {
            self.attrs.push((name.into(), value));
        }
    }

    pub(super) fn set_device(&mut self, name: &str) -> Result<()> {
        let device: DeviceName = name.parse()?;
        self.device = (!device.is_empty()).then(|| Box::new((device.clone(), c_text(device.to_string()))));
        Ok(())
    }

    #[inline]
    pub(super) fn clear_inputs(&mut self) {
        self.inputs.clear();
        self.arguments = (0, 0);
    }

    /// Notes where the list ends, which the flat inputs cannot always show.
    fn add_list(&mut self, list: Vec<Handle>) -> Result<()> {
        let (count, lists) = self.arguments;
        let schema = self.schema.clone();
        // Once a list has been given item by item, it is not known which input comes next.
        let is_in_step = |schema: &&OpSchema| schema.inputs.iter().take(count).filter(|a| a.is_list()).count() == lists;
        let mut is_list = true;
        if let Some(schema) = schema.as_deref().filter(is_in_step) {
            let next = schema.inputs.get(count).and_then(|arg| Some((arg, arg.length_attr()?)));
            let (arg, attr) =
                next.ok_or_else(|| Error::invalid_argument(format!("input {count} of {schema} is no list")))?;
            let length = length_value(arg, &list.iter().map(|handle| handle.value.dtype()).collect::<Vec<_>>());
            let known = self.attrs.iter().find(|known| known.0 == attr).map_or(&length, |known| &known.1);
            ensure!(*known == length, "input '{arg}' of op {} makes {attr} {length}, but it is {known}", schema.name);
            self.set_attr(attr, length);
            is_list = arg.is_list();
        }
        self.arguments = (count + 1, lists + usize::from(is_list));
        self.inputs.extend(list);
        Ok(())
    }
}

/// Starts an op, or a call of one of the context's functions. It gives null if there is neither of this name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_NewOp(
    ctx: Option<&TFE_Context>,
    name: *const c_char,
    status: Option<&mut TF_Status>,
) -> Option<Box<TFE_Op>> {
    // SAFETY: the caller has this name, and keeps the context.
    guard(status, || Ok(Some(Box::new(unsafe { TFE_Op::new(given(ctx, "ctx")?, text(name, "name")?) }?))))
}

/// Deletes an op. Work that it has queued goes on.
#[unsafe(no_mangle)]
pub extern "C" fn TFE_DeleteOp(op: Option<Box<TFE_Op>>) {
    delete(op);
}

/// Makes an op as new, with another name and, unless that is null or empty, a device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpReset(
    op: *mut TFE_Op,
    name: *const c_char,
    device_name: *const c_char,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the caller has the op and the strings, which may be the op's own and so are read first.
    guard(status, || unsafe {
        let mut new = TFE_Op::new(given(op.as_ref(), "op")?.context(), text(name, "name")?)?;
        if !device_name.is_null() {
            new.set_device(text(device_name, "device_name")?)?;
        }
        *op = new;
        Ok(())
    });
}

/// The name of the op or function, which lasts until the op is reset or deleted.
#[unsafe(no_mangle)]
pub extern "C" fn TFE_OpGetName(op: Option<&TFE_Op>, status: Option<&mut TF_Status>) -> *const c_char {
    guard(status, || Ok(given(op, "op")?.name.as_ptr().cast()))
}

/// Its context.
#[unsafe(no_mangle)]
pub extern "C" fn TFE_OpGetContext(op: Option<&TFE_Op>, status: Option<&mut TF_Status>) -> *mut TFE_Context {
    guard(status, || Ok(given(op, "op")?.context().this.as_ptr().cast_mut()))
}

/// Requests a device, whose name may be partial, empty or null. Whether there is one shows at TFE_Execute.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpSetDevice(
    op: Option<&mut TFE_Op>,
    device_name: *const c_char,
    status: Option<&mut TF_Status>,
) {
    guard(status, || {
        // SAFETY: the caller has this name.
        let name = if device_name.is_null() { "" } else { unsafe { text(device_name, "device_name") }? };
        given(op, "op")?.set_device(name)
    })
}

/// The request, or an empty string. It lasts until the next request.
#[unsafe(no_mangle)]
pub extern "C" fn TFE_OpGetDevice(op: Option<&TFE_Op>, status: Option<&mut TF_Status>) -> *const c_char {
    guard(status, || Ok(given(op, "op")?.device.as_ref().map_or(<&CStr>::default(), |device| &device.1).as_ptr()))
}

/// Adds the next input, which the caller still deletes. Attrs for types follow from the inputs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpAddInput(
    op: Option<&mut TFE_Op>,
    input: *mut TFE_TensorHandle,
    status: Option<&mut TF_Status>,
) {
    guard(status, || {
        let op = given(op, "op")?;
        // SAFETY: the caller has this handle.
        op.inputs.push(unsafe { TFE_TensorHandle::share(input, "input") }?);
        op.arguments.0 += 1;
        Ok(())
    });
}

/// Adds the next input, which is a list or an optional input with one tensor or none. The attr for its length follows from it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpAddInputList(
    op: Option<&mut TFE_Op>,
    inputs: *mut *mut TFE_TensorHandle,
    num_inputs: c_int,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the caller has these handles.
    guard(status, || given(op, "op")?.add_list(unsafe { TFE_TensorHandle::share_all(inputs, num_inputs) }?));
}

/// The number of its inputs, with lists flattened, or -1.
#[unsafe(no_mangle)]
pub extern "C" fn TFE_OpGetFlatInputCount(op: Option<&TFE_Op>, status: Option<&mut TF_Status>) -> c_int {
    guard_or(status, -1, || Ok(given(op, "op")?.inputs.len() as c_int))
}

/// One of those inputs, which stays the op's, or null.
#[unsafe(no_mangle)]
pub extern "C" fn TFE_OpGetFlatInput(
    op: Option<&TFE_Op>,
    index: c_int,
    status: Option<&mut TF_Status>,
) -> *mut TFE_TensorHandle {
    guard(status, || {
        let op = given(op, "op")?;
        let missing = || Error::invalid_argument(format!("op {} has no input {index}", op.name()));
        Ok(Arc::as_ptr(op.inputs.get(index as usize).ok_or_else(missing)?).cast_mut())
    })
}

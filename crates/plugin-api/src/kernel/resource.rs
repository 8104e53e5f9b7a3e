//! State that outlives a call: variables, and objects that are private to a plugin.

#![allow(unsafe_code)]

use std::any::{Any, type_name};
use std::ffi::c_void;
use std::{ptr, slice};

use super::Context;
use crate::boundary::{array, c_string, destroy, fetch, guard, into_state, invoke, slot};
use crate::{Code, Element, Error, Result, Tensor, TensorView, abi};

type Object = Box<dyn Any + Send + Sync>;

/// A resource that a scalar tensor of type `resource` refers to. It is empty, or holds a variable or an object.
#[derive(Clone, Copy)]
pub struct Resource<'a, 'h> {
    context: Context<'a>,
    handle: &'h TensorView,
}

impl<'a> Context<'a> {
    /// A handle to the resource of this name in the call's context, to give as an output or to use with
    /// [`resource`](Self::resource). With an empty name it is a new resource that nobody else can open.
    pub fn open_resource(self, name: &str) -> Result<Tensor> {
        let (open, name) = (slot(self.0.host().resource_open, "opening a resource")?, c_string(name)?);
        // SAFETY: the call is running on this thread, and the handle that the host gives is ours to release.
        unsafe { Tensor::from_raw(fetch(|out, error| open(self.0.call, name.as_ptr(), out, error))?) }
    }

    /// The resource that `handle` refers to.
    pub fn resource<'h>(self, handle: &'h TensorView) -> Resource<'a, 'h> {
        Resource { context: self, handle }
    }

    /// Locks several different variables and lets `update` change their elements, as an optimiser does.
    ///
    /// `update` gets the dims and the elements of each. It cannot use any resource meanwhile.
    pub fn update_variables<T: Element, const N: usize>(
        self,
        handles: [&TensorView; N],
        update: impl FnOnce([(&[usize], &mut [T]); N]) -> Result<()>,
    ) -> Result<()> {
        type Body<'b> = &'b mut dyn FnMut(*const *const abi::Tensor) -> Result<()>;

        unsafe extern "C" fn run(
            data: *mut c_void,
            values: *const *const abi::Tensor,
            error: *mut abi::ErrorSink,
        ) -> Code {
            // SAFETY: `data` is the body below, which outlives `variable_update`.
            unsafe { guard(error, || (*data.cast::<Body>())(values)) }
        }

        let variable_update = slot(self.0.host().variable_update, "updating a variable")?;
        let mut update = Some(update);
        let mut body: Body = &mut |values| {
            // SAFETY: the host gives `N` different tensors that nobody else can reach until we return. Each is checked
            // to hold valid elements of `T` in host memory before it is borrowed as such.
            let variables = unsafe {
                let values = array(values, N);
                values.iter().try_for_each(|value| TensorView::from_raw(*value).as_slice::<T>().map(drop))?;
                std::array::from_fn(|index| {
                    let value = TensorView::from_raw(values[index]);
                    let (data, len) = (value.as_ptr().cast_mut().cast::<T>(), value.len());
                    (value.dims(), if len == 0 { &mut [] } else { slice::from_raw_parts_mut(data, len) })
                })
            };
            update.take().map_or(Ok(()), |update| update(variables))
        };
        let handles = handles.map(TensorView::as_raw);
        let (callback, data) = (abi::UpdateFn(Some(run)), ptr::from_mut(&mut body).cast());
        // SAFETY: the call is running on this thread, and the host checks the handles.
        invoke(|error| unsafe { variable_update(self.0.call, handles.as_ptr(), N, callback, data, error) })
    }
}

impl<'a> Resource<'a, '_> {
    /// A snapshot of the variable, which later writes do not change.
    pub fn read(self) -> Result<Tensor> {
        let frame = self.context.0;
        let read = slot(frame.host().variable_read, "reading a variable")?;
        // SAFETY: the call is running on this thread, and the snapshot is ours to release.
        unsafe { Tensor::from_raw(fetch(|out, error| read(frame.call, self.handle.as_raw(), out, error))?) }
    }

    /// Makes `value` the contents of the variable, which is created if the resource is empty.
    pub fn assign(self, value: &TensorView) -> Result<()> {
        let frame = self.context.0;
        let assign = slot(frame.host().variable_assign, "assigning a variable")?;
        // SAFETY: the call is running on this thread, and both tensors are valid.
        invoke(|error| unsafe { assign(frame.call, self.handle.as_raw(), value.as_raw(), error) })
    }

    /// Empties the resource. Fails with `NOT_FOUND` if it is empty already.
    pub fn clear(self) -> Result<()> {
        let frame = self.context.0;
        let clear = slot(frame.host().resource_clear, "clearing a resource")?;
        // SAFETY: the call is running on this thread, and the handle is valid.
        invoke(|error| unsafe { clear(frame.call, self.handle.as_raw(), error) })
    }

    /// The object that this plugin put in the resource. Other calls may be using it too.
    pub fn get<T: Any + Send + Sync>(self) -> Result<&'a T> {
        let frame = self.context.0;
        let (get, name) = (slot(frame.host().resource_get, "using a resource")?, c_string(type_name::<T>())?);
        // SAFETY: the host gives only what this instance put in, which is an `Object`, and keeps it until the call ends.
        let object = unsafe {
            &*fetch(|out, error| get(frame.call, self.handle.as_raw(), name.as_ptr(), out, error))?.cast::<Object>()
        };
        // Two types can have the same name.
        let other = || Error::invalid_argument(format!("the resource holds another type named {}", type_name::<T>()));
        object.downcast_ref().ok_or_else(other)
    }

    /// The object in the resource, which `create` makes if the resource is empty. If several calls find it empty at
    /// once, each runs `create` and one object is kept.
    pub fn get_or_create<T: Any + Send + Sync>(self, create: impl FnOnce() -> Result<T>) -> Result<&'a T> {
        match self.get() {
            Err(error) if error.code() == Code::NOT_FOUND => {}
            found => return found,
        }
        let frame = self.context.0;
        let (init, name) = (slot(frame.host().resource_init, "creating a resource")?, c_string(type_name::<T>())?);
        let (object, destroy) = (into_state::<Object>(Box::new(create()?)), abi::DestroyFn(Some(destroy::<Object>)));
        // SAFETY: the call is running on this thread, and the host takes the object whatever the outcome.
        match invoke(|error| unsafe { init(frame.call, self.handle.as_raw(), name.as_ptr(), object, destroy, error) }) {
            Err(error) if error.code() != Code::ALREADY_EXISTS => Err(error),
            _ => self.get(),
        }
    }
}

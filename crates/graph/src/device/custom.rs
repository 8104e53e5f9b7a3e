//! Devices that a program defines.

use std::any::Any;

use opdock_host::{AttrValue, DeviceName, Error, Result, Shape, Tensor};

use super::LogicalDevice;
use crate::{Context, Eager, Function, Value};

/// A device that is given each op placed on it, and keeps values in a form of its own: a [`DeviceHandle`].
///
/// One object may serve many names. Its methods are called on the threads that use the context, many at once. Each gets
/// that context, with the caller's executor and cancellation and no request for a device. It should not keep a clone,
/// because the context owns the device and neither would ever be dropped.
pub trait CustomDevice: Any + Send + Sync {
    /// Copies a value onto `device`, which this object serves. A physical device is given local values only.
    fn copy_in(&self, eager: &Eager, value: &Value, device: &LogicalDevice) -> Result<Value>;

    /// Copies one of this object's values to the physical device `target`. For a physical device, that is either local
    /// or another that this object serves.
    fn copy_out(&self, eager: &Eager, value: &Value, target: &LogicalDevice) -> Result<Value>;

    /// Runs an op or calls a function.
    fn execute(&self, eager: &Eager, operation: &Operation) -> Result<Vec<Value>>;

    /// Makes one value on `device` out of several, for [`Eager::pack`].
    fn pack(&self, eager: &Eager, components: &[&Value], device: &LogicalDevice) -> Result<Value> {
        let _ = (eager, components);
        Err(Error::unimplemented(format!("the device {device} cannot pack values")))
    }

    /// Whether it holds plain tensors and runs ops itself, as a remote CPU does, and does not wrap other devices.
    ///
    /// A request that names no type of device can match a physical one. The context runs collectives for it, and takes
    /// apart the functions that use other devices too, so it gets neither those nor packed values.
    fn is_physical(&self) -> bool {
        false
    }
}

/// What a [`CustomDevice`] keeps for a value: see [`Value::on_device`]. It is dropped with the last clone of the value.
pub trait DeviceHandle: Any + Send + Sync {
    /// The value's shape, which may be partly unknown. It may wait, and fail, as [`wait`](Self::wait) does.
    fn shape(&self) -> Result<Shape>;

    /// The value's contents in local memory. [`Value::tensor`] keeps them once it has them.
    fn fetch(&self) -> Result<Tensor>;

    /// Waits until the value has been computed, and gives the error of its op if that failed.
    fn wait(&self) -> Result<()> {
        Ok(())
    }

    /// Whether [`wait`](Self::wait) and [`shape`](Self::shape) would return at once.
    fn is_ready(&self) -> bool {
        true
    }

    /// The device whose memory holds the value, if that is not the device that the value is on.
    fn backing_device(&self) -> Option<DeviceName> {
        None
    }

    /// The shape that the value has in that memory, with any padding.
    fn on_device_shape(&self) -> Result<Shape> {
        self.shape()
    }
}

/// An op, or a call of a function, that has been placed on a [`CustomDevice`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Operation<'a> {
    /// Where it is placed.
    pub device: &'a LogicalDevice,
    /// Whether the caller asked for that device, and it was not chosen by the inputs alone.
    pub is_requested: bool,
    /// The name of the op, which the host need not know, or of the function.
    pub name: &'a str,
    /// The function, if this is a call.
    pub function: Option<&'a Function>,
    /// The inputs, each on whichever device the caller had it. [`Eager::copy`] moves one.
    pub inputs: &'a [&'a Value],
    /// The attributes as the caller gave them, with none inferred. A call has none.
    pub attrs: &'a [(&'a str, AttrValue)],
}

impl Operation<'_> {
    /// Runs the same op or function with the same attributes on other inputs.
    pub fn forward(&self, context: &dyn Context, inputs: &[&Value]) -> Result<Vec<Value>> {
        match self.function {
            Some(function) => context.call(function, inputs),
            None => context.execute(self.name, inputs, self.attrs),
        }
    }
}

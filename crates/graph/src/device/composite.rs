//! Packed values: one value that stands for several, each on its own device. An op takes the one on its device.

use opdock_host::{Error, Result, Shape, Tensor};
use opdock_plugin_api::ensure;

use super::{CustomDevice, DeviceHandle, LogicalDevice, Operation};
use crate::context::cloned;
use crate::{Eager, Value};

/// The device of packed values. Nothing is placed on it.
pub(super) struct Composite;

pub(crate) struct Packed(pub(crate) Vec<Value>);

impl Packed {
    pub(crate) fn value(eager: &Eager, components: &[&Value]) -> Result<Value> {
        let Some(first) = components.first() else { return Err(Error::invalid_argument("there is nothing to pack")) };
        let (dtype, shape, mut names) = (first.dtype(), first.shape()?, Vec::new());
        for (index, component) in components.iter().enumerate() {
            ensure!(component.components().is_none(), "component {index} is packed itself");
            let fits = component.dtype() == dtype && component.shape()? == shape;
            ensure!(fits, "component {index} is {component:?}, but component 0 is {first:?}");
            let name = eager.device_of(component).name().clone();
            ensure!(!names.contains(&name), "two components are on {name}, and each needs a device of its own");
            names.push(name);
        }
        Ok(Value::on_device(&eager.devices().composite(names), dtype, Packed(cloned(components))))
    }

    /// The component of `value` on `device` if it is packed, and else `value`.
    pub(crate) fn select<'v>(eager: &Eager, value: &'v Value, device: &LogicalDevice) -> Result<&'v Value> {
        let Some(components) = value.components() else { return Ok(value) };
        components.iter().find(|component| eager.device_of(component).name() == device.name()).ok_or_else(|| {
            let names: Vec<_> = components.iter().map(|component| eager.device_of(component).to_string()).collect();
            Error::invalid_argument(format!(
                "a packed value has no component on {device}, only on {}",
                names.join(", ")
            ))
        })
    }
}

impl DeviceHandle for Packed {
    fn shape(&self) -> Result<Shape> {
        self.0[0].shape()
    }

    fn fetch(&self) -> Result<Tensor> {
        Err(Error::invalid_argument("a packed value has no contents of its own; take one of its components"))
    }
}

impl CustomDevice for Composite {
    fn copy_in(&self, _: &Eager, _: &Value, device: &LogicalDevice) -> Result<Value> {
        Err(Error::invalid_argument(format!("values get onto {device} only by being packed")))
    }

    fn copy_out(&self, eager: &Eager, value: &Value, target: &LogicalDevice) -> Result<Value> {
        Packed::select(eager, value, target).cloned()
    }

    fn execute(&self, _: &Eager, operation: &Operation) -> Result<Vec<Value>> {
        Err(Error::invalid_argument(format!("{} runs no ops", operation.device)))
    }
}

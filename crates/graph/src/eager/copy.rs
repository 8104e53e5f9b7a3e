//! Where values are, and how they get to other devices.

use opdock_host::{DType, DeviceName, Result};

use super::Eager;
use crate::device::{Backend, Packed};
use crate::{LogicalDevice, Value};

impl Eager {
    /// The device that a value is on.
    pub fn device_of(&self, value: &Value) -> LogicalDevice {
        value.custom_device().cloned().unwrap_or_else(|| self.devices.cpu(value.cpu_index()))
    }

    /// The device whose memory holds a value. It differs from [`device_of`](Self::device_of) where one wraps another.
    pub fn backing_device_of(&self, value: &Value) -> DeviceName {
        let backing = value.any_handle().and_then(|handle| handle.backing_device());
        backing.unwrap_or_else(|| self.device_of(value).name().clone())
    }

    /// The value on `target`. Local devices share its memory. The handle of a variable stays on the physical device
    /// that has the variable.
    pub fn copy(&self, value: &Value, target: &LogicalDevice) -> Result<Value> {
        value.check_not_traced()?;
        let (source, eager) = (self.device_of(value), &self.without_request());
        let stays = value.dtype() == DType::RESOURCE && source.is_physical() && target.is_physical();
        let copy = match (source.backend(), target.backend()) {
            _ if stays || source == *target => Ok(value.clone()),
            (Backend::Cpu(_), Backend::Cpu(index)) => Ok(value.clone().on_cpu(*index)),
            _ if let Err(cancelled) = self.check_not_cancelled() => Err(cancelled),
            (_, Backend::Custom(to)) if source.is_local() || !target.is_physical() => to.copy_in(eager, value, target),
            (Backend::Custom(from), _)
                if target.is_local() || !source.is_physical() || source.shares_object_with(target) =>
            {
                from.copy_out(eager, value, target)
            }
            _ => return self.copy(&self.copy(value, &self.devices.cpu(0))?, target),
        };
        copy.map_err(|error| error.context(format_args!("copying from {source} to {target}")))
    }

    /// Makes one value out of several of one type and shape, each on a physical device of its own. It lies on a
    /// composite device, and an op that is given it takes the component on the op's device.
    ///
    /// If the context is [`on`](Self::on) a device that wraps others, or a component is, that device packs them its
    /// way.
    pub fn pack(&self, components: &[&Value]) -> Result<Value> {
        components.iter().try_for_each(|component| component.check_not_traced())?;
        let requested = self.request.as_ref().map(|request| self.devices.matching(request)).transpose()?;
        let unpacked = components.iter().filter(|component| component.components().is_none());
        let mut devices = requested.iter().chain(unpacked.filter_map(|component| component.custom_device()));
        match devices.find(|device| !device.is_physical()).and_then(|device| Some((device, device.object()?))) {
            Some((device, object)) => {
                self.check_not_cancelled().and_then(|()| object.pack(&self.without_request(), components, device))
            }
            None => Packed::value(self, components),
        }
    }
}

//! The devices of an eager context: where ops run and values lie.

mod composite;
mod custom;
mod table;

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use opdock_host::DeviceName;

pub(crate) use self::composite::Packed;
pub use self::custom::{CustomDevice, DeviceHandle, Operation};
pub use self::table::Devices;
pub(crate) use self::table::satisfies;

/// One of a context's [`Devices`]. It is cheap to clone, and shows as its name.
#[derive(Clone)]
pub struct LogicalDevice(Arc<(DeviceName, Backend)>);

pub(crate) enum Backend {
    /// This process. The CPU devices share memory and threads, and each has its own named resources.
    Cpu(usize),
    Custom(Arc<dyn CustomDevice>),
}

impl LogicalDevice {
    fn new(name: DeviceName, backend: Backend) -> LogicalDevice {
        LogicalDevice(Arc::new((name, backend)))
    }

    /// Its whole name.
    pub fn name(&self) -> &DeviceName {
        &self.0.0
    }

    /// Whether it is a CPU device of this process.
    pub fn is_local(&self) -> bool {
        matches!(self.backend(), Backend::Cpu(_))
    }

    /// Whether it is local, or else [`CustomDevice::is_physical`].
    pub fn is_physical(&self) -> bool {
        self.object().is_none_or(|object| object.is_physical())
    }

    /// The object that serves it, if that is a `T`.
    pub fn custom<T: CustomDevice>(&self) -> Option<&T> {
        (&**self.object()? as &dyn Any).downcast_ref()
    }

    pub(crate) fn backend(&self) -> &Backend {
        &self.0.1
    }

    pub(crate) fn object(&self) -> Option<&Arc<dyn CustomDevice>> {
        if let Backend::Custom(object) = self.backend() { Some(object) } else { None }
    }

    pub(crate) fn shares_object_with(&self, other: &LogicalDevice) -> bool {
        self.object().zip(other.object()).is_some_and(|(own, others)| Arc::ptr_eq(own, others))
    }
}

/// A device is not equal to another object that has replaced it under its name.
impl PartialEq for LogicalDevice {
    fn eq(&self, other: &LogicalDevice) -> bool {
        match (self.backend(), other.backend()) {
            (Backend::Cpu(own), Backend::Cpu(others)) => own == others,
            _ => self.shares_object_with(other) && self.name() == other.name(),
        }
    }
}

impl fmt::Display for LogicalDevice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self.name(), f)
    }
}

impl fmt::Debug for LogicalDevice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

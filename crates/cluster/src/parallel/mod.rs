//! The parallel device, which runs each op on several devices at once.

mod crew;
mod fanout;

use std::fmt;
use std::sync::Arc;

use opdock_graph::{Context, CustomDevice, Eager, Function, LogicalDevice, Value};
use opdock_host::{AttrValue, DeviceName, Result};
use opdock_plugin_api::ensure;

use self::fanout::Fanout;
pub use self::fanout::Started;

/// A device that runs each op on every one of its component devices, each on a thread of its own. A value on it has one
/// component on each, and a variable made on it is mirrored.
///
/// ```
/// use opdock_cluster::ParallelDevice;
/// use opdock_graph::{Context, Eager, Value};
///
/// let host = opdock_host::Host::new();
/// host.link("opdock_std", opdock_std_kernels::register)?;
/// let eager = Eager::new(&host);
/// eager.devices().set_cpu_count(2)?;
/// let both = ParallelDevice::add(&eager, "PARALLEL:0", &["CPU:0", "CPU:1"])?;
///
/// let x = both.pack(&eager, &[&Value::scalar(2), &Value::scalar(3)])?;
/// let squares = eager.op("Square", &[&x], &[])?;
/// assert_eq!(both.unpack(&squares)?[1].tensor()?.scalar::<i32>()?, 9);
/// # Ok::<(), opdock_host::Error>(())
/// ```
#[derive(Clone)]
pub struct ParallelDevice(LogicalDevice);

impl ParallelDevice {
    /// The op that packs its inputs, which only a parallel device knows.
    pub const PACK: &str = "TPUReplicatedInput";
    /// The op that gives the components of its input.
    pub const UNPACK: &str = "TPUReplicatedOutput";

    /// Adds a device of this name to the context. The components are different devices of any kind that it has already.
    pub fn add(eager: &Eager, name: &str, components: &[impl AsRef<str>]) -> Result<ParallelDevice> {
        ensure!(!components.is_empty(), "the parallel device {name} needs a component");
        let mut names = Vec::new();
        for component in components {
            let component = eager.devices().find(component.as_ref())?.name().clone();
            ensure!(!names.contains(&component), "the parallel device {name} is given {component} twice");
            names.push(component);
        }
        eager.devices().add(name, Arc::new(Fanout::new(names))).map(ParallelDevice)
    }

    /// It, as one of the context's devices.
    pub fn device(&self) -> &LogicalDevice {
        &self.0
    }

    /// The whole names of its components.
    pub fn components(&self) -> &[DeviceName] {
        &self.fanout().components
    }

    /// A value on it, out of one for each component. They have one type and any shapes, and are copied to their
    /// devices.
    pub fn pack(&self, eager: &Eager, components: &[&Value]) -> Result<Value> {
        self.fanout().pack(eager, components, &self.0)
    }

    /// The components of a value on it.
    pub fn unpack<'v>(&self, value: &'v Value) -> Result<&'v [Value]> {
        self.fanout().unpack(value, &self.0)
    }

    /// Starts an op on each component, and returns without waiting for it. Ops that start before it has been joined may
    /// overtake it.
    pub fn start(&self, eager: &Eager, op: &str, inputs: &[&Value], attrs: &[(&str, AttrValue)]) -> Result<Started> {
        fanout::start_op(&self.0, eager, op, inputs, attrs)
    }

    /// [`start`](Self::start) for a function, which need not be in the library.
    pub fn start_call(&self, eager: &Eager, function: &Function, inputs: &[&Value]) -> Result<Started> {
        let function = function.clone();
        fanout::start(&self.0, eager, inputs, move |eager, inputs| eager.call(&function, inputs))
    }

    fn fanout(&self) -> &Fanout {
        Fanout::of(&self.0)
    }
}

impl fmt::Debug for ParallelDevice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} over {:?}", self.0, self.components())
    }
}

//! The devices of a context, by name.

use std::fmt;
use std::sync::{Arc, RwLock};

use opdock_host::{DeviceName, Error, Result};
use opdock_plugin_api::ensure;

use super::composite::Composite;
use super::{Backend, CustomDevice, LogicalDevice};
use crate::sync;

/// The devices of an [`Eager`](crate::Eager) context and its clones. They can change while it is in use.
///
/// At first there is one, `/job:localhost/replica:0/task:0/device:CPU:0`. That is the default device.
pub struct Devices(RwLock<Table>);

#[derive(Clone)]
struct Table {
    cpus: Vec<LogicalDevice>,
    custom: Vec<LogicalDevice>,
    /// Each with the names of its components' devices.
    composites: Vec<(Vec<DeviceName>, LogicalDevice)>,
}

impl Devices {
    /// The most CPU devices in a context.
    pub const MAX_CPUS: usize = 1 << 12;

    pub(crate) fn new() -> Devices {
        let cpus = vec![LogicalDevice::new(DeviceName::new("localhost", 0, "CPU", 0), Backend::Cpu(0))];
        Devices(RwLock::new(Table { cpus, custom: Vec::new(), composites: Vec::new() }))
    }

    /// The local CPU devices, and then the others in the order in which they were added.
    pub fn list(&self) -> Vec<LogicalDevice> {
        sync::read(&self.0).all().cloned().collect()
    }

    /// The first device that a name, whole or partial, matches.
    pub fn find(&self, name: &str) -> Result<LogicalDevice> {
        self.matching(&name.parse()?)
    }

    /// [`find`](Self::find) for a name that has been parsed.
    pub fn matching(&self, request: &DeviceName) -> Result<LogicalDevice> {
        let table = sync::read(&self.0);
        let found = table.all().find(|device| satisfies(device, request)).cloned();
        found.ok_or_else(|| {
            let names: Vec<_> = table.all().map(LogicalDevice::to_string).collect();
            Error::invalid_argument(format!("there is no device {request}; the devices are {}", names.join(", ")))
        })
    }

    /// Adds local CPU devices until there are `count`.
    pub fn set_cpu_count(&self, count: usize) -> Result<()> {
        self.change(|table| {
            let (least, most) = (table.cpus.len(), Devices::MAX_CPUS);
            ensure!((least..=most).contains(&count), "the context can have {least} to {most} CPU devices, not {count}");
            table.name_cpus(&table.local_task(), count);
            Ok(())
        })
    }

    /// Gives the local CPU devices the job, replica and task of `task`. Their values and resources stay.
    pub fn set_local_task(&self, task: &DeviceName) -> Result<()> {
        self.change(|table| {
            table.name_cpus(&task.or(&table.local_task()), table.cpus.len());
            Ok(())
        })
    }

    /// Adds a device. A name that gives only a type and an index, as `LOG:0` does, is in the local task.
    pub fn add(&self, name: &str, device: Arc<dyn CustomDevice>) -> Result<LogicalDevice> {
        self.change(|table| table.add(&name.parse()?, device))
    }

    /// Removes the custom devices that `is_removed` picks and adds others, in one step or not at all. A value on a
    /// removed device stays on it, and the ops that follow the value still go to that object.
    pub fn replace(
        &self,
        is_removed: impl Fn(&LogicalDevice) -> bool,
        added: impl IntoIterator<Item = (DeviceName, Arc<dyn CustomDevice>)>,
    ) -> Result<()> {
        let removed: Vec<_> = self.list().into_iter().filter(is_removed).collect();
        let added: Vec<_> = added.into_iter().collect();
        self.change(|table| {
            table.custom.retain(|device| !removed.contains(device));
            added.iter().try_for_each(|(name, device)| table.add(name, device.clone()).map(drop))
        })
    }

    /// A value from another context may name a CPU device that this one lacks. It is then on the default one.
    pub(crate) fn cpu(&self, index: usize) -> LogicalDevice {
        let cpus = &sync::read(&self.0).cpus;
        cpus.get(index).unwrap_or(&cpus[0]).clone()
    }

    /// The device of the packed values whose components lie on these devices.
    pub(crate) fn composite(&self, components: Vec<DeviceName>) -> LogicalDevice {
        let mut table = sync::write(&self.0);
        if let Some((_, device)) = table.composites.iter().find(|known| known.0 == components) {
            return device.clone();
        }
        let name = in_task(&table.local_task(), "COMPOSITE", table.composites.len());
        let device = LogicalDevice::new(name, Backend::Custom(Arc::new(Composite)));
        table.composites.push((components, device.clone()));
        device
    }

    fn change<T>(&self, change: impl FnOnce(&mut Table) -> Result<T>) -> Result<T> {
        let mut table = sync::write(&self.0);
        let mut changed = table.clone();
        let outcome = change(&mut changed)?;
        let mut names = foldhash::HashSet::default();
        if let Some(twice) = changed.all().find(|device| !names.insert(device.name())) {
            return Err(Error::already_exists(format!("there is a device {twice} already")));
        }
        *table = changed;
        Ok(outcome)
    }
}

impl Table {
    fn all(&self) -> impl Iterator<Item = &LogicalDevice> {
        self.cpus.iter().chain(&self.custom)
    }

    fn local_task(&self) -> DeviceName {
        self.cpus[0].name().task_name()
    }

    fn name_cpus(&mut self, task: &DeviceName, count: usize) {
        let cpu = |index| LogicalDevice::new(in_task(task, "CPU", index), Backend::Cpu(index));
        self.cpus = (0..count).map(cpu).collect();
    }

    fn add(&mut self, name: &DeviceName, device: Arc<dyn CustomDevice>) -> Result<LogicalDevice> {
        let whole = name.or(&self.local_task());
        ensure!(whole.is_whole(), "a device's name needs a type and an index, as in LOG:0, but is '{name}'");
        let device = LogicalDevice::new(whole, Backend::Custom(device));
        self.custom.push(device.clone());
        Ok(device)
    }
}

fn in_task(task: &DeviceName, kind: &str, index: usize) -> DeviceName {
    let mut name = task.clone();
    (name.kind, name.index) = (Some(kind.into()), Some(index));
    name
}

/// A device that wraps others has to be asked for by its type.
pub(crate) fn satisfies(device: &LogicalDevice, request: &DeviceName) -> bool {
    request.matches(device.name()) && (request.kind.is_some() || device.is_physical())
}

impl fmt::Debug for Devices {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.list()).finish()
    }
}

//! How a parallel device keeps values and runs ops.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Weak};

use opdock_graph::{Context, CustomDevice, DeviceHandle, Eager, LogicalDevice, Operation, Value};
use opdock_host::{AttrValue, DeviceName, Error, Result, Shape, Tensor};
use opdock_plugin_api::ensure;

use super::crew::{Crew, Crews};

const PACK: &str = super::ParallelDevice::PACK;
const UNPACK: &str = super::ParallelDevice::UNPACK;
/// The attrs that those two ops have in TensorFlow.
const REPACK_ATTRS: [&str; 6] = ["T", "N", "num_replicas", "is_mirrored_variable", "index", "is_packed"];

pub(super) struct Fanout {
    /// They are looked up for each op, since a device may be replaced.
    pub(super) components: Arc<[DeviceName]>,
    crews: Crews,
}

/// A value on a parallel device.
struct Components {
    /// Tells the values of one device from those of another.
    owner: Weak<[DeviceName]>,
    values: Vec<Value>,
}

impl Fanout {
    pub(super) fn new(components: Vec<DeviceName>) -> Fanout {
        Fanout { components: components.into(), crews: Crews::default() }
    }

    pub(super) fn of(device: &LogicalDevice) -> &Fanout {
        device.custom().expect("a parallel device is served by a fanout")
    }

    pub(super) fn unpack<'v>(&self, value: &'v Value, device: &LogicalDevice) -> Result<&'v [Value]> {
        let stranger = || Error::invalid_argument(format!("the value to unpack ({value:?}) is not on {device}"));
        self.components_of(value).ok_or_else(stranger)
    }

    fn components_of<'v>(&self, value: &'v Value) -> Option<&'v [Value]> {
        let own = value.handle::<Components>().filter(|it| it.owner.ptr_eq(&Arc::downgrade(&self.components)));
        own.map(|components| &components.values[..])
    }

    fn value(&self, device: &LogicalDevice, values: Vec<Value>) -> Result<Value> {
        let dtype = values[0].dtype();
        for (index, other) in values.iter().map(Value::dtype).enumerate() {
            ensure!(other == dtype, "component {index} of a value on {device} is {other}, but component 0 is {dtype}");
        }
        Ok(Value::on_device(device, dtype, Components { owner: Arc::downgrade(&self.components), values }))
    }

    /// `TPUReplicatedInput` and `TPUReplicatedOutput`, which move no data and need no thread.
    fn repack(&self, eager: &Eager, operation: &Operation) -> Result<Vec<Value>> {
        let (Operation { device, name, inputs, attrs, .. }, size) = (*operation, self.components.len());
        let is_known = |attr: &str| attr.starts_with('_') || REPACK_ATTRS.contains(&attr);
        if let Some((attr, _)) = attrs.iter().find(|attr| !is_known(attr.0)) {
            return Err(Error::invalid_argument(format!("op {name} has no attr '{attr}'")));
        }
        for (attr, count) in attrs.iter().filter(|(attr, _)| ["N", "num_replicas"].contains(attr)) {
            let fits = *count == AttrValue::Int(size as i64);
            ensure!(fits, "attr '{attr}' of op {name} is {count}, but {device} has {size} components");
        }
        match inputs {
            _ if name == PACK => Ok(vec![self.pack(eager, inputs, device)?]),
            [value] => Ok(self.unpack(value, device)?.to_vec()),
            _ => Err(Error::invalid_argument(format!("op {name} takes one input, but got {}", inputs.len()))),
        }
    }
}

impl CustomDevice for Fanout {
    fn copy_in(&self, eager: &Eager, value: &Value, device: &LogicalDevice) -> Result<Value> {
        self.pack(eager, &vec![value; self.components.len()], device)
    }

    fn copy_out(&self, _: &Eager, _: &Value, _: &LogicalDevice) -> Result<Value> {
        Err(not_one_tensor())
    }

    fn execute(&self, eager: &Eager, operation: &Operation) -> Result<Vec<Value>> {
        let Operation { device, name, inputs, attrs, .. } = *operation;
        match operation.function.cloned() {
            Some(function) => start(device, eager, inputs, move |eager, inputs| eager.call(&function, inputs))?.join(),
            None if [PACK, UNPACK].contains(&name) => self.repack(eager, operation),
            None => start_op(device, eager, name, inputs, attrs)?.join(),
        }
    }

    fn pack(&self, eager: &Eager, components: &[&Value], device: &LogicalDevice) -> Result<Value> {
        let (wanted, given) = (self.components.len(), components.len());
        ensure!(wanted == given, "{device} has {wanted} components, but got {given} to pack");
        let copy = |(value, name): (&&Value, _)| eager.copy(value, &eager.devices().matching(name)?);
        self.value(device, components.iter().zip(&*self.components).map(copy).collect::<Result<_>>()?)
    }
}

impl DeviceHandle for Components {
    /// What the components' shapes have in common.
    fn shape(&self) -> Result<Shape> {
        let common = |shape: Shape, value: &Value| {
            Ok(match (shape.dims(), value.shape()?.dims()) {
                (Some(own), Some(others)) if own.len() == others.len() => {
                    Shape::new(own.iter().zip(others).map(|(own, other)| own.filter(|_| own == other)))
                }
                _ => Shape::unknown(),
            })
        };
        self.values[1..].iter().try_fold(self.values[0].shape()?, common)
    }

    fn fetch(&self) -> Result<Tensor> {
        Err(not_one_tensor())
    }

    fn wait(&self) -> Result<()> {
        self.values.iter().try_for_each(Value::wait)
    }

    fn is_ready(&self) -> bool {
        self.values.iter().all(Value::is_ready)
    }
}

fn not_one_tensor() -> Error {
    Error::unimplemented(format!("a value on a parallel device is not one tensor; unpack it, as {UNPACK} does"))
}

/// An op that is running on the components of a [`ParallelDevice`](super::ParallelDevice). Dropping it waits for them.
#[must_use]
pub struct Started {
    device: LogicalDevice,
    /// `None` once it has been waited for.
    crew: Option<Crew>,
    outcomes: Receiver<(usize, Result<Vec<Value>>)>,
}

pub(super) fn start_op(
    device: &LogicalDevice,
    eager: &Eager,
    op: &str,
    inputs: &[&Value],
    attrs: &[(&str, AttrValue)],
) -> Result<Started> {
    let op = op.to_owned();
    let attrs: Vec<_> = attrs.iter().map(|(name, value)| (name.to_string(), value.clone())).collect();
    start(device, eager, inputs, move |eager, inputs| {
        let attrs: Vec<_> = attrs.iter().map(|(name, value)| (name.as_str(), value.clone())).collect();
        eager.execute(&op, inputs, &attrs)
    })
}

/// Has each component do `work` on its share of `inputs`. An input that is not on the device goes to them all.
pub(super) fn start(
    device: &LogicalDevice,
    eager: &Eager,
    inputs: &[&Value],
    work: impl Fn(&Eager, &[&Value]) -> Result<Vec<Value>> + Send + Sync + 'static,
) -> Result<Started> {
    let (fanout, work) = (Fanout::of(device), Arc::new(work));
    let members = eager.team(fanout.components.len())?;
    let (crew, (sender, outcomes)) = (fanout.crews.take(members.len())?, mpsc::channel());
    for (index, member) in members.into_iter().enumerate() {
        let share = |input: &&Value| fanout.components_of(input).map_or(*input, |values| &values[index]).clone();
        let inputs: Vec<_> = inputs.iter().map(share).collect();
        let (names, work, sender) = (fanout.components.clone(), work.clone(), sender.clone());
        crew.send(index, move || {
            let outcome = member.run(move |eager| {
                let run = || {
                    let outputs = work(&eager.on_name(&names[index])?, &inputs.iter().collect::<Vec<_>>())?;
                    outputs.iter().try_for_each(Value::wait).map(|()| outputs)
                };
                let outcome =
                    catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|_| Err(Error::internal("it panicked")));
                outcome.map_err(|error| error.context(format_args!("component {}", names[index])))
            });
            // By now this thread holds nothing that could keep the device, and so itself, alive.
            let _ = sender.send((index, outcome));
        });
    }
    Ok(Started { device: device.clone(), crew: Some(crew), outcomes })
}

impl Started {
    /// Waits for every component, and gives the outputs or the first failure.
    pub fn join(mut self) -> Result<Vec<Value>> {
        let mut outcomes = self.wait();
        let (device, fanout) = (&self.device, Fanout::of(&self.device));
        if outcomes.len() < fanout.components.len() {
            return Err(Error::failed_precondition(format!("the process was forked while {device} ran the op")));
        }
        outcomes.sort_by_key(|(index, _)| *index);
        let outputs = outcomes.into_iter().map(|(_, outcome)| outcome).collect::<Result<Vec<_>>>()?;
        let count = outputs[0].len();
        ensure!(outputs.iter().all(|own| own.len() == count), "the components of {device} differ in their outputs");
        (0..count).map(|at| fanout.value(device, outputs.iter().map(|own| own[at].clone()).collect())).collect()
    }

    fn wait(&mut self) -> Vec<(usize, Result<Vec<Value>>)> {
        let Some(crew) = self.crew.take().filter(Crew::is_here) else { return Vec::new() };
        let fanout = Fanout::of(&self.device);
        let outcomes = self.outcomes.iter().take(fanout.components.len()).collect();
        fanout.crews.give_back(crew);
        outcomes
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        self.wait();
    }
}

impl fmt::Debug for Started {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Started").field("device", &self.device).finish_non_exhaustive()
    }
}

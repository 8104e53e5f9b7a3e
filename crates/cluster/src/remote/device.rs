//! The custom device that serves every device of every worker in a cluster.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, PoisonError, RwLock};

use opdock_graph::{Context, CustomDevice, Eager, LogicalDevice, Operation, Value};
use opdock_host::{Cancellation, DType, DeviceName, Error, Result};
use opdock_tensorflow_proto::AttrEntry;
use opdock_tensorflow_proto::service::{self, Item, OperationInput};

use super::functions::{Registration, Registrations, name_variable};
use super::queue::Job;
use super::tensor::RemoteTensor;
use super::ticket::Ticket;
use super::worker::Worker;
use super::{TaskName, states, transfer};

#[derive(Default)]
pub(super) struct RemoteDevices {
    pub(super) members: RwLock<Members>,
    functions: Registrations,
}

#[derive(Default)]
pub(super) struct Members {
    pub(super) workers: BTreeMap<TaskName, Arc<Worker>>,
    pub(super) devices: HashMap<DeviceName, Place>,
}

/// A device's worker, and its name as text.
pub(super) type Place = (Arc<Worker>, Arc<str>);

/// An op or a function, with all that a worker does not work out for itself.
struct Callee {
    name: String,
    attrs: Vec<AttrEntry>,
    outputs: Vec<DType>,
    function: Option<Arc<Registration>>,
    has_effects: bool,
    /// Whether a kernel on the worker may keep state for it.
    has_state: bool,
}

impl RemoteDevices {
    fn place(&self, device: &LogicalDevice) -> Result<Place> {
        let members = self.members.read().unwrap_or_else(PoisonError::into_inner);
        let gone = || Error::failed_precondition(format!("{device} is no longer in the cluster"));
        members.devices.get(device.name()).cloned().ok_or_else(gone)
    }

    fn resolve(&self, eager: &Eager, operation: &Operation) -> Result<Callee> {
        if let Some(function) = operation.function {
            let registration = self.functions.of(function)?;
            return Ok(Callee {
                name: registration.name().into(),
                attrs: Vec::new(),
                outputs: function.output_specs().iter().map(|spec| spec.dtype).collect(),
                function: Some(registration),
                has_effects: function.is_stateful(),
                has_state: states::is_in_function(function),
            });
        }
        let schema = eager.host().op(operation.name)?;
        let types: Vec<_> = operation.inputs.iter().map(|input| input.dtype()).collect();
        let signature = schema.resolve(&types, operation.attrs)?;
        let (mut attrs, outputs) = (AttrEntry::of_call(&schema.attrs, &signature.attrs)?, signature.results.concat());
        name_variable(&schema.name, &mut attrs);
        // The worker's own order is enough for a read.
        let has_effects = schema.is_stateful && schema.name != "ReadVariableOp";
        let has_state = states::is_in_op(eager.host(), &schema);
        Ok(Callee { name: schema.tensorflow_name(), attrs, outputs, function: None, has_effects, has_state })
    }
}

/// Brings the inputs to the worker, and queues the op behind them.
fn submit(eager: &Eager, operation: &Operation, callee: Callee, place: &Place) -> Result<Arc<Ticket>> {
    let Callee { name, attrs, outputs, function, has_effects, has_state } = callee;
    let cancellation = eager.call_context().cancellation();
    if has_effects {
        let skipped = format_args!("{} was not run, because the executor has an uncleared error", operation.name);
        eager.executor().wait().map_err(|error| error.context(skipped))?;
    }
    let (mut op_inputs, mut needs, mut copies) = (Vec::new(), Vec::new(), Vec::new());
    for (index, input) in operation.inputs.iter().enumerate() {
        let tensor = match input.handle::<RemoteTensor>() {
            Some(tensor) if Arc::ptr_eq(&tensor.worker, &place.0) => tensor,
            _ => {
                let in_input = |error: Error| error.context(format_args!("input {index} of {}", operation.name));
                copies.push(bring(input, place, cancellation).map_err(in_input)?);
                &copies[copies.len() - 1]
            }
        };
        op_inputs.push(OperationInput { remote_handle: tensor.handle() });
        needs.push(tensor.ticket.clone());
    }
    let device = place.1.to_string();
    let kernel = has_state.then(|| states::Key::new(&name, &attrs, &device));
    let mut job = Job::new(outputs, |id| Item::Operation(service::Operation { id, name, attrs, device, op_inputs }));
    (job.needs, job.function) = (needs, function);
    if let Some(kernel) = kernel {
        let view = place.0.link()?.state().view.1;
        job.earlier_use = place.0.states()?.note_use(kernel, &job.ticket, view);
    }
    place.0.submit(job, cancellation)
}

/// Copies a local value, or one on another worker.
fn bring(value: &Value, (worker, device): &Place, cancellation: Option<&Cancellation>) -> Result<RemoteTensor> {
    match value.handle() {
        Some(source) => transfer::between_workers(source, worker, device, cancellation),
        None => transfer::upload(value, worker, device, cancellation),
    }
}

/// Makes a job one of the executor's ops: a synchronous executor waits for it here.
fn watch(eager: &Eager, worker: &Arc<Worker>, ticket: &Arc<Ticket>) -> Result<()> {
    let (worker, ticket, cancellation) = (worker.clone(), ticket.clone(), eager.call_context().cancellation().cloned());
    // The worker is kept, and so stays open, until the job is done.
    eager.executor().watch(move || worker.link().and_then(|_| ticket.wait(cancellation.as_ref()).map(drop)))
}

impl CustomDevice for RemoteDevices {
    fn copy_in(&self, eager: &Eager, value: &Value, device: &LogicalDevice) -> Result<Value> {
        let copy = bring(value, &self.place(device)?, eager.call_context().cancellation())?;
        watch(eager, &copy.worker, &copy.ticket)?;
        Ok(Value::on_device(device, value.dtype(), copy))
    }

    fn copy_out(&self, eager: &Eager, value: &Value, target: &LogicalDevice) -> Result<Value> {
        let foreign = || Error::invalid_argument("the value is not on a worker");
        let source = value.handle::<RemoteTensor>().ok_or_else(foreign)?;
        if target.is_local() {
            eager.copy(&transfer::download(source, eager.call_context().cancellation())?.into(), target)
        } else if Arc::ptr_eq(&source.worker, &self.place(target)?.0) {
            eager.on_name(target.name())?.op("Identity", &[value], &[])
        } else {
            self.copy_in(eager, value, target)
        }
    }

    fn execute(&self, eager: &Eager, operation: &Operation) -> Result<Vec<Value>> {
        let (place, callee) = (self.place(operation.device)?, self.resolve(eager, operation)?);
        let types = callee.outputs.clone();
        // As with a local op, an asynchronous executor has the error in the outputs and in its status.
        let ticket = submit(eager, operation, callee, &place).unwrap_or_else(|error| {
            let failed = Ticket::new();
            failed.settle(Err(error));
            failed
        });
        let output = |(index, dtype): (usize, DType)| {
            let tensor = RemoteTensor::new(&place.0, &place.1, &ticket, index, dtype);
            // The next call checks the shapes of its inputs, and need not wait for those that are known.
            let shape = operation.function.map(|function| &function.output_specs()[index].shape);
            if let Some(shape) = shape.filter(|shape| shape.known_dims().is_some()) {
                tensor.shape.get_or_init(|| shape.clone());
            }
            Value::on_device(operation.device, dtype, tensor)
        };
        let outputs = types.into_iter().enumerate().map(output).collect();
        watch(eager, &place.0, &ticket).map(|()| outputs)
    }

    fn is_physical(&self) -> bool {
        true
    }
}

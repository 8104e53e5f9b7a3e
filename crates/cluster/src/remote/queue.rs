//! The work that waits to be sent to a worker.

use std::sync::Arc;

use opdock_host::{Cancellation, DType, Error, Result, Tensor};
use opdock_tensorflow_proto::service::{Item, Operation, OperationInput, RemoteTensorHandle, SendTensorOp};
use opdock_tensorflow_proto::{AttrEntry, TensorProto};

use super::functions::Registration;
use super::states::EarlierUse;
use super::ticket::Ticket;

pub(super) enum Entry {
    Job(Box<Job>),
    /// Frees the output of this index.
    Release(Arc<Ticket>, usize),
    /// Frees a tensor that may not be there, as after a call that had no answer. It is a batch of its own.
    Orphan(RemoteTensorHandle),
}

pub(super) struct Job {
    pub(super) item: Item,
    pub(super) ticket: Arc<Ticket>,
    /// The types of the outputs that stay on the worker.
    pub(super) outputs: Vec<DType>,
    /// It fails if one of these has failed, or was done in a context that has gone.
    pub(super) needs: Vec<Arc<Ticket>>,
    /// What the worker has to be given first, unless it has it.
    pub(super) function: Option<Arc<Registration>>,
    /// The use of the same stateful kernel that it continues from.
    pub(super) earlier_use: Option<EarlierUse>,
    pub(super) cancellation: Option<Cancellation>,
}

impl Job {
    pub(super) fn new(outputs: Vec<DType>, item: impl FnOnce(i64) -> Item) -> Box<Job> {
        let ticket = Ticket::new();
        Box::new(Job {
            item: item(ticket.id),
            ticket,
            outputs,
            needs: Vec::new(),
            function: None,
            earlier_use: None,
            cancellation: None,
        })
    }

    /// Stores a tensor on `device`.
    pub(super) fn upload(tensor: &Tensor, device: &str) -> Result<Box<Job>> {
        let (tensors, device_name) = (vec![TensorProto::sharing(tensor)?], device.into());
        Ok(Job::new(vec![tensor.dtype()], |op_id| Item::SendTensor(SendTensorOp { op_id, tensors, device_name })))
    }

    /// Is done when all that came before it is.
    pub(super) fn barrier() -> Box<Job> {
        Job::new(Vec::new(), |_| Item::SyncRemoteExecutorForStream(()))
    }

    /// Whether the reply has the outputs.
    pub(super) fn is_fetch(&self) -> bool {
        matches!(&self.item, Item::Operation(operation) if operation.id == Operation::IN_REPLY)
    }

    /// What follows its item. A worker waits for an op only to learn its outputs, and else blames a later item for it.
    pub(super) fn trailer(&self) -> Option<Item> {
        let is_silent = matches!(self.item, Item::Operation(_)) && self.outputs.is_empty() && !self.is_fetch();
        is_silent.then_some(Item::SyncRemoteExecutorForStream(()))
    }

    /// Its outputs, as a release names them.
    pub(super) fn handles(&self) -> impl Iterator<Item = RemoteTensorHandle> {
        (0..self.outputs.len()).map(|index| self.ticket.output(index, ""))
    }

    /// The device of its outputs.
    pub(super) fn device(&self) -> &str {
        match &self.item {
            Item::Operation(operation) => &operation.device,
            Item::SendTensor(upload) => &upload.device_name,
            _ => "",
        }
    }

    /// Says what failed, and where, in the worker's own error.
    pub(super) fn blame(&self, error: Error, task: impl std::fmt::Display) -> Error {
        lacking_op(&error, &task).unwrap_or_else(|| match &self.item {
            Item::Operation(Operation { name, device, .. }) => error.context(format_args!("{name} on {device}")),
            _ => error.context(task),
        })
    }
}

/// TensorFlow has two ways to say that it lacks an op, and the advice in both is for other cases.
fn lacking_op(error: &Error, task: &impl std::fmt::Display) -> Option<Error> {
    let message = error.message();
    let alone =
        message.split_once("' is neither a type of a primitive operation").and_then(|(op, _)| op.rsplit('\'').next());
    let in_function = || message.split_once("Op type not registered '")?.1.split('\'').next();
    let op = alone.or_else(in_function)?;
    Some(Error::not_found(format!("{task} has no op '{op}'; start that worker with the --plugin that has it")))
}

/// An op on one tensor, on that tensor's device.
pub(super) fn unary(id: i64, name: &str, input: RemoteTensorHandle, attrs: Vec<AttrEntry>) -> Item {
    let (name, device) = (name.into(), input.device.clone());
    Item::Operation(Operation { id, name, attrs, device, op_inputs: vec![OperationInput { remote_handle: input }] })
}

/// Has the shape of a tensor sent back.
pub(super) fn shape_query(tensor: RemoteTensorHandle, dtype: DType) -> Result<Item> {
    let attrs = vec![AttrEntry::new("T", &dtype.into())?, AttrEntry::new("out_type", &DType::I64.into())?];
    Ok(unary(Operation::IN_REPLY, "Shape", tensor, attrs))
}

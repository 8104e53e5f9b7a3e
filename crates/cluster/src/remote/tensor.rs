//! Tensors that lie on a worker.

use std::sync::{Arc, OnceLock};

use opdock_graph::DeviceHandle;
use opdock_host::{Cancellation, DType, Error, Result, Shape, Tensor};
use opdock_tensorflow_proto::service::{Item, RemoteTensorHandle};

use super::queue::{Entry, Job, shape_query};
use super::ticket::{Done, Ticket};
use super::transfer;
use super::worker::Worker;

/// An output of a job. Dropping it frees the tensor.
pub(super) struct RemoteTensor {
    pub(super) worker: Arc<Worker>,
    pub(super) device: Arc<str>,
    pub(super) ticket: Arc<Ticket>,
    pub(super) index: usize,
    pub(super) dtype: DType,
    pub(super) shape: OnceLock<Shape>,
}

impl RemoteTensor {
    pub(super) fn new(
        worker: &Arc<Worker>,
        device: &Arc<str>,
        ticket: &Arc<Ticket>,
        index: usize,
        dtype: DType,
    ) -> Self {
        let (worker, device, ticket) = (worker.clone(), device.clone(), ticket.clone());
        RemoteTensor { worker, device, ticket, index, dtype, shape: OnceLock::new() }
    }

    pub(super) fn handle(&self) -> RemoteTensorHandle {
        self.ticket.output(self.index, &self.device)
    }

    pub(super) fn done(&self, cancellation: Option<&Cancellation>) -> Result<&Done> {
        // A forked child has no thread that would settle the ticket.
        self.worker.link()?;
        self.ticket.wait(cancellation)
    }

    /// Runs an item that takes this tensor and keeps no output, and gives the tensor in its reply, if any.
    pub(super) fn ask(&self, item: Item, cancellation: Option<&Cancellation>) -> Result<Option<Tensor>> {
        let mut job = Job::new(Vec::new(), |_| item);
        job.needs.push(self.ticket.clone());
        let ticket = self.worker.submit(job, cancellation)?;
        ticket.wait(cancellation)?.response.tensor.first().map(transfer::decode).transpose()
    }

    pub(super) fn known_shape(&self, cancellation: Option<&Cancellation>) -> Result<&Shape> {
        if let Some(shape) = self.shape.get().filter(|_| !matches!(self.ticket.outcome(), Some(Err(_)))) {
            return Ok(shape);
        }
        let shape = match self.done(cancellation)?.response.shape.get(self.index) {
            Some(shape) => shape.to_shape()?,
            None => {
                let dims = self.ask(shape_query(self.handle(), self.dtype)?, cancellation)?.ok_or_else(no_tensor)?;
                Shape::new(dims.as_slice::<i64>()?.iter().map(|dim| usize::try_from(*dim).ok()).collect::<Vec<_>>())
            }
        };
        Ok(self.shape.get_or_init(|| shape))
    }
}

pub(super) fn no_tensor() -> Error {
    Error::internal("the worker's reply has no tensor")
}

impl DeviceHandle for RemoteTensor {
    fn shape(&self) -> Result<Shape> {
        self.known_shape(None).cloned()
    }

    fn fetch(&self) -> Result<Tensor> {
        transfer::download(self, None)
    }

    fn wait(&self) -> Result<()> {
        self.done(None).map(drop)
    }

    fn is_ready(&self) -> bool {
        self.ticket.outcome().is_some()
    }
}

impl Drop for RemoteTensor {
    fn drop(&mut self) {
        if let Ok(link) = self.worker.link() {
            link.free(Entry::Release(self.ticket.clone(), self.index));
        }
    }
}

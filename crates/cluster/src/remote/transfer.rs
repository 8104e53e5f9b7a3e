//! Moves tensors to a worker, back from it, and from one worker to another.

use std::sync::Arc;

use opdock_graph::Value;
use opdock_host::{AttrValue, Cancellation, DType, Error, Result, Tensor};
use opdock_plugin_api::ensure;
use opdock_tensorflow_proto::service::{EnqueueResponse, Item, Operation, RecvTensorRequest, RecvTensorResponse};
use opdock_tensorflow_proto::{AttrEntry, Message, TensorProto};

use super::batch::{FULL_BYTES, request};
use super::connection::{Connection, ENQUEUE, Fault, MAX_MESSAGE, RECV_TENSOR, unavailable};
use super::queue::{Entry, Job, unary};
use super::session::Session;
use super::tensor::{RemoteTensor, no_tensor};
use super::ticket::{Done, Ticket, check};
use super::worker::Worker;

/// From this size on a tensor is fetched with a second call, in which the worker does not copy it.
const LARGE: usize = 1 << 18;
/// What the client is called when it takes a tensor as another worker would.
const CLIENT: &str = "/job:opdock_client/replica:0/task:0/device:CPU:0";

/// A small tensor is only queued. A large one is waited for, so that the queue does not hold many.
pub(super) fn upload(
    value: &Value,
    worker: &Arc<Worker>,
    device: &Arc<str>,
    cancellation: Option<&Cancellation>,
) -> Result<RemoteTensor> {
    let tensor = value.tensor()?;
    ensure!(tensor.dtype() != DType::RESOURCE, "a variable cannot leave its process");
    let job = Job::upload(tensor, device)?;
    let is_large = job.item.encoded_len() >= FULL_BYTES;
    let copy = RemoteTensor::new(worker, device, &worker.submit(job, cancellation)?, 0, tensor.dtype());
    copy.shape.get_or_init(|| tensor.dims().into());
    if is_large {
        copy.done(cancellation)?;
    }
    Ok(copy)
}

pub(super) fn download(source: &RemoteTensor, cancellation: Option<&Cancellation>) -> Result<Tensor> {
    if size(source, cancellation)? < LARGE && source.dtype != DType::STRING {
        let attrs = vec![AttrEntry::new("T", &source.dtype.into())?];
        let identity = unary(Operation::IN_REPLY, "Identity", source.handle(), attrs);
        return source.ask(identity, cancellation)?.ok_or_else(no_tensor);
    }
    let offer = Offer::make(source, CLIENT, cancellation)?;
    let rendezvous_key = format!("{};{:016x};{CLIENT};{};0:0", source.device, offer.incarnation, offer.name);
    let request = RecvTensorRequest { step_id: source.worker.link()?.context_id as i64, rendezvous_key };
    let (dtype, dims) = (source.dtype, source.known_shape(cancellation)?.known_dims().unwrap_or_default());
    let receiving = receive(offer.session.connection.clone(), request, dtype, dims);
    let tensor = offer.session.run(receiving, || check(cancellation)).map_err(|fault| source.worker.explain(fault))?;
    offer.finish(source).map(|()| tensor)
}

/// A worker puts numbers at the very end of its reply, from where they go straight into the tensor.
async fn receive(
    connection: Connection,
    request: RecvTensorRequest,
    dtype: DType,
    dims: Vec<usize>,
) -> Result<Tensor, Fault> {
    if dtype == DType::STRING {
        let reply: RecvTensorResponse = connection.call(RECV_TENSOR, request).await?;
        return decode(&reply.tensor).map_err(Fault::Answer);
    }
    let mut tensor = Tensor::zeros(dtype, &dims).map_err(Fault::Answer)?;
    let content = tensor.as_mut_bytes().map_err(Fault::Answer)?;
    // The key of `tensor_content`, and its length as a varint.
    let digits = std::iter::successors(Some(content.len()), |rest| Some(rest >> 7).filter(|rest| *rest > 0));
    let expected: Vec<_> =
        [4 << 3 | 2].into_iter().chain(digits.map(|rest| rest as u8 & 127 | u8::from(rest > 127) << 7)).collect();
    match connection.call_into(RECV_TENSOR, request, content).await?.ends_with(&expected) {
        true => Ok(tensor),
        false => Err(Fault::Answer(no_tensor())),
    }
}

/// The receiver takes the tensor from the sender if it can reach it. Otherwise the client relays it.
pub(super) fn between_workers(
    source: &RemoteTensor,
    worker: &Arc<Worker>,
    device: &Arc<str>,
    cancellation: Option<&Cancellation>,
) -> Result<RemoteTensor> {
    size(source, cancellation)?;
    let peer = (source.worker.link()?.address.clone(), source.done(cancellation)?.epoch);
    if !worker.unreachable(|peers| peers.contains(&peer))? {
        if let Some(copy) = directly(source, worker, device, cancellation)? {
            return Ok(copy);
        }
        // A sender that has failed is not held against the route.
        source.worker.drain(cancellation)?;
        worker.unreachable(|peers| peers.insert(peer))?;
    }
    upload(&download(source, cancellation)?.into(), worker, device, cancellation)
}

/// Gives nothing if the receiver says that it failed.
fn directly(
    source: &RemoteTensor,
    worker: &Arc<Worker>,
    device: &Arc<str>,
    cancellation: Option<&Cancellation>,
) -> Result<Option<RemoteTensor>> {
    let (link, receiver) = (worker.link()?, worker.session().or_else(|_| worker.drain(cancellation))?);
    let offer = Offer::make(source, device, cancellation)?;
    let (ticket, attrs) = (Ticket::new(), offer.attrs(source, "tensor_type", device)?);
    let receive =
        Operation { id: ticket.id, name: "_Recv".into(), attrs, device: device.to_string(), op_inputs: vec![] };
    let is_wanted = || check(cancellation).and_then(|()| offer.check(source));
    // Not in the queue, where it could not be cancelled and a sender that hangs would hold up the receiver for good.
    let request = request(link.context_id, [Item::Operation(receive)]);
    match worker.one_at_a_time(|| receiver.call::<EnqueueResponse>(ENQUEUE, request, is_wanted))? {
        Ok(mut reply) => {
            let response = reply.queue_response.pop().unwrap_or_default();
            ticket.settle(Ok(Done { epoch: receiver.context.epoch, response }));
            offer.finish(source)?;
            Ok(Some(RemoteTensor::new(worker, device, &ticket, 0, source.dtype)))
        }
        Err(fault) => {
            link.free(Entry::Orphan(ticket.output(0, "")));
            is_wanted()?;
            match fault {
                Fault::Answer(_) => Ok(None),
                fault => Err(worker.explain(fault)),
            }
        }
    }
}

/// A tensor that a worker has put out for one receiver to take.
struct Offer {
    session: Arc<Session>,
    name: String,
    incarnation: u64,
}

impl Offer {
    fn make(source: &RemoteTensor, receiver: &str, cancellation: Option<&Cancellation>) -> Result<Offer> {
        let session = source.worker.session().or_else(|_| source.worker.drain(cancellation))?;
        let device = session.context.devices.iter().find(|device| *device.name == *source.device);
        let (id, incarnation) = (Ticket::new().id, device.map_or(0, |device| device.incarnation));
        let spare = source.worker.link()?.state().spare_names.pop();
        let offer = Offer { session, name: spare.unwrap_or_else(|| format!("opdock_{id}")), incarnation };
        source.ask(unary(id, "_Send", source.handle(), offer.attrs(source, "T", receiver)?), cancellation)?;
        Ok(offer)
    }

    /// Those of `_Send` and `_Recv`, which differ in the name for the type.
    fn attrs(&self, source: &RemoteTensor, type_attr: &str, receiver: &str) -> Result<Vec<AttrEntry>> {
        let attrs = [
            (type_attr, source.dtype.into()),
            ("tensor_name", self.name.as_str().into()),
            ("send_device", (*source.device).into()),
            ("send_device_incarnation", AttrValue::Int(self.incarnation as i64)),
            ("recv_device", receiver.into()),
            ("client_terminated", false.into()),
        ];
        attrs.iter().map(|(name, value)| AttrEntry::new(name, value)).collect()
    }

    /// Says that the tensor has been taken.
    fn finish(self, source: &RemoteTensor) -> Result<()> {
        source.worker.link().map(|link| link.state().spare_names.push(self.name))
    }

    /// Fails once the sender has been lost.
    fn check(&self, source: &RemoteTensor) -> Result<()> {
        match Arc::ptr_eq(&source.worker.session()?, &self.session) {
            true => Ok(()),
            false => Err(source.worker.link()?.blame(unavailable("it broke during a transfer"))),
        }
    }
}

/// The bytes in a tensor, if it can be sent. It waits for the tensor.
fn size(source: &RemoteTensor, cancellation: Option<&Cancellation>) -> Result<usize> {
    ensure!(source.dtype != DType::RESOURCE, "a variable cannot leave {}; read it there", source.device);
    let dims = source.known_shape(cancellation)?.known_dims().unwrap_or_default();
    match dims.iter().fold(source.dtype.size(), |size, dim| size.saturating_mul(*dim)) {
        size if size < MAX_MESSAGE - 2 * FULL_BYTES => Ok(size),
        size => Err(Error::resource_exhausted(format!("a worker sends less than 2 GiB at once, not {size} bytes"))),
    }
}

pub(super) fn decode(message: &TensorProto) -> Result<Tensor> {
    // A short message can stand for a huge tensor, but a worker spells each one out. A string takes a byte at least.
    let limit = message.encoded_len().saturating_mul(DType::STRING.size() + 1);
    ensure!(message.memory()? <= limit, "the worker's reply is too short for the tensor in it");
    message.to_tensor()
}

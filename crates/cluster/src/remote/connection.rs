//! gRPC calls over one HTTP/2 connection to a worker.

use std::error::Error as _;
use std::future::poll_fn;
use std::pin::pin;

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use http::Uri;
use http::uri::{self, PathAndQuery};
use hyper::body::{Body as _, Incoming};
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use opdock_host::{Code, Error, Result};
use opdock_tensorflow_proto::Message;
use opdock_tensorflow_proto::service::{EnqueueRequest, EnqueueResponse};
use tokio::net::TcpStream;
use tokio::sync::mpsc::{self, UnboundedSender};
use tonic::body::Body;
use tonic::client::{Grpc, GrpcService};
use tonic::codec::{Codec, EncodeBody};
use tonic::{Request, Status};
use tonic_prost::ProstCodec;

pub(super) const CREATE_CONTEXT: &str = "/tensorflow.eager.EagerService/CreateContext";
pub(super) const UPDATE_CONTEXT: &str = "/tensorflow.eager.EagerService/UpdateContext";
pub(super) const KEEP_ALIVE: &str = "/tensorflow.eager.EagerService/KeepAlive";
pub(super) const CLOSE_CONTEXT: &str = "/tensorflow.eager.EagerService/CloseContext";
pub(super) const ENQUEUE: &str = "/tensorflow.eager.EagerService/Enqueue";
pub(super) const RECV_TENSOR: &str = "/tensorflow.WorkerService/RecvTensor";
const STREAMING_ENQUEUE: &str = "/tensorflow.eager.EagerService/StreamingEnqueue";

/// The longest message that protobuf allows.
pub(super) const MAX_MESSAGE: usize = i32::MAX as usize;
/// Every reply is read as it comes, so flow control has nothing to protect.
const WINDOW: u32 = 1 << 30;
const MAX_FRAME: u32 = 1 << 18;
/// A flag and the length come before each message.
const PREFIX: usize = 5;

/// Why a call failed.
pub(super) enum Fault {
    /// The worker says so.
    Answer(Error),
    /// No answer came, so the worker may have done any part of it.
    Link(Error),
}

impl From<Status> for Fault {
    fn from(status: Status) -> Fault {
        match std::iter::successors(status.source(), |error| (*error).source()).last() {
            Some(cause) => broken(cause),
            None => Fault::Answer(Error::new(Code(status.code().into()), status.message())),
        }
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Error {
        let (Fault::Answer(error) | Fault::Link(error)) = fault;
        error
    }
}

pub(super) fn unavailable(cause: impl std::fmt::Display) -> Error {
    Error::new(Code::UNAVAILABLE, format!("the connection failed: {cause}"))
}

fn broken(cause: impl std::fmt::Display) -> Fault {
    Fault::Link(unavailable(cause))
}

#[derive(Clone)]
struct Http2(SendRequest<Body>);

impl GrpcService<Body> for Http2 {
    type ResponseBody = Incoming;
    type Error = hyper::Error;
    type Future = futures_util::future::BoxFuture<'static, hyper::Result<http::Response<Incoming>>>;

    fn poll_ready(&mut self, context: &mut std::task::Context<'_>) -> std::task::Poll<hyper::Result<()>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        Box::pin(self.0.send_request(request))
    }
}

#[derive(Clone)]
pub(super) struct Connection {
    grpc: Grpc<Http2>,
    sender: SendRequest<Body>,
    origin: Uri,
}

/// Batches that the worker takes in order. The first that fails ends it, and those behind that one are never begun.
pub(super) struct Pipe {
    requests: UnboundedSender<EnqueueRequest>,
    replies: BoxStream<'static, Result<EnqueueResponse, Status>>,
}

impl Connection {
    /// Also gives the future that drives it, which ends when the connection does.
    pub(super) async fn open(address: &str) -> Result<(Connection, impl Future<Output = Error> + use<>)> {
        let origin = Uri::try_from(format!("http://{address}")).map_err(unavailable)?;
        let socket = TcpStream::connect(address).await.map_err(unavailable)?;
        socket.set_nodelay(true).map_err(unavailable)?;
        let mut builder = Builder::new(TokioExecutor::new());
        builder.initial_connection_window_size(WINDOW).initial_stream_window_size(WINDOW).max_frame_size(MAX_FRAME);
        let (sender, driver) = builder.handshake(TokioIo::new(socket)).await.map_err(unavailable)?;
        let grpc = Grpc::with_origin(Http2(sender.clone()), origin.clone()).max_decoding_message_size(MAX_MESSAGE);
        Ok((Connection { grpc, sender, origin }, async {
            driver.await.map_or_else(unavailable, |()| unavailable("the worker closed it"))
        }))
    }

    /// Dropping the future cancels the call on the worker.
    pub(super) async fn call<Reply: Message + Default + 'static>(
        &self,
        method: &'static str,
        request: impl Message + 'static,
    ) -> Result<Reply, Fault> {
        let (mut grpc, path) = (self.grpc.clone(), PathAndQuery::from_static(method));
        Ok(grpc.unary(Request::new(request), path, ProstCodec::default()).await?.into_inner())
    }

    /// A call whose reply ends in as many bytes as `tail` has. They go there as they arrive, where tonic would gather
    /// them in a buffer of its own first. Gives the bytes before them.
    pub(super) async fn call_into<M: Message + 'static>(
        &self,
        method: &'static str,
        request: M,
        mut tail: &mut [u8],
    ) -> Result<Vec<u8>, Fault> {
        let encoder = ProstCodec::<M, ()>::default().encoder();
        let body = Body::new(EncodeBody::new_client(encoder, stream::iter([Ok(request)]), None, None));
        let uri = uri::Builder::from(self.origin.clone()).path_and_query(method).build().map_err(broken)?;
        let request = http::Request::post(uri).header("te", "trailers").header("content-type", "application/grpc");
        let response = self.sender.clone().send_request(request.body(body).map_err(broken)?).await.map_err(broken)?;

        let (mut status, mut body) = (Status::from_header_map(response.headers()), pin!(response.into_body()));
        let (mut head, mut head_len, tail_len) = (Vec::new(), PREFIX, tail.len());
        let misfit = || Fault::Answer(Error::internal("the worker's reply does not have the size of the tensor"));
        while let Some(frame) = poll_fn(|context| body.as_mut().poll_frame(context)).await {
            let frame = frame.map_err(broken)?;
            status = frame.trailers_ref().and_then(Status::from_header_map).or(status);
            let mut data = frame.data_ref().map_or(&[][..], |data| data);
            while head.len() < head_len && !data.is_empty() {
                head.extend(data.split_off(..data.len().min(head_len - head.len())).unwrap_or_default());
                if let [_, a, b, c, d] = head[..] {
                    head_len += (u32::from_be_bytes([a, b, c, d]) as usize).checked_sub(tail_len).ok_or_else(misfit)?;
                }
            }
            tail.split_off_mut(..data.len()).ok_or_else(misfit)?.copy_from_slice(data);
        }
        match status.ok_or_else(|| broken("the reply has no status"))? {
            status if status.code() != tonic::Code::Ok => Err(status.into()),
            _ if tail.is_empty() => Ok(head),
            _ => Err(misfit()),
        }
    }

    /// Nothing is sent until the first reply is waited for.
    pub(super) fn pipe(&self) -> Pipe {
        let ((requests, mut queued), mut grpc) = (mpsc::unbounded_channel(), self.grpc.clone());
        let request = Request::new(stream::poll_fn(move |context| queued.poll_recv(context)));
        let path = PathAndQuery::from_static(STREAMING_ENQUEUE);
        let call = async move { grpc.streaming(request, path, ProstCodec::default()).await };
        Pipe { requests, replies: stream::once(call).map_ok(tonic::Response::into_inner).try_flatten().boxed() }
    }
}

impl Pipe {
    /// If the pipe has ended, the next reply says why.
    pub(super) fn send(&self, request: EnqueueRequest) {
        let _ = self.requests.send(request);
    }

    pub(super) async fn reply(&mut self) -> Result<EnqueueResponse, Fault> {
        Ok(self.replies.next().await.ok_or_else(|| broken("the worker ended the stream"))??)
    }
}

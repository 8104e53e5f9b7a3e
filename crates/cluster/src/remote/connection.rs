//! gRPC calls over one HTTP/2 connection to a worker.

use std::error::Error as _;

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use http::Uri;
use http::uri::PathAndQuery;
use hyper::body::Incoming;
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use opdock_host::{Code, Error, Result};
use opdock_tensorflow_proto::Message;
use opdock_tensorflow_proto::service::{EnqueueRequest, EnqueueResponse};
use tokio::net::TcpStream;
use tokio::sync::mpsc::{self, UnboundedSender};
use tonic::body::Body;
use tonic::client::{Grpc, GrpcService};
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
            Some(cause) => Fault::Link(unavailable(cause)),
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
pub(super) struct Connection(Grpc<Http2>);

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
        let grpc = Grpc::with_origin(Http2(sender), origin).max_decoding_message_size(MAX_MESSAGE);
        Ok((Connection(grpc), async {
            driver.await.map_or_else(unavailable, |()| unavailable("the worker closed it"))
        }))
    }

    /// Dropping the future cancels the call on the worker.
    pub(super) async fn call<Reply: Message + Default + 'static>(
        &self,
        method: &'static str,
        request: impl Message + 'static,
    ) -> Result<Reply, Fault> {
        let (mut grpc, path) = (self.0.clone(), PathAndQuery::from_static(method));
        Ok(grpc.unary(Request::new(request), path, ProstCodec::default()).await?.into_inner())
    }

    /// Nothing is sent until the first reply is waited for.
    pub(super) fn pipe(&self) -> Pipe {
        let ((requests, mut queued), mut grpc) = (mpsc::unbounded_channel(), self.0.clone());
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
        Ok(self.replies.next().await.ok_or_else(|| Fault::Link(unavailable("the worker ended the stream")))??)
    }
}

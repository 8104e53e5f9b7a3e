//! A connection to a worker that has a context for this client.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};

use opdock_host::{Code, Error, Result};
use opdock_tensorflow_proto::Message;
use opdock_tensorflow_proto::cluster::DeviceAttributes;
use opdock_tensorflow_proto::service::{
    CreateContextRequest, CreateContextResponse, KeepAliveRequest, KeepAliveResponse, UpdateContextRequest,
};
use tokio::runtime::Handle;

use super::connection::{CREATE_CONTEXT, Connection, Fault, KEEP_ALIVE, UPDATE_CONTEXT, unavailable};
use super::link::Link;
use super::ticket::GLANCE;

/// A context on a worker. It outlives a connection, unless the worker is restarted or its lease runs out.
#[derive(Clone)]
pub(super) struct Context {
    /// How many contexts have been made on this worker, with this one.
    pub(super) epoch: u64,
    pub(super) devices: Vec<DeviceAttributes>,
}

pub(super) struct Session {
    pub(super) context: Context,
    pub(super) connection: Connection,
    /// It is shut down when the session ends, which ends every call.
    runtime: Handle,
}

impl Session {
    /// Takes up `previous` again if the worker still has it, and else makes a context.
    pub(super) async fn open(link: &Link, connection: Connection, previous: Option<&Context>) -> Result<Session> {
        let mut context = previous.cloned();
        if context.is_some() {
            match catch_up(link, &connection).await {
                Err(Fault::Answer(error)) if error.code() == Code::ABORTED => context = None,
                outcome => outcome?,
            }
        }
        let context = match context {
            Some(context) => context,
            None => {
                let (spec, context_view_id) = link.state().view.clone();
                let request = CreateContextRequest {
                    server_def: spec.server_def(&link.task),
                    keep_alive_secs: link.options.lease.as_secs() as i64,
                    cluster_device_attributes: own_cpu(link),
                    context_id: link.context_id,
                    context_view_id,
                };
                let reply: CreateContextResponse = connection.call(CREATE_CONTEXT, request).await?;
                Context { epoch: previous.map_or(1, |previous| previous.epoch + 1), devices: reply.device_attributes }
            }
        };
        Ok(Session { context, connection, runtime: Handle::current() })
    }

    /// Makes a call beside the queue, and waits for it for as long as `check` allows. If the session ends first, the
    /// link has the reason.
    pub(super) fn call<Reply: Message + Default + 'static>(
        &self,
        method: &'static str,
        request: impl Message + 'static,
        check: impl Fn() -> Result<()>,
    ) -> Result<Reply, Fault> {
        let connection = self.connection.clone();
        self.run(async move { connection.call(method, request).await }, check)
    }

    /// Tells the worker of the link's view of the cluster.
    pub(super) fn update(&self, link: &Arc<Link>) -> Result<(), Fault> {
        let (link, connection) = (link.clone(), self.connection.clone());
        self.run(async move { catch_up(&link, &connection).await }, || Ok(()))
    }

    /// [`call`](Self::call) for any work on the connection.
    pub(super) fn run<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, Fault>> + Send + 'static,
        check: impl Fn() -> Result<()>,
    ) -> Result<T, Fault> {
        let (sender, receiver) = mpsc::sync_channel(1);
        let task = self.runtime.spawn(async move { _ = sender.send(work.await) });
        loop {
            match receiver.recv_timeout(GLANCE) {
                Ok(outcome) => return outcome,
                Err(RecvTimeoutError::Disconnected) => return Err(Fault::Link(unavailable("it was given up"))),
                Err(RecvTimeoutError::Timeout) => check().inspect_err(|_| task.abort()).map_err(Fault::Answer)?,
            }
        }
    }
}

/// The view that the worker's context has. It fails with `ABORTED` if there is no context.
pub(super) async fn keep_alive(link: &Link, connection: &Connection) -> Result<u64, Fault> {
    let reply: KeepAliveResponse =
        connection.call(KEEP_ALIVE, KeepAliveRequest { context_id: link.context_id }).await?;
    Ok(reply.context_view_id)
}

/// A worker takes its updates one by one.
async fn catch_up(link: &Link, connection: &Connection) -> Result<(), Fault> {
    let (spec, latest) = link.state().view.clone();
    for context_view_id in keep_alive(link, connection).await? + 1..=latest {
        let (server_def, cluster_device_attributes) = (spec.server_def(&link.task), own_cpu(link));
        let request = UpdateContextRequest {
            server_def,
            cluster_device_attributes,
            context_id: link.context_id,
            context_view_id,
        };
        connection.call::<()>(UPDATE_CONTEXT, request).await?;
    }
    Ok(())
}

/// A worker never places ops on others here, so it needs to know only their addresses. But one that is told of no
/// devices at all ignores an update.
fn own_cpu(link: &Link) -> Vec<DeviceAttributes> {
    vec![DeviceAttributes { name: link.task.cpu(), device_type: "CPU".into(), incarnation: 0 }]
}

pub(super) fn silence(link: &Link) -> Error {
    Error::new(Code::DEADLINE_EXCEEDED, format!("the worker has not answered for {:?}", link.options.timeout))
}

//! The stateful kernels that a client has on a worker. TensorFlow drops them when the worker gets a new context or a
//! new view of the cluster, and the next use of each then fails once, so that none starts over in silence.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use opdock_graph::Function;
use opdock_host::{Code, Error, Host, OpSchema, Result};
use opdock_tensorflow_proto::{AttrEntry, Message};

use super::TaskName;
use super::ticket::Ticket;

/// The standard ops keep their state in variables and files, and none in their kernels.
pub(super) fn is_in_op(host: &Host, schema: &OpSchema) -> bool {
    schema.is_stateful && host.plugins().iter().any(|plugin| plugin.name == schema.plugin && plugin.path.is_some())
}

pub(super) fn is_in_function(function: &Function) -> bool {
    let body = function.body();
    function.is_stateful()
        && body.nodes().iter().any(|node| match node.functions() {
            [] => node.schema().is_some_and(|schema| is_in_op(body.host(), schema)),
            callees => callees.iter().any(is_in_function),
        })
}

/// What a worker finds a kernel by.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Key {
    name: String,
    attrs: Vec<u8>,
    device: String,
}

impl Key {
    pub(super) fn new(name: &str, attrs: &[AttrEntry], device: &str) -> Key {
        Key { name: name.into(), attrs: attrs.iter().flat_map(Message::encode_to_vec).collect(), device: device.into() }
    }
}

/// A use of a kernel that succeeded, which the next use has to continue from.
pub(super) struct EarlierUse {
    name: String,
    epoch: u64,
    has_same_view: bool,
    is_loss_reported: Arc<AtomicBool>,
}

impl EarlierUse {
    /// Fails if its state is not in the context of this epoch.
    pub(super) fn check(&self, task: &TaskName, epoch: u64) -> Result<()> {
        let cause = match (self.epoch == epoch, self.has_same_view) {
            (true, true) => return Ok(()),
            (false, _) => "was restarted or gave up on this client",
            (true, false) => "dropped its kernels when the cluster was updated",
        };
        self.is_loss_reported.store(true, Ordering::Relaxed);
        let name = &self.name;
        Err(Error::new(
            Code::ABORTED,
            format!("the state of {name} is lost: {task} {cause}; the next call starts anew"),
        ))
    }
}

struct Uses {
    /// The epoch and the view of the last use that succeeded.
    succeeded: Option<(u64, u64)>,
    /// The last use, and its view.
    latest: (Arc<Ticket>, u64),
    /// Whether the last use failed because the state was lost.
    is_loss_reported: Arc<AtomicBool>,
}

#[derive(Default)]
pub(super) struct States(Mutex<HashMap<Key, Uses>>);

impl States {
    /// Notes that the job of `ticket` uses a kernel, while the cluster has had `view` updates.
    pub(super) fn note_use(&self, kernel: Key, ticket: &Arc<Ticket>, view: u64) -> Option<EarlierUse> {
        let (name, mut known) = (kernel.name.clone(), self.0.lock().unwrap_or_else(PoisonError::into_inner));
        let succeeded = known.get(&kernel).and_then(|uses| match uses.latest.0.outcome() {
            Some(Ok(done)) => Some((done.epoch, uses.latest.1)),
            Some(Err(_)) if uses.is_loss_reported.load(Ordering::Relaxed) => None,
            _ => uses.succeeded,
        });
        let is_loss_reported = Arc::<AtomicBool>::default();
        known.insert(
            kernel,
            Uses { succeeded, latest: (ticket.clone(), view), is_loss_reported: is_loss_reported.clone() },
        );
        succeeded.map(|(epoch, its_view)| EarlierUse { name, epoch, has_same_view: its_view == view, is_loss_reported })
    }
}

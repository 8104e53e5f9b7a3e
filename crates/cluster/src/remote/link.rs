//! What the callers of a worker share with the thread that talks to it.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use opdock_host::{Error, Result};
use opdock_tensorflow_proto::Message;
use opdock_tensorflow_proto::cluster::{CoordinatedTask, CoordinationServiceError};
use tokio::sync::Notify;

use super::queue::{Entry, Job};
use super::session::Session;
use super::ticket::{GLANCE, check};
use super::{ClusterOptions, ClusterSpec, TaskName};

/// A caller blocks while this many entries wait, which bounds the memory that they hold.
const MAX_QUEUED: usize = 1 << 12;

pub(super) struct Link {
    pub(super) task: TaskName,
    pub(super) address: String,
    pub(super) context_id: u64,
    pub(super) options: ClusterOptions,
    state: Mutex<State>,
    /// For the callers, when the queue has room.
    pub(super) room: Condvar,
    /// For the thread, when there is work or the link has been closed.
    pub(super) wake: Notify,
}

pub(super) struct State {
    pub(super) queue: VecDeque<Entry>,
    /// Whether the queue has more than releases, which can wait for company.
    pub(super) is_urgent: bool,
    /// Whether the thread will look at the queue soon without being woken.
    pub(super) is_flush_due: bool,
    /// The error is why the worker cannot be reached.
    pub(super) session: Result<Arc<Session>>,
    pub(super) is_closed: bool,
    /// Names of finished transfers. They are used again, because a worker keeps a kernel for each name.
    pub(super) spare_names: Vec<String>,
    /// The cluster, and how often it has changed since the link was made.
    pub(super) view: (Arc<ClusterSpec>, u64),
}

impl Link {
    pub(super) fn new(task: &TaskName, spec: &Arc<ClusterSpec>, context_id: u64, options: ClusterOptions) -> Link {
        let state = State {
            queue: VecDeque::new(),
            is_urgent: false,
            is_flush_due: false,
            session: Err(Error::failed_precondition(format!("{task} has not been reached yet"))),
            is_closed: false,
            spare_names: Vec::new(),
            view: (spec.clone(), 0),
        };
        let (task, address) = (task.clone(), spec.addresses[task].clone());
        Link { task, address, context_id, options, state: Mutex::new(state), room: Condvar::new(), wake: Notify::new() }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The job's ticket gets whatever goes wrong.
    pub(super) fn submit(&self, job: Box<Job>) {
        let mut state = self.state();
        while state.queue.len() >= MAX_QUEUED && state.is_urgent && !state.is_closed {
            if let Err(error) = check(job.cancellation.as_ref()) {
                return job.ticket.settle(Err(error));
            }
            state = self.room.wait_timeout(state, GLANCE).unwrap_or_else(PoisonError::into_inner).0;
        }
        if state.is_closed {
            return job.ticket.settle(Err(self.closed()));
        }
        state.queue.push_back(Entry::Job(job));
        if !std::mem::replace(&mut state.is_urgent, true) {
            drop(state);
            self.wake.notify_one();
        }
    }

    /// Queues a release or an orphan. It never blocks.
    pub(super) fn free(&self, entry: Entry) {
        let mut state = self.state();
        if !state.is_closed {
            state.queue.push_back(entry);
            if !std::mem::replace(&mut state.is_flush_due, true) {
                self.wake.notify_one();
            }
        }
    }

    /// Names the task in an error that concerns all its work, both in the message and in TensorFlow's payload.
    pub(super) fn blame(&self, error: Error) -> Error {
        let source_task = CoordinatedTask { job_name: self.task.job.clone(), task_id: self.task.index as i32 };
        let payload = CoordinationServiceError { source_task }.encode_to_vec();
        let error = error.context(format_args!("{} at {}", self.task, self.address));
        error.with_payload(CoordinationServiceError::KEY, payload)
    }

    pub(super) fn closed(&self) -> Error {
        self.blame(Error::failed_precondition("the task is no longer in the cluster"))
    }
}

//! The outcome of work that has been queued for a worker.

use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use opdock_host::{Cancellation, Code, Error, Result};
use opdock_tensorflow_proto::service::{QueueResponse, RemoteTensorHandle};

/// How often a thread that waits looks at its cancellation, which wakes nobody.
pub(super) const GLANCE: Duration = Duration::from_millis(10);

pub(super) struct Ticket {
    /// The id under which the worker keeps the outputs. No other ticket in the process has it.
    pub(super) id: i64,
    outcome: OnceLock<Result<Done>>,
    waiters: Mutex<()>,
    settled: Condvar,
}

pub(super) struct Done {
    /// Which of the worker's contexts has the outputs.
    pub(super) epoch: u64,
    /// Empty if a later item in the batch failed, because a worker then sends only the error.
    pub(super) response: QueueResponse,
}

impl Ticket {
    pub(super) fn new() -> Arc<Ticket> {
        static NEXT_ID: AtomicI64 = AtomicI64::new(1);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        Arc::new(Ticket { id, outcome: OnceLock::new(), waiters: Mutex::new(()), settled: Condvar::new() })
    }

    /// How the worker knows one of the outputs.
    pub(super) fn output(&self, index: usize, device: &str) -> RemoteTensorHandle {
        RemoteTensorHandle { op_id: self.id, output_num: index as i32, device: device.into() }
    }

    /// The first outcome holds.
    pub(super) fn settle(&self, outcome: Result<Done>) {
        if self.outcome.set(outcome).is_ok() {
            drop(self.waiters.lock());
            self.settled.notify_all();
        }
    }

    pub(super) fn outcome(&self) -> Option<&Result<Done>> {
        self.outcome.get()
    }

    pub(super) fn wait(&self, cancellation: Option<&Cancellation>) -> Result<&Done> {
        let patience = if cancellation.is_some() { GLANCE } else { Duration::MAX };
        let mut waiters = self.waiters.lock().unwrap_or_else(PoisonError::into_inner);
        loop {
            if let Some(outcome) = self.outcome() {
                return outcome.as_ref().map_err(Error::clone);
            }
            check(cancellation)?;
            waiters = self.settled.wait_timeout(waiters, patience).unwrap_or_else(PoisonError::into_inner).0;
        }
    }
}

pub(super) fn check(cancellation: Option<&Cancellation>) -> Result<()> {
    match cancellation.is_some_and(Cancellation::is_cancelled) {
        true => Err(Error::new(Code::CANCELLED, "the call to the worker was cancelled")),
        false => Ok(()),
    }
}

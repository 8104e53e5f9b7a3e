//! One task of a cluster, as its callers see it.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};

use opdock_host::fork::ThisProcess;
use opdock_host::{Cancellation, Error, Result};

use super::ClusterSpec;
use super::connection::Fault;
use super::driver::Driver;
use super::link::Link;
use super::queue::Job;
use super::session::Session;
use super::states::States;
use super::ticket::Ticket;

/// Dropping it frees all that the client has on the worker.
pub(super) struct Worker(ThisProcess<Running>);

struct Running {
    link: Arc<Link>,
    thread: Mutex<Option<JoinHandle<()>>>,
    /// The address and the epoch of each peer that it has failed to take a tensor from.
    unreachable: Mutex<HashSet<(String, u64)>>,
    receiving: Mutex<()>,
    states: States,
}

impl Worker {
    pub(super) fn start(link: Link) -> Result<Arc<Worker>> {
        let link = Arc::new(link);
        let driver = Driver::new(link.clone());
        let thread = thread::Builder::new().name("opdock-remote".into()).spawn(move || driver.run());
        let thread = thread.map_err(|error| Error::resource_exhausted(format!("cannot start a thread: {error}")))?;
        let thread = Mutex::new(Some(thread));
        let running = Running {
            link,
            thread,
            unreachable: Mutex::default(),
            receiving: Mutex::default(),
            states: States::default(),
        };
        Ok(Arc::new(Worker(ThisProcess::new(running))))
    }

    fn running(&self) -> Result<&Running> {
        let forked = || Error::failed_precondition("a forked process cannot use its parent's cluster; connect anew");
        self.0.get().ok_or_else(forked)
    }

    pub(super) fn link(&self) -> Result<&Arc<Link>> {
        Ok(&self.running()?.link)
    }

    pub(super) fn states(&self) -> Result<&States> {
        Ok(&self.running()?.states)
    }

    pub(super) fn submit(&self, mut job: Box<Job>, cancellation: Option<&Cancellation>) -> Result<Arc<Ticket>> {
        let ticket = job.ticket.clone();
        job.cancellation = cancellation.cloned();
        self.link()?.submit(job);
        Ok(ticket)
    }

    /// Waits for all that has been queued. If the worker was lost, it tries to reach it again.
    pub(super) fn drain(&self, cancellation: Option<&Cancellation>) -> Result<Arc<Session>> {
        self.submit(Job::barrier(), cancellation)?.wait(cancellation)?;
        self.session()
    }

    /// The session now, or why there is none.
    pub(super) fn session(&self) -> Result<Arc<Session>> {
        self.link()?.state().session.clone()
    }

    /// Tells the worker where its peers are now. If it is down, it is told when it is back.
    pub(super) fn update(&self, spec: &Arc<ClusterSpec>) -> Result<()> {
        let link = self.link()?;
        {
            let mut state = link.state();
            state.view = (spec.clone(), state.view.1 + 1);
        }
        self.unreachable(HashSet::clear)?;
        match self.session().map(|session| session.update(link)) {
            Ok(Err(Fault::Answer(error))) => Err(link.blame(error)),
            _ => Ok(()),
        }
    }

    /// The error for a call beside the queue. A fault of the link is told as the queue's jobs are told it.
    pub(super) fn explain(&self, fault: Fault) -> Error {
        match (fault, self.link()) {
            (Fault::Link(error), Ok(link)) => self.session().err().unwrap_or_else(|| link.blame(error)),
            (fault, _) => fault.into(),
        }
    }

    /// Runs `visit` on the peers that it cannot reach.
    pub(super) fn unreachable<T>(&self, visit: impl FnOnce(&mut HashSet<(String, u64)>) -> T) -> Result<T> {
        Ok(visit(&mut self.running()?.unreachable.lock().unwrap_or_else(PoisonError::into_inner)))
    }

    /// A `_Recv` holds a thread of the pool with which the worker also answers its peers and the keep-alives.
    pub(super) fn one_at_a_time<T>(&self, receive: impl FnOnce() -> T) -> Result<T> {
        let _turn = self.running()?.receiving.lock();
        Ok(receive())
    }

    /// Fails whatever is still queued, and all later work.
    pub(super) fn close(&self) {
        let Ok(Running { link, thread, .. }) = self.running() else { return };
        link.state().is_closed = true;
        link.wake.notify_one();
        if let Some(thread) = thread.lock().unwrap_or_else(PoisonError::into_inner).take() {
            let _ = thread.join();
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.close();
    }
}

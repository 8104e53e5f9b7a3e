//! The thread that talks to one worker: it sends batches, keeps the context alive, and connects again after a failure.

use std::collections::{HashMap, VecDeque};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use opdock_host::{Code, Error, Result};
use opdock_tensorflow_proto::service::{CloseContextRequest, RemoteTensorHandle};
use tokio::runtime::Builder;
use tokio::select;
use tokio::time::{Instant, sleep, timeout};

use super::batch::{Batch, FULL_BYTES, Ledger};
use super::connection::{CLOSE_CONTEXT, Connection, Fault};
use super::link::Link;
use super::queue::Entry;
use super::session::{Context, Session, keep_alive, silence};

/// One batch runs while the next is on its way. What comes meanwhile makes the one after that larger.
const MAX_IN_FLIGHT: usize = 2;
/// How long releases wait for a job to travel with.
const RELEASE_DELAY: Duration = Duration::from_millis(5);
/// How long a pipe keeps the buffer that a large batch took.
const BUFFER_LIFE: Duration = Duration::from_secs(2);
/// If a worker does not answer in this time, its lease frees the context.
const CLOSE_PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Driver {
    link: Arc<Link>,
    context: Option<Context>,
    ledger: Ledger,
    in_flight: VecDeque<Batch>,
}

impl Driver {
    pub(super) fn new(link: Arc<Link>) -> Driver {
        let ledger = Ledger { task: link.task.clone(), epoch: 0, functions: HashMap::new() };
        Driver { link, context: None, ledger, in_flight: VecDeque::new() }
    }

    /// Each connection has a runtime of its own, so that nothing of it is left when it is given up.
    pub(super) fn run(mut self) {
        let mut is_first = true;
        while !self.link.state().is_closed {
            match Builder::new_current_thread().enable_all().build() {
                Ok(runtime) => {
                    if let Err(error) = runtime.block_on(self.connect_and_serve(std::mem::take(&mut is_first))) {
                        self.fail(self.link.blame(error));
                    }
                    // A look-up of a host name cannot be cancelled.
                    runtime.shutdown_background();
                }
                Err(error) => {
                    self.fail(self.link.blame(Error::resource_exhausted(format!("cannot connect: {error}"))));
                    std::thread::sleep(self.link.options.interval());
                }
            }
        }
    }

    /// Succeeds when the link is closed.
    async fn connect_and_serve(&mut self, is_first: bool) -> Result<()> {
        let link = &*self.link.clone();
        let connect = async {
            let (connection, end) = Connection::open(&link.address).await?;
            let end = tokio::spawn(end);
            Ok::<_, Error>((Arc::new(Session::open(link, connection, self.context.as_ref()).await?), end))
        };
        if !is_first {
            let _ = timeout(link.options.interval(), until(link, |is_urgent, is_closed| is_urgent || is_closed)).await;
        }
        let (session, end) = select! {
            biased;
            () = until(link, |_, is_closed| is_closed) => return Ok(()),
            connected = timeout(link.options.timeout, connect) => connected.map_err(|_| silence(link))??,
        };
        if self.ledger.epoch != session.context.epoch {
            (self.ledger.epoch, self.ledger.functions) = (session.context.epoch, HashMap::new());
            link.state().queue.retain(|entry| !matches!(entry, Entry::Orphan(_)));
        }
        self.context = Some(session.context.clone());
        link.state().session = Ok(session.clone());
        select! {
            biased;
            outcome = self.serve(&session.connection) => outcome?,
            error = watch(link, &session.connection) => return Err(error),
            error = end => return Err(error.unwrap_or_else(|panic| Error::internal(panic.to_string()))),
        }
        let request = CloseContextRequest { context_id: link.context_id, context_view_id: link.state().view.1 };
        let _ = timeout(CLOSE_PATIENCE, session.connection.call::<()>(CLOSE_CONTEXT, request)).await;
        Ok(())
    }

    async fn serve(&mut self, connection: &Connection) -> Result<()> {
        let (link, mut pipe) = (self.link.clone(), connection.pipe());
        let (mut flush, mut shrink) = (pin!(sleep(Duration::ZERO)), pin!(sleep(Duration::ZERO)));
        let (mut is_flush_set, mut is_large) = (true, false);
        loop {
            while let Some(batch) = self.next_batch() {
                if batch.bytes >= FULL_BYTES {
                    is_large = true;
                    shrink.as_mut().reset(Instant::now() + BUFFER_LIFE);
                }
                pipe.send(batch.request(link.context_id));
                self.in_flight.push_back(batch);
            }
            {
                let state = link.state();
                if state.is_closed {
                    return Ok(());
                }
                if state.is_flush_due && !std::mem::replace(&mut is_flush_set, true) {
                    flush.as_mut().reset(Instant::now() + RELEASE_DELAY);
                }
            }
            select! {
                biased;
                reply = pipe.reply(), if !self.in_flight.is_empty() => match reply {
                    Ok(reply) => self.in_flight.pop_front().unwrap_or_default().complete(reply, self.ledger.epoch),
                    Err(Fault::Link(error)) => return Err(error),
                    Err(Fault::Answer(error)) => {
                        self.recover(connection, error).await?;
                        pipe = connection.pipe();
                    }
                },
                () = link.wake.notified() => {}
                () = &mut flush, if is_flush_set => {
                    let mut state = link.state();
                    (is_flush_set, state.is_flush_due, state.is_urgent) = (false, false, !state.queue.is_empty());
                }
                () = &mut shrink, if is_large && self.in_flight.is_empty() => {
                    // Only an item that fails makes the worker free its end of the pipe, and a thread with it.
                    link.free(Entry::Orphan(RemoteTensorHandle::default()));
                    is_large = false;
                }
            }
        }
    }

    fn next_batch(&mut self) -> Option<Batch> {
        // The release of an orphan is likely to fail, and then all that is behind it has to be sent again.
        let follows_orphan = self.in_flight.back().is_some_and(|last| matches!(last.entries[..], [Entry::Orphan(_)]));
        let mut state = self.link.state();
        if !state.is_urgent || follows_orphan || self.in_flight.len() >= MAX_IN_FLIGHT {
            return None;
        }
        let batch = Batch::take(&mut state.queue, &mut self.ledger);
        state.is_urgent = !state.queue.is_empty();
        if state.is_urgent {
            self.link.room.notify_all();
        }
        Some(batch).filter(|batch| !batch.entries.is_empty())
    }

    /// Gives the worker's error to the job that failed, and queues again all that came after it.
    async fn recover(&mut self, connection: &Connection, error: Error) -> Result<()> {
        let failure = self.in_flight[0].find_failure(connection, self.link.context_id).await?;
        // The error may be that the context has gone.
        keep_alive(&self.link, connection).await.map_err(lost)?;
        let batch = self.in_flight.pop_front().unwrap_or_default();
        let rest = failure.map(|position| batch.fail_at(position, error, &self.ledger)).unwrap_or_default();
        let mut state = self.link.state();
        for entry in rest.into_iter().chain(self.in_flight.drain(..).flat_map(|batch| batch.entries)).rev() {
            state.queue.push_front(entry);
        }
        state.is_urgent = !state.queue.is_empty();
        Ok(())
    }

    /// Fails every job. Releases stay, since the context may turn out to be there still.
    fn fail(&mut self, error: Error) {
        let mut state = self.link.state();
        let orphans = self.in_flight.drain(..).flat_map(|batch| batch.abandon(&error));
        state.queue.extend(orphans.map(Entry::Orphan));
        state.queue.retain(|entry| match entry {
            Entry::Job(job) => {
                job.ticket.settle(Err(error.clone()));
                false
            }
            _ => true,
        });
        (state.session, state.is_urgent) = (Err(error), false);
    }
}

/// Nobody waits for ever on a thread that has ended.
impl Drop for Driver {
    fn drop(&mut self) {
        self.link.state().is_closed = true;
        self.fail(self.link.closed());
    }
}

/// Waits for `condition`, which is told whether there is work and whether the link is closed.
async fn until(link: &Link, condition: fn(bool, bool) -> bool) {
    let holds = || {
        let state = link.state();
        condition(state.is_urgent, state.is_closed)
    };
    while !holds() {
        link.wake.notified().await;
    }
}

/// Sends keep-alives until one fails.
async fn watch(link: &Link, connection: &Connection) -> Error {
    let interval = link.options.interval();
    loop {
        sleep(interval).await;
        match timeout(link.options.timeout - interval, keep_alive(link, connection)).await {
            Ok(Ok(_)) => {}
            Ok(Err(fault)) => return lost(fault),
            Err(_) => return silence(link),
        }
    }
}

fn lost(fault: Fault) -> Error {
    match fault {
        Fault::Answer(error) if error.code() == Code::ABORTED => {
            Error::new(Code::UNAVAILABLE, "the worker no longer has this client's context")
        }
        fault => fault.into(),
    }
}

//! Batches: the entries that go to a worker in one message.
//!
//! A worker stops at the first item that fails, and does not say which that was. So each job that has another behind it
//! leaves a *witness*: a tensor that stays until the next job is done. The job after the last witness that is there is
//! the one that failed.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Weak};

use opdock_host::{Code, Error, Result, Tensor};
use opdock_tensorflow_proto::service::{
    EnqueueRequest, EnqueueResponse, Item, QueueItem, RemoteTensorHandle, RemoveFunctionOp,
};

use super::TaskName;
use super::connection::{Connection, ENQUEUE, Fault, MAX_MESSAGE};
use super::functions::Registration;
use super::queue::{Entry, Job, shape_query};
use super::ticket::{Done, Ticket, check};

const MAX_ENTRIES: usize = 256;
/// A batch ends with the entry that takes it past this.
pub(super) const FULL_BYTES: usize = 1 << 20;

/// What a client knows of one of its contexts on a worker.
pub(super) struct Ledger {
    pub(super) task: TaskName,
    pub(super) epoch: u64,
    /// By name.
    pub(super) functions: HashMap<String, Registered>,
}

/// A function that a worker has been sent.
pub(super) struct Registered {
    registration: Weak<Registration>,
    /// It and those that it calls, each with the job that registered it.
    parts: Vec<(String, Arc<Ticket>)>,
}

impl Registered {
    fn is_dropped(&self) -> bool {
        self.registration.strong_count() == 0
    }
}

#[derive(Default)]
pub(super) struct Batch {
    pub(super) entries: Vec<Entry>,
    pub(super) bytes: usize,
}

impl Ledger {
    /// Fails if the outputs of `ticket` will not be there for the next item.
    pub(super) fn check(task: &TaskName, epoch: u64, ticket: &Ticket) -> Result<()> {
        match ticket.outcome() {
            Some(Err(error)) => Err(error.clone()),
            Some(Ok(done)) if done.epoch != epoch => Err(Error::new(
                Code::ABORTED,
                format!("the value is lost: since it was made, {task} was restarted or gave up on this client"),
            )),
            _ => Ok(()),
        }
    }

    fn admit(&self, job: &Job, bytes: usize) -> Result<()> {
        job.needs.iter().try_for_each(|need| Ledger::check(&self.task, self.epoch, need))?;
        if bytes > MAX_MESSAGE - 2 * FULL_BYTES {
            return Err(Error::resource_exhausted(format!(
                "a worker takes less than 2 GiB at once, not {bytes} bytes"
            )));
        }
        check(job.cancellation.as_ref())?;
        job.earlier_use.iter().try_for_each(|earlier| earlier.check(&self.task, self.epoch))
    }

    /// Makes `job` need its function. If the worker lacks that, it gives the jobs that register it, after those that
    /// free the functions which the client has dropped.
    fn provide_function(&mut self, job: &mut Job) -> Vec<Entry> {
        let Some(function) = job.function.take() else { return Vec::new() };
        let has_failed = |(_, ticket): &(String, Arc<Ticket>)| matches!(ticket.outcome(), Some(Err(_)));
        let (name, mut jobs) = (function.name(), Vec::new());
        if self.functions.get(name).is_none_or(|known| known.is_dropped() || known.parts.iter().any(has_failed)) {
            let stale = self.functions.extract_if(|other, known| other == name || known.is_dropped());
            for (function_name, _) in stale.flat_map(|(_, known)| known.parts).filter(|part| !has_failed(part)) {
                jobs.push(Entry::Job(Job::new(Vec::new(), |_| {
                    Item::RemoveFunction(RemoveFunctionOp { function_name })
                })));
            }
            let mut parts = Vec::new();
            for (name, item) in function.items() {
                let registering = Job::new(Vec::new(), |_| item);
                parts.push((name, registering.ticket.clone()));
                jobs.push(Entry::Job(registering));
            }
            self.functions.insert(name.into(), Registered { registration: Arc::downgrade(&function), parts });
        }
        job.needs.extend(self.functions[name].parts.iter().map(|(_, ticket)| ticket.clone()));
        jobs
    }
}

impl Batch {
    /// Takes entries from the front of `queue`. Jobs that cannot run fail here.
    pub(super) fn take(queue: &mut VecDeque<Entry>, ledger: &mut Ledger) -> Batch {
        let mut batch = Batch::default();
        // The release of the last job's witness waits for the next job.
        let (mut last, mut held) = (None::<(i64, bool)>, None);
        while batch.entries.len() < MAX_ENTRIES
            && batch.bytes < FULL_BYTES
            && let Some(entry) = queue.pop_front()
        {
            match entry {
                Entry::Orphan(_) if batch.entries.is_empty() => return Batch { entries: vec![entry], bytes: 0 },
                Entry::Orphan(_) => {
                    queue.push_front(entry);
                    break;
                }
                Entry::Release(ref ticket, _) if Ledger::check(&ledger.task, ledger.epoch, ticket).is_err() => {}
                Entry::Release(ref ticket, 0) if last.is_some_and(|(id, _)| id == ticket.id) => held = Some(entry),
                Entry::Release(..) => batch.entries.push(entry),
                Entry::Job(mut job) => {
                    let earlier = ledger.provide_function(&mut job);
                    if !earlier.is_empty() {
                        queue.push_front(Entry::Job(job));
                        earlier.into_iter().rev().for_each(|entry| queue.push_front(entry));
                        continue;
                    }
                    let (bytes, is_fetch) = (job.item.encoded_len(), job.is_fetch());
                    if let Err(error) = ledger.admit(&job, bytes) {
                        job.ticket.settle(Err(error));
                        continue;
                    }
                    if last.is_some_and(|(_, has_witness)| !has_witness) {
                        let marker =
                            Job::upload(&Tensor::scalar(true), &ledger.task.cpu()).expect("a bool fits into a message");
                        held = Some(Entry::Release(marker.ticket.clone(), 0));
                        batch.entries.push(Entry::Job(marker));
                    }
                    (last, batch.bytes) = (Some((job.ticket.id, !job.outputs.is_empty())), batch.bytes + bytes);
                    batch.entries.extend([Entry::Job(job)].into_iter().chain(held.take()));
                    // Its reply would be lost if a later job failed.
                    if is_fetch {
                        break;
                    }
                }
            }
        }
        batch.entries.extend(held);
        batch
    }

    pub(super) fn request(&self, context_id: u64) -> EnqueueRequest {
        let items = |entry: &Entry| match entry {
            Entry::Job(job) => [Some(job.item.clone()), job.trailer()],
            Entry::Release(ticket, index) => [Some(Item::HandleToDecref(ticket.output(*index, ""))), None],
            Entry::Orphan(tensor) => [Some(Item::HandleToDecref(tensor.clone())), None],
        };
        request(context_id, self.entries.iter().flat_map(items).flatten())
    }

    fn jobs(&self) -> impl DoubleEndedIterator<Item = (usize, &Job)> {
        let entries = self.entries.iter().enumerate();
        entries
            .filter_map(|(position, entry)| if let Entry::Job(job) = entry { Some((position, &**job)) } else { None })
    }

    pub(super) fn complete(self, reply: EnqueueResponse, epoch: u64) {
        let mut responses = reply.queue_response.into_iter();
        for entry in self.entries {
            let response = responses.next().unwrap_or_default();
            if let Entry::Job(job) = entry {
                job.trailer().and_then(|_| responses.next());
                job.ticket.settle(Ok(Done { epoch, response }));
            }
        }
    }

    /// Asks the worker where the job is that failed. There is none if the batch has only releases.
    pub(super) async fn find_failure(&self, connection: &Connection, context_id: u64) -> Result<Option<usize>> {
        let mut jobs = self.jobs().rev();
        let Some((mut suspect, _)) = jobs.next() else { return Ok(None) };
        for (position, job) in jobs {
            if let Some(dtype) = job.outputs.first() {
                let query = request(context_id, [shape_query(job.ticket.output(0, job.device()), *dtype)?]);
                match connection.call::<()>(ENQUEUE, query).await {
                    Ok(()) => break,
                    // It is not there, or it holds the error of its op.
                    Err(Fault::Answer(_)) => {}
                    Err(Fault::Link(error)) => return Err(error),
                }
            }
            suspect = position;
        }
        Ok(Some(suspect))
    }

    /// Settles the jobs up to the one that failed, and gives the entries that are left to do.
    pub(super) fn fail_at(mut self, position: usize, error: Error, ledger: &Ledger) -> Vec<Entry> {
        let mut rest = self.entries.split_off(position + 1);
        if let Some(Entry::Job(job)) = self.entries.pop() {
            self.complete(EnqueueResponse::default(), ledger.epoch);
            job.ticket.settle(Err(job.blame(error, &ledger.task)));
            // A worker keeps the outputs of an op that fails in its kernel, with the error in them.
            rest.extend(job.handles().map(Entry::Orphan));
        }
        rest
    }

    /// Fails a batch to which no answer came, and gives the tensors that it may have left on the worker.
    pub(super) fn abandon(self, error: &Error) -> Vec<RemoteTensorHandle> {
        let leftovers = |entry| match entry {
            Entry::Job(job) => {
                job.ticket.settle(Err(error.clone()));
                job.handles().collect()
            }
            Entry::Release(ticket, index) => vec![ticket.output(index, "")],
            Entry::Orphan(tensor) => vec![tensor],
        };
        self.entries.into_iter().flat_map(leftovers).collect()
    }
}

pub(super) fn request(context_id: u64, items: impl IntoIterator<Item = Item>) -> EnqueueRequest {
    EnqueueRequest { context_id, queue: items.into_iter().map(|item| QueueItem { item: Some(item) }).collect() }
}

//! Runs many blocking operations at once, on threads that last as long as the call.
//!
//! The calling thread hands out the work and hears of its results, so a caller's callbacks never run anywhere else.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use crate::{Code, Error, Result};

/// A filesystem is taken to hold all of a file that is on its way, up to this much.
const LARGEST_SHARE: u64 = 64 << 20;
/// What the files that are on their way may hold between them.
const MEMORY: u64 = 96 << 20;
/// How long the caller goes without an event.
const TICK: Duration = Duration::from_millis(50);
/// That of a program's main thread, where a plugin may have been tested.
const STACK: usize = 8 << 20;

/// What the caller of many operations hears, always on its own thread. If it answers with an error, no further
/// operation starts, those that are running stop where they can, and the error is the result once they have.
#[derive(Debug)]
#[non_exhaustive]
pub enum BulkEvent<T> {
    /// An operation has got further.
    Progress {
        /// Which one.
        index: usize,
        /// Its bytes so far.
        done: u64,
        /// Its bytes in all.
        total: u64,
    },
    /// An operation has ended.
    Done {
        /// Which one.
        index: usize,
        /// What came of it.
        outcome: T,
    },
    /// Nothing has happened for a moment, which is the time to look for Ctrl-C.
    Waiting,
}

impl<T> BulkEvent<T> {
    /// The same event, for a caller that numbers the operations otherwise.
    pub(super) fn renumbered(mut self, number: impl FnOnce(usize) -> usize) -> BulkEvent<T> {
        if let BulkEvent::Progress { index, .. } | BulkEvent::Done { index, .. } = &mut self {
            *index = number(*index);
        }
        self
    }
}

/// Takes an operation's bytes so far and in all, and fails if the operation has to stop.
pub(super) type Report<'a> = &'a mut dyn FnMut(u64, u64) -> Result<()>;

/// What an operation passes on to the pools that it starts itself.
#[derive(Clone)]
struct Inheritance {
    jobs: usize,
    is_stopped: Arc<AtomicBool>,
}

thread_local! {
    static INHERITANCE: RefCell<Option<Inheritance>> = const { RefCell::new(None) };
}

impl Inheritance {
    fn check(&self) -> Result<()> {
        match self.is_stopped.load(Ordering::Relaxed) {
            true => Err(Error::new(Code::CANCELLED, "it was interrupted")),
            false => Ok(()),
        }
    }
}

enum Message<T> {
    Event(BulkEvent<T>),
    Finished { worker: usize, index: usize, outcome: thread::Result<T> },
}

/// A number of operations, and how they share the threads. With one job, they run in order on the calling thread.
pub(super) struct Pool<'a> {
    jobs: usize,
    count: usize,
    sizes: &'a [u64],
    is_in_order: bool,
}

impl<'a> Pool<'a> {
    pub(super) fn new(jobs: usize, count: usize) -> Pool<'a> {
        Pool { jobs, count, sizes: &[], is_in_order: false }
    }

    /// For operations that move so many bytes each. The larger they are, the fewer run at once.
    pub(super) fn for_sizes(jobs: usize, sizes: &'a [u64]) -> Pool<'a> {
        Pool { sizes, ..Pool::new(jobs, sizes.len()) }
    }

    /// For a caller that hears of the ends in order. At most twice `jobs` results exist before it has.
    pub(super) fn in_order(jobs: usize, count: usize) -> Pool<'a> {
        Pool { is_in_order: true, ..Pool::new(jobs, count) }
    }

    pub(super) fn run<T: Send>(
        self,
        work: impl Fn(usize, Report) -> T + Sync,
        mut watch: impl FnMut(BulkEvent<T>) -> Result<()>,
    ) -> Result<()> {
        let outer = INHERITANCE.with_borrow(Clone::clone);
        let jobs = outer.as_ref().map_or(self.jobs, |outer| outer.jobs.min(self.jobs));
        let mut watch = |event| outer.as_ref().map_or(Ok(()), Inheritance::check).and_then(|()| watch(event));
        if jobs > 1 {
            return Pool { jobs, ..self }.dispatch(&work, &mut watch);
        }
        (0..self.count).try_for_each(|index| {
            let mut refusal = Ok(());
            let outcome = work(index, &mut |done, total| {
                refusal = refusal.clone().and_then(|()| watch(BulkEvent::Progress { index, done, total }));
                refusal.clone()
            });
            refusal.and_then(|()| watch(BulkEvent::Done { index, outcome }))
        })
    }

    fn memory(&self, index: usize) -> u64 {
        self.sizes.get(index).map_or(0, |size| LARGEST_SHARE.min(*size))
    }

    fn dispatch<T: Send>(
        &self,
        work: &(dyn Fn(usize, Report) -> T + Sync),
        watch: &mut dyn FnMut(BulkEvent<T>) -> Result<()>,
    ) -> Result<()> {
        // The allocator keeps what each thread has freed. With the largest first, few threads ever handle large files.
        let mut order: Vec<_> = (0..self.count).collect();
        order.sort_by_key(|index| Reverse(self.memory(*index) >> 20));
        let own = Inheritance { jobs: self.jobs / self.count.clamp(1, self.jobs), is_stopped: Arc::default() };
        thread::scope(|scope| {
            let (sender, messages) = mpsc::channel();
            let (mut workers, mut idle, mut early) = (Vec::new(), Vec::new(), BTreeMap::new());
            let (mut started, mut heard, mut memory, mut result) = (0, 0, 0, Ok(()));
            loop {
                while let Some(&index) = order.get(started).filter(|_| result.is_ok())
                    && memory + self.memory(index) <= MEMORY
                    && started < heard + 2 * self.jobs
                {
                    if idle.is_empty() && workers.len() < self.jobs {
                        let (worker, (inbox, indices), sender, own) =
                            (workers.len(), mpsc::channel(), sender.clone(), own.clone());
                        let thread = thread::Builder::new().name("opdock-files".into()).stack_size(STACK);
                        match thread.spawn_scoped(scope, move || serve(worker, &indices, work, &own, &sender)) {
                            Ok(_) => idle.push(worker),
                            Err(_) if worker > 0 => break,
                            Err(error) => return Err(Error::from(error).context("cannot start a thread")),
                        }
                        workers.push(inbox);
                    }
                    let Some(worker) = idle.pop() else { break };
                    workers[worker].send(index).expect("a worker waits for as long as its inbox is open");
                    (started, memory) = (started + 1, memory + self.memory(index));
                }
                if idle.len() == workers.len() {
                    return result;
                }
                let mut tell = |event| {
                    result = result.clone().and_then(|()| watch(event));
                    own.is_stopped.store(result.is_err(), Ordering::Relaxed);
                };
                match messages.recv_timeout(TICK).unwrap_or(Message::Event(BulkEvent::Waiting)) {
                    Message::Event(event) => tell(event),
                    Message::Finished { worker, index, outcome } => {
                        let outcome = outcome.unwrap_or_else(|panic| panic::resume_unwind(panic));
                        idle.push(worker);
                        memory -= self.memory(index);
                        early.insert(if self.is_in_order { index } else { heard }, BulkEvent::Done { index, outcome });
                        while let Some(event) = early.remove(&heard) {
                            heard += 1;
                            tell(event);
                        }
                    }
                }
            }
        })
    }
}

/// The life of one thread. Its messages find nobody only after a panic.
fn serve<T>(
    worker: usize,
    indices: &mpsc::Receiver<usize>,
    work: &(dyn Fn(usize, Report) -> T + Sync),
    own: &Inheritance,
    sender: &mpsc::Sender<Message<T>>,
) {
    INHERITANCE.set(Some(own.clone()));
    for index in indices {
        let mut report = |done, total| {
            _ = sender.send(Message::Event(BulkEvent::Progress { index, done, total }));
            own.check()
        };
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| work(index, &mut report)));
        _ = sender.send(Message::Finished { worker, index, outcome });
    }
}

/// What `work` makes of each item, or the first error.
pub(super) fn map<I: Sync, T: Send>(jobs: usize, items: &[I], work: impl Fn(&I) -> Result<T> + Sync) -> Result<Vec<T>> {
    let mut results: Vec<_> = items.iter().map(|_| None).collect();
    Pool::new(if items.len() > 1 { jobs } else { 1 }, items.len()).run(
        |index, _| work(&items[index]),
        |event| match event {
            BulkEvent::Done { index, outcome } => outcome.map(|result| results[index] = Some(result)),
            _ => Ok(()),
        },
    )?;
    Ok(results.into_iter().flatten().collect())
}

//! The threads of a parallel device.
//!
//! An op takes a whole crew, with a thread for each component, and a second op at the same time gets another. If ops
//! queued for threads instead, two could each hold one that the other's collective waits for.

use std::sync::mpsc::{self, Sender};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

use opdock_host::fork::{PerProcess, ThisProcess};
use opdock_host::{Error, Result};

type Job = Box<dyn FnOnce() + Send>;

/// The crews that have nothing to do.
#[derive(Default)]
pub(super) struct Crews(PerProcess<Mutex<Vec<Crew>>>);

pub(super) struct Crew(ThisProcess<Threads>);

#[derive(Default)]
struct Threads {
    jobs: Vec<Sender<Job>>,
    handles: Vec<JoinHandle<()>>,
}

impl Crews {
    pub(super) fn take(&self, size: usize) -> Result<Crew> {
        let idle = self.idle().pop();
        idle.map_or_else(|| Crew::start(size), Ok)
    }

    pub(super) fn give_back(&self, crew: Crew) {
        if crew.is_here() {
            self.idle().push(crew);
        }
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Crew>> {
        self.0.get().lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Crew {
    fn start(size: usize) -> Result<Crew> {
        let mut threads = Threads::default();
        for index in 0..size {
            let (sender, jobs) = mpsc::channel::<Job>();
            let thread = thread::Builder::new().name(format!("opdock-part-{index}"));
            let handle = thread.spawn(move || jobs.into_iter().for_each(|job| job())).map_err(|error| {
                Error::resource_exhausted(format!("cannot start a thread for component {index}: {error}"))
            })?;
            threads.jobs.push(sender);
            threads.handles.push(handle);
        }
        Ok(Crew(ThisProcess::new(threads)))
    }

    /// A job that cannot be run is dropped.
    pub(super) fn send(&self, index: usize, job: impl FnOnce() + Send + 'static) {
        if let Some(threads) = self.0.get() {
            let _ = threads.jobs[index].send(Box::new(job));
        }
    }

    /// Whether its threads are in this process, as they are not after a fork.
    pub(super) fn is_here(&self) -> bool {
        self.0.get().is_some()
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.jobs.clear();
        self.handles.drain(..).for_each(|handle| _ = handle.join());
    }
}

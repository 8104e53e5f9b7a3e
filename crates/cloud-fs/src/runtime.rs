//! The threads on which requests run, and the way from blocking calls to them.
//!
//! This library has its own copy of tokio, thread-local state included, so a caller may be inside a runtime of its own.

use std::num::NonZero;
use std::time::Duration;

use opdock_plugin_api::{Error, Result};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::task::JoinHandle;

/// Enough to hash and encrypt for a fast network.
const MAX_THREADS: usize = 4;

/// Belongs to a filesystem, which outlives its files and listings. A forked child never touches an inherited one.
pub(crate) struct Threads {
    runtime: Option<Runtime>,
    pub(crate) spawner: Spawner,
}

impl Threads {
    pub(crate) fn start() -> Result<Threads> {
        let count = std::thread::available_parallelism().map_or(1, NonZero::get).min(MAX_THREADS);
        let runtime =
            Builder::new_multi_thread().worker_threads(count).thread_name("opdock-cloud").enable_all().build()?;
        Ok(Threads { spawner: Spawner(runtime.handle().clone()), runtime: Some(runtime) })
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        // A look-up of a host name cannot be cancelled, and must not hold up the exit.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_timeout(Duration::from_secs(1));
        }
    }
}

#[derive(Clone)]
pub(crate) struct Spawner(Handle);

impl Spawner {
    /// Starts work in the background.
    pub(crate) fn spawn<T: Send + 'static>(&self, work: impl Future<Output = Result<T>> + Send + 'static) -> Task<T> {
        Task { work: self.0.spawn(work), runtime: self.0.clone() }
    }

    /// Does work on the calling thread.
    pub(crate) fn run<T>(&self, work: impl Future<Output = T>) -> T {
        self.0.block_on(work)
    }
}

/// Work in the background, which a drop cancels.
pub(crate) struct Task<T> {
    work: JoinHandle<Result<T>>,
    runtime: Handle,
}

impl<T> Task<T> {
    pub(crate) async fn outcome(mut self) -> Result<T> {
        (&mut self.work).await.map_err(|_| Error::internal("a request panicked"))?
    }

    pub(crate) fn wait(self) -> Result<T> {
        self.runtime.clone().block_on(self.outcome())
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.work.abort();
    }
}

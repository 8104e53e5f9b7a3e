//! The result of an op that has been queued, and may not have run yet.

use std::sync::OnceLock;

use opdock_host::fork::ThisProcess;
use opdock_host::{DType, Error, Result, Tensor};

pub(crate) struct Promise {
    pub(crate) dtype: DType,
    outcome: OnceLock<Result<Tensor>>,
    /// A forked child does not have the thread that keeps the promise.
    maker: ThisProcess<()>,
}

impl Promise {
    pub(super) fn new(dtype: DType) -> Promise {
        Promise { dtype, outcome: OnceLock::new(), maker: ThisProcess::new(()) }
    }

    /// The first outcome holds.
    pub(super) fn settle(&self, outcome: Result<Tensor>) {
        let _ = self.outcome.set(outcome);
    }

    pub(crate) fn is_settled(&self) -> bool {
        self.outcome.get().is_some()
    }

    pub(crate) fn wait(&self) -> Result<&Tensor> {
        if !self.is_settled() && self.maker.get().is_none() {
            return Err(Error::failed_precondition("the process was forked before this value had been computed"));
        }
        self.outcome.wait().as_ref().map_err(Error::clone)
    }
}

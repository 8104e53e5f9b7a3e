//! Sees which kernels run on this thread, through the host's tracing.

use std::cell::RefCell;
use std::fmt::Debug;
use std::sync::Once;

use ::tracing::field::{Field, Visit};
use ::tracing::span::{Attributes, Id, Record};
use ::tracing::{Event, Metadata, Subscriber};

thread_local!(static OPS: RefCell<Option<Vec<String>>> = const { RefCell::new(None) });

struct Recorder;

impl Visit for Recorder {
    fn record_str(&mut self, field: &Field, value: &str) {
        OPS.with_borrow_mut(|ops| {
            ops.iter_mut().for_each(|ops| ops.extend((field.name() == "op").then(|| value.into())))
        });
    }

    fn record_debug(&mut self, _: &Field, _: &dyn Debug) {}
}

impl Subscriber for Recorder {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.name() == "op"
    }

    fn new_span(&self, span: &Attributes) -> Id {
        span.record(&mut Recorder);
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn event(&self, _: &Event) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

/// What `work` gives, and the ops that it ran, in order.
pub fn ops_of<T>(work: impl FnOnce() -> T) -> (T, Vec<String>) {
    static START: Once = Once::new();
    START.call_once(|| ::tracing::subscriber::set_global_default(Recorder).unwrap());
    OPS.set(Some(Vec::new()));
    (work(), OPS.take().unwrap())
}

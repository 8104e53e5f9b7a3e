//! `--trace`: writes the host's spans as a timeline in the JSON array form of the Trace Event Format.
//!
//! That form needs no closing bracket, so the file that a crash leaves behind opens too.

use std::collections::HashMap;
use std::fmt;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use opdock_host::{Error, LogLevel, Result};
use serde_json::{Map, Value, json};
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

use crate::console;

/// `bench` would otherwise fill the disk.
const MAX_SPANS: u64 = 500_000;
/// While spans keep coming, the file is at most this far behind.
const FLUSH_EVERY: Duration = Duration::from_millis(100);

/// The timeline that is being written.
pub(crate) struct Trace {
    path: PathBuf,
    recorder: Arc<Recorder>,
}

struct Recorder {
    start: Instant,
    spans_seen: AtomicU64,
    timeline: Mutex<Timeline>,
}

struct Timeline {
    /// The first error takes the file's place.
    file: io::Result<BufWriter<File>>,
    flushed: Duration,
    /// Each span that exists, with how many handles to it there are.
    spans: HashMap<u64, (Value, usize)>,
}

impl Trace {
    /// Records every span of this process from now on.
    pub(crate) fn start(path: &Path) -> Result<Trace> {
        let file = File::create(path).map_err(|error| cannot_write(path, error))?;
        let mut timeline = Timeline { file: Ok(BufWriter::new(file)), flushed: Duration::ZERO, spans: HashMap::new() };
        let process =
            json!({ "ph": "M", "name": "process_name", "pid": std::process::id(), "args": { "name": "opdock" } });
        timeline.write(|file| write!(file, "[{process}").and_then(|()| file.flush()));
        let recorder =
            Arc::new(Recorder { start: Instant::now(), spans_seen: AtomicU64::new(0), timeline: Mutex::new(timeline) });
        tracing::subscriber::set_global_default(recorder.clone()).map_err(|_| {
            Error::failed_precondition("--trace cannot be used in a process that is being traced already")
        })?;
        Ok(Trace { path: path.into(), recorder })
    }

    pub(crate) fn finish(self) -> Result<()> {
        if self.recorder.spans_seen.load(Ordering::Relaxed) > MAX_SPANS {
            console::log(LogLevel::WARNING, "opdock", &format!("the trace has only the first {MAX_SPANS} spans"));
        }
        let file = std::mem::replace(&mut self.recorder.timeline().file, Err(io::ErrorKind::Other.into()));
        file.and_then(|mut file| writeln!(file, "]").and_then(|()| file.flush()))
            .map_err(|error| cannot_write(&self.path, error))
    }
}

fn cannot_write(path: &Path, error: io::Error) -> Error {
    Error::from(error).context(format_args!("cannot write the trace to '{}'", path.display()))
}

impl Timeline {
    fn write(&mut self, write: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>) {
        if let Ok(Err(error)) = self.file.as_mut().map(write) {
            self.file = Err(error);
        }
    }

    /// Writes the beginning or the end of a span on this thread.
    fn mark(&mut self, mut event: Value, phase: &str, time: Duration) {
        static THREADS: AtomicU64 = AtomicU64::new(1);
        thread_local!(static THREAD: u64 = THREADS.fetch_add(1, Ordering::Relaxed));
        (event["ph"], event["ts"]) = (phase.into(), (time.as_nanos() as f64 / 1000.0).into());
        (event["pid"], event["tid"]) = (std::process::id().into(), THREAD.with(|thread| *thread).into());
        self.write(|file| write!(file, ",\n{event}"));
        if time > self.flushed + FLUSH_EVERY {
            self.flushed = time;
            self.write(BufWriter::flush);
        }
    }
}

impl Recorder {
    fn timeline(&self) -> MutexGuard<'_, Timeline> {
        self.timeline.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Subscriber for Recorder {
    fn register_callsite(&self, _: &'static Metadata<'static>) -> tracing::subscriber::Interest {
        tracing::subscriber::Interest::sometimes()
    }

    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.is_span() && self.spans_seen.load(Ordering::Relaxed) <= MAX_SPANS
    }

    /// A span that has an `op` or a `verb` takes that as its name.
    fn new_span(&self, span: &Attributes) -> Id {
        let mut args = Map::new();
        span.record(&mut Fields(&mut args));
        let kind = span.metadata().name();
        let name = match (kind, args.get("op").or(args.get("verb")).and_then(Value::as_str)) {
            ("op" | "file", Some(subject)) => subject.into(),
            (_, Some(subject)) => format!("{kind} {subject}"),
            (_, None) => kind.into(),
        };
        let id = self.spans_seen.fetch_add(1, Ordering::Relaxed) + 1;
        self.timeline().spans.insert(id, (json!({ "name": name, "cat": kind, "args": args }), 1));
        Id::from_u64(id)
    }

    fn enter(&self, span: &Id) {
        let mut timeline = self.timeline();
        if let Some(event) = timeline.spans.get(&span.into_u64()).map(|span| span.0.clone()) {
            timeline.mark(event, "B", self.start.elapsed());
        }
    }

    fn exit(&self, _: &Id) {
        let time = self.start.elapsed();
        self.timeline().mark(json!({}), "E", time);
    }

    fn clone_span(&self, span: &Id) -> Id {
        self.timeline().spans.entry(span.into_u64()).and_modify(|span| span.1 += 1);
        span.clone()
    }

    fn try_close(&self, span: Id) -> bool {
        let (spans, id) = (&mut self.timeline().spans, span.into_u64());
        spans.entry(id).and_modify(|span| span.1 -= 1);
        spans.get(&id).is_some_and(|span| span.1 == 0) && spans.remove(&id).is_some()
    }

    fn record(&self, _: &Id, _: &Record) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn event(&self, _: &Event) {}
}

struct Fields<'a>(&'a mut Map<String, Value>);

impl tracing::field::Visit for Fields<'_> {
    fn record_str(&mut self, field: &Field, text: &str) {
        self.0.insert(field.name().into(), text.into());
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}

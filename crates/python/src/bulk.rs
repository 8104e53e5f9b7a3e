//! Many files at once, for `opdock/fsspec`. The GIL is taken only for callbacks, and now and then to look for Ctrl-C.

#![allow(unsafe_code)]

use std::time::{Duration, Instant};

use opdock_host::fs::{Capabilities, FsPath, FsPathBuf};
use opdock_host::{BulkEvent, ByteRange, Code, Error, Result, TransferJob, TransferKind};
use opdock_plugin_api::boundary::array;
use pyo3::buffer::PyBuffer;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::errors::{OrRaise, raise};
use crate::inputs::string_bytes;

/// How long Ctrl-C may go unnoticed.
const TICK: Duration = Duration::from_millis(50);

#[pyclass(frozen, module = "opdock._native")]
pub(crate) struct Bulk(pub(crate) opdock_host::Bulk);

#[pyclass(frozen, module = "opdock._native")]
pub(crate) struct Job(TransferJob);

fn owned(uri: &Bound<PyAny>) -> PyResult<FsPathBuf> {
    string_bytes(uri).map(|bytes| bytes.as_bytes().into())
}

fn all_owned(uris: &[Bound<PyAny>]) -> PyResult<Vec<FsPathBuf>> {
    uris.iter().map(owned).collect()
}

/// Runs `work` without the GIL, and hands its events to `watch`. An exception from that, or Ctrl-C, ends it.
fn watched<T>(
    py: Python,
    work: impl FnOnce(&mut dyn FnMut(BulkEvent<T>) -> Result<()>) -> Result<()> + Send,
    mut watch: impl FnMut(BulkEvent<T>) -> PyResult<()> + Send,
) -> PyResult<()> {
    let (mut raised, mut checked) = (None, Instant::now());
    let outcome = py.detach(|| {
        work(&mut |event| {
            let is_due = checked.elapsed() >= TICK;
            checked = if is_due { Instant::now() } else { checked };
            let signals = if is_due { Python::attach(|py| py.check_signals()) } else { Ok(()) };
            signals.and_then(|()| watch(event)).map_err(|error| {
                raised = Some(error);
                Error::new(Code::CANCELLED, "it was interrupted")
            })
        })
    });
    raised.map_or_else(|| outcome.or_raise(), Err)
}

fn stop_at_an_error(event: BulkEvent<Result<()>>) -> PyResult<()> {
    if let BulkEvent::Done { outcome, .. } = event { outcome.or_raise() } else { Ok(()) }
}

impl Bulk {
    /// Runs one operation that may make many on the filesystems of `uris`, so that Ctrl-C stops it between them.
    pub(crate) fn interruptible<T: Send>(
        &self,
        py: Python,
        uris: &[&FsPath],
        work: impl Fn() -> Result<T> + Sync,
    ) -> PyResult<T> {
        let mut result = None;
        let run = |watch: &mut dyn FnMut(_) -> _| {
            let widest = uris.iter().max_by_key(|uri| self.0.jobs(&[uri])).copied().unwrap_or(FsPath::new(""));
            self.0.for_each(&[widest], |_| work(), watch)
        };
        watched(py, run, |event| {
            if let BulkEvent::Done { outcome, .. } = event {
                result = Some(outcome);
            }
            Ok(())
        })?;
        result.expect("an operation that was not stopped has an outcome").or_raise()
    }
}

#[pymethods]
impl Bulk {
    /// Whether several operations at once suit the filesystem, and it has no directories to make.
    fn is_distant_store(&self, py: Python, uri: &Bound<PyAny>) -> PyResult<bool> {
        let (uri, files) = (owned(uri)?, self.0.files());
        let (can, count) = py.detach(|| Ok((files.capabilities(&uri)?, files.concurrency(&uri)?))).or_raise()?;
        Ok(count > 1 && can.contains(Capabilities::IMPLICIT_PARENTS) && !can.contains(Capabilities::DIRECTORIES))
    }

    fn is_directory_target(&self, py: Python, uri: &Bound<PyAny>) -> PyResult<bool> {
        let uri = owned(uri)?;
        py.detach(|| self.0.is_directory_target(uri)).or_raise()
    }

    fn look_up(&self, py: Python, uris: Vec<Bound<PyAny>>) -> PyResult<()> {
        let uris = all_owned(&uris)?;
        self.interruptible(py, uris.first().map(|uri| &**uri).as_slice(), || self.0.look_up(&uris))
    }

    fn look_into(&self, py: Python, uris: Vec<Bound<PyAny>>) -> PyResult<()> {
        let uris = all_owned(&uris)?;
        self.interruptible(py, uris.first().map(|uri| &**uri).as_slice(), || self.0.look_into(&uris))
    }

    fn read_range<'py>(&self, uri: &Bound<'py, PyAny>, start: i64, end: Option<i64>) -> PyResult<Bound<'py, PyBytes>> {
        let (py, uri) = (uri.py(), owned(uri)?);
        Ok(PyBytes::new(py, &py.detach(|| self.0.read_range(uri, ByteRange { start, end })).or_raise()?))
    }

    /// The bytes of each range. Unless it `raises` at the first failure, an exception stands for each.
    fn read(
        &self,
        py: Python,
        ranges: Vec<(Bound<PyAny>, i64, Option<i64>)>,
        raises: bool,
    ) -> PyResult<Vec<Py<PyAny>>> {
        let convert = |(uri, start, end): &(_, _, _)| Ok((owned(uri)?, ByteRange { start: *start, end: *end }));
        let requests = ranges.iter().map(convert).collect::<PyResult<Vec<_>>>()?;
        let mut results = vec![Ok(Vec::new()); requests.len()];
        watched(
            py,
            |watch| self.0.read(&requests, watch),
            |event| {
                if let BulkEvent::Done { index, outcome } = event {
                    results[index] = if raises { Ok(outcome.or_raise()?) } else { outcome };
                }
                Ok(())
            },
        )?;
        let convert = |result: Result<Vec<u8>>| match result {
            Ok(bytes) => PyBytes::new(py, &bytes).into_any().unbind(),
            Err(error) => raise(error).into_value(py).into_any(),
        };
        Ok(results.into_iter().map(convert).collect())
    }

    fn write(&self, py: Python, files: Vec<(Bound<PyAny>, PyBuffer<u8>)>) -> PyResult<()> {
        let convert = |(uri, buffer): &(_, PyBuffer<u8>)| match buffer.is_c_contiguous() {
            // SAFETY: the exporter keeps the memory until `files` is dropped, and nothing changes it during a write.
            true => Ok((owned(uri)?, unsafe { array(buffer.buf_ptr().cast::<u8>(), buffer.len_bytes()) })),
            false => Err(PyValueError::new_err("the buffer has to be contiguous")),
        };
        let contents = files.iter().map(convert).collect::<PyResult<Vec<_>>>()?;
        watched(py, |watch| self.0.write(&contents, watch), stop_at_an_error)
    }

    fn delete(&self, py: Python, uris: Vec<Bound<PyAny>>, recursive: bool) -> PyResult<()> {
        let (uris, files) = (all_owned(&uris)?, self.0.files());
        let delete =
            |index: usize| if recursive { files.delete_tree(&uris[index]) } else { files.delete_file(&uris[index]) };
        watched(py, |watch| self.0.change_each(&uris, delete, watch), stop_at_an_error)
    }

    /// Admits all of some copies and moves, or none. Each is `entry`, `tree` or `move`, with a source and a target.
    fn prepare(&self, py: Python, requests: Vec<(String, Bound<PyAny>, Bound<PyAny>)>) -> PyResult<Vec<Job>> {
        let convert = |(kind, from, to): &(String, _, _)| {
            let kind = match kind.as_str() {
                "entry" => TransferKind::CopyEntry,
                "tree" => TransferKind::CopyTree,
                "move" => TransferKind::Move,
                _ => return Err(PyValueError::new_err(format!("'{kind}' is no kind of transfer"))),
            };
            Ok((kind, owned(from)?, owned(to)?))
        };
        let requests = requests.iter().map(convert).collect::<PyResult<Vec<_>>>()?;
        let ends: Vec<_> = requests.iter().take(1).flat_map(|(_, from, to)| [&**from, &**to]).collect();
        self.interruptible(py, &ends, || {
            self.0.transfer().prepare(&requests).into_iter().map(|job| job.map(Job)).collect()
        })
    }

    /// Makes missing parents too. A `listener` gets the index of a job in `progress`, with its bytes so far and in all,
    /// and in `finish`.
    fn run(&self, py: Python, jobs: Vec<PyRef<Job>>, listener: Option<Py<PyAny>>) -> PyResult<()> {
        let jobs: Vec<_> = jobs.iter().map(|job| job.0.clone()).collect();
        watched(
            py,
            |watch| self.0.transfer().making_parents().run_all(&jobs, watch),
            |event| match (event, &listener) {
                (BulkEvent::Progress { index, done, total }, Some(listener)) => {
                    Python::attach(|py| listener.call_method1(py, "progress", (index, done, total)).map(drop))
                }
                (BulkEvent::Done { index, outcome: Ok(()) }, Some(listener)) => {
                    Python::attach(|py| listener.call_method1(py, "finish", (index,)).map(drop))
                }
                (event, _) => stop_at_an_error(event),
            },
        )
    }
}

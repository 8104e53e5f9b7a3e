//! The file layer, for `opdock/fsspec`. Everything that may wait runs without the GIL.

#![allow(unsafe_code)]

use std::num::NonZero;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use opdock_host::fs::{self, Entry, FileKind, FsPath, FsPathBuf, Metadata, WriteMode, WriteOptions};
use opdock_host::{Error, Host, Result};
use opdock_plugin_api::boundary::array;
use pyo3::buffer::PyBuffer;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString};

use crate::attrs::decode;
use crate::bulk::Bulk;
use crate::errors::OrRaise;
use crate::host::{SchemeOptions, builder_with, host, load_into};
use crate::inputs::string_bytes;

/// The kind, the size, and the time of the last change in seconds.
type Description = (&'static str, Option<u64>, Option<f64>);

fn describe(metadata: Metadata) -> Description {
    let kind = match metadata.kind {
        FileKind::FILE => "file",
        FileKind::DIRECTORY => "directory",
        FileKind::LINK => "link",
        _ => "other",
    };
    let seconds = |time: SystemTime| match time.duration_since(SystemTime::UNIX_EPOCH) {
        Ok(since) => since.as_secs_f64(),
        Err(before) => -before.duration().as_secs_f64(),
    };
    (kind, metadata.size, metadata.modified.map(seconds))
}

/// A name, what `stat` says of it, its version and its media type.
type Listed<'py> = (Bound<'py, PyString>, Description, Option<String>, Option<String>);

fn listed(py: Python, entry: Entry) -> PyResult<Listed> {
    Ok((decode(py, entry.name.as_bytes())?, describe(entry.metadata), entry.version, entry.content_type))
}

#[pyclass(frozen, module = "opdock._native")]
pub(crate) struct Files {
    host: Host,
    files: fs::Files,
    bulk: Bulk,
}

impl Files {
    fn of(host: Host) -> Files {
        Files { files: host.files().clone(), bulk: Bulk(host.bulk()), host }
    }

    fn at<T: Send>(
        &self,
        uri: &Bound<PyAny>,
        work: impl FnOnce(&fs::Files, &FsPath) -> Result<T> + Send,
    ) -> PyResult<T> {
        let bytes = string_bytes(uri)?;
        let path = FsPath::new(bytes.as_bytes());
        uri.py().detach(|| work(&self.files, path)).or_raise()
    }
}

#[pymethods]
impl Files {
    /// Those of the process's host.
    #[new]
    fn new() -> Files {
        Files::of(host().clone())
    }

    /// Those of a new host with one plugin, since a host's options are fixed.
    #[staticmethod]
    fn with_options(
        py: Python,
        plugin: Option<PathBuf>,
        timeout: Option<f64>,
        options: SchemeOptions,
    ) -> PyResult<Files> {
        let host = builder_with(&options).build();
        py.detach(|| plugin.map(|path| load_into(&host, path, timeout)).transpose()).or_raise()?;
        Ok(Files::of(host))
    }

    /// The same files for planning one call: a distant filesystem is asked nothing twice.
    fn planner(&self, jobs: Option<NonZero<usize>>) -> Files {
        let bulk = self.host.bulk().with_jobs(jobs).remembering();
        Files { host: self.host.clone(), files: bulk.files(), bulk: Bulk(bulk) }
    }

    #[getter]
    fn bulk(&self) -> Bulk {
        Bulk(self.bulk.0.clone())
    }

    fn stat(&self, uri: &Bound<PyAny>) -> PyResult<Description> {
        self.at(uri, |files, uri| files.stat(uri)).map(describe)
    }

    fn describe<'py>(&self, uri: &Bound<'py, PyAny>) -> PyResult<Listed<'py>> {
        listed(uri.py(), self.at(uri, |files, uri| files.describe(uri))?)
    }

    fn sign(&self, uri: &Bound<PyAny>, seconds: u64) -> PyResult<String> {
        self.at(uri, |files, uri| files.sign(uri, Duration::from_secs(seconds)))
    }

    /// What is in a directory, or anywhere below it, by paths relative to it.
    fn list<'py>(&self, uri: &Bound<'py, PyAny>, recursive: bool) -> PyResult<Vec<Listed<'py>>> {
        let path = FsPathBuf::from(string_bytes(uri)?.as_bytes());
        let entries: Vec<_> = match recursive {
            true => self.bulk.interruptible(uri.py(), &[&path], || self.files.walk(&path)?.collect()),
            false => self.at(uri, |files, uri| files.list(uri)?.collect()),
        }?;
        entries.into_iter().map(|entry| listed(uri.py(), entry)).collect()
    }

    fn create_dir(&self, uri: &Bound<PyAny>) -> PyResult<()> {
        self.at(uri, |files, uri| files.create_dir(uri))
    }

    fn create_dirs(&self, uri: &Bound<PyAny>) -> PyResult<()> {
        self.at(uri, |files, uri| files.create_dirs(uri))
    }

    fn delete_file(&self, uri: &Bound<PyAny>) -> PyResult<()> {
        self.at(uri, |files, uri| files.delete_file(uri))
    }

    fn delete_dir(&self, uri: &Bound<PyAny>) -> PyResult<()> {
        self.at(uri, |files, uri| files.delete_dir(uri))
    }

    fn glob<'py>(&self, pattern: &Bound<'py, PyAny>) -> PyResult<Vec<Bound<'py, PyString>>> {
        let uris = self.at(pattern, |files, pattern| files.glob(pattern))?;
        uris.iter().map(|uri| decode(pattern.py(), uri.as_bytes())).collect()
    }

    fn permissions(&self, uri: &Bound<PyAny>) -> PyResult<Option<u32>> {
        self.at(uri, |files, uri| files.permissions(uri))
    }

    fn same_file(&self, first: &Bound<PyAny>, second: &Bound<PyAny>) -> PyResult<bool> {
        let second = FsPathBuf::from(string_bytes(second)?.as_bytes());
        self.at(first, |files, first| files.same_file(first, second))
    }

    /// The name that a copy takes inside a directory; `None` for a root, and for a path that ends in `.` or `..`.
    fn own_name<'py>(&self, uri: &Bound<'py, PyAny>) -> PyResult<Option<Bound<'py, PyString>>> {
        let name = self.at(uri, |_, uri| Ok(self.bulk.0.transfer().own_name(uri).map(FsPath::to_owned)))?;
        name.map(|name| decode(uri.py(), name.as_bytes())).transpose()
    }

    fn open_reader(&self, uri: &Bound<PyAny>) -> PyResult<Reader> {
        self.at(uri, |files, uri| files.open_reader(uri)).map(Reader)
    }

    /// Whether the only way to replace a file is to empty it first.
    fn writes_in_place(&self, uri: &Bound<PyAny>) -> PyResult<bool> {
        self.at(uri, writes_in_place)
    }

    /// Opens a file in Python's mode `w`, `x` or `a`. `permissions` are those of a new one.
    fn open_writer(&self, uri: &Bound<PyAny>, mode: char, permissions: Option<u32>) -> PyResult<Writer> {
        self.at(uri, |files, uri| {
            let mode = match mode {
                'a' => WriteMode::APPEND,
                'x' => WriteMode::CREATE_NEW,
                _ if writes_in_place(files, uri)? => WriteMode::TRUNCATE,
                _ => WriteMode::REPLACE,
            };
            let file = files.open_writer_with(uri, &WriteOptions::new(mode).with_permissions(permissions))?;
            Ok(Writer(Mutex::new(Some(file))))
        })
    }
}

fn writes_in_place(files: &fs::Files, uri: &FsPath) -> Result<bool> {
    files.capabilities(uri).map(|all| !all.can_write(WriteMode::REPLACE) && all.can_write(WriteMode::TRUNCATE))
}

#[pyclass(frozen, module = "opdock._native")]
pub(crate) struct Reader(fs::Reader);

#[pymethods]
impl Reader {
    fn size(&self, py: Python) -> PyResult<Option<u64>> {
        py.detach(|| self.0.size()).or_raise()
    }

    fn version(&self, py: Python) -> PyResult<Option<&str>> {
        py.detach(|| self.0.version()).or_raise()
    }

    /// The version, or a digest of the whole file.
    fn fingerprint(&self, py: Python) -> PyResult<String> {
        py.detach(|| self.0.fingerprint()).or_raise()
    }

    fn read_all<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        Ok(PyBytes::new(py, &py.detach(|| self.0.read_all()).or_raise()?))
    }

    /// Reads `length` bytes, or up to the end of the file.
    fn read<'py>(&self, py: Python<'py>, offset: u64, length: usize) -> PyResult<Bound<'py, PyBytes>> {
        let mut count = 0;
        let bytes = PyBytes::new_with(py, length, |buffer| {
            py.detach(|| self.0.read_at(offset, buffer)).map(|own| count = own).or_raise()
        })?;
        Ok(if count == length { bytes } else { PyBytes::new(py, &bytes.as_bytes()[..count]) })
    }

    /// Reads until the buffer is full or the file ends, and gives the number of bytes read.
    fn read_into(&self, py: Python, offset: u64, buffer: PyBuffer<u8>) -> PyResult<usize> {
        if buffer.readonly() || !buffer.is_c_contiguous() {
            return Err(PyValueError::new_err("the buffer has to be writable and contiguous"));
        }
        let bytes = match buffer.len_bytes() {
            0 => &mut [],
            // SAFETY: the exporter keeps the memory for us. As with Python's own files, nothing else uses it meanwhile.
            len => unsafe { std::slice::from_raw_parts_mut(buffer.buf_ptr().cast(), len) },
        };
        py.detach(|| self.0.read_at(offset, bytes)).or_raise()
    }
}

/// `None` once it has been closed or aborted.
#[pyclass(frozen, module = "opdock._native")]
pub(crate) struct Writer(Mutex<Option<fs::Writer>>);

impl Writer {
    fn with<T: Send>(
        &self,
        py: Python,
        work: impl FnOnce(&mut Option<fs::Writer>) -> Option<Result<T>> + Send,
    ) -> PyResult<T> {
        let outcome = py.detach(|| work(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner)));
        outcome.unwrap_or_else(|| Err(Error::invalid_argument("the file has been closed"))).or_raise()
    }
}

#[pymethods]
impl Writer {
    fn append(&self, py: Python, buffer: PyBuffer<u8>) -> PyResult<()> {
        if !buffer.is_c_contiguous() {
            return Err(PyValueError::new_err("the buffer has to be contiguous"));
        }
        // SAFETY: the exporter keeps the memory for us. As with Python's own files, nothing changes it meanwhile.
        let bytes = unsafe { array(buffer.buf_ptr().cast::<u8>(), buffer.len_bytes()) };
        self.with(py, |file| file.as_mut().map(|file| file.append(bytes)))
    }

    fn tell(&self, py: Python) -> PyResult<u64> {
        self.with(py, |file| file.as_mut().map(fs::Writer::tell))
    }

    fn flush(&self, py: Python) -> PyResult<()> {
        self.with(py, |file| file.as_mut().map(fs::Writer::flush))
    }

    /// It does nothing the second time.
    fn close(&self, py: Python) -> PyResult<()> {
        self.with(py, |file| Some(file.take().map_or(Ok(()), fs::Writer::close)))
    }

    /// It does nothing after `close`.
    fn abort(&self, py: Python) -> PyResult<()> {
        self.with(py, |file| {
            file.take().into_iter().for_each(fs::Writer::abort);
            Some(Ok(()))
        })
    }
}

//! The folder of a SavedModel, and what people give in its place.

use std::io::Read;

use opdock_host::fs::{Files, FsPath, FsPathBuf, IDENTIFY_BYTES, identify};
use opdock_host::{Code, Error, Result};

use crate::proto::{EXPORT_FROM_KERAS, GraphDef, is_keras};

const MODEL: &str = "saved_model.pb";

/// A file that a folder may have in place of `saved_model.pb`, and what to say then.
const NEAR_MISSES: [(&str, &str); 4] = [
    ("saved_model.pbtxt", "it is in the text format; save it as binary, with `as_text=False`"),
    ("saved_model.cpb", "it is in the chunked format for graphs of over 2 GiB; keep its weights in variables"),
    ("model.weights.h5", EXPORT_FROM_KERAS),
    ("checkpoint", "this is a checkpoint, which holds no graph; export the model with `tf.saved_model.save`"),
];

#[derive(Debug)]
pub(super) struct Folder(FsPathBuf);

impl Folder {
    /// `uri` may also name the `saved_model.pb` in it.
    pub(super) fn new(uri: &FsPath) -> Folder {
        let (path, query) = split_query(uri);
        let parent = path.strip_suffix(MODEL.as_bytes()).filter(|parent| parent.is_empty() || parent.ends_with(b"/"));
        let path = parent.map_or(path, |parent| if parent.is_empty() { b"." } else { parent });
        Folder(FsPath::new(&[path, query].concat()).to_owned())
    }

    /// Whether `uri` is meant as a SavedModel, rather than as a file of another kind.
    pub(super) fn is_meant(files: &Files, uri: &FsPath) -> bool {
        // A web server has no folders, only files in them.
        uri.file_name() == Some(FsPath::new(MODEL))
            || files.stat(uri).is_ok_and(|found| found.is_dir())
            || Folder::new(uri).has(files, MODEL)
    }

    /// A web address keeps its query, which may grant access.
    pub(super) fn file(&self, name: &str) -> FsPathBuf {
        let (path, query) = split_query(&self.0);
        FsPath::new(&[FsPath::new(path).join(name).as_bytes(), query].concat()).to_owned()
    }

    pub(super) fn blame(&self, error: Error) -> Error {
        error.context(self.0.without_secrets())
    }

    pub(super) fn read_model(&self, files: &Files) -> Result<Vec<u8>> {
        let reader = files.open_reader(self.file(MODEL)).map_err(|error| self.explain(files).unwrap_or(error))?;
        let (limit, mut bytes) = (GraphDef::MAX_BYTES as u64, Vec::new());
        let read = || {
            if reader.size()?.unwrap_or(0) > limit || reader.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
                return Err(Error::resource_exhausted("it has 2 GiB or more, which no protobuf does"));
            }
            Ok(bytes)
        };
        read().map_err(|error| self.blame(error.context(MODEL)))
    }

    fn has(&self, files: &Files, name: &str) -> bool {
        files.stat(self.file(name)).is_ok()
    }

    /// What it is, given that its `saved_model.pb` does not open.
    fn explain(&self, files: &Files) -> Option<Error> {
        let error = if !files.stat(&self.0).ok()?.is_dir() {
            let mut start = [0; IDENTIFY_BYTES];
            let count = files.open_reader(&self.0).ok()?.read_at(0, &mut start).ok()?;
            Error::invalid_argument(match identify(&start[..count]) {
                _ if is_keras(&start) => EXPORT_FROM_KERAS.into(),
                Some(kind) => format!("a SavedModel is a folder with a {MODEL}, but this is {kind}"),
                None => format!("a SavedModel is a folder with a {MODEL}, but this is a file"),
            })
        } else if self.has(files, MODEL) {
            return None;
        } else if let Some((_, advice)) = NEAR_MISSES.iter().find(|(name, _)| self.has(files, name)) {
            Error::invalid_argument(*advice)
        } else {
            let inner = self.inner_model(files).map(|name| format!(", but its folder '{name}' has one"));
            Error::new(Code::NOT_FOUND, format!("it has no {MODEL}{}", inner.unwrap_or_default()))
        };
        Some(self.blame(error))
    }

    /// TensorFlow Serving keeps a model in a folder for each version.
    fn inner_model(&self, files: &Files) -> Option<String> {
        const TRIED: usize = 20;
        let folders = files.list(&self.0).ok()?.map_while(Result::ok).filter(|entry| entry.metadata.is_dir());
        let names = folders.take(TRIED).map(|entry| entry.name.to_string());
        names.filter(|name| self.has(files, &format!("{name}/{MODEL}"))).max_by_key(|name| (name.len(), name.clone()))
    }
}

fn split_query(uri: &FsPath) -> (&[u8], &[u8]) {
    uri.as_bytes().split_at(uri.without_query().as_bytes().len())
}

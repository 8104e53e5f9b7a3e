//! Writing an object: a small one in one request, a large one in parts that are sent while the next is filled.

use std::cell::Cell;
use std::collections::VecDeque;
use std::mem;

use bytes::Bytes;
use http::header::{IF_MATCH, IF_NONE_MATCH};
use http::{HeaderMap, HeaderValue};
use object_store::multipart::PartId;
use object_store::path::Path;
use object_store::{Attributes, MultipartId, ObjectStoreExt, PutMode, PutOptions, UpdateVersion};
use opdock_plugin_api::fs::WritableFile;
use opdock_plugin_api::{Code, Error, LogLevel, Result, Services};
use tokio::time::timeout;

use super::bucket::Bucket;
use super::parts::MAX_PARTS;
use super::s3::PART_SOURCE;
use crate::failure;
use crate::runtime::Task;
use crate::transport::{CONDITION, IN_DOUBT};

/// How many bytes are on their way at once, unless a single part is larger.
const IN_FLIGHT: usize = 48 << 20;
/// The most that is held for one request, where only such a request can be made on the condition that its name is free.
const LARGEST_WHOLE: usize = 256 << 20;

pub(super) fn name_is_taken() -> Error {
    Error::already_exists("the name is taken")
}

pub(super) fn has_changed() -> Error {
    Error::new(Code::ABORTED, "another writer has changed it meanwhile")
}

pub(super) struct Writer {
    bucket: Bucket,
    key: Path,
    mode: PutMode,
    attributes: Attributes,
    buffer: Vec<u8>,
    /// The upload in parts, from its start until it has been completed.
    upload: Option<MultipartId>,
    sending: VecDeque<Task<PartId>>,
    sent: Vec<PartId>,
    services: Services,
}

impl Writer {
    pub(super) fn new(bucket: Bucket, key: Path, mode: PutMode, services: Services) -> Writer {
        let attributes = Attributes::new();
        Writer {
            bucket,
            key,
            mode,
            attributes,
            buffer: vec![],
            upload: None,
            sending: [].into(),
            sent: vec![],
            services,
        }
    }

    pub(super) fn with_attributes(mut self, attributes: Attributes) -> Writer {
        self.attributes = attributes;
        self
    }

    fn part_size(&self) -> usize {
        self.bucket.parts.size(self.parts())
    }

    fn parts(&self) -> usize {
        self.sent.len() + self.sending.len()
    }

    fn can_send_parts(&self) -> bool {
        self.mode != PutMode::Create || self.bucket.abilities.completes_conditionally
    }

    fn start_upload(&self) -> Result<MultipartId> {
        let Writer { bucket: Bucket { store, .. }, key, attributes, .. } = self;
        self.bucket.run(async {
            match store.create_multipart_opts(key, attributes.clone().into()).await {
                // Azure takes them only with the last request, to which object_store gives none.
                Err(object_store::Error::NotSupported { .. }) => store.create_multipart(key).await,
                started => started,
            }
        })
    }

    /// Sends the buffer as the next part. If `source` has headers, the buffer is empty, and they say what fills it.
    pub(super) fn start_part(&mut self, source: HeaderMap) -> Result<()> {
        let index = self.parts();
        if !self.can_send_parts() {
            let limit = LARGEST_WHOLE >> 20;
            return Err(Error::resource_exhausted(format!("the mode 'create new' takes at most {limit} MiB here")));
        }
        if index == MAX_PARTS {
            return Err(Error::resource_exhausted(format!(
                "an object has at most {MAX_PARTS} parts; set a larger 'part_size'"
            )));
        }
        let upload = match &self.upload {
            Some(upload) => upload.clone(),
            None => self.upload.insert(self.start_upload()?).clone(),
        };
        self.wait_until((IN_FLIGHT / self.part_size()).saturating_sub(1))?;
        let (store, key, part) = (self.bucket.store.clone(), self.key.clone(), mem::take(&mut self.buffer));
        let send = async move { store.put_part(&key, &upload, index, part.into()).await.map_err(failure::of_store) };
        self.sending.push_back(self.bucket.spawner.spawn(PART_SOURCE.scope(source, send)));
        Ok(())
    }

    /// Waits until at most so many parts are on their way.
    pub(super) fn wait_until(&mut self, at_most: usize) -> Result<()> {
        while self.sending.len() > at_most
            && let Some(part) = self.sending.pop_front()
        {
            self.sent.push(part.wait()?);
        }
        Ok(())
    }

    fn commit(&mut self) -> Result<()> {
        if self.upload.is_some() && !self.buffer.is_empty() {
            self.start_part(HeaderMap::new())?;
        }
        self.wait_until(0)?;
        // Not every server heeds a condition, and only S3 takes one with parts.
        if let PutMode::Update(expected) = &self.mode
            && self.bucket.run(self.bucket.store.head(&self.key))?.e_tag != expected.e_tag
        {
            return Err(has_changed());
        }
        let Some(upload) = self.upload.clone() else {
            let contents = Bytes::from(mem::take(&mut self.buffer));
            let options =
                PutOptions { mode: self.mode.clone(), attributes: self.attributes.clone(), ..Default::default() };
            return self
                .publish(self.bucket.store.put_opts(&self.key, contents.clone().into(), options), Some(&contents));
        };
        let condition = match &self.mode {
            PutMode::Create => Some((IF_NONE_MATCH, HeaderValue::from_static("*"))),
            PutMode::Update(UpdateVersion { e_tag: Some(tag), .. })
                if self.bucket.abilities.completes_conditionally =>
            {
                Some((IF_MATCH, tag.parse().map_err(|_| has_changed())?))
            }
            _ => None,
        };
        let complete = self.bucket.store.complete_multipart(&self.key, &upload, mem::take(&mut self.sent));
        match condition {
            Some(condition) => self.publish(CONDITION.scope(condition, complete), None),
            None => self.publish(complete, None),
        }?;
        self.upload = None;
        Ok(())
    }

    /// Makes the last request. If an answer is lost, the conflict of the next try may be with this very write, and a
    /// caller that took it for another writer's would append its bytes twice.
    fn publish<T>(
        &self,
        request: impl Future<Output = object_store::Result<T>>,
        contents: Option<&Bytes>,
    ) -> Result<()> {
        let watched = async { (request.await.map_err(failure::of_store), IN_DOUBT.with(Cell::get)) };
        match self.bucket.spawner.run(IN_DOUBT.scope(Cell::new(false), watched)) {
            (Err(error), true) if error.code() == Code::ABORTED => match (&self.mode, contents) {
                (PutMode::Update(_), Some(contents)) => self.starts_with(contents)?.then_some(()).ok_or(error),
                _ => Err(Error::new(Code::UNAVAILABLE, "the server's answer was lost, and it may have been written")),
            },
            (outcome, _) => outcome.map(drop),
        }
    }

    /// Whether the object has these contents, and perhaps more that another writer has appended since.
    fn starts_with(&self, contents: &Bytes) -> Result<bool> {
        let stored = match contents.len() as u64 {
            0 => return Ok(self.bucket.run(self.bucket.store.head(&self.key))?.size == 0),
            length => self.bucket.run(self.bucket.store.get_range(&self.key, 0..length))?,
        };
        Ok(stored == contents)
    }
}

impl WritableFile for Writer {
    fn append(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            let size = if self.can_send_parts() { self.part_size() } else { LARGEST_WHOLE };
            let room = size - self.buffer.len();
            if room == 0 {
                self.start_part(HeaderMap::new())?;
                let next = self.part_size();
                let no_memory = |_| Error::resource_exhausted(format!("there is no memory for a part of {next} bytes"));
                self.buffer.try_reserve_exact(next).map_err(no_memory)?;
            }
            let (now, later) = bytes.split_at(room.min(bytes.len()));
            self.buffer.extend_from_slice(now);
            bytes = later;
        }
        Ok(())
    }

    fn close(mut self: Box<Self>) -> Result<()> {
        self.commit().map_err(|error| match (&self.mode, error.code()) {
            _ if failure::is_named(&error, "NoSuchUpload") => error,
            (PutMode::Create, Code::ABORTED) => name_is_taken(),
            (PutMode::Update(_), Code::ABORTED | Code::NOT_FOUND) => has_changed(),
            _ => error,
        })
    }
}

impl Drop for Writer {
    /// Removes the parts of an upload that was not completed, which a provider would otherwise keep and charge for.
    fn drop(&mut self) {
        let Some(upload) = self.upload.take() else { return };
        let (limit, sending) = (self.bucket.patience.timeout, mem::take(&mut self.sending));
        let outcome = self.bucket.spawner.run(async {
            // A part that is still on its way could be stored after the abort.
            timeout(limit, futures_util::future::join_all(sending.into_iter().map(Task::outcome))).await.ok();
            timeout(limit, self.bucket.store.abort_multipart(&self.key, &upload)).await
        });
        let cause = match outcome.map(|aborted| aborted.map_err(failure::of_store)) {
            Ok(Err(error)) if !matches!(error.code(), Code::NOT_FOUND | Code::ABORTED) => error.to_string(),
            Ok(_) => return,
            Err(_) => "the server does not answer".into(),
        };
        let message = format!("the parts of the unfinished upload of '{}' stay on the server: {cause}", self.key);
        self.services.log(LogLevel::WARNING, &message);
    }
}

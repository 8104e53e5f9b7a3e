//! Writing an object: a small one in one request, a large one in parts that are sent while the next is filled.

use std::collections::VecDeque;
use std::mem;

use http::HeaderValue;
use http::header::{IF_MATCH, IF_NONE_MATCH};
use object_store::multipart::PartId;
use object_store::path::Path;
use object_store::{MultipartId, ObjectStoreExt, PutMode, UpdateVersion};
use opdock_plugin_api::fs::WritableFile;
use opdock_plugin_api::{Code, Error, LogLevel, Result, Services};
use tokio::time::timeout;

use super::bucket::Bucket;
use crate::failure;
use crate::runtime::Task;
use crate::transport::CONDITION;

const MAX_PARTS: usize = 10_000;
/// How many bytes are on their way at once, unless a single part is larger.
const IN_FLIGHT: usize = 48 << 20;
/// The most that is held for one request, where only such a request can be made on the condition that its name is free.
const LARGEST_WHOLE: usize = 256 << 20;

/// The total is not known in advance, so parts start small and double with each thousand.
fn part_size(index: usize) -> usize {
    (8_usize << 20).saturating_mul(1 << (index / 1000))
}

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
    buffer: Vec<u8>,
    /// The upload in parts, from its start until it has been completed.
    upload: Option<MultipartId>,
    sending: VecDeque<Task<PartId>>,
    sent: Vec<PartId>,
    services: Services,
}

impl Writer {
    pub(super) fn new(bucket: Bucket, key: Path, mode: PutMode, services: Services) -> Writer {
        Writer { bucket, key, mode, buffer: vec![], upload: None, sending: [].into(), sent: vec![], services }
    }

    fn parts(&self) -> usize {
        self.sent.len() + self.sending.len()
    }

    fn can_send_parts(&self) -> bool {
        self.mode != PutMode::Create || self.bucket.abilities.completes_conditionally
    }

    fn send_part(&mut self) -> Result<()> {
        let index = self.parts();
        if !self.can_send_parts() {
            let limit = LARGEST_WHOLE >> 20;
            return Err(Error::resource_exhausted(format!("the mode 'create new' takes at most {limit} MiB here")));
        }
        if index == MAX_PARTS {
            return Err(Error::resource_exhausted(format!("an object has at most {MAX_PARTS} parts")));
        }
        let upload = match &self.upload {
            Some(upload) => upload.clone(),
            None => self.upload.insert(self.bucket.run(self.bucket.store.create_multipart(&self.key))?).clone(),
        };
        self.wait_until((IN_FLIGHT / part_size(index)).saturating_sub(1))?;
        let (store, key, part) = (self.bucket.store.clone(), self.key.clone(), mem::take(&mut self.buffer));
        let send = async move { store.put_part(&key, &upload, index, part.into()).await.map_err(failure::of_store) };
        self.sending.push_back(self.bucket.spawner.spawn(send));
        Ok(())
    }

    /// Waits until at most so many parts are on their way.
    fn wait_until(&mut self, at_most: usize) -> Result<()> {
        while self.sending.len() > at_most
            && let Some(part) = self.sending.pop_front()
        {
            self.sent.push(part.wait()?);
        }
        Ok(())
    }

    fn commit(&mut self) -> Result<()> {
        let is_in_parts = self.upload.is_some();
        if is_in_parts {
            // A full buffer is sent only once more bytes come, so this last part is never empty.
            self.send_part()?;
            self.wait_until(0)?;
        }
        // Not every server heeds a condition, and only S3 takes one with parts.
        if let PutMode::Update(expected) = &self.mode
            && self.bucket.run(self.bucket.store.head(&self.key))?.e_tag != expected.e_tag
        {
            return Err(has_changed());
        }
        let Some(upload) = self.upload.clone() else {
            let put =
                self.bucket.store.put_opts(&self.key, mem::take(&mut self.buffer).into(), self.mode.clone().into());
            return self.bucket.run(put).map(drop);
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
            Some(condition) => self.bucket.run(CONDITION.scope(condition, complete)),
            None => self.bucket.run(complete),
        }?;
        self.upload = None;
        Ok(())
    }
}

impl WritableFile for Writer {
    fn append(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            let size = if self.can_send_parts() { part_size(self.parts()) } else { LARGEST_WHOLE };
            let room = size - self.buffer.len();
            if room == 0 {
                self.send_part()?;
                let next = part_size(self.parts());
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
            _ if error.message().contains("NoSuchUpload") => error,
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parts_that_s3_allows_hold_five_tebibytes() {
        let sizes = || (0..MAX_PARTS).map(|index| part_size(index) as u64);
        assert!(sizes().sum::<u64>() >= 5 << 40);
        assert!(sizes().all(|size| (5 << 20..=5 << 30).contains(&size)));
    }
}

//! The requests for one URL, with their retries.

use std::ops::Range;
use std::time::Instant;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_RANGE, ETAG, LAST_MODIFIED, RANGE};
use http::{HeaderName, StatusCode};
use http_body_util::BodyExt;
use object_store::client::HttpResponse;
use opdock_plugin_api::fs::{FileKind, Metadata};
use opdock_plugin_api::{Code, Error, Result};
use reqwest::Url;

use super::encoding::is_gzipped_by_server;
use crate::failure;
use crate::patience::Patience;
use crate::transport::Transport;

pub(super) struct Resource {
    url: Url,
    transport: Transport,
    patience: Patience,
}

/// What an answer says of the whole content.
#[derive(PartialEq)]
pub(super) struct Version {
    pub(super) size: Option<u64>,
    /// Whether the server compresses the file. Its sizes and ranges are then not the file's.
    pub(super) is_gzipped: bool,
    tag: Option<String>,
    modified: Option<String>,
}

impl Version {
    /// Whether ranges from separate requests can be told to belong together.
    pub(super) fn shows_changes(&self) -> bool {
        self.tag.is_some() || self.modified.is_some()
    }

    /// A date would not do, since it has only whole seconds.
    pub(super) fn tag(&self) -> Option<String> {
        self.tag.clone().filter(|tag| !tag.is_empty())
    }

    pub(super) fn metadata(&self) -> Metadata {
        let modified = self.modified.as_deref().and_then(|date| httpdate::parse_http_date(date).ok());
        self.size.map_or(Metadata::new(FileKind::FILE), Metadata::file).modified_at(modified)
    }
}

impl Resource {
    pub(super) fn new(url: Url, transport: Transport, patience: Patience) -> Resource {
        Resource { url, transport, patience }
    }

    pub(super) fn version(&self, response: &HttpResponse) -> Result<Version> {
        let is_gzipped = is_gzipped_by_server(self.url.path(), response)?;
        let size = if is_partial(response) {
            content_range(response).map(|(_, size)| size)
        } else {
            header(response, CONTENT_LENGTH).and_then(|size| size.parse().ok())
        };
        let text = |name| header(response, name).map(String::from);
        Ok(Version { size: size.filter(|_| !is_gzipped), is_gzipped, tag: text(ETAG), modified: text(LAST_MODIFIED) })
    }

    /// Asks for the first byte, and may get all. A HEAD would not do: a URL that is signed for GET refuses it.
    pub(super) async fn probe(&self) -> Result<HttpResponse> {
        match self.retry(|| self.get(Some(0..1))).await {
            // An empty file has no first byte.
            Err(error) if error.code() == Code::ABORTED => self.whole().await,
            outcome => outcome,
        }
    }

    pub(super) async fn whole(&self) -> Result<HttpResponse> {
        self.retry(|| self.get(None)).await
    }

    /// A server may send less than was asked for, so this asks until it has all.
    pub(super) async fn read(&self, range: Range<u64>, version: &Version) -> Result<Bytes> {
        let mut bytes = Vec::with_capacity((range.end - range.start) as usize);
        while let start = range.start + bytes.len() as u64
            && start < range.end
        {
            let some = self.retry(|| self.read_some(start..range.end, version)).await;
            bytes.extend_from_slice(&some.map_err(failure::while_reading)?);
        }
        Ok(bytes.into())
    }

    async fn read_some(&self, range: Range<u64>, version: &Version) -> Result<Vec<u8>> {
        let response = self.get(Some(range.clone())).await?;
        if self.version(&response)? != *version {
            return Err(failure::changed());
        }
        // A request for everything may be answered as if it had no range.
        let start = if is_partial(&response) { content_range(&response).map(|(start, _)| start) } else { Some(0) };
        let (mut body, mut bytes, wanted) = (response.into_body(), Vec::new(), (range.end - range.start) as usize);
        while start == Some(range.start)
            && bytes.len() <= wanted
            && let Some(frame) = body.frame().await
        {
            let frame = frame.map_err(|error| failure::of_transport(&error))?;
            bytes.extend_from_slice(&frame.into_data().unwrap_or_default());
        }
        bytes.truncate(wanted);
        if bytes.is_empty() {
            return Err(Error::data_loss("the server did not send the range that was asked for"));
        }
        Ok(bytes)
    }

    async fn get(&self, range: Option<Range<u64>>) -> Result<HttpResponse> {
        let mut request = self.transport.client.get(self.url.clone());
        if let Some(range) = &range {
            request = request.header(RANGE, format!("bytes={}-{}", range.start, range.end - 1));
        }
        let request = request.build().map_err(|error| Error::invalid_argument(failure::root_cause(&error)))?;
        let response = self.transport.send(request).await.map_err(|error| failure::of_transport(&error))?;
        match response.status() {
            StatusCode::PARTIAL_CONTENT if range.is_some() => Ok(response),
            StatusCode::OK | StatusCode::NON_AUTHORITATIVE_INFORMATION | StatusCode::NO_CONTENT => Ok(response),
            status => Err(failure::of_answer(status, "")),
        }
    }

    async fn retry<T, F: Future<Output = Result<T>>>(&self, attempt: impl Fn() -> F) -> Result<T> {
        let (config, began) = (self.patience.retry_config(), Instant::now());
        let mut pause = config.backoff.init_backoff;
        for _ in 0..config.max_retries {
            match attempt().await {
                Err(error)
                    if matches!(error.code(), Code::UNAVAILABLE | Code::DEADLINE_EXCEEDED)
                        && began.elapsed() < config.retry_timeout => {}
                outcome => return outcome,
            }
            tokio::time::sleep(pause).await;
            pause = pause.mul_f64(config.backoff.base).min(config.backoff.max_backoff);
        }
        attempt().await
    }
}

pub(super) fn is_partial(response: &HttpResponse) -> bool {
    response.status() == StatusCode::PARTIAL_CONTENT
}

pub(super) fn header(response: &HttpResponse, name: HeaderName) -> Option<&str> {
    response.headers().get(name)?.to_str().ok()
}

/// Where the answer starts, and the size of the whole.
fn content_range(response: &HttpResponse) -> Option<(u64, u64)> {
    let (range, size) = header(response, CONTENT_RANGE)?.strip_prefix("bytes ")?.split_once('/')?;
    Some((range.split_once('-')?.0.parse().ok()?, size.parse().ok()?))
}

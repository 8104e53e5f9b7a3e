//! The HTTP client under every scheme. It times out on silence, never on length.
//!
//! reqwest's own read time-out keeps running while a request's body is sent, so it would end a slow, healthy upload.

use std::cell::Cell;
use std::error::Error as StdError;
use std::io;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::header::{ACCEPT_ENCODING, AUTHORIZATION, CONTENT_LENGTH};
use http::{HeaderName, HeaderValue, Method};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use object_store::client::{HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpService};
use object_store::client::{HttpRequest, HttpRequestBody, HttpResponse, HttpResponseBody};
use object_store::{ClientConfigKey, ClientOptions};
use tokio::time::{Instant, timeout, timeout_at};

use crate::failure::root_cause;
use crate::late_failure::{Expected, is_completion, is_copy};
use crate::metadata_service::{self, MetadataService};

/// A request's body is handed over in pieces of this size, each of which counts as progress.
const PIECE: usize = 64 << 10;
/// A server may be silent for this many time-outs while it copies an object, or joins its parts.
const LONG_ALLOWANCE: u32 = 15;

tokio::task_local! {
    /// Within its scope, the request that completes an upload in parts has this header. object_store has no public way
    /// to give it a condition, and S3 needs no signature on one.
    pub(crate) static CONDITION: (HeaderName, HeaderValue);

    /// Set within its scope when a request fails in such a way that the server may have carried it out.
    pub(crate) static IN_DOUBT: Cell<bool>;
}

#[derive(Clone, Debug)]
pub(crate) struct Transport {
    pub(crate) client: reqwest::Client,
    timeout: Duration,
    allows_http: bool,
    accepts_stored_gzip: bool,
    metadata_service: Arc<MetadataService>,
    /// Where credentials have been looked for if the metadata service is asked.
    places: &'static str,
}

impl Transport {
    pub(crate) fn new(client: reqwest::Client, timeout: Duration) -> Transport {
        let (metadata_service, places) = (Arc::default(), "the options");
        Transport { client, timeout, allows_http: true, accepts_stored_gzip: false, metadata_service, places }
    }

    pub(crate) fn having_looked_in(self, places: &'static str) -> Transport {
        Transport { places, ..self }
    }

    /// Google would decompress an object that is stored with gzip, and give neither a length, an ETag nor a range.
    pub(crate) fn accepting_stored_gzip(self) -> Transport {
        Transport { accepts_stored_gzip: true, ..self }
    }

    pub(crate) fn with_options(&self, options: &ClientOptions) -> Transport {
        let allows_http = options.get_config_value(&ClientConfigKey::AllowHttp).is_some_and(|value| value == "true");
        Transport { allows_http, ..self.clone() }
    }

    /// Sends a request once.
    pub(crate) async fn send(&self, request: reqwest::Request) -> Result<HttpResponse, HttpError> {
        self.exchange(request, &Progress::now(), self.timeout).await
    }

    /// Sends a request with a small body once.
    pub(crate) async fn send_whole(&self, request: http::Request<Bytes>) -> Result<HttpResponse, HttpError> {
        self.send(request.try_into().map_err(classify)?).await
    }

    pub(crate) async fn ask_metadata_service(&self, request: http::Request<Bytes>) -> Result<HttpResponse, HttpError> {
        self.metadata_service.send(request, self.timeout).await
    }

    async fn exchange(
        &self,
        mut request: reqwest::Request,
        progress: &Progress,
        limit: Duration,
    ) -> Result<HttpResponse, HttpError> {
        // Without this header, a server is free to choose any encoding.
        request.headers_mut().entry(ACCEPT_ENCODING).or_insert(HeaderValue::from_static("identity"));
        let mut pending = std::pin::pin!(self.client.execute(request));
        let response = loop {
            match timeout_at(progress.last() + limit, &mut pending).await {
                Ok(response) => break response.map_err(classify)?,
                Err(_) if progress.last().elapsed() >= limit => return Err(silence(limit)),
                Err(_) => {}
            }
        };
        let watch = move |body: reqwest::Body| {
            let frames = stream::try_unfold(body, move |mut body| async move {
                let frame = timeout(limit, body.frame()).await.map_err(|_| silence(limit))?;
                Ok(frame.transpose().map_err(classify)?.map(|frame| (frame, body)))
            });
            HttpResponseBody::new(StreamBody::new(frames))
        };
        Ok(http::Response::from(response).map(watch))
    }

    fn amend(&self, request: &mut HttpRequest) {
        if is_completion(request)
            && let Ok((name, value)) = CONDITION.try_with(Clone::clone)
        {
            request.headers_mut().insert(name, value);
        }
        // An empty token stands for none, and a server would refuse it.
        if request.headers().get(AUTHORIZATION).is_some_and(|value| value == "Bearer ") {
            request.headers_mut().remove(AUTHORIZATION);
        }
        if let length @ 1.. = request.body().content_length() {
            request.headers_mut().insert(CONTENT_LENGTH, length.into());
        }
        // A listing has a query, and would come compressed.
        if self.accepts_stored_gzip && request.method().is_safe() && request.uri().query().is_none() {
            request.headers_mut().insert(ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
        }
    }
}

impl HttpConnector for Transport {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.with_options(options)))
    }
}

#[async_trait::async_trait]
impl HttpService for Transport {
    async fn call(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        if !self.allows_http && request.uri().scheme_str() != Some("https") {
            return Err(HttpError::new_boxed(HttpErrorKind::Unknown, "plain HTTP is not allowed here".into()));
        }
        if metadata_service::is_asked(&request) {
            return self.metadata_service.ask_for_token(request, self.timeout, self.places).await;
        }
        self.amend(&mut request);
        // Deleting twice does no harm, and who watches `IN_DOUBT` copes with a write that is made twice.
        let can_repeat = request.method() == Method::DELETE
            || request.uri().query() == Some("delete")
            || IN_DOUBT.try_with(|_| ()).is_ok();
        let allowance = if is_copy(&request) || is_completion(&request) { LONG_ALLOWANCE } else { 1 };
        let (progress, expected) = (Progress::now(), Expected::of(&request));
        let request = request.map(|body| progress.track(body)).try_into().map_err(classify)?;
        let outcome = match self.exchange(request, &progress, self.timeout * allowance).await {
            Ok(response) => expected.check(response).await,
            failure => failure,
        };
        let is_in_doubt = match &outcome {
            Ok(response) => matches!(response.status().as_u16(), 500 | 502 | 504),
            Err(error) => matches!(error.kind(), HttpErrorKind::Interrupted | HttpErrorKind::Timeout),
        };
        IN_DOUBT.try_with(|doubt| doubt.set(doubt.get() || is_in_doubt)).ok();
        outcome.map_err(|error| match error.kind() {
            // object_store tries such a request again only if it was never sent.
            HttpErrorKind::Interrupted if can_repeat => HttpError::new(HttpErrorKind::Request, error),
            _ => error,
        })
    }
}

/// When the connection last took a piece of a request.
#[derive(Clone)]
struct Progress(Arc<Mutex<Instant>>);

impl Progress {
    fn now() -> Progress {
        Progress(Arc::new(Mutex::new(Instant::now())))
    }

    fn last(&self) -> Instant {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn track(&self, body: HttpRequestBody) -> reqwest::Body {
        if let Some(bytes) = body.as_bytes() {
            return bytes.clone().into();
        }
        let split = |mut bytes: Bytes| {
            stream::iter(std::iter::from_fn(move || {
                (!bytes.is_empty()).then(|| Ok::<_, HttpError>(Frame::data(bytes.split_to(bytes.len().min(PIECE)))))
            }))
        };
        let last = self.0.clone();
        let pieces = body.into_data_stream().map_ok(split).try_flatten();
        let note = move |_: &_| *last.lock().unwrap_or_else(PoisonError::into_inner) = Instant::now();
        reqwest::Body::wrap(StreamBody::new(pieces.inspect(note)))
    }
}

pub(crate) fn silence(limit: Duration) -> HttpError {
    let message = format!("the server was silent for {}", humantime::format_duration(limit));
    HttpError::new_boxed(HttpErrorKind::Timeout, message.into())
}

/// Keeps only the cause, since the error itself has the URL. The kind decides whether the request is tried again.
fn classify(error: reqwest::Error) -> HttpError {
    let cause = root_cause(&error);
    let (kind, message) = if error.is_builder() || error.is_redirect() {
        (HttpErrorKind::Unknown, cause)
    } else if error.is_connect() {
        let server = error.url().map_or("the server".into(), |url| url.origin().ascii_serialization());
        let kind = if is_tls_failure(&error) { HttpErrorKind::Unknown } else { HttpErrorKind::Connect };
        (kind, format!("cannot connect to {server}: {cause}"))
    } else {
        (HttpErrorKind::Interrupted, format!("the connection broke: {cause}"))
    };
    HttpError::new_boxed(kind, message.into())
}

/// The `source` of an `io::Error` skips the error that it wraps, so that is looked at separately.
fn is_tls_failure(error: &(dyn StdError + 'static)) -> bool {
    error.is::<rustls::Error>()
        || error.downcast_ref().and_then(io::Error::get_ref).is_some_and(|inner| is_tls_failure(inner))
        || error.source().is_some_and(is_tls_failure)
}

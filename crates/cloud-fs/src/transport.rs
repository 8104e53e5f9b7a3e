//! The HTTP client under every scheme. It times out on silence, never on length.
//!
//! reqwest's own read time-out keeps running while a request's body is sent, so it would end a slow, healthy upload.

use std::error::Error as StdError;
use std::io;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::header::{AUTHORIZATION, CONTENT_LENGTH};
use http::{HeaderName, HeaderValue, Method};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use object_store::client::{HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpService};
use object_store::client::{HttpRequest, HttpRequestBody, HttpResponse, HttpResponseBody};
use object_store::{ClientConfigKey, ClientOptions};
use opdock_plugin_api::{Error, Result};
use reqwest::redirect;
use tokio::time::{Instant, timeout, timeout_at};

use crate::failure::root_cause;
use crate::late_failure::{Expected, is_copy};

/// A request's body is handed over in pieces of this size, each of which counts as progress.
const PIECE: usize = 64 << 10;
/// A server may be silent for this many time-outs while it copies an object.
const COPY_ALLOWANCE: u32 = 15;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

tokio::task_local! {
    /// Within its scope, the request that completes an upload in parts has this header. object_store has no public way
    /// to give it a condition, and S3 needs no signature on one.
    pub(crate) static CONDITION: (HeaderName, HeaderValue);
}

/// A pool of connections, with the system's root certificates and the proxy that the environment names.
pub(crate) fn new_client() -> Result<reqwest::Client> {
    // This fails only if another scheme has done it already.
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds in a fraction of aws-lc's time")]
    rustls::crypto::ring::default_provider().install_default().ok();
    let builder = || {
        let redirects = redirect::Policy::custom(|attempt| {
            if attempt.url().scheme() != "https" && attempt.previous().iter().any(|url| url.scheme() == "https") {
                attempt.error("the server redirects from https to http")
            } else {
                redirect::Policy::default().redirect(attempt)
            }
        });
        let agent = concat!("opdock/", env!("CARGO_PKG_VERSION"));
        // A `Referer` would tell the next server of a signed query.
        let builder = reqwest::Client::builder().user_agent(agent).referer(false).redirect(redirects);
        builder.connect_timeout(CONNECT_TIMEOUT).http1_only()
    };
    // A system without root certificates can still speak plain HTTP.
    let client = builder().build().or_else(|_| builder().tls_certs_only([]).build());
    client.map_err(|error| Error::internal(format!("cannot make an HTTP client: {}", root_cause(&error))))
}

#[derive(Clone, Debug)]
pub(crate) struct Transport {
    pub(crate) client: reqwest::Client,
    timeout: Duration,
    allows_http: bool,
}

impl Transport {
    pub(crate) fn new(client: reqwest::Client, timeout: Duration) -> Transport {
        Transport { client, timeout, allows_http: true }
    }

    /// Sends a request once.
    pub(crate) async fn send(&self, request: reqwest::Request) -> Result<HttpResponse, HttpError> {
        self.exchange(request, &Progress::now()).await
    }

    async fn exchange(&self, request: reqwest::Request, progress: &Progress) -> Result<HttpResponse, HttpError> {
        let limit = if is_copy(request.headers()) { self.timeout * COPY_ALLOWANCE } else { self.timeout };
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
}

impl HttpConnector for Transport {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let allows_http = options.get_config_value(&ClientConfigKey::AllowHttp).is_some_and(|value| value == "true");
        Ok(HttpClient::new(Transport { allows_http, ..self.clone() }))
    }
}

#[async_trait::async_trait]
impl HttpService for Transport {
    async fn call(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        if !self.allows_http && request.uri().scheme_str() != Some("https") {
            return Err(HttpError::new_boxed(HttpErrorKind::Unknown, "plain HTTP is not allowed here".into()));
        }
        if request.method() == Method::POST
            && request.uri().query().is_some_and(|query| query.contains("uploadId="))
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
        let deletes = request.method() == Method::DELETE || request.uri().query() == Some("delete");
        let (progress, expected) = (Progress::now(), Expected::of(&request));
        let request = request.map(|body| progress.track(body)).try_into().map_err(classify)?;
        let outcome = match (self.exchange(request, &progress).await, expected) {
            (Ok(response), Some(expected)) => expected.check(response).await,
            (outcome, _) => outcome,
        };
        outcome.map_err(|error| match error.kind() {
            // Deleting twice does no harm, but object_store tries it again only if it was never sent.
            HttpErrorKind::Interrupted if deletes => HttpError::new(HttpErrorKind::Request, error),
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

fn silence(limit: Duration) -> HttpError {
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

//! Turns failed requests into status codes and messages.
//!
//! object_store's own messages hold whole URLs and whole answers, and either may hold a secret. So of an answer only
//! the status and the provider's name for the error are passed on.

use std::error::Error as StdError;

use http::StatusCode;
use object_store::client::{HttpError, HttpErrorKind};
use opdock_plugin_api::{Code, Error};

/// object_store keeps the type of this error private, so its text is the only way to the status.
const STATUS_PREFIX: &str = "Server returned non-2xx status code: ";

const BAD_CREDENTIALS: &str = "the credentials were refused";
const NO_BUCKET: &str = "the bucket does not exist";
const WRONG_REGION: &str = "the bucket is in a region that the server does not name; set the option 'region'";

/// The providers' names for errors that say more than their status does.
const NAMED: &[(&str, Code, &str)] = &[
    ("AuthenticationFailed", Code::UNAUTHENTICATED, BAD_CREDENTIALS),
    ("AuthorizationHeaderMalformed", Code::INVALID_ARGUMENT, "the region or the access key is wrong"),
    ("ContainerNotFound", Code::NOT_FOUND, NO_BUCKET),
    ("EntityTooLarge", Code::RESOURCE_EXHAUSTED, "the object is too large"),
    ("ExpiredToken", Code::UNAUTHENTICATED, "the credentials have expired"),
    ("InvalidAccessKeyId", Code::UNAUTHENTICATED, BAD_CREDENTIALS),
    ("InvalidToken", Code::UNAUTHENTICATED, BAD_CREDENTIALS),
    ("InvalidTokenId", Code::UNAUTHENTICATED, BAD_CREDENTIALS),
    ("NoSuchBucket", Code::NOT_FOUND, NO_BUCKET),
    ("NoSuchUpload", Code::ABORTED, "the server has dropped the upload"),
    ("RequestTimeTooSkewed", Code::UNAUTHENTICATED, "this machine's clock is wrong"),
    ("SignatureDoesNotMatch", Code::UNAUTHENTICATED, BAD_CREDENTIALS),
];

pub(crate) fn of_store(error: object_store::Error) -> Error {
    if let object_store::Error::InvalidPath { source } = &error {
        return Error::invalid_argument(format!("the bucket has a key that no path can express: {source}"));
    }
    for cause in causes(&error) {
        if let Some(error) = cause.downcast_ref::<Error>() {
            return error.clone();
        }
        if let Some(error) = cause.downcast_ref() {
            return of_transport(error);
        }
        let text = cause.to_string();
        let status = text.strip_prefix(STATUS_PREFIX).and_then(|rest| rest.get(..3)?.parse().ok());
        if let Some(status) = status {
            return of_answer(status, &text);
        }
        if text.starts_with("Received redirect without LOCATION") {
            return Error::invalid_argument(WRONG_REGION);
        }
    }
    let code = if matches!(error, object_store::Error::NotFound { .. }) { Code::NOT_FOUND } else { Code::UNKNOWN };
    Error::new(code, root_cause(&error))
}

pub(crate) fn of_transport(error: &HttpError) -> Error {
    if let Some(own) = causes(error).find_map(|cause| cause.downcast_ref::<Error>()) {
        return own.clone();
    }
    let code = match error.kind() {
        HttpErrorKind::Timeout => Code::DEADLINE_EXCEEDED,
        HttpErrorKind::Connect | HttpErrorKind::Request | HttpErrorKind::Interrupted => Code::UNAVAILABLE,
        _ => Code::FAILED_PRECONDITION,
    };
    Error::new(code, causes(error).last().map(ToString::to_string).unwrap_or_default())
}

/// The text of the first element of this name. In XML no text, and so no key, has a `<` of its own.
pub(crate) fn element<'a>(document: &'a str, name: &str) -> Option<&'a str> {
    Some(document.split_once(&format!("<{name}>"))?.1.split_once('<')?.0)
}

pub(crate) fn of_answer(status: StatusCode, body: &str) -> Error {
    let name = element(body, "Code");
    let name = name.filter(|name| name.len() <= 64 && name.bytes().all(|byte| byte.is_ascii_alphanumeric()));
    let (code, cause) = match (NAMED.iter().find(|row| Some(row.0) == name), status.as_u16()) {
        (Some(row), _) => (row.1, row.2),
        (_, 400 | 414) => (Code::INVALID_ARGUMENT, "the server refused the request"),
        (_, 401 | 407) => (Code::UNAUTHENTICATED, "the credentials are missing or were refused"),
        (_, 403) => (Code::PERMISSION_DENIED, "access is denied"),
        (_, 404 | 410) => (Code::NOT_FOUND, "it does not exist"),
        (_, 408 | 504) => (Code::DEADLINE_EXCEEDED, "the server timed out"),
        (_, 409 | 412 | 416) => (Code::ABORTED, "it conflicts with another change"),
        (_, 413 | 507) => (Code::RESOURCE_EXHAUSTED, "the server has no room for it"),
        (_, 429) => (Code::UNAVAILABLE, "the server gets too many requests"),
        (_, 405 | 501) => (Code::UNIMPLEMENTED, "the server does not support the request"),
        (_, 500..) => (Code::UNAVAILABLE, "the server failed"),
        _ => (Code::UNKNOWN, "the server gave an unexpected answer"),
    };
    let name = name.or(status.canonical_reason()).map(|name| format!(" {name}")).unwrap_or_default();
    Error::new(code, format!("{cause} (HTTP {}{name})", status.as_u16()))
}

/// For a service that gives credentials, whose 404 says nothing of the object.
pub(crate) fn of_token_service(status: StatusCode, body: &str) -> Error {
    let error = of_answer(status, body);
    match error.code() {
        Code::UNAVAILABLE | Code::DEADLINE_EXCEEDED => error,
        _ => Error::new(Code::UNAUTHENTICATED, error.message()),
    }
}

/// Whether [`of_answer`] has made this error of one that the provider names so.
pub(crate) fn is_named(error: &Error, name: &str) -> bool {
    error.message().strip_suffix(')').and_then(|message| message.rsplit(' ').next()) == Some(name)
}

pub(crate) fn changed() -> Error {
    Error::new(Code::ABORTED, "it was changed or deleted while it was read; open it again")
}

pub(crate) fn no_version() -> Error {
    Error::unimplemented("the server does not tell the version")
}

/// What a failure means for a read of something that existed when it was opened.
pub(crate) fn while_reading(error: Error) -> Error {
    if matches!(error.code(), Code::NOT_FOUND | Code::ABORTED) { changed() } else { error }
}

/// The innermost error's text, without any URL.
pub(crate) fn root_cause(error: &(dyn StdError + 'static)) -> String {
    let text = causes(error).last().unwrap_or(error).to_string();
    let words = text.split(" (os error ").next().unwrap_or(&text).split(' ');
    words.map(|word| if word.contains("://") { "<URL>" } else { word }).collect::<Vec<_>>().join(" ")
}

pub(crate) fn causes<'a>(error: &'a (dyn StdError + 'static)) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    std::iter::successors(Some(error), |error| (*error).source())
}

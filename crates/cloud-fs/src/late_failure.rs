//! Failures that an answer's status does not show. Each gets the status that has it tried again or reported rightly.
//!
//! S3 sends the status of a long request before it knows the outcome, and an error in the body if that is bad.
//! object_store looks for only two such errors, and takes any other for a success or for an empty listing. It looks for
//! them anywhere in the body, so also in the keys that are named there.

use http::{Method, StatusCode};
use object_store::client::{HttpError, HttpRequest, HttpResponse};

use crate::failure::element;

/// Any other error inside a 200 counts as a failing server.
const STATUSES: &[(&str, StatusCode)] = &[
    ("AccessDenied", StatusCode::FORBIDDEN),
    ("ConditionalRequestConflict", StatusCode::CONFLICT),
    ("EntityTooSmall", StatusCode::BAD_REQUEST),
    ("InvalidPart", StatusCode::BAD_REQUEST),
    ("NoSuchKey", StatusCode::NOT_FOUND),
    ("NoSuchUpload", StatusCode::NOT_FOUND),
    ("PreconditionFailed", StatusCode::PRECONDITION_FAILED),
    ("SlowDown", StatusCode::SERVICE_UNAVAILABLE),
];

/// The two words that object_store looks for, and a spelling that is the same to a reader of XML.
const DISGUISES: [(&str, &str); 2] = [("InternalError", "Internal&#69;rror"), ("SlowDown", "Slow&#68;own")];

/// What the body of a successful answer is like.
#[derive(Clone, Copy)]
pub(crate) enum Expected {
    /// The status says all, or the body is an object's contents.
    Anything,
    /// It is XML, and no `Error`.
    Listing,
    /// It is XML with no `Error` in it, and has this text unless it is cut short.
    Outcome(&'static str),
}

pub(crate) fn has_parameter(request: &HttpRequest, key: &str) -> bool {
    request.uri().query().unwrap_or_default().split('&').any(|pair| pair.split('=').next() == Some(key))
}

pub(crate) fn is_copy(request: &HttpRequest) -> bool {
    request.headers().keys().any(|name| name.as_str().ends_with("-copy-source"))
}

/// Whether a request joins the parts of an upload.
pub(crate) fn is_completion(request: &HttpRequest) -> bool {
    let lists_blocks = request.uri().query().is_some_and(|query| query.split('&').any(|pair| pair == "comp=blocklist"));
    lists_blocks || (request.method() == Method::POST && has_parameter(request, "uploadId"))
}

impl Expected {
    pub(crate) fn of(request: &HttpRequest) -> Expected {
        let has = |key| has_parameter(request, key);
        match *request.method() {
            _ if is_copy(request) && has("uploadId") => Expected::Outcome("</ETag>"),
            _ if is_copy(request) => Expected::Outcome("</CopyObjectResult>"),
            Method::POST if has("uploadId") => Expected::Outcome("</ETag>"),
            Method::POST if has("delete") || has("uploads") => Expected::Outcome(""),
            _ if has("list-type") => Expected::Listing,
            _ => Expected::Anything,
        }
    }

    pub(crate) async fn check(self, response: HttpResponse) -> Result<HttpResponse, HttpError> {
        let is_document = response.status() == StatusCode::OK && !matches!(self, Expected::Anything);
        if !is_document && response.status() != StatusCode::BAD_REQUEST {
            return Ok(response);
        }
        let (mut parts, body) = response.into_parts();
        let mut body = body.bytes().await?;
        let text = String::from_utf8_lossy(&body);
        if is_document {
            parts.status = self.status(&text);
        } else if element(&text, "Code") == Some("RequestTimeout") {
            parts.status = StatusCode::REQUEST_TIMEOUT;
        }
        if parts.status == StatusCode::OK && matches!(self, Expected::Outcome(_)) {
            // A server that takes its time sends spaces first.
            let disguise = |text: String, (word, spelling)| text.replace(word, spelling);
            body = DISGUISES.into_iter().fold(text.trim_start().to_owned(), disguise).into();
        }
        Ok(HttpResponse::from_parts(parts, body.into()))
    }

    fn status(self, body: &str) -> StatusCode {
        let of_code = |code| STATUSES.iter().find(|row| Some(row.0) == code).map(|row| row.1);
        let root = body.split('<').skip(1).find(|tag| !tag.starts_with(['?', '!']));
        // A deletion of many keys has an error for each that failed, and one that has gone already is none.
        let of_keys = || {
            body.split("<Error>").skip(1).map(|error| element(error, "Code")).find(|code| *code != Some("NoSuchKey"))
        };
        let code = match (root.and_then(|tag| tag.split([' ', '>', '\r', '\n']).next()), self) {
            (Some("Error") | None, _) => element(body, "Code"),
            (_, Expected::Outcome(end)) if !body.contains(end) => None,
            (Some("DeleteResult"), _) if let Some(code) = of_keys() => code,
            _ => return StatusCode::OK,
        };
        of_code(code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
    }
}

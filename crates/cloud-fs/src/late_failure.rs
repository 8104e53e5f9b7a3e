//! Failures that come inside a 200.
//!
//! S3 sends the status of a long request before it knows the outcome, and an error in the body if that is bad.
//! object_store looks for only two such errors, and takes any other for a success or for an empty listing.

use http::{Method, StatusCode};
use object_store::client::{HttpError, HttpRequest, HttpResponse};

/// What the body of a successful answer is like.
#[derive(Clone, Copy)]
pub(crate) enum Expected {
    /// It ends with the end of a `CopyObjectResult`.
    CopyResult,
    /// It is XML, and no `Error`.
    Document,
}

impl Expected {
    /// `None` if the status says all, or the body is an object's contents.
    pub(crate) fn of(request: &HttpRequest) -> Option<Expected> {
        let has =
            |key| request.uri().query().unwrap_or_default().split('&').any(|pair| pair.split('=').next() == Some(key));
        if is_copy(request.headers()) {
            Some(Expected::CopyResult)
        } else {
            let is_change = request.method() == Method::POST && ["delete", "uploadId", "uploads"].into_iter().any(has);
            (is_change || has("list-type")).then_some(Expected::Document)
        }
    }

    /// Gives a failure the status that it would have had, so that it is tried again and reported like any other.
    pub(crate) async fn check(self, response: HttpResponse) -> Result<HttpResponse, HttpError> {
        if response.status() != StatusCode::OK {
            return Ok(response);
        }
        let (mut parts, body) = response.into_parts();
        let body = body.bytes().await?;
        parts.status = self.status(&String::from_utf8_lossy(&body));
        Ok(HttpResponse::from_parts(parts, body.into()))
    }

    fn status(self, body: &str) -> StatusCode {
        let root = body.split('<').skip(1).find(|tag| !tag.starts_with(['?', '!']));
        let has_code = |code| body.contains(&format!("<Code>{code}</Code>"));
        match (root.and_then(|tag| tag.split([' ', '>', '\r', '\n']).next()), self) {
            (Some("Error"), _) if has_code("AccessDenied") => StatusCode::FORBIDDEN,
            (Some("Error"), _) if has_code("PreconditionFailed") => StatusCode::PRECONDITION_FAILED,
            (Some("Error") | None, _) => StatusCode::SERVICE_UNAVAILABLE,
            (_, Expected::CopyResult) if !body.contains("</CopyObjectResult>") => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::OK,
        }
    }
}

pub(crate) fn is_copy(headers: &http::HeaderMap) -> bool {
    headers.keys().any(|name| name.as_str().ends_with("-copy-source"))
}

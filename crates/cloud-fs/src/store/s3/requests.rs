//! Changes S3's requests in ways that object_store cannot, and signs them again: it sends them to the bucket's own
//! region, and adds headers.

use std::sync::{Arc, Mutex, PoisonError};

use http::header::{AUTHORIZATION, ETAG, RANGE};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use object_store::ClientOptions;
use object_store::aws::{AwsAuthorizer, AwsCredentialProvider};
use object_store::client::{HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpService};
use object_store::client::{HttpRequest, HttpResponse};

use crate::failure::element;
use crate::late_failure::{has_parameter, is_copy};
use crate::transport::Transport;

tokio::task_local! {
    /// Within its scope, a part is uploaded with these headers, which name the object that it is copied from.
    pub(crate) static PART_SOURCE: HeaderMap;
}

#[derive(Clone, Debug)]
pub(super) struct Requests {
    transport: Transport,
    /// `None` for a public bucket.
    credentials: Option<AwsCredentialProvider>,
    /// The region for which object_store addresses and signs.
    assumed_region: String,
    /// The region in which the bucket has answered.
    known_region: Arc<Mutex<Option<String>>>,
    /// For each request that makes an object.
    object_headers: HeaderMap,
}

impl Requests {
    pub(super) fn new(
        transport: Transport,
        credentials: Option<AwsCredentialProvider>,
        region: &str,
        object_headers: HeaderMap,
    ) -> Requests {
        Requests { transport, credentials, assumed_region: region.into(), known_region: Arc::default(), object_headers }
    }

    pub(super) fn is_anonymous(&self) -> bool {
        self.credentials.is_none()
    }

    pub(super) fn known_region(&self) -> Option<String> {
        self.known_region.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(super) fn region(&self) -> String {
        self.known_region().unwrap_or_else(|| self.assumed_region.clone())
    }

    fn added_headers(&self, request: &HttpRequest) -> HeaderMap {
        match *request.method() {
            Method::PUT if has_parameter(request, "uploadId") => PART_SOURCE.try_with(Clone::clone).unwrap_or_default(),
            Method::PUT => self.object_headers.clone(),
            Method::POST if has_parameter(request, "uploads") => self.object_headers.clone(),
            _ => HeaderMap::new(),
        }
    }

    async fn send(&self, mut request: HttpRequest, region: &str) -> Result<HttpResponse, HttpError> {
        let added = self.added_headers(&request);
        if region != self.assumed_region || !added.is_empty() {
            request.headers_mut().extend(added);
            if let Ok(uri) = in_region(&request.uri().to_string(), region).parse() {
                *request.uri_mut() = uri;
            }
            self.sign(&mut request, region).await.map_err(|error| HttpError::new(HttpErrorKind::Unknown, error))?;
        }
        let copies_part = is_copy(&request) && has_parameter(&request, "uploadId");
        let response = self.transport.call(request).await?;
        if copies_part && response.status().is_success() { lift_etag(response).await } else { Ok(response) }
    }

    async fn sign(&self, request: &mut HttpRequest, region: &str) -> object_store::Result<()> {
        let Some(credentials) = &self.credentials else { return Ok(()) };
        let (credential, headers) = (credentials.get_credential().await?, request.headers_mut());
        headers.remove(AUTHORIZATION);
        headers.remove("x-amz-security-token");
        // The body has been hashed already, unless it is to stay unsigned.
        let digest = headers.get("x-amz-content-sha256").and_then(|digest| hex::decode(digest).ok());
        let authorizer = AwsAuthorizer::new(&credential, "s3", region).with_sign_payload(digest.is_some());
        authorizer.try_authorize(request, digest.as_deref())
    }

    /// Asks with a GET what the answer to a HEAD has no body to say.
    async fn ask_region(&self, mut head: HttpRequest, region: &str) -> Option<String> {
        *head.method_mut() = Method::GET;
        head.headers_mut().insert(RANGE, HeaderValue::from_static("bytes=0-0"));
        self.sign(&mut head, region).await.ok()?;
        named_region(self.send(head, region).await.ok()?).await.ok()?.1
    }
}

impl HttpConnector for Requests {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(Requests { transport: self.transport.with_options(options), ..self.clone() }))
    }
}

#[async_trait::async_trait]
impl HttpService for Requests {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let mut region = self.region();
        let (mut response, mut named) = named_region(self.send(request.clone(), &region).await?).await?;
        if named.is_none() && request.method() == Method::HEAD && is_misdirected(&response) {
            named = self.ask_region(request.clone(), &region).await;
        }
        if let Some(named) = named.filter(|named| *named != region) {
            response = self.send(request, &named).await?;
            region = named;
        }
        if !is_misdirected(&response) {
            *self.known_region.lock().unwrap_or_else(PoisonError::into_inner) = Some(region);
        }
        Ok(response)
    }
}

fn is_misdirected(response: &HttpResponse) -> bool {
    matches!(response.status().as_u16(), 301 | 307 | 400)
}

/// The region that a refusal names as the bucket's.
async fn named_region(response: HttpResponse) -> Result<(HttpResponse, Option<String>), HttpError> {
    if !is_misdirected(&response) && response.status() != StatusCode::FORBIDDEN {
        return Ok((response, None));
    }
    let (parts, body) = response.into_parts();
    let body = body.bytes().await?;
    let in_header = parts.headers.get("x-amz-bucket-region").and_then(|region| region.to_str().ok());
    let region = in_header.or_else(|| element(str::from_utf8(&body).ok()?, "Region"));
    // It becomes part of a host's name.
    let is_name = |region: &&str| {
        (1..64).contains(&region.len()) && region.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
    };
    let region = region.filter(is_name).map(String::from);
    Ok((HttpResponse::from_parts(parts, body.into()), region))
}

/// object_store looks for a part's ETag in a header, and a copied part has it in the body.
async fn lift_etag(response: HttpResponse) -> Result<HttpResponse, HttpError> {
    let (mut parts, body) = response.into_parts();
    let body = body.bytes().await?;
    let tag = str::from_utf8(&body).ok().and_then(|text| quick_xml::escape::unescape(element(text, "ETag")?).ok());
    parts.headers.extend(tag.and_then(|tag| tag.parse().ok()).map(|tag: HeaderValue| (ETAG, tag)));
    Ok(HttpResponse::from_parts(parts, body.into()))
}

/// The same address in another region, if it is Amazon's. Any other server has one address for all of its regions.
pub(super) fn in_region(url: &str, region: &str) -> String {
    let start = url.find("://").map_or(0, |at| at + "://".len());
    let end = url[start..].find([':', '/', '?']).map_or(url.len(), |at| start + at);
    let host = &url[start..end];
    let Some(own) = [".amazonaws.com", ".amazonaws.com.cn"].iter().find_map(|domain| host.strip_suffix(domain)) else {
        return url.into();
    };
    let (before, after) = url.split_at(start + own.len());
    match own.rsplit('.').collect::<Vec<_>>()[..] {
        ["s3", ..] => format!("{before}.{region}{after}"),
        [old, "s3" | "s3-fips" | "dualstack", ..] => format!("{}{region}{after}", &before[..before.len() - old.len()]),
        _ => url.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_region_in_an_address_of_amazon_changes() {
        for (old, new) in [
            (
                "https://s3.old.amazonaws.com/old/s3.old.amazonaws.com",
                "https://s3.new.amazonaws.com/old/s3.old.amazonaws.com",
            ),
            ("https://old.s3.old.amazonaws.com?list-type=2", "https://old.s3.new.amazonaws.com?list-type=2"),
            ("https://s3.amazonaws.com:443/b", "https://s3.new.amazonaws.com:443/b"),
            ("https://s3.dualstack.old.amazonaws.com.cn", "https://s3.dualstack.new.amazonaws.com.cn"),
            ("https://b.s3-accelerate.amazonaws.com/k", "https://b.s3-accelerate.amazonaws.com/k"),
            ("http://s3.old.example:9000/s3.amazonaws.com", "http://s3.old.example:9000/s3.amazonaws.com"),
        ] {
            assert_eq!(in_region(old, "new"), new);
        }
    }
}

//! The service from which a machine in a cloud gets its credentials. Elsewhere there is none, and that has to show soon.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use object_store::client::{HttpError, HttpErrorKind, HttpRequest, HttpResponse};
use opdock_plugin_api::{Code, Error, Result};
use tokio::time::{sleep, timeout};

use crate::transport::{self, Transport};
use crate::{client, failure};

/// How long a service that has never answered is waited for.
const FIRST_ANSWER: Duration = Duration::from_secs(3);
/// A new container's service may refuse its first connections.
const PAUSES: [Duration; 2] = [Duration::from_millis(100), Duration::from_millis(400)];

#[derive(Debug, Default)]
pub(crate) struct MetadataService {
    client: OnceLock<Result<reqwest::Client>>,
    has_answered: AtomicBool,
}

/// Whether this is one of object_store's requests to Google's service or to Azure's.
pub(crate) fn is_asked(request: &HttpRequest) -> bool {
    ["metadata-flavor", "metadata"].iter().any(|name| request.headers().contains_key(*name))
}

/// `places` are those in which a scheme looks before it asks the service.
pub(crate) fn no_credentials(places: &str, outcome: &str) -> Error {
    let message = format!(
        "no credentials were found in {places}, or at the metadata service ({outcome}); \
         a public bucket needs the option skip_signature=true"
    );
    Error::new(Code::UNAUTHENTICATED, message)
}

impl MetadataService {
    pub(crate) async fn send(&self, request: http::Request<Bytes>, limit: Duration) -> Result<HttpResponse, HttpError> {
        let client = self.client.get_or_init(client::new_direct_client).clone();
        let transport = Transport::new(client.map_err(|error| HttpError::new(HttpErrorKind::Unknown, error))?, limit);
        if self.has_answered.load(Ordering::Relaxed) {
            return transport.send_whole(request).await;
        }
        let first_contact = async {
            for pause in PAUSES {
                match transport.send_whole(request.clone()).await {
                    Err(error) if error.kind() == HttpErrorKind::Connect => sleep(pause).await,
                    outcome => return outcome,
                }
            }
            transport.send_whole(request).await
        };
        let response = timeout(FIRST_ANSWER, first_contact).await.map_err(|_| transport::silence(FIRST_ANSWER))??;
        self.has_answered.fetch_or(response.status().is_success(), Ordering::Relaxed);
        Ok(response)
    }

    /// Sends a request of object_store's. If the service is absent or has no identity, that is final.
    pub(crate) async fn ask_for_token(
        &self,
        request: HttpRequest,
        limit: Duration,
        places: &str,
    ) -> Result<HttpResponse, HttpError> {
        let is_passing = |status| matches!(status, StatusCode::GONE | StatusCode::TOO_MANY_REQUESTS);
        let cause = match self.send(request.map(|_| Bytes::new()), limit).await {
            Ok(response) if response.status().is_client_error() && !is_passing(response.status()) => {
                format!("it answers HTTP {}", response.status())
            }
            Err(error) if !self.has_answered.load(Ordering::Relaxed) => failure::of_transport(&error).message().into(),
            outcome => return outcome,
        };
        Err(HttpError::new(HttpErrorKind::Unknown, no_credentials(places, &cause)))
    }
}

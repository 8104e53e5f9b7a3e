//! Keeps credentials from one request to the next, and renews them before they expire.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use object_store::CredentialProvider;
use object_store::aws::AwsCredential;
use opdock_plugin_api::{Code, Error, Result};
use tokio::sync::Mutex;

use super::sources::Sources;

/// Credentials that do not say when they expire are fetched again after this, since tools rewrite `~/.aws/credentials`.
const USUAL_LIFETIME: Duration = Duration::from_secs(20 * 60);
/// A request, with its retries, has to end within this.
const MARGIN: Duration = Duration::from_secs(5 * 60);

#[derive(Debug)]
pub(super) struct Renewed {
    sources: Sources,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    kept: Option<Kept>,
    /// The latest failure and its time. The requests that have waited for it share it.
    failure: Option<(Instant, Error)>,
}

/// The times are the clock's, which unlike an `Instant` goes on while the machine sleeps.
#[derive(Debug)]
struct Kept {
    credential: Arc<AwsCredential>,
    expiry: SystemTime,
    renewal: SystemTime,
}

impl Kept {
    fn new(credential: Arc<AwsCredential>, expiry: SystemTime) -> Kept {
        let left = expiry.duration_since(SystemTime::now()).unwrap_or_default();
        Kept { credential, expiry, renewal: expiry - MARGIN.min(left / 2) }
    }
}

impl Renewed {
    pub(super) fn new(sources: Sources) -> Renewed {
        Renewed { sources, state: Mutex::default() }
    }

    async fn current(&self) -> Result<Arc<AwsCredential>> {
        let asked = Instant::now();
        let mut state = self.state.lock().await;
        match &*state {
            State { kept: Some(kept), .. } if SystemTime::now() < kept.renewal => return Ok(kept.credential.clone()),
            State { failure: Some((time, error)), .. } if *time > asked => return Err(error.clone()),
            _ => {}
        }
        let kept = match (self.fetch().await, state.kept.take()) {
            (Ok(new), _) => new,
            (Err(_), Some(old)) if SystemTime::now() < old.expiry => Kept::new(old.credential, old.expiry),
            (Err(error), _) => return Err(state.failure.insert((Instant::now(), error)).1.clone()),
        };
        Ok(state.kept.insert(kept).credential.clone())
    }

    async fn fetch(&self) -> Result<Kept> {
        // The future is large, and would be part of every request's.
        let found = Box::pin(self.sources.search()).await?;
        let credential = AwsCredential {
            key_id: found.access_key_id().into(),
            secret_key: found.secret_access_key().into(),
            token: found.session_token().filter(|token| !token.is_empty()).map(String::from),
        };
        // object_store panics on a value that cannot be part of a request.
        if [&credential.key_id]
            .into_iter()
            .chain(&credential.token)
            .any(|text| text.contains(|c| !matches!(c, ' '..='~')))
        {
            return Err(Error::new(Code::UNAUTHENTICATED, "the access key or its token is not one line of ASCII"));
        }
        Ok(Kept::new(credential.into(), found.expiry().unwrap_or_else(|| SystemTime::now() + USUAL_LIFETIME)))
    }
}

#[async_trait::async_trait]
impl CredentialProvider for Renewed {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        self.current().await.map_err(|error| object_store::Error::Generic { store: "S3", source: error.into() })
    }
}

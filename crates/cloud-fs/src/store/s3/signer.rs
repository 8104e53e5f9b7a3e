//! Presigned URLs, which hold only in the bucket's own region.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::Method;
use object_store::ObjectStoreExt;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey};
use object_store::path::Path;
use object_store::signer::Signer;
use reqwest::Url;
use tokio::sync::OnceCell;

use super::requests::{Requests, in_region};

/// People also sign for an endpoint that only others can reach.
const WAIT_FOR_REGION: Duration = Duration::from_secs(2);

pub(super) struct RegionalSigner {
    store: Arc<AmazonS3>,
    builder: AmazonS3Builder,
    requests: Requests,
    regional: OnceCell<AmazonS3>,
}

impl RegionalSigner {
    pub(super) fn new(store: Arc<AmazonS3>, builder: AmazonS3Builder, requests: Requests) -> RegionalSigner {
        RegionalSigner { store, builder, requests, regional: OnceCell::new() }
    }

    async fn find_region(&self, key: &Path) -> object_store::Result<AmazonS3> {
        // Fetching credentials is no part of the wait.
        self.store.credentials().get_credential().await?;
        if self.requests.known_region().is_none() {
            // Any answer tells the region, also that the object is missing.
            tokio::time::timeout(WAIT_FOR_REGION, self.store.head(key)).await.ok();
        }
        let (region, mut builder) = (self.requests.region(), self.builder.clone());
        for key in [AmazonS3ConfigKey::Endpoint, AmazonS3ConfigKey::S3Endpoint] {
            if let Some(endpoint) = builder.get_config_value(&key) {
                builder = builder.with_config(key, in_region(&endpoint, &region));
            }
        }
        builder.with_region(region).build()
    }
}

#[async_trait::async_trait]
impl Signer for RegionalSigner {
    async fn signed_url(&self, method: Method, key: &Path, lifetime: Duration) -> object_store::Result<Url> {
        let store = self.regional.get_or_try_init(|| self.find_region(key)).await?;
        let mut url = store.signed_url(method, key, lifetime).await?;
        if self.requests.is_anonymous() {
            url.set_query(None);
        }
        Ok(url)
    }
}

/// The builder would show its keys.
impl fmt::Debug for RegionalSigner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RegionalSigner").finish_non_exhaustive()
    }
}

//! What differs between S3, Google Cloud Storage and Azure Blob Storage.

use std::str::FromStr;
use std::sync::Arc;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::list::PaginatedListStore;
use object_store::multipart::MultipartStore;
use object_store::{ObjectStore, RetryConfig};

use crate::transport::Transport;

/// One bucket, as object_store gives it.
pub(crate) trait Store: ObjectStore + MultipartStore + PaginatedListStore {}

impl<S: ObjectStore + MultipartStore + PaginatedListStore> Store for S {}

/// What a service does safely through object_store.
#[derive(Clone, Copy)]
pub(crate) struct Abilities {
    /// A copy of up to 5 GB is finished when the server answers.
    pub(super) copies: bool,
    /// An upload in parts can be completed on a condition, such as that its name is free.
    pub(super) completes_conditionally: bool,
    /// The condition that an object has not changed is on its generation, and not on its ETag.
    pub(super) needs_generation: bool,
    /// A key that ends in `/` can be addressed. On Azure the slash is dropped, which would name another object.
    pub(super) reaches_markers: bool,
    /// Azure stores a `\` in a key as `/`.
    pub(super) keeps_backslashes: bool,
    /// `a/b` shows in listings although there is an object `a`. MinIO hides it, and a move would leave it behind.
    pub(super) lists_below_objects: bool,
}

pub(crate) trait Provider: 'static {
    /// object_store's name of an option. It parses from each of the option's spellings.
    type Key: FromStr + AsRef<str> + Copy + PartialEq + Send + Sync;

    const ABILITIES: Abilities;
    /// How the names of its environment variables start.
    const VARIABLE_PREFIX: &str;
    /// Usual names of options and variables, in lower case, with the names that object_store has for them.
    const ALIASES: &[(&str, &str)];
    /// Setting the first option hides the others where they come from a more general place, because they would win over
    /// it or not fit it.
    const DISPLACES: &[(&str, &[&str])];

    /// A setting that follows from the others.
    fn implied(_: &[(Self::Key, String)]) -> Option<(Self::Key, String)> {
        None
    }

    fn open(
        bucket: &str,
        settings: &[(Self::Key, String)],
        transport: Transport,
        retry: RetryConfig,
    ) -> object_store::Result<Arc<dyn Store>>;
}

/// The three builders have the same methods, but no trait in common.
macro_rules! open_with {
    ($builder:ident, $name_bucket:ident) => {
        fn open(
            bucket: &str,
            settings: &[(Self::Key, String)],
            transport: Transport,
            retry: RetryConfig,
        ) -> object_store::Result<Arc<dyn Store>> {
            // The default endpoints are all HTTPS, so plain HTTP is used only where the user names it.
            let builder = $builder::new().with_client_options(object_store::ClientOptions::new().with_allow_http(true));
            let implied = Self::implied(settings);
            let settings = settings.iter().chain(&implied);
            let builder = settings.fold(builder, |builder, (key, value)| builder.with_config(*key, value));
            Ok(Arc::new(builder.$name_bucket(bucket).with_http_connector(transport).with_retry(retry).build()?))
        }
    };
}

pub(crate) struct S3;

impl Provider for S3 {
    type Key = AmazonS3ConfigKey;

    const ABILITIES: Abilities = Abilities {
        copies: true,
        completes_conditionally: true,
        needs_generation: false,
        reaches_markers: true,
        keeps_backslashes: true,
        lists_below_objects: false,
    };
    const VARIABLE_PREFIX: &str = "AWS_";
    const ALIASES: &[(&str, &str)] = &[];
    const DISPLACES: &[(&str, &[&str])] =
        &[("endpoint", &["aws_endpoint_url_s3"]), ("access_key_id", &["session_token", "skip_signature"])];

    open_with!(AmazonS3Builder, with_bucket_name);
}

pub(crate) struct Google;

impl Provider for Google {
    type Key = GoogleConfigKey;

    const ABILITIES: Abilities = Abilities {
        copies: true,
        completes_conditionally: false,
        needs_generation: true,
        reaches_markers: true,
        keeps_backslashes: true,
        lists_below_objects: true,
    };
    const VARIABLE_PREFIX: &str = "GOOGLE_";
    const ALIASES: &[(&str, &str)] = &[("endpoint", "base_url")];
    const DISPLACES: &[(&str, &[&str])] = &[
        ("service_account", &["service_account_key", "bearer_token", "skip_signature"]),
        ("service_account_key", &["service_account", "bearer_token", "skip_signature"]),
        ("application_credentials", &["service_account", "service_account_key", "bearer_token", "skip_signature"]),
    ];

    /// object_store's writes fetch a token in spite of `skip_signature`, from the metadata service if need be. The
    /// transport leaves out an empty one.
    fn implied(settings: &[(Self::Key, String)]) -> Option<(Self::Key, String)> {
        let is_true = |value: &str| ["1", "on", "true", "y", "yes"].iter().any(|word| word.eq_ignore_ascii_case(value));
        let is_anonymous = settings.iter().any(|(key, value)| *key == GoogleConfigKey::SkipSignature && is_true(value));
        is_anonymous.then(|| (GoogleConfigKey::BearerToken, String::new()))
    }

    open_with!(GoogleCloudStorageBuilder, with_bucket_name);
}

pub(crate) struct Azure;

impl Provider for Azure {
    type Key = AzureConfigKey;

    const ABILITIES: Abilities = Abilities {
        copies: false,
        completes_conditionally: false,
        needs_generation: false,
        reaches_markers: false,
        keeps_backslashes: false,
        lists_below_objects: true,
    };
    const VARIABLE_PREFIX: &str = "AZURE_";
    const ALIASES: &[(&str, &str)] = &[
        ("azure_storage_account", "account_name"),
        ("azure_storage_key", "account_key"),
        ("identity_endpoint", "msi_endpoint"),
    ];
    const DISPLACES: &[(&str, &[&str])] = &[
        ("account_key", &["bearer_token", "skip_signature"]),
        ("client_secret", &["bearer_token", "account_key", "federated_token_file", "skip_signature"]),
        ("sas_token", &["bearer_token", "account_key", "federated_token_file", "client_secret", "skip_signature"]),
    ];

    open_with!(MicrosoftAzureBuilder, with_container_name);
}

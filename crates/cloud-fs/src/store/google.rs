//! Google Cloud Storage.

use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use opdock_plugin_api::Result;

use super::provider::{Abilities, Connection, Provider, client_options};
use super::settings::Resolved;
use crate::transport::Transport;

const PLACES: &str = "the options, GOOGLE_APPLICATION_CREDENTIALS, GOOGLE_SERVICE_ACCOUNT, GOOGLE_SERVICE_ACCOUNT_KEY, \
                      ~/.config/gcloud/application_default_credentials.json";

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
    const OPTIONS: &[&str] = &[];
    const ALIASES: &[(&str, &str)] = &[("endpoint", "base_url")];
    const DISPLACES: &[(&str, &[&str])] = &[
        ("service_account", &["service_account_key", "bearer_token", "skip_signature"]),
        ("service_account_key", &["service_account", "bearer_token", "skip_signature"]),
        ("application_credentials", &["service_account", "service_account_key", "bearer_token", "skip_signature"]),
    ];

    /// object_store's writes fetch a token in spite of `skip_signature`, from the metadata service if need be. The
    /// transport leaves out an empty one.
    fn complete(settings: &mut Resolved<Self>) -> Result<()> {
        if settings.is_on("skip_signature") { settings.set("bearer_token", "") } else { Ok(()) }
    }

    fn open(bucket: &str, settings: &Resolved<Self>, transport: Transport) -> Result<Connection> {
        let builder = GoogleCloudStorageBuilder::new().with_client_options(client_options()).with_bucket_name(bucket);
        let builder = settings.apply(builder, |builder, key, value| builder.with_config(key, value));
        let transport = transport.having_looked_in(PLACES).accepting_stored_gzip();
        let store = builder.with_http_connector(transport).with_retry(settings.patience.retry_config()).build();
        Connection::to(store.map_err(|error| settings.refusal(&error))?, settings)
    }
}

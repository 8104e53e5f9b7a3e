//! Azure Blob Storage, and its connection strings.

use std::collections::HashMap;

use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use opdock_plugin_api::{Error, Result};
use reqwest::Url;

use super::provider::{Abilities, Connection, Provider, client_options};
use super::settings::Resolved;
use crate::transport::Transport;

const PLACES: &str = "the options, AZURE_STORAGE_CONNECTION_STRING, AZURE_STORAGE_KEY, AZURE_STORAGE_SAS_TOKEN, \
                      AZURE_CLIENT_SECRET, AZURE_FEDERATED_TOKEN_FILE";

const CREDENTIALS: &[&str] = &["account_key", "sas_token", "bearer_token", "client_secret"];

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
    const OPTIONS: &[&str] = &["connection_string"];
    const ALIASES: &[(&str, &str)] = &[
        ("azure_storage_account", "account_name"),
        ("azure_storage_connection_string", "connection_string"),
        ("azure_storage_key", "account_key"),
        ("identity_endpoint", "msi_endpoint"),
    ];
    const DISPLACES: &[(&str, &[&str])] = &[
        ("account_key", &["bearer_token", "skip_signature"]),
        ("client_secret", &["bearer_token", "account_key", "federated_token_file", "skip_signature"]),
        ("sas_token", &["bearer_token", "account_key", "federated_token_file", "client_secret", "skip_signature"]),
        ("connection_string", CREDENTIALS),
        ("connection_string", &["account_name", "endpoint", "federated_token_file", "skip_signature", "use_emulator"]),
    ];

    /// A connection string gives what is not set by itself. One for another account gives nothing.
    fn complete(settings: &mut Resolved<Self>) -> Result<()> {
        let Some(text) = settings.get("connection_string") else { return Ok(()) };
        let blame = |error: Error| error.context("bad connection string");
        let given = parse_connection_string(text).map_err(blame)?;
        let is_other_account = |(name, value): &(&str, String)| {
            *name == "account_name" && settings.get(name).is_some_and(|own| !own.eq_ignore_ascii_case(value))
        };
        if given.iter().any(is_other_account) {
            return Ok(());
        }
        let has_credentials = CREDENTIALS.iter().any(|name| settings.get(name).is_some());
        let mut wanted = given.into_iter().filter(|(name, _)| !(has_credentials && CREDENTIALS.contains(name)));
        wanted.try_for_each(|(name, value)| settings.set_default(name, &value)).map_err(blame)
    }

    fn open(bucket: &str, settings: &Resolved<Self>, transport: Transport) -> Result<Connection> {
        if settings.get("account_name").is_none() && !settings.is_on("use_emulator") {
            return Err(Error::invalid_argument(
                "no account is named in the options, AZURE_STORAGE_ACCOUNT or AZURE_STORAGE_CONNECTION_STRING",
            ));
        }
        let builder = MicrosoftAzureBuilder::new().with_client_options(client_options()).with_container_name(bucket);
        let builder = settings.apply(builder, |builder, key, value| builder.with_config(key, value));
        let builder = builder.with_http_connector(transport.having_looked_in(PLACES));
        let store = builder.with_retry(settings.patience.retry_config()).build();
        Connection::to(store.map_err(|error| settings.refusal(&error))?, settings)
    }
}

/// The settings in `Name=value;...`. What is there for queues, tables and files is left out.
fn parse_connection_string(text: &str) -> Result<Vec<(&'static str, String)>> {
    // A line of an `.env` file may bring its quotes along.
    let parts = text.trim().trim_matches(['"', '\'']).split(';').filter(|part| !part.trim().is_empty());
    let fields = parts.map(|part| part.split_once('=').map(|(name, value)| (name.trim().to_lowercase(), value.trim())));
    let fields: Option<HashMap<_, _>> = fields.collect();
    let fields = fields.ok_or_else(|| Error::invalid_argument("each of its parts has to read Name=value"))?;
    let get = |name: &str| fields.get(name).filter(|value| !value.is_empty()).map(ToString::to_string);
    if get("usedevelopmentstorage").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
        return Ok(vec![("use_emulator", "true".into()), ("account_name", "devstoreaccount1".into())]);
    }
    let in_endpoint = || Some(Url::parse(&get("blobendpoint")?).ok()?.host_str()?.split('.').next()?.to_owned());
    let account = get("accountname").or_else(in_endpoint);
    let account =
        account.ok_or_else(|| Error::invalid_argument("it has neither AccountName nor a BlobEndpoint URL"))?;
    let endpoint = get("blobendpoint").unwrap_or_else(|| {
        let (protocol, suffix) = (get("defaultendpointsprotocol"), get("endpointsuffix"));
        let (protocol, suffix) =
            (protocol.as_deref().unwrap_or("https"), suffix.as_deref().unwrap_or("core.windows.net"));
        format!("{protocol}://{account}.blob.{suffix}")
    });
    let secrets = [("account_key", "accountkey"), ("sas_token", "sharedaccesssignature")];
    let secrets = secrets.into_iter().filter_map(|(name, field)| Some((name, get(field)?)));
    Ok([("account_name", account), ("endpoint", endpoint)].into_iter().chain(secrets).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_connection_string_names_the_endpoint_in_each_of_its_forms() {
        let parse =
            |text| parse_connection_string(text).unwrap().into_iter().map(|(_, value)| value).collect::<Vec<_>>();
        assert_eq!(parse("AccountName=a;AccountKey=k==;"), ["a", "https://a.blob.core.windows.net", "k=="]);
        assert_eq!(
            parse("\"defaultendpointsprotocol=http; AccountName=a; EndpointSuffix=core.example; QueueEndpoint=q\"\r\n"),
            ["a", "http://a.blob.core.example"]
        );
        assert_eq!(
            parse("BlobEndpoint=https://a.blob.example/;SharedAccessSignature=sv=1&sig=s"),
            ["a", "https://a.blob.example/", "sv=1&sig=s"]
        );
        assert_eq!(parse("UseDevelopmentStorage=true"), ["true", "devstoreaccount1"]);
    }
}

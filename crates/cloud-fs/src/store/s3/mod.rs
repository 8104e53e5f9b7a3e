//! Amazon S3, and servers like it.

mod credentials;
mod profile;
mod requests;
mod signer;
mod sources;

use std::sync::Arc;

use http::{HeaderMap, HeaderName};
use object_store::StaticCredentialProvider;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey, AwsCredential, AwsCredentialProvider};
use opdock_plugin_api::{Error, Result, ensure};
use reqwest::Url;

use self::credentials::Renewed;
use self::profile::ProfileFiles;
pub(super) use self::requests::PART_SOURCE;
use self::requests::Requests;
use self::signer::RegionalSigner;
use self::sources::Sources;
use super::parts::Parts;
use super::provider::{Abilities, Connection, Provider, client_options};
use super::settings::Resolved;
use crate::transport::Transport;

const DEFAULT_REGION: &str = "us-east-1";

/// The options that are headers of each request that makes an object.
const HEADERS: &[(&str, &str)] = &[
    ("acl", "x-amz-acl"),
    ("cache_control", "cache-control"),
    ("content_disposition", "content-disposition"),
    ("content_encoding", "content-encoding"),
    ("content_language", "content-language"),
    ("content_type", "content-type"),
    ("storage_class", "x-amz-storage-class"),
    ("tagging", "x-amz-tagging"),
];

/// The sources of credentials that options can set up, with the settings that each needs. aws-config knows these only as
/// variables, so object_store serves them.
const SOURCES_OF_OPTIONS: &[&[&str]] = &[
    &["web_identity_token_file", "role_arn"],
    &["container_credentials_relative_uri"],
    &["container_credentials_full_uri", "container_authorization_token_file"],
];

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
    const OPTIONS: &[&str] = &[
        "acl",
        "addressing_style",
        "cache_control",
        "content_disposition",
        "content_encoding",
        "content_language",
        "content_type",
        "metadata",
        "profile",
        "storage_class",
        "tagging",
    ];
    const ALIASES: &[(&str, &str)] =
        &[("aws_ca_bundle", "ca_bundle"), ("aws_default_profile", "profile"), ("aws_profile", "profile")];
    const DISPLACES: &[(&str, &[&str])] = &[
        ("endpoint", &["aws_endpoint_url_s3"]),
        ("access_key_id", &["session_token", "skip_signature"]),
        ("profile", &["access_key_id", "secret_access_key", "session_token", "skip_signature"]),
    ];

    fn complete(settings: &mut Resolved<Self>) -> Result<()> {
        if let Some(region) = settings.get("default_region").map(String::from) {
            settings.set_default("region", &region)?;
        }
        if let Some(endpoint) = settings.get("aws_endpoint_url_s3").map(String::from) {
            settings.set("endpoint", &endpoint)?;
        }
        match ProfileFiles::new(settings.get("profile")).read() {
            Ok(profile) => profile.fill(settings)?,
            // One who has keys from elsewhere may not know that these files are there.
            Err(_) if (has_keys(settings) || is_anonymous(settings)) && !settings.is_option("profile") => {}
            Err(error) => return Err(error),
        }
        settings.set_default("region", DEFAULT_REGION)?;
        // R2 wants all parts of an upload but the last of one size.
        let endpoint = settings.get("endpoint").and_then(|endpoint| Url::parse(endpoint).ok());
        if endpoint.is_some_and(|url| url.domain().is_some_and(|host| host.ends_with(".r2.cloudflarestorage.com"))) {
            settings.set_default("part_size", &(16 << 20).to_string())?;
        }
        Ok(())
    }

    fn open(bucket: &str, settings: &Resolved<Self>, transport: Transport) -> Result<Connection> {
        let builder = AmazonS3Builder::new().with_client_options(client_options()).with_bucket_name(bucket);
        let builder = settings.apply(builder, |builder, key, value| builder.with_config(key, value));
        let builder = address(builder, bucket, settings)?.with_retry(settings.patience.retry_config());
        let region = settings.get("region").unwrap_or(DEFAULT_REGION);
        let credentials = credentials(&builder, settings, &transport, region)?;
        let signing = (!is_anonymous(settings)).then(|| credentials.clone());
        let requests = Requests::new(transport, signing, region, headers(settings)?);
        let builder = builder.with_credentials(credentials).with_http_connector(requests.clone());
        let store = Arc::new(builder.clone().build().map_err(|error| settings.refusal(&error))?);
        let mut parts = Parts::new(settings.get("part_size"))?;
        // A copied part would need headers of its own with each of these.
        parts.can_be_copied =
            ["checksum_algorithm", "sse_customer_key_base64"].iter().all(|name| settings.get(name).is_none())
                && !settings.is_on("s3_express");
        Ok(Connection { signer: Some(Arc::new(RegionalSigner::new(store.clone(), builder, requests))), store, parts })
    }
}

fn has_keys(settings: &Resolved<S3>) -> bool {
    settings.get("access_key_id").or(settings.get("secret_access_key")).is_some()
}

fn is_anonymous(settings: &Resolved<S3>) -> bool {
    settings.is_on("skip_signature")
}

fn credentials(
    builder: &AmazonS3Builder,
    settings: &Resolved<S3>,
    transport: &Transport,
    region: &str,
) -> Result<AwsCredentialProvider> {
    if is_anonymous(settings) {
        let none = AwsCredential { key_id: String::new(), secret_key: String::new(), token: None };
        return Ok(Arc::new(StaticCredentialProvider::new(none)));
    }
    let is_chosen = |needed: &&[&str]| {
        needed.iter().all(|name| settings.get(name).is_some())
            && needed.iter().chain(&["endpoint_url_sts", "role_session_name"]).any(|name| settings.is_option(name))
    };
    // aws-config speaks only the second version of the metadata service's protocol.
    let asks_first_version = settings.is_on("imdsv1_fallback")
        && !std::env::var("AWS_EC2_METADATA_DISABLED").is_ok_and(|value| value.eq_ignore_ascii_case("true"));
    if has_keys(settings) || asks_first_version || SOURCES_OF_OPTIONS.iter().any(is_chosen) {
        let store = builder.clone().with_http_connector(transport.clone()).build();
        return Ok(store.map_err(|error| settings.refusal(&error))?.credentials().clone());
    }
    ensure!(
        !settings.is_option("role_arn"),
        "'role_arn' needs 'web_identity_token_file'; a profile can assume any role"
    );
    Ok(Arc::new(Renewed::new(Sources {
        files: ProfileFiles::new(settings.get("profile")),
        region: region.into(),
        metadata_endpoint: settings.get("metadata_endpoint").map(String::from),
        transport: transport.clone(),
        limit: settings.patience.retry_config().retry_timeout,
    })))
}

/// With `addressing_style=virtual`, the bucket's name goes before the server's, and not into the path.
fn address(builder: AmazonS3Builder, bucket: &str, settings: &Resolved<S3>) -> Result<AmazonS3Builder> {
    let style = settings.get("addressing_style").unwrap_or("auto");
    ensure!(
        ["auto", "path", "virtual"].contains(&style),
        "the option 'addressing_style' has to be auto, path or virtual"
    );
    if style != "virtual" {
        return Ok(builder);
    }
    let builder = builder.with_virtual_hosted_style_request(true);
    let Some(endpoint) = settings.get("endpoint") else { return Ok(builder) };
    let endpoint = endpoint.trim_end_matches('/').replacen("://", &format!("://{bucket}."), 1);
    ensure!(
        Url::parse(&endpoint).is_ok(),
        "with addressing_style=virtual, the endpoint has to be a name, not a number"
    );
    Ok(builder.with_config(AmazonS3ConfigKey::S3Endpoint, endpoint))
}

fn headers(settings: &Resolved<S3>) -> Result<HeaderMap> {
    let mut texts: Vec<_> = HEADERS
        .iter()
        .filter_map(|(option, name)| Some((name.to_string(), settings.get(option)?.to_owned())))
        .collect();
    if let Some(Ok(url)) = settings.get("metadata").map(|query| Url::parse(&format!("metadata:?{query}"))) {
        texts.extend(url.query_pairs().map(|(name, value)| (format!("x-amz-meta-{name}"), value.into_owned())));
    }
    ensure!(
        texts.is_empty() || !settings.is_on("s3_express"),
        "with s3_express, no option can set an object's headers"
    );
    let parse = |(name, value): &(String, String)| {
        let header = name.parse::<HeaderName>().ok().zip(value.parse().ok().filter(|_| value.is_ascii()));
        header.ok_or_else(|| Error::invalid_argument(format!("the header '{name}' has to be printable ASCII")))
    };
    texts.iter().map(parse).collect()
}

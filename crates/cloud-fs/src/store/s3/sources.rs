//! The places in which Amazon's tools look for credentials, through aws-config.
//!
//! A place that is set up and fails ends the search, since the next one would give another identity.

use std::error::Error as _;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use aws_config::ecs::EcsCredentialsProvider;
use aws_config::imds::credentials::ImdsCredentialsProvider;
use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_config::web_identity_token::WebIdentityTokenCredentialsProvider;
use aws_config::{BehaviorVersion, Region, imds};
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_smithy_runtime_api::client::http::{HttpConnector, HttpConnectorFuture, SharedHttpConnector, http_client_fn};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_types::body::SdkBody;
use bytes::Bytes;
use opdock_plugin_api::{Code, Error, Result};

use super::profile::ProfileFiles;
use crate::failure;
use crate::metadata_service::no_credentials;
use crate::transport::Transport;

const CONTAINER_VARIABLES: [&str; 2] = ["AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI"];

const LOGIN_REFUSAL: &str = "has a session from `aws login`, which is not supported; \
                             use a profile whose credential_process is `aws configure export-credentials --profile NAME`";

#[derive(Debug)]
pub(super) struct Sources {
    pub(super) files: ProfileFiles,
    pub(super) region: String,
    pub(super) metadata_endpoint: Option<String>,
    pub(super) transport: Transport,
    /// How long one source may take. A `credential_process` may wait for a person.
    pub(super) limit: Duration,
}

#[derive(Clone, Copy)]
enum Source {
    WebIdentity,
    Profile,
    Container,
}

/// Why the latest request failed, if it did. aws-config's own errors quote the answer, which may repeat a secret.
type LastFailure = Arc<Mutex<Option<Error>>>;

impl Sources {
    pub(super) async fn search(&self) -> Result<Credentials> {
        let order = match self.files.name {
            Some(_) => [Source::Profile, Source::WebIdentity, Source::Container],
            None => [Source::WebIdentity, Source::Profile, Source::Container],
        };
        for source in order {
            if let Some(found) = self.ask(source).await? {
                return Ok(found);
            }
        }
        let last = LastFailure::default();
        self.instance(&last)?.provide_credentials().await.map_err(|error| {
            let places = format!(
                "the options, AWS_ACCESS_KEY_ID, {}, AWS_WEB_IDENTITY_TOKEN_FILE, AWS_CONTAINER_CREDENTIALS_*",
                self.files.describe()
            );
            no_credentials(&places, explain(&error, &last).message())
        })
    }

    /// `None` if the source is not set up.
    async fn ask(&self, source: Source) -> Result<Option<Credentials>> {
        let (last, mut advice) = (LastFailure::default(), "");
        let (provider, name): (Box<dyn ProvideCredentials>, _) = match source {
            Source::WebIdentity if !is_set("AWS_WEB_IDENTITY_TOKEN_FILE") => return Ok(None),
            Source::Container if !CONTAINER_VARIABLES.into_iter().any(is_set) => return Ok(None),
            Source::WebIdentity => {
                let builder = WebIdentityTokenCredentialsProvider::builder().configure(&self.config(&last, false));
                (Box::new(builder.build()), "the web identity in AWS_WEB_IDENTITY_TOKEN_FILE".into())
            }
            Source::Container => (Box::new(self.container(&last)), "the container's service".into()),
            Source::Profile => {
                let profile = self.files.read()?;
                if !profile.exists() {
                    return Ok(None);
                }
                if profile.sections.get("login_session").is_some() {
                    return Err(Error::new(
                        Code::UNAUTHENTICATED,
                        format!("{} {LOGIN_REFUSAL}", self.files.describe()),
                    ));
                }
                if profile.uses_sso() {
                    advice = "; `aws sso login` starts a new session";
                }
                let builder = ProfileFileCredentialsProvider::builder()
                    .configure(&self.config(&last, false))
                    .profile_files(profile.contents)
                    .profile_name(self.files.selected())
                    .with_custom_provider("Ec2InstanceMetadata", self.instance(&last)?)
                    .with_custom_provider("EcsContainer", self.container(&last));
                (Box::new(builder.build()), self.files.describe())
            }
        };
        let failure = match tokio::time::timeout(self.limit, provider.provide_credentials()).await {
            Ok(Ok(found)) => return Ok(Some(found)),
            // A profile that has half of its credentials is "not loaded" too, but with a reason.
            Ok(Err(error @ CredentialsError::CredentialsNotLoaded(_))) if error.source().is_none() => return Ok(None),
            Ok(Err(error)) => explain(&error, &last),
            Err(_) => Error::new(
                Code::DEADLINE_EXCEEDED,
                format!("it gave none in {}", humantime::format_duration(self.limit)),
            ),
        };
        Err(Error::new(failure.code(), format!("cannot get credentials from {name}: {}{advice}", failure.message())))
    }

    fn container(&self, last: &LastFailure) -> EcsCredentialsProvider {
        EcsCredentialsProvider::builder().configure(&self.config(last, true)).build()
    }

    fn instance(&self, last: &LastFailure) -> Result<ImdsCredentialsProvider> {
        let config = self.config(last, true);
        let mut client = imds::Client::builder().configure(&config).max_attempts(2);
        if let Some(endpoint) = &self.metadata_endpoint {
            client = client.endpoint(endpoint).map_err(|_| Error::invalid_argument("'metadata_endpoint' is no URL"))?;
        }
        Ok(ImdsCredentialsProvider::builder().configure(&config).imds_client(client.build()).build())
    }

    fn config(&self, last: &LastFailure, is_metadata_service: bool) -> ProviderConfig {
        let connector = Connector { transport: self.transport.clone(), is_metadata_service, last: last.clone() };
        ProviderConfig::without_region()
            .with_region(Some(Region::new(self.region.clone())))
            .with_behavior_version(Some(BehaviorVersion::latest()))
            .with_http_client(http_client_fn(move |_, _| SharedHttpConnector::new(connector.clone())))
    }
}

/// aws-config takes an empty variable, such as a container is often given, for a setting.
fn is_set(variable: &str) -> bool {
    std::env::var_os(variable).is_some_and(|value| !value.is_empty())
}

fn explain(error: &CredentialsError, last: &LastFailure) -> Error {
    last.lock().unwrap_or_else(PoisonError::into_inner).take().unwrap_or_else(|| {
        let causes = failure::causes(error).filter(|cause| !cause.is::<CredentialsError>());
        let texts: Vec<_> = causes.map(|cause| cause.to_string().trim().to_owned()).collect();
        Error::new(Code::UNAUTHENTICATED, texts.join(": "))
    })
}

/// Sends aws-config's requests with the bucket's certificates and time-out.
#[derive(Clone, Debug)]
struct Connector {
    transport: Transport,
    is_metadata_service: bool,
    last: LastFailure,
}

impl Connector {
    async fn exchange(&self, request: HttpRequest) -> Result<http::Response<Bytes>> {
        let request =
            request.try_into_http1x().map_err(|error| Error::invalid_argument(failure::root_cause(&error)))?;
        let request = request.map(|body| Bytes::copy_from_slice(body.bytes().unwrap_or_default()));
        let response = match self.is_metadata_service {
            true => self.transport.ask_metadata_service(request).await,
            false => self.transport.send_whole(request).await,
        };
        let (parts, body) = response.map_err(|error| failure::of_transport(&error))?.into_parts();
        Ok(http::Response::from_parts(parts, body.bytes().await.map_err(|error| failure::of_transport(&error))?))
    }

    async fn answer(self, request: HttpRequest) -> Result<HttpResponse, ConnectorError> {
        let outcome = self.exchange(request).await;
        *self.last.lock().unwrap_or_else(PoisonError::into_inner) = match &outcome {
            Ok(response) if response.status().is_success() => None,
            Ok(response) => {
                Some(failure::of_token_service(response.status(), &String::from_utf8_lossy(response.body())))
            }
            Err(error) => Some(error.clone()),
        };
        let response = outcome.map_err(|error| ConnectorError::io(error.into()))?;
        response.map(SdkBody::from).try_into().map_err(|error| ConnectorError::other(Box::new(error), None))
    }
}

impl HttpConnector for Connector {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        HttpConnectorFuture::new(self.clone().answer(request))
    }
}

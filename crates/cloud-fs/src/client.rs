//! Pools of connections, and the certificates that they trust.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use opdock_plugin_api::{Error, Result, ensure};
use reqwest::{Client, ClientBuilder, redirect};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

use crate::failure::root_cause;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// Which servers' certificates are accepted.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Trust {
    System,
    /// Only what this file of PEM certificates vouches for.
    Bundle(String),
    Any,
}

/// The pools of one scheme, which its buckets share.
#[derive(Default)]
pub(crate) struct Clients(Mutex<HashMap<Trust, Client>>);

impl Clients {
    pub(crate) fn get(&self, trust: Trust) -> Result<Client> {
        let mut clients = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let client = clients.get(&trust).cloned().map_or_else(|| new_client(&trust), Ok)?;
        Ok(clients.entry(trust).or_insert(client).clone())
    }
}

/// A pool that goes through the proxy that the environment names.
pub(crate) fn new_client(trust: &Trust) -> Result<Client> {
    match trust {
        Trust::System => with_system_roots(builder),
        Trust::Bundle(path) => {
            let tls = trusting(path).map_err(|error| error.context(format_args!("bad CA bundle '{path}'")))?;
            build(builder().tls_backend_preconfigured(tls))
        }
        Trust::Any => build(builder().tls_danger_accept_invalid_certs(true)),
    }
}

/// A pool for a service of this machine. A proxy would reach its own instead, and see the credentials.
pub(crate) fn new_direct_client() -> Result<Client> {
    with_system_roots(|| builder().no_proxy())
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds in a fraction of aws-lc's time")]
fn cryptography() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

fn builder() -> ClientBuilder {
    // This fails only if another scheme has done it already.
    cryptography().install_default().ok();
    let redirects = redirect::Policy::custom(|attempt| {
        if attempt.url().scheme() != "https" && attempt.previous().iter().any(|url| url.scheme() == "https") {
            attempt.error("the server redirects from https to http")
        } else {
            redirect::Policy::default().redirect(attempt)
        }
    });
    let agent = concat!("opdock/", env!("CARGO_PKG_VERSION"));
    // A `Referer` would tell the next server of a signed query.
    let builder = Client::builder().user_agent(agent).referer(false).redirect(redirects);
    builder.connect_timeout(CONNECT_TIMEOUT).http1_only()
}

/// A system without root certificates can still speak plain HTTP.
fn with_system_roots(builder: impl Fn() -> ClientBuilder) -> Result<Client> {
    build(builder()).or_else(|_| build(builder().tls_certs_only([])))
}

fn build(builder: ClientBuilder) -> Result<Client> {
    builder.build().map_err(|error| Error::internal(format!("cannot make an HTTP client: {}", root_cause(&error))))
}

fn trusting(path: &str) -> Result<ClientConfig> {
    // The error's own code could be `NOT_FOUND`, which would say that the object is missing.
    let text = std::fs::read(path).map_err(|error| Error::invalid_argument(root_cause(&error)))?;
    let pem = CertificateDer::pem_slice_iter(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text));
    let certificates: Vec<_> = pem.collect::<Result<_, _>>().map_err(|_| Error::invalid_argument("it is damaged"))?;
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates.iter().cloned());
    ensure!(!roots.is_empty(), "it holds no certificate in the PEM format");
    let usual = WebPkiServerVerifier::builder_with_provider(roots.into(), cryptography().into()).build();
    let verifier = Bundle { usual: usual.map_err(|error| Error::internal(error.to_string()))?, certificates };
    let config = ClientConfig::builder_with_provider(cryptography().into()).with_safe_default_protocol_versions();
    let config = config.map_err(|error| Error::internal(error.to_string()))?;
    Ok(config.dangerous().with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth())
}

/// Like OpenSSL, and unlike rustls, this lets a server present an authority's certificate that is itself in the bundle.
/// That is what `openssl req -x509` makes.
#[derive(Debug)]
struct Bundle {
    usual: Arc<WebPkiServerVerifier>,
    certificates: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for Bundle {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        match self.usual.verify_server_cert(own, intermediates, name, ocsp, now) {
            // The dates have been checked by then: a wrong one has an error of its own.
            Err(rustls::Error::InvalidCertificate(CertificateError::Other(_)))
                if self.certificates.iter().any(|known| known.as_ref() == own.as_ref()) =>
            {
                verify_server_name(&own.try_into()?, name).map(|()| ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.usual.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.usual.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}

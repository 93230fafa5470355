//! Credentials as they are at one instant, parsed and ready for TLS.

use std::path::Path;
use std::sync::Arc;

use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tonic::transport::{self, Certificate, ClientTlsConfig};

use super::error::TrustError;
use super::source::{CredentialSource, Pems};
use crate::certificates::{CaBundle, LeafCertificate, certificates_from_pem, crypto_provider};

/// Credentials at one instant.
pub struct LoadedCredentials {
    pub bundle: CaBundle,
    pub leaf: LeafCertificate,
    /// The fingerprint of the CA in the bundle that signed the certificate.
    pub issuer: Option<String>,
    /// It accepts a client that has no certificate, so that it can call `Join`. A server must refuse that client every
    /// other call.
    pub acceptor: TlsAcceptor,
    pub(super) pems: Pems,
}

impl LoadedCredentials {
    pub(super) fn parse(pems: Pems, source: &CredentialSource) -> Result<Self, TrustError> {
        let (ca, cert, key) = match source {
            CredentialSource::Files { ca, cert, key } => (ca, cert, key),
            CredentialSource::Socket { path, .. } => (path, path, path),
        };
        let bad = |path: &Path, cause| TrustError::BadCertificate { path: path.into(), cause };
        let bad_key = |cause| TrustError::BadKey { key: key.clone(), cert: cert.clone(), cause };
        let bundle = CaBundle::from_pem(&pems[0]).map_err(|cause| bad(ca, cause))?;
        let chain = certificates_from_pem(&pems[1]).map_err(|cause| bad(cert, cause))?;
        let leaf = LeafCertificate::from_der(&chain[0]).map_err(|cause| bad(cert, cause))?;
        let private = PrivateKeyDer::from_pem_slice(&pems[2]).map_err(|error| bad_key(error.into()))?;
        let provider = Arc::new(crypto_provider());
        let verifier = WebPkiClientVerifier::builder_with_provider(bundle.roots().into(), provider.clone());
        let verifier = verifier.allow_unauthenticated().build().map_err(|error| bad(ca, error.into()))?;
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .and_then(|config| config.with_client_cert_verifier(verifier).with_single_cert(chain, private))
            .map_err(|error| bad_key(error.into()))?;
        config.alpn_protocols = vec![b"h2".to_vec()];
        // A resumed session would skip the check of the certificate's dates.
        config.session_storage = Arc::new(tokio_rustls::rustls::server::NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok(Self { issuer: bundle.issuer_of(&leaf), bundle, leaf, acceptor: Arc::new(config).into(), pems })
    }

    pub(crate) fn client_tls_config(&self) -> ClientTlsConfig {
        let [ca, cert, key] = &self.pems;
        let own = transport::Identity::from_pem(cert, key);
        ClientTlsConfig::new().ca_certificate(Certificate::from_pem(ca)).identity(own)
    }
}

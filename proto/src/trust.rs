//! Mutual TLS: a certificate gives its holder's name (CN) and role (OU).

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use tonic::transport::{self, Certificate, Channel, ClientTlsConfig, Endpoint, ServerTlsConfig, Uri};
use x509_parser::prelude::{FromDer, X509Certificate, parse_x509_pem};

/// Every controller's certificate has this DNS name, and Berth checks it in place of the address dialled.
/// So a controller can move, and no other role can pose as one.
pub const CONTROLLER_DNS_NAME: &str = "berth-controller";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Controller,
    Agent,
    Operator,
    User,
}

impl Role {
    pub const ALL: [Self; 4] = [Self::Controller, Self::Agent, Self::Operator, Self::User];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Controller => "controller",
            Self::Agent => "agent",
            Self::Operator => "operator",
            Self::User => "user",
        }
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl FromStr for Role {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let known = Self::ALL.into_iter().find(|role| role.as_str().eq_ignore_ascii_case(text));
        known.ok_or_else(|| format!("{text:?} is not a role: use controller, agent, operator or user"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub role: Role,
    pub name: String,
}

impl Identity {
    /// Reads a certificate's subject. Checking its signature is TLS's job.
    pub fn from_der(der: &[u8]) -> Result<Self, String> {
        let (_, certificate) = X509Certificate::from_der(der).map_err(|error| error.to_string())?;
        let subject = certificate.subject();
        let name = subject.iter_common_name().find_map(|name| name.as_str().ok());
        let role = subject.iter_organizational_unit().find_map(|unit| unit.as_str().ok()?.parse().ok());
        match (role, name) {
            (Some(role), Some(name)) => Ok(Self { role, name: name.to_owned() }),
            _ => Err("its subject needs a name (CN) and a role (OU: controller, agent, operator or user)".into()),
        }
    }
}

/// A controller's `host:port`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Deserialize, serde::Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct Address(String);

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not an address: write host:port, such as ctl1.example.org:7400")]
pub struct BadAddress(String);

impl Address {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    fn uri(&self) -> Option<Uri> {
        let uri = Uri::builder().scheme("https").authority(self.as_str()).path_and_query("/").build().ok()?;
        let complete = uri.port_u16().is_some_and(|port| port > 0) && uri.host().is_some_and(|host| !host.is_empty());
        (complete && !self.0.contains('@')).then_some(uri)
    }
}

impl TryFrom<String> for Address {
    type Error = BadAddress;

    fn try_from(text: String) -> Result<Self, BadAddress> {
        let address = Self(text);
        if address.uri().is_some() { Ok(address) } else { Err(BadAddress(address.0)) }
    }
}

impl FromStr for Address {
    type Err = BadAddress;

    fn from_str(text: &str) -> Result<Self, BadAddress> {
        text.to_owned().try_into()
    }
}

impl From<Address> for String {
    fn from(address: Address) -> Self {
        address.0
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum TrustError {
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: std::io::Error },
    #[error("{} is not a usable certificate: {cause}", path.display())]
    BadCertificate { path: PathBuf, cause: String },
    #[error("the key {} cannot be used with the certificate {}: {cause}", key.display(), cert.display())]
    BadKey { key: PathBuf, cert: PathBuf, cause: String },
    #[error("this needs a certificate with the role {needed}, but that of {:?} has the role {}", found.name, found.role)]
    WrongRole { needed: Role, found: Identity },
}

/// The CA to trust, and the certificate and key to present.
#[derive(Clone)]
pub struct Credentials {
    ca: Certificate,
    ca_public_key: Vec<u8>,
    own: transport::Identity,
    identity: Identity,
}

impl Credentials {
    /// Reads three PEM files, and checks that TLS can use them.
    pub fn load(ca: &Path, cert: &Path, key: &Path) -> Result<Self, TrustError> {
        let read =
            |path: &Path| std::fs::read(path).map_err(|cause| TrustError::Unreadable { path: path.into(), cause });
        let bad = |path: &Path, cause| TrustError::BadCertificate { path: path.into(), cause };
        let der = |path: &Path, pem: &[u8]| match parse_x509_pem(pem) {
            Ok((_, block)) if block.label == "CERTIFICATE" => Ok(block.contents),
            _ => Err(bad(path, "it does not start with a PEM certificate".into())),
        };
        let (ca_pem, cert_pem) = (read(ca)?, read(cert)?);
        let ca_der = der(ca, &ca_pem)?;
        let (_, authority) = X509Certificate::from_der(&ca_der).map_err(|error| bad(ca, error.to_string()))?;
        let ca_public_key = authority.public_key().raw.to_vec();
        let identity = Identity::from_der(&der(cert, &cert_pem)?).map_err(|cause| bad(cert, cause))?;
        let own = transport::Identity::from_pem(cert_pem, read(key)?);
        let credentials = Self { ca: Certificate::from_pem(ca_pem), ca_public_key, own, identity };
        match Endpoint::from_static("https://localhost").tls_config(credentials.client_tls()) {
            Ok(_) => Ok(credentials),
            Err(error) => Err(TrustError::BadKey { key: key.into(), cert: cert.into(), cause: root_cause(&error) }),
        }
    }

    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    /// It stays the same when the CA's certificate is renewed.
    pub fn ca_public_key(&self) -> &[u8] {
        &self.ca_public_key
    }

    pub fn require(&self, needed: Role) -> Result<(), TrustError> {
        if self.identity.role != needed {
            return Err(TrustError::WrongRole { needed, found: self.identity.clone() });
        }
        Ok(())
    }

    pub fn server_tls(&self) -> ServerTlsConfig {
        ServerTlsConfig::new()
            .identity(self.own.clone())
            .client_ca_root(self.ca.clone())
            .timeout(Duration::from_secs(10))
    }

    fn client_tls(&self) -> ClientTlsConfig {
        ClientTlsConfig::new()
            .ca_certificate(self.ca.clone())
            .identity(self.own.clone())
            .domain_name(CONTROLLER_DNS_NAME)
            .timeout(Duration::from_secs(2))
    }

    /// A connection of its own, made on first use and again when lost. Pings find a frozen peer within 5 s.
    pub fn channel(&self, controller: &Address) -> Channel {
        Endpoint::from(controller.uri().expect("an address is checked when it is made"))
            .tls_config(self.client_tls())
            .expect("credentials are checked when they are loaded")
            .connect_timeout(Duration::from_secs(2))
            .http2_keep_alive_interval(Duration::from_secs(2))
            .keep_alive_timeout(Duration::from_secs(3))
            .connect_lazy()
    }
}

pub(crate) fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

//! Mutual TLS: a certificate gives its holder's name (CN) and role (OU).

mod certificate;
mod credentials;
mod error;
mod renewal;
mod signer;
pub mod socket;
mod token;

use std::fmt;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use berth_ledger::Time;
pub use certificate::{CaBundle, CaCertificate, LeafCertificate, Voucher, digest};
pub use credentials::{ControllerConnection, CredentialSource, Credentials, LoadedCredentials, TrustError};
pub use error::CertificateError;
pub use renewal::{RenewalError, controllers_of, keep_current};
pub use signer::{CertificateSigner, CertificateSpec, PrivateKey, check_name};
pub use token::{InvalidJoinToken, JoinToken};
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tonic::transport::{Channel, ClientTlsConfig, Endpoint, Uri};

/// On each reply of a cluster that signs: the digest of its CAs. A client that has others asks to renew.
pub const AUTHORITIES_HEADER: &str = "berth-authorities";
/// On an operator's call: why, for the record.
pub const REASON_HEADER: &str = "berth-why-bin";
pub const MAX_REASON_BYTES: usize = 1024;
/// In the refusal of a certificate that was revoked because its holder was removed.
pub const REMOVED_METADATA_KEY: &str = "removed";

pub fn is_removal(refusal: &tonic::Status) -> bool {
    berth_proto::refusal::details(refusal).1.contains_key(REMOVED_METADATA_KEY)
}

/// Every controller's certificate has this DNS name, and Berth checks it in place of the address dialled.
/// So a controller can move, and no other role can pose as one.
pub const CONTROLLER_DNS_NAME: &str = "berth-controller";

/// Without P-384, which rustls chooses whenever both sides have it, and which makes a handshake several times dearer.
fn crypto_provider() -> CryptoProvider {
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but it is what tonic's side uses")]
    CryptoProvider { kx_groups: vec![ring::kx_group::X25519, ring::kx_group::SECP256R1], ..ring::default_provider() }
}

/// Makes the whole process offer the controllers' key exchange first, which saves each connection a round trip.
pub fn install_crypto_provider() {
    let _ = crypto_provider().install_default();
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Controller,
    Agent,
    Operator,
    User,
    /// A login node, which vouches for its Unix users.
    Login,
    /// A user, for as long as one of their allocations runs.
    Job,
}

impl Role {
    pub const ALL: [Self; 6] = [Self::Controller, Self::Agent, Self::Operator, Self::User, Self::Login, Self::Job];

    /// Its holder is named as a host is, and not as a Unix user.
    pub fn is_machine(self) -> bool {
        matches!(self, Self::Controller | Self::Agent | Self::Login)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Controller => "controller",
            Self::Agent => "agent",
            Self::Operator => "operator",
            Self::User => "user",
            Self::Login => "login",
            Self::Job => "job",
        }
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{text:?} is not a role: use controller, agent, login, operator or user")]
pub struct InvalidRole {
    text: String,
}

impl FromStr for Role {
    type Err = InvalidRole;

    fn from_str(text: &str) -> Result<Self, InvalidRole> {
        let known = Self::ALL.into_iter().find(|role| role.as_str().eq_ignore_ascii_case(text));
        known.ok_or_else(|| InvalidRole { text: text.to_owned() })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub role: Role,
    pub name: String,
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.role, self.name)
    }
}

/// A controller's `host:port`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Deserialize, serde::Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct Address(String);

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not an address: write host:port, such as ctl1.example.org:7400")]
pub struct InvalidAddress(String);

impl Address {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    fn endpoint(&self, tls: ClientTlsConfig) -> Endpoint {
        Endpoint::from(self.uri().expect("an address is checked when it is made"))
            .tls_config(tls.domain_name(CONTROLLER_DNS_NAME).timeout(Duration::from_secs(2)))
            .expect("credentials are checked when they are loaded")
            .connect_timeout(Duration::from_secs(2))
    }

    /// Pings find a frozen peer within 5 s.
    fn channel(&self, tls: ClientTlsConfig) -> Channel {
        let endpoint = self.endpoint(tls).http2_keep_alive_interval(Duration::from_secs(2));
        endpoint.keep_alive_timeout(Duration::from_secs(3)).connect_lazy()
    }

    fn uri(&self) -> Option<Uri> {
        let uri = Uri::builder().scheme("https").authority(self.as_str()).path_and_query("/").build().ok()?;
        let complete = uri.port_u16().is_some_and(|port| port > 0) && uri.host().is_some_and(|host| !host.is_empty());
        (complete && !self.0.contains('@')).then_some(uri)
    }
}

impl TryFrom<String> for Address {
    type Error = InvalidAddress;

    fn try_from(text: String) -> Result<Self, InvalidAddress> {
        let address = Self(text);
        if address.uri().is_some() { Ok(address) } else { Err(InvalidAddress(address.0)) }
    }
}

impl FromStr for Address {
    type Err = InvalidAddress;

    fn from_str(text: &str) -> Result<Self, InvalidAddress> {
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

/// This machine's clock, which is what certificates' dates are held against.
pub fn now() -> Time {
    Time::from_millis(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64)
}

pub(crate) fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

// BRIDGE
impl From<InvalidRole> for String {
    fn from(error: InvalidRole) -> Self {
        error.to_string()
    }
}

//! A controller's address, and how to open a gRPC channel to it.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use berth_proto::v1;
use tonic::transport::{Channel, ClientTlsConfig, Endpoint, Uri};

use crate::identity::CONTROLLER_DNS_NAME;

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

    pub(crate) fn endpoint(&self, tls: ClientTlsConfig) -> Endpoint {
        Endpoint::from(self.uri().expect("an address is checked when it is made"))
            .tls_config(tls.domain_name(CONTROLLER_DNS_NAME).timeout(Duration::from_secs(2)))
            .expect("credentials are checked when they are loaded")
            .connect_timeout(Duration::from_secs(2))
    }

    /// A channel whose keep-alive pings detect a frozen peer within 5 s.
    pub(crate) fn channel(&self, tls: ClientTlsConfig) -> Channel {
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

/// The addresses of the controllers that a grant names.
pub fn controllers_of(grant: &v1::Grant) -> Vec<Address> {
    grant.controllers.iter().filter_map(|address| address.parse().ok()).collect()
}

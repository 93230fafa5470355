//! A join token as people pass it around. It says where the cluster is and which CA to trust, and holds a secret.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use berth_proto::v1;
use berth_proto::v1::trust_client::TrustClient;
use prost::Message;
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::rustls::pki_types::TrustAnchor;
use tonic::transport::ClientTlsConfig;

use crate::address::Address;
use crate::call_error::{CallError, describe_status, is_transient};
use crate::certificates::{CaBundle, digest};
use crate::identity::Role;

const PREFIX: &str = "berth1.";
const CHECK_DIGITS: usize = 8;

#[derive(Clone, Message)]
struct PinnedCa {
    #[prost(bytes, tag = 1)]
    subject: Vec<u8>,
    #[prost(bytes, tag = 2)]
    public_key: Vec<u8>,
}

#[derive(Clone, Message)]
struct EncodedToken {
    #[prost(bytes, tag = 1)]
    secret: Vec<u8>,
    #[prost(string, tag = 2)]
    role: String,
    #[prost(string, repeated, tag = 3)]
    controllers: Vec<String>,
    #[prost(message, repeated, tag = 4)]
    pins: Vec<PinnedCa>,
    #[prost(string, tag = 5)]
    name: String,
}

#[derive(Clone)]
pub struct JoinToken {
    pub role: Role,
    pub controllers: Vec<Address>,
    /// Set if it admits one name only.
    pub name: Option<String>,
    secret: Vec<u8>,
    pins: Vec<PinnedCa>,
}

impl JoinToken {
    /// Makes a token with a new secret. It admits nobody until the cluster has been given its [`digest`](Self::digest).
    pub fn generate(role: Role, name: Option<String>, controllers: Vec<Address>, bundle: &CaBundle) -> Self {
        let pin = |anchor: TrustAnchor| PinnedCa {
            subject: anchor.subject.to_vec(),
            public_key: anchor.subject_public_key_info.to_vec(),
        };
        let pins = bundle.roots().roots.into_iter().map(pin).collect();
        Self { role, controllers, name, secret: uuid::Uuid::new_v4().into_bytes().into(), pins }
    }

    pub fn digest(&self) -> String {
        digest(&self.secret)
    }

    /// Trades the token for a first certificate. The secret is sent only to a controller whose certificate the pinned
    /// CA has signed.
    pub async fn join(&self, request: v1::JoinRequest, time_limit: Duration) -> Result<v1::Grant, CallError> {
        let (request, deadline) =
            (v1::JoinRequest { secret: self.secret.clone(), ..request }, Instant::now() + time_limit);
        let anchors = self.pins.iter().cloned().map(|PinnedCa { subject, public_key }| TrustAnchor {
            subject: subject.into(),
            subject_public_key_info: public_key.into(),
            name_constraints: None,
        });
        let tls = ClientTlsConfig::new().trust_anchors(anchors);
        loop {
            let mut failures = Vec::new();
            for address in &self.controllers {
                let mut client = TrustClient::new(address.channel(tls.clone()));
                match timeout(Duration::from_secs(10), client.join(request.clone())).await {
                    Ok(Ok(grant)) => return Ok(grant.into_inner()),
                    Ok(Err(status)) if !is_transient(&status) => return Err(CallError::Refused(status)),
                    Ok(Err(status)) => failures.push(format!("{address}: {}", describe_status(&status))),
                    Err(_) => failures.push(format!("{address}: no reply")),
                }
            }
            if Instant::now() >= deadline {
                return Err(CallError::Unanswered(failures));
            }
            sleep(Duration::from_millis(250)).await;
        }
    }
}

impl fmt::Display for JoinToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { role, controllers, name, secret, pins } = self.clone();
        let (role, controllers, name) =
            (role.to_string(), berth_proto::convert::to_strings(controllers), name.unwrap_or_default());
        let bytes = EncodedToken { secret, role, controllers, pins, name }.encode_to_vec();
        write!(f, "{PREFIX}{}.{}", URL_SAFE_NO_PAD.encode(&bytes), &digest(&bytes)[..CHECK_DIGITS])
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidJoinToken {
    #[error("it is not a join token; `berth token` makes one")]
    NotAToken,
    #[error("the token is damaged or cut short; copy all of it")]
    Damaged,
}

impl FromStr for JoinToken {
    type Err = InvalidJoinToken;

    /// Line breaks that a terminal or a mail added do no harm.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text: String = text.split_whitespace().collect();
        let rest = text.strip_prefix(PREFIX).ok_or(InvalidJoinToken::NotAToken)?;
        let unpack = || {
            let (body, check) = rest.split_once('.')?;
            let bytes = URL_SAFE_NO_PAD.decode(body).ok().filter(|bytes| digest(bytes)[..CHECK_DIGITS] == *check)?;
            let EncodedToken { secret, role, controllers, pins, name } = EncodedToken::decode(&*bytes).ok()?;
            let controllers = controllers.iter().map(|address| address.parse().ok()).collect::<Option<_>>()?;
            Some(Self {
                role: role.parse().ok()?,
                controllers,
                name: Some(name).filter(|it| !it.is_empty()),
                secret,
                pins,
            })
        };
        unpack().ok_or(InvalidJoinToken::Damaged)
    }
}

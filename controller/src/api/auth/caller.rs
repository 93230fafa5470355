//! Who is calling. That comes from the certificate, and never from a request's fields.

use std::fmt::Display;
use std::sync::Arc;

use berth_client::trust::{LeafCertificate, MAX_REASON_BYTES, REASON_HEADER};
use berth_client::{Identity, Role};
use berth_ledger::{NodeName, RequestKey, UserName};
use berth_planner::WriteContext;
use berth_proto::convert::{InvalidMessage, name};
use berth_proto::refusal::Reason;
use prost::Message;
use sha2::{Digest, Sha256};
use tonic::metadata::MetadataValue;
use tonic::{Request, Status};

use super::connection::Connection;

/// The header in which a controller that forwards a call names the caller, as `role:name`. It is ignored from anyone
/// else.
pub const ON_BEHALF_OF: &str = "berth-on-behalf-of";

pub fn connection<T>(request: &Request<T>) -> &Connection {
    request.extensions().get::<Arc<Connection>>().expect("every call comes through the listener")
}

pub fn leaf<T>(request: &Request<T>) -> Result<&LeafCertificate, Status> {
    connection(request).leaf().ok_or_else(|| Reason::BadCertificate.status("a client certificate is required"))
}

fn identity<T>(request: &Request<T>) -> Result<Identity, Status> {
    Ok(leaf(request)?.holder.clone())
}

pub fn wrong_role(needed: &str, Identity { role, name }: &Identity) -> Status {
    Reason::NotAllowed.status(format!("this call needs {needed} certificate, but {name:?} has the role {role}"))
}

fn named<T: std::str::FromStr<Err = berth_ledger::InvalidName>>(identity: &Identity) -> Result<T, Status> {
    identity.name.parse().map_err(|bad| Status::unauthenticated(format!("the client certificate is unusable: {bad}")))
}

pub fn require_controller<T>(request: &Request<T>) -> Result<(), Status> {
    let identity = identity(request)?;
    if identity.role == Role::Controller { Ok(()) } else { Err(wrong_role("a controller's", &identity)) }
}

/// The node that an agent speaks for.
pub fn agent<T>(request: &Request<T>) -> Result<NodeName, Status> {
    let identity = identity(request)?;
    if identity.role == Role::Agent { named(&identity) } else { Err(wrong_role("an agent's", &identity)) }
}

/// A user, a user's job, or an operator.
#[derive(Clone)]
pub struct Caller {
    pub user: UserName,
    pub is_operator: bool,
    /// The call came through another controller, and must not be passed on again.
    pub forwarded: bool,
    /// The reason that the caller gave, for the record of an operator's actions.
    pub why: String,
}

impl Caller {
    pub fn of<T>(request: &Request<T>) -> Result<Self, Status> {
        let direct = identity(request)?;
        let behalf =
            request.metadata().get(ON_BEHALF_OF).filter(|_| direct.role == Role::Controller).and_then(|value| {
                let (role, name) = value.to_str().ok()?.split_once(':')?;
                Some(Identity { role: role.parse().ok()?, name: name.to_owned() })
            });
        let forwarded = behalf.is_some();
        let why = request.metadata().get_bin(REASON_HEADER).and_then(|why| why.to_bytes().ok()).unwrap_or_default();
        if why.len() > MAX_REASON_BYTES {
            return Err(InvalidMessage::field("why", format!("the limit is {MAX_REASON_BYTES} bytes")).into());
        }
        let why = String::from_utf8_lossy(&why).trim().to_owned();
        match behalf.unwrap_or(direct) {
            identity @ Identity { role: Role::User | Role::Job | Role::Operator, .. } => {
                Ok(Self { user: named(&identity)?, is_operator: identity.role == Role::Operator, forwarded, why })
            }
            other => Err(wrong_role("a user's or an operator's", &other)),
        }
    }

    pub fn operator<T>(request: &Request<T>) -> Result<Self, Status> {
        let caller = Self::of(request)?;
        if !caller.is_operator {
            let role = if caller.forwarded { Role::User } else { identity(request)?.role };
            return Err(wrong_role("an operator's", &Identity { role, name: caller.user.to_string() }));
        }
        Ok(caller)
    }

    /// Builds the request that passes this call on to the leader.
    pub fn forward<T>(&self, message: T) -> Request<T> {
        let role = if self.is_operator { Role::Operator } else { Role::User };
        let mut request = Request::new(message);
        request
            .metadata_mut()
            .insert(ON_BEHALF_OF, format!("{role}:{}", self.user).parse().expect("user names are ASCII"));
        if !self.why.is_empty() {
            request.metadata_mut().insert_bin(REASON_HEADER, MetadataValue::from_bytes(self.why.as_bytes()));
        }
        request
    }

    /// Identifies a write for idempotency. `call` goes into the digest, since messages of different calls may encode
    /// alike.
    pub fn write(&self, call: &str, key: &str, message: &impl Message) -> Result<WriteContext, InvalidMessage> {
        let hash = Sha256::new().chain_update(call).chain_update([0]).chain_update(message.encode_to_vec()).finalize();
        let digest = u64::from_be_bytes(*hash.first_chunk().expect("a SHA-256 has 32 bytes"));
        Ok(WriteContext { user: self.user.clone(), is_operator: self.is_operator, key: name("key", key)?, digest })
    }
}

/// The key of one of the writes that a call is made of. Each needs its own, and the same one when the call is repeated.
pub fn key_of_part(call: &WriteContext, part: impl Display) -> RequestKey {
    format!("{:x}-{part}", u128::from_be_bytes(call.key_digest().0)).parse().expect("it is a valid key")
}

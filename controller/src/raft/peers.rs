//! Connections to the other controllers.

use std::collections::HashMap;
use std::fmt::Debug;
use std::sync::Mutex;
use std::time::Duration;

use berth_client::trust::ControllerConnection;
use berth_client::{Address, Credentials};
use berth_proto::refusal::Reason;
use tokio::runtime::Handle;
use tonic::Status;
use tonic::transport::Channel;

use crate::schema::peer::peer_client::PeerClient;
use crate::schema::peer::{Header, Identity};
use crate::storage::types::Membership;

/// Each lane has its own connection, so that bulk traffic never delays a heartbeat or a vote.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Lane {
    Control,
    Replication,
    Forwarding,
}

#[derive(Debug, thiserror::Error)]
pub enum IdentifyError {
    #[error("{}", berth_client::describe_status(.0))]
    Failed(Status),
    #[error("no reply")]
    TimedOut,
}

pub struct Peers {
    credentials: Credentials,
    channels: Mutex<HashMap<(Address, Lane), ControllerConnection>>,
    /// By id: a member's address in the membership, and where an operator has said that it is now.
    redirects: Mutex<HashMap<u64, (String, String)>>,
    /// Raft's runtime. A connection is driven by the runtime that made it, and a user's call may be the first to need
    /// one.
    runtime: Handle,
}

impl Peers {
    pub fn new(credentials: Credentials) -> Self {
        Self { credentials, channels: Mutex::default(), redirects: Mutex::default(), runtime: Handle::current() }
    }

    pub fn credentials(&self) -> &Credentials {
        &self.credentials
    }

    /// Lets this controller reach a member that has moved, before the group has agreed on its new address.
    pub fn redirect(&self, member: u64, from: String, to: String) {
        self.redirects.lock().expect("no panic under this lock").insert(member, (from, to));
    }

    /// Where to dial a member that the membership lists at `listed`.
    pub fn locate(&self, member: u64, listed: &str) -> String {
        let redirects = self.redirects.lock().expect("no panic under this lock");
        redirects.get(&member).filter(|(from, _)| from == listed).map_or(listed, |(_, to)| to).to_owned()
    }

    /// Call this when the member is not at `address`. It may have moved back, which the membership would not show.
    pub fn forget_redirect(&self, member: u64, address: &str) {
        self.redirects.lock().expect("no panic under this lock").retain(|&id, (_, to)| id != member || to != address);
    }

    pub fn forget_finished_redirects(&self, membership: &Membership) {
        let mut redirects = self.redirects.lock().expect("no panic under this lock");
        redirects.retain(|member, (from, _)| membership.get_node(member).is_some_and(|node| node.addr == *from));
    }

    pub fn channel(&self, address: &str, lane: Lane) -> Result<Channel, Status> {
        let address: Address = address.parse().map_err(|bad| Reason::Malformed.status(bad))?;
        let mut channels = self.channels.lock().expect("no panic under this lock");
        let _threads = (lane != Lane::Forwarding).then(|| self.runtime.enter());
        let link = channels
            .entry((address, lane))
            .or_insert_with_key(|(address, _)| ControllerConnection::new(address.clone()));
        Ok(link.channel(&self.credentials))
    }

    pub fn client(&self, address: &str, lane: Lane) -> Result<PeerClient<Channel>, Status> {
        self.channel(address, lane).map(PeerClient::new)
    }

    /// Asks who is at an address.
    pub async fn identify(&self, address: &str, header: Header) -> Result<Identity, IdentifyError> {
        const IDENTIFY_TIMEOUT: Duration = Duration::from_secs(1);
        let ask = async { self.client(address, Lane::Control)?.identify(header).await };
        match tokio::time::timeout(IDENTIFY_TIMEOUT, ask).await {
            Ok(Ok(identity)) => Ok(identity.into_inner()),
            Ok(Err(status)) => Err(IdentifyError::Failed(status)),
            Err(_) => Err(IdentifyError::TimedOut),
        }
    }
}

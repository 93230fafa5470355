//! Forms a new group from empty controllers.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_ledger::Epoch;
use berth_proto::refusal::Reason;
use futures::StreamExt;
use openraft::BasicNode;
use tonic::Status;

use crate::api::service::Service;
use crate::schema::peer::Identity;

/// How long to wait for a new group's first election.
const FORMING_TIMEOUT: Duration = Duration::from_secs(30);

impl Service {
    /// The controllers at these addresses, if they can form a new group with this one among them.
    pub async fn empty_controllers(&self, addresses: &[String]) -> Result<BTreeMap<u64, BasicNode>, Status> {
        if ![1, 3, 5].contains(&addresses.len()) {
            return Err(Reason::Malformed.status(format!("a group has 1, 3 or 5 controllers, not {}", addresses.len())));
        }
        let in_a_group =
            |who: &str| Reason::AlreadyInitialised.status(format!("{who} is in a group already; nothing was changed"));
        if self.controller.identity(0).initialised {
            return Err(in_a_group("this controller"));
        }
        let mut members = BTreeMap::new();
        for address in addresses {
            let identity = self.identify(address).await?;
            if identity.initialised {
                return Err(in_a_group(&format!("the controller at {address}")));
            }
            if let Some(twin) = members.insert(identity.id, BasicNode::new(address)) {
                return Err(Reason::Malformed.status(format!("{} and {address} are the same controller", twin.addr)));
            }
        }
        if !members.contains_key(&self.controller.id) {
            return Err(Reason::Malformed.status("the controller that was called is not at any of the addresses"));
        }
        Ok(members)
    }

    pub async fn form_group(&self, addresses: Vec<String>) -> Result<(), Status> {
        let _lock = self.membership_lock.lock().await;
        let members = self.empty_controllers(&addresses).await?;
        self.controller.raft.initialize(members).await.map_err(|error| Reason::AlreadyInitialised.status(error))?;
        self.await_leader().await
    }

    /// Waits until some leader is deciding, and this replica has the epoch that it decides in.
    pub async fn await_leader(&self) -> Result<(), Status> {
        let has_epoch = |committed: &crate::storage::Committed, _: &crate::storage::TablesView| {
            let header = committed.state.ledger.header();
            Ok(header.epoch != Epoch::default() && !header.restored)
        };
        let wait = async {
            loop {
                let leading = |(_, identity): (u64, Option<Identity>)| async {
                    identity.is_some_and(|identity| identity.leading)
                };
                if self.controller.read(has_epoch).await? && self.controller.poll_members().any(leading).await {
                    return Ok(());
                }
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        tokio::time::timeout(FORMING_TIMEOUT, wait).await.unwrap_or_else(|_| Err(self.controller.no_leader()))
    }
}

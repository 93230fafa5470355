//! Forms the group, and changes who is in it.
//!
//! A change works out what is still to do from the membership as it is, so repeating one finishes it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use berth_client::Address;
use berth_ledger::Epoch;
use berth_proto::refusal::Reason;
use berth_proto::v1;
use futures::StreamExt;
use openraft::async_runtime::WatchReceiver;
use openraft::{BasicNode, ChangeMembers};
use tonic::Status;

use crate::api::service::{Service, task_failure_status};
use crate::schema::peer::Identity;
use crate::state::registry::CLUSTER_VERSION;
use crate::storage::types::Membership;

const MAX_VOTERS: usize = 7;
/// How long to wait for a new group's first election.
const FORMING_TIMEOUT: Duration = Duration::from_secs(30);

impl Service {
    async fn identify(&self, address: &str) -> Result<Identity, Status> {
        address.parse::<Address>().map_err(|bad| Reason::Malformed.status(bad))?;
        // Unavailable, so that a client keeps trying while controllers are still starting.
        let unreachable = |cause| Status::unavailable(format!("no controller answers at {address}: {cause}"));
        self.controller.identify(0, address).await.map_err(unreachable)
    }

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
        let _alone = self.membership_lock.lock().await;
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

    pub async fn transfer_to(&self, action: v1::Action, member: &str) -> Result<(), Status> {
        let successor = match member {
            "" => None,
            named => Some(
                members_named(&self.controller.membership(), named)?.pop_first().ok_or_else(|| not_a_member(named))?,
            ),
        };
        if successor == Some(self.controller.id) {
            return Ok(());
        }
        // Record the action first, since the change of leader cuts a forwarded call off.
        self.record_action(action).await;
        self.controller.hand_over(successor).await
    }

    /// Lets this controller dial a member at its new address at once: the group may need it for a majority, or be led by it.
    pub async fn find_moved(&self, named: &str, address: &str) -> Result<u64, Status> {
        let (membership, found) = (self.controller.membership(), self.identify(address).await?.id);
        let candidates = members_named(&membership, named)?;
        match membership.get_node(&found) {
            // The call is a repeat: the move has been made, so no member has the old address any more.
            Some(node) if node.addr == address && candidates.is_empty() => {}
            Some(node) if candidates.contains(&found) => {
                self.controller.peers.redirect(found, node.addr.clone(), address.to_owned());
            }
            _ if candidates.is_empty() => return Err(not_a_member(named)),
            Some(other) => {
                let cause = format!("the controller at {address} is another member: {}", other.addr);
                return Err(Reason::WrongState.status(cause));
            }
            None => {
                return Err(Reason::WrongState.status(format!(
                    "the controller at {address} does not have the data folder of {named}; \
                     `berth cluster replace {named} {address}` swaps them"
                )));
            }
        }
        Ok(found)
    }

    /// Every message names its target's id, so a wrong address could only make a member unreachable.
    pub async fn set_address(&self, action: v1::Action, member: u64, address: String) -> Result<(), Status> {
        let _alone = self.membership_lock.lock().await;
        self.controller.catch_up().await?;
        if self.controller.membership().get_node(&member).is_some_and(|node| node.addr != address) {
            let change = ChangeMembers::SetNodes([(member, BasicNode::new(address))].into());
            self.controller.raft.change_membership(change, false).await.map_err(|error| interrupted(&error))?;
            self.record_action(action).await;
        }
        Ok(())
    }

    /// The change goes on if the caller leaves, since it is better finished than left half made.
    pub async fn change_members(
        &self,
        action: v1::Action,
        leaving: Option<String>,
        joining: Option<String>,
    ) -> Result<(), Status> {
        let service = self.clone();
        let change = tokio::spawn(async move {
            let _alone = service.membership_lock.lock().await;
            service.controller.catch_up().await?;
            let before = service.controller.membership();
            service.update_member_certificates(&action.operator).await?;
            service.change_members_locked(leaving, joining).await?;
            let revoked = service.update_member_certificates(&action.operator).await;
            if service.controller.membership() != before {
                service.record_action(action).await;
            }
            revoked
        });
        change.await.map_err(task_failure_status)?
    }

    async fn change_members_locked(&self, leaving: Option<String>, joining: Option<String>) -> Result<(), Status> {
        let controller = &self.controller;
        let membership = controller.membership();
        let mut leavers =
            leaving.as_ref().map(|named| members_named(&membership, named)).transpose()?.unwrap_or_default();
        let joiner = match joining {
            Some(address) => Some((self.check_joiner(&membership, &address, &leavers).await?, address)),
            None => None,
        };
        let joiner_id = joiner.as_ref().map(|(id, _)| *id);
        // A replacement whose old member is unknown is a repeat if the new one has joined. Otherwise it would only add
        // a voter, so it is refused.
        if let Some((named, id)) = leaving.zip(joiner_id)
            && leavers.is_empty()
            && membership.get_node(&id).is_none()
        {
            return Err(not_a_member(&named));
        }
        leavers.retain(|&id| Some(id) != joiner_id);
        // If an earlier change was cut short, the last configuration is the one that it was heading for.
        let present = membership.get_joint_config().last().cloned().unwrap_or_default();
        let voters: BTreeSet<u64> = present.difference(&leavers).copied().chain(joiner_id).collect();
        self.check_quorum(&voters, joiner_id).await?;
        if leavers.contains(&controller.id) && present.len() > 1 {
            controller.hand_over(None).await?;
            return Err(Status::unavailable("the leader has handed over, so that it can be removed"));
        }

        let change = async |change: ChangeMembers<u64, BasicNode>| {
            controller.raft.change_membership(change, false).await.map(drop).map_err(|error| interrupted(&error))
        };
        if membership.get_joint_config().len() > 1 {
            change(present.clone().into()).await?;
        }
        if let Some((id, address)) = joiner.filter(|(id, _)| !present.contains(id)) {
            let added = controller
                .raft
                .add_learner(id, BasicNode::new(&address), false)
                .await
                .map_err(|error| interrupted(&error))?;
            self.await_catch_up(id, &address, added.log_id.index).await?;
        }
        if voters != present {
            change(voters.into()).await?;
        }
        let learners: BTreeSet<_> =
            controller.membership().non_write_voter_ids().filter(|id| leavers.contains(id)).collect();
        if !learners.is_empty() {
            change(ChangeMembers::RemoveNodes(learners)).await?;
        }
        Ok(())
    }

    /// Returns the id of the controller at `address`, if it may join or has joined.
    async fn check_joiner(
        &self,
        membership: &Membership,
        address: &str,
        leavers: &BTreeSet<u64>,
    ) -> Result<u64, Status> {
        let found = self.identify(address).await?;
        self.check_not_revoked(&found, address)?;
        let (id, version) = (found.id, found.header.unwrap_or_default().cluster_version);
        if found.has_withdrawn()
            && leavers.iter().any(|leaver| self.controller.address_of(*leaver).as_deref() == Some(address))
        {
            self.order_rebuild(id, address, true).await?;
            return Err(Status::unavailable(format!("the controller at {address} is starting again, to be rebuilt")));
        }
        let occupant = membership
            .nodes()
            .find(|&(&member, node)| node.addr == address && member != id && !leavers.contains(&member));
        let cause = match (membership.get_node(&id), occupant) {
            (Some(known), _) if known.addr != address => {
                format!(
                    "it is a member already, at {0}; if it has moved, run `berth cluster move {0} {address}`",
                    known.addr
                )
            }
            _ if version != CLUSTER_VERSION => {
                format!("the cluster is at version {CLUSTER_VERSION}, and its release follows {version}")
            }
            (None, _) if found.initialised => "it has been in a group; start it on an empty data folder".to_owned(),
            (_, Some((member, _))) => {
                format!("member {member} was there; `berth cluster replace {member} {address}` swaps them")
            }
            _ => return Ok(id),
        };
        Err(Reason::WrongState.status(format!("the controller at {address} cannot join: {cause}")))
    }

    async fn check_quorum(&self, voters: &BTreeSet<u64>, joiner: Option<u64>) -> Result<(), Status> {
        if voters.len() > MAX_VOTERS {
            return Err(Reason::WrongState.status(format!("a group has at most {MAX_VOTERS} voters; remove one first")));
        }
        let answers: BTreeMap<_, _> = self.controller.poll_members().collect().await;
        let takes_part = |id| answers.get(&id).and_then(Option::as_ref).is_some_and(|it| !it.has_withdrawn());
        let reachable = voters.iter().filter(|&&id| Some(id) == joiner || takes_part(id)).count();
        if reachable * 2 <= voters.len() {
            let count = voters.len();
            return Err(Reason::WouldLoseQuorum.status(format!(
                "that would lose the quorum: {reachable} of the {count} voters left would be reachable; \
                 bring back or remove the unreachable ones first"
            )));
        }
        Ok(())
    }

    /// A voter that is far behind would slow or stop every commit.
    async fn await_catch_up(&self, id: u64, address: &str, index: u64) -> Result<(), Status> {
        loop {
            let replication = self.controller.raft.metrics().borrow_watched().replication.clone();
            let matched = replication.ok_or_else(|| self.controller.no_leader())?.get(&id).copied().flatten();
            if matched.is_some_and(|matched| matched.index >= index) {
                return Ok(());
            }
            if self.identify(address).await?.id != id {
                return Err(Status::unavailable(format!("the controller at {address} was wiped while it joined")));
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }
}

/// Finds members by id or by address. An address has two members while one replaces another there.
fn members_named(membership: &Membership, named: &str) -> Result<BTreeSet<u64>, Status> {
    if named.parse::<u64>().is_err() && named.parse::<Address>().is_err() {
        return Err(
            Reason::Malformed.status(format!("{named:?} is neither a member's id nor an address such as ctl1:7400"))
        );
    }
    Ok(membership
        .nodes()
        .filter(|&(id, node)| named.parse() == Ok(*id) || node.addr == named)
        .map(|(&id, _)| id)
        .collect())
}

fn interrupted(error: &dyn std::fmt::Display) -> Status {
    Status::unavailable(format!("the change was interrupted: {error}"))
}

fn not_a_member(named: &str) -> Status {
    Reason::NotFound.status(format!("{named} is not a member; `berth cluster status` lists them"))
}

//! Adds, removes and replaces members, and transfers the leadership.
//!
//! A change works out what is still to do from the membership as it is, so repeating one finishes it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use berth_proto::refusal::Reason;
use berth_proto::v1;
use futures::StreamExt;
use openraft::async_runtime::WatchReceiver;
use openraft::{BasicNode, ChangeMembers};
use tonic::Status;

use super::member_names::{members_named, not_a_member};
use crate::api::service::{Service, task_failure_status};
use crate::state::registry::CLUSTER_VERSION;
use crate::storage::types::Membership;

const MAX_VOTERS: usize = 7;

impl Service {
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

    /// The change goes on if the caller leaves, since it is better finished than left half made.
    pub async fn change_members(
        &self,
        action: v1::Action,
        leaving: Option<String>,
        joining: Option<String>,
    ) -> Result<(), Status> {
        let service = self.clone();
        let change = tokio::spawn(async move {
            let _lock = service.membership_lock.lock().await;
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
        let takes_part = |id| answers.get(&id).and_then(Option::as_ref).is_some_and(|member| !member.has_withdrawn());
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

pub(super) fn interrupted(error: &dyn std::fmt::Display) -> Status {
    Status::unavailable(format!("the change was interrupted: {error}"))
}

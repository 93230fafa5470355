//! Gives a member a new address.

use std::time::Duration;

use berth_proto::refusal::Reason;
use berth_proto::v1;
use berth_proto::v1::member::Trouble;
use openraft::{BasicNode, ChangeMembers};
use tokio::time::{Instant, sleep};
use tonic::Status;

use super::member_names::{members_named, not_a_member};
use super::membership::interrupted;
use crate::api::service::{RpcResult, Service};

/// Members poll each other every second, and pass on what they found with the next poll.
const MOVE_PROPAGATION_TIME: Duration = Duration::from_secs(3);

impl Service {
    /// Lets this controller dial a member at its new address at once: the group may need it for a majority, or be led
    /// by it.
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
        let _lock = self.membership_lock.lock().await;
        self.controller.catch_up().await?;
        if self.controller.membership().get_node(&member).is_some_and(|node| node.addr != address) {
            let change = ChangeMembers::SetNodes([(member, BasicNode::new(address))].into());
            self.controller.raft.change_membership(change, false).await.map_err(|error| interrupted(&error))?;
            self.record_action(action).await;
        }
        Ok(())
    }

    /// Gives the others time to find that they can dial the member again.
    pub async fn status_after_move(&self, moved: u64) -> RpcResult<v1::ClusterStatus> {
        let deadline = Instant::now() + MOVE_PROPAGATION_TIME;
        loop {
            let status = self.group_status().await?;
            let is_stale =
                status.get_ref().members.iter().any(|member| member.id == moved && member.trouble() == Trouble::Moved);
            if !is_stale || Instant::now() >= deadline {
                return Ok(status);
            }
            sleep(MOVE_PROPAGATION_TIME / 30).await;
        }
    }
}

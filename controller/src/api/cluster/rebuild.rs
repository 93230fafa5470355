//! Rebuilds a member that has withdrawn: it sets its database aside, and joins under a new id from a snapshot.
//!
//! Only a leader with a majority orders that, so if most members are in trouble, all keep their data.

use std::convert::Infallible;
use std::time::Duration;

use berth_proto::convert::timestamp;
use berth_proto::refusal::Reason;
use berth_proto::v1;
use berth_proto::v1::member::Trouble;
use openraft::async_runtime::WatchReceiver;
use tokio::time::sleep;
use tonic::Status;

use crate::api::service::Service;
use crate::clocks;
use crate::group::blocking;
use crate::raft::Lane;
use crate::schema::peer::{Identity, RebuildRequest};
use crate::storage::RebuildCause;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(30);

impl Identity {
    pub fn has_withdrawn(&self) -> bool {
        matches!(self.trouble(), Trouble::RolledBack | Trouble::Diverged)
    }
}

impl Service {
    pub async fn rebuild_own_folder(&self, by_operator: bool) -> Result<(), Status> {
        if !self.controller.integrity.has_withdrawn() {
            return Err(Reason::WrongState.status("this controller has not withdrawn, so it keeps its data"));
        }
        let cause = if by_operator { RebuildCause::Operator } else { RebuildCause::Automatic };
        let store = self.controller.replica.store.clone();
        blocking(move || store.edit_identity(|identity| identity.rebuild = Some(cause))).await?;
        self.controller.restart.notify_one();
        Ok(())
    }

    /// The controller restarts, so its answer may be lost. Whether it worked shows in its identity afterwards.
    pub async fn order_rebuild(&self, id: u64, address: &str, by_operator: bool) -> Result<(), Status> {
        let controller = &self.controller;
        // Check that a majority is sound. The withdrawn member cannot be part of it.
        controller.catch_up().await?;
        controller.confirm_digest().await?;
        self.drop_log().await?;
        tracing::warn!("controller {id} at {address} has withdrawn, and is being rebuilt");
        let mut peer = controller.peers.client(address, Lane::Control)?;
        let _ = tokio::time::timeout(SNAPSHOT_TIMEOUT, peer.rebuild(RebuildRequest { target: id, by_operator })).await;
        Ok(())
    }

    /// Purges the log, so that a new member gets the majority's state as a snapshot and does not work out its own from
    /// the same entries.
    async fn drop_log(&self) -> Result<(), Status> {
        let (raft, no_leader) = (&self.controller.raft, || self.controller.no_leader());
        let applied = raft.metrics().borrow_watched().last_applied;
        raft.trigger().snapshot().await.map_err(|_| no_leader())?;
        let wait = raft.wait(Some(SNAPSHOT_TIMEOUT));
        wait.metrics(|metrics| metrics.snapshot >= applied, "a snapshot").await.map_err(|_| no_leader())?;
        raft.trigger().purge_log(applied.map_or(0, |id| id.index)).await.map_err(|_| no_leader())?;
        wait.metrics(|metrics| metrics.purged >= applied, "a purge").await.map(drop).map_err(|_| no_leader())
    }

    pub async fn keep_rebuilding(&self) -> Infallible {
        loop {
            sleep(CHECK_INTERVAL).await;
            if self.leaderships.borrow().is_none() {
                continue;
            }
            for (&member, node) in self.controller.membership().nodes().filter(|&(&id, _)| id != self.controller.id) {
                if let Err(status) = self.rebuild_if_due(member, &node.addr).await {
                    tracing::warn!("cannot rebuild member {member} yet: {}", status.message());
                }
            }
        }
    }

    async fn rebuild_if_due(&self, member: u64, address: &str) -> Result<(), Status> {
        let Ok(found) = self.controller.identify(member, address).await else { return Ok(()) };
        if found.id == member && found.has_withdrawn() && !found.rebuilt_automatically {
            self.order_rebuild(member, address, false).await?;
        } else if found.replaces == Some(member) && found.rebuilt_automatically {
            let action = v1::Action {
                at: Some(timestamp(clocks::utc())),
                operator: "(automatic)".to_owned(),
                verb: "rebuild member".to_owned(),
                subject: format!("{member} at {address}"),
                ..Default::default()
            };
            self.change_members(action, Some(member.to_string()), Some(address.to_owned())).await?;
        }
        Ok(())
    }
}

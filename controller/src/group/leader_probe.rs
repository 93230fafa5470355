//! Shortens a failover when the leader's process has died, which its host shows by refusing connections.
//!
//! A follower may start an election once the leader's lease has expired. Raft then waits a further random time, in case
//! the leader is only slow and to keep the candidates apart. If a probe of the leader's port is refused, it is not
//! merely slow, so the followers skip that wait and start elections in order of id.

use std::io::ErrorKind::ConnectionRefused;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::controller::Controller;

/// An allowance for the other followers, which heard the last heartbeat a little earlier or later.
const HEARTBEAT_SKEW: Duration = Duration::from_millis(10);

pub async fn keep_probing_leader(controller: Arc<Controller>) {
    let lease = Duration::from_millis(controller.tuning.election_max_ms);
    while let Ok((vote, heard)) =
        controller.raft.with_raft_state(|state| (*state.vote_ref(), state.vote_last_modified())).await
    {
        // The metrics may still name the last leader when this member has already voted for the next.
        let leader = controller.other_leader().filter(|leader| vote.committed && vote.leader_id.node_id == leader.id);
        let Some((leader, heard)) = leader.zip(heard) else {
            sleep(lease / 2).await;
            continue;
        };
        let earlier_candidates =
            controller.membership().voter_ids().filter(|&id| id != leader.id && id < controller.id).count();
        let due = lease + HEARTBEAT_SKEW + lease / 6 * earlier_candidates as u32;
        match due.checked_sub(openraft::Instant::elapsed(&heard)) {
            Some(remaining) => sleep(remaining).await,
            None => {
                let probe = timeout(lease, TcpStream::connect(&leader.address)).await;
                if matches!(probe, Ok(Err(error)) if error.kind() == ConnectionRefused) {
                    let _ = controller.raft.trigger().elect(true).await;
                }
                sleep(lease).await;
            }
        }
    }
}

//! One controller's parts, which its services and background tasks share, and what they say of the group.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use berth_planner::ClockSample;
use berth_proto::refusal::Reason;
use openraft::Instant;
use openraft::async_runtime::WatchReceiver;
use tokio::sync::{Notify, watch};
use tonic::Status;

use super::read_batcher::ReadIndexBatcher;
use crate::clocks::{self, LeaderClock, PeerClocks};
use crate::counters::Counters;
use crate::raft::integrity::Integrity;
use crate::raft::{ElectionPause, Network, Peers, Raft};
use crate::settings::Tuning;
use crate::state::registry::Registry;
use crate::storage::types::Membership;
use crate::storage::{Committed, Replica, TablesView};

pub struct Controller {
    pub id: u64,
    pub raft: Raft,
    pub election_pause: ElectionPause,
    pub replica: Arc<Replica>,
    pub peers: Arc<Peers>,
    pub integrity: Arc<Integrity>,
    pub clocks: PeerClocks,
    pub tuning: Tuning,
    /// Set while this controller leads and is ready to decide.
    leader_clock: Mutex<Option<watch::Receiver<LeaderClock>>>,
    /// False once linearizable reads have failed for a few seconds.
    pub in_touch: watch::Sender<bool>,
    /// The last leader that answered does not list it. Its own copy of the membership will never show that.
    removed: AtomicBool,
    /// Held through each edit of the registry.
    pub(super) registry_lock: tokio::sync::Mutex<()>,
    pub(super) read_batcher: ReadIndexBatcher,
    /// Notified when its folder is to be rebuilt, which takes a restart.
    pub restart: Notify,
}

/// Another controller, which this one takes to be the leader.
#[derive(Clone, PartialEq, Eq)]
pub struct OtherLeader {
    pub id: u64,
    pub address: String,
}

impl Controller {
    pub fn new(
        raft: Raft,
        election_pause: ElectionPause,
        replica: Arc<Replica>,
        network: Network,
        clocks: PeerClocks,
        tuning: Tuning,
    ) -> Self {
        Self {
            id: replica.store.member(),
            raft,
            election_pause,
            replica,
            peers: network.peers,
            integrity: network.integrity,
            clocks,
            tuning,
            leader_clock: Mutex::default(),
            in_touch: watch::Sender::new(true),
            removed: AtomicBool::new(false),
            registry_lock: Default::default(),
            read_batcher: ReadIndexBatcher::default(),
            restart: Notify::new(),
        }
    }

    pub fn counters(&self) -> &Counters {
        &self.replica.store.counters
    }

    /// A copy of the registry as this replica has it now.
    pub fn registry(&self) -> Registry {
        self.replica.registry().borrow().clone()
    }

    pub fn set_leader_clock(&self, clock: Option<watch::Receiver<LeaderClock>>) {
        *self.leader_clock.lock().expect("no panic under this lock") = clock;
    }

    /// As it reads now. `None` unless this controller leads.
    pub fn leader_clock(&self) -> Option<LeaderClock> {
        let at_last_turn = *self.leader_clock.lock().expect("no panic under this lock").as_ref()?.borrow();
        Some(at_last_turn.advanced_to(clocks::monotonic()))
    }

    /// Whether it leads, and its scheduler has stopped taking turns.
    pub fn is_stalled(&self) -> bool {
        self.leader_clock().is_some_and(LeaderClock::is_stalled)
    }

    pub fn membership(&self) -> Membership {
        self.raft.server_metrics().borrow_watched().membership_config.membership().clone()
    }

    pub fn address_of(&self, member: u64) -> Option<String> {
        let metrics = self.raft.server_metrics();
        metrics.borrow_watched().membership_config.get_node(&member).map(|node| self.peers.locate(member, &node.addr))
    }

    pub fn other_leader(&self) -> Option<OtherLeader> {
        let id = self.raft.server_metrics().borrow_watched().current_leader.filter(|&leader| leader != self.id)?;
        Some(OtherLeader { id, address: self.address_of(id)? })
    }

    /// A leader that is cut off still calls itself one, so its followers' answers are what counts.
    pub fn leads_a_majority(&self) -> bool {
        let Some(leader) = self.raft.as_leader().ok().filter(|_| !self.integrity.has_withdrawn()) else { return false };
        leader.last_quorum_acked().is_some_and(|at| at.elapsed() < self.tuning.quorum_timeout())
            || self.membership().voter_ids().eq([self.id])
    }

    /// Whether a majority of the voters hear from this controller but cannot dial it. Clients then cannot either.
    pub fn is_undialable(&self) -> bool {
        let membership = self.membership();
        self.integrity.reachability.count_unable_to_dial_us(membership.voter_ids()) * 2 > membership.voter_ids().count()
    }

    /// The time by the clocks of a majority, if that many have been read lately.
    pub fn agreed_time(&self) -> Option<ClockSample> {
        let voters: Vec<_> = self.raft.server_metrics().borrow_watched().membership_config.voter_ids().collect();
        self.clocks.sample(self.id, &voters)
    }

    pub fn is_removed(&self) -> bool {
        self.removed.load(Ordering::Relaxed)
    }

    pub fn set_removed(&self, is_removed: bool) {
        let was_removed = self.removed.swap(is_removed, Ordering::Relaxed);
        if is_removed && !was_removed {
            tracing::warn!("this controller has been removed from its group, and can be stopped");
        }
    }

    /// The refusal for a call that needs a leader when there is none, with the likeliest cause.
    pub fn no_leader(&self) -> Status {
        if let Err(unfit) = self.integrity.check_fit() {
            return unfit;
        }
        match self.address_of(self.id) {
            _ if self.is_removed() => Reason::NotInitialised.status("this controller has been removed from its group"),
            None => Reason::NotInitialised.status("this controller is in no group; `berth cluster init` forms one"),
            Some(_) => Reason::NoQuorum.status("no leader: an election is under way, or a majority is out of reach"),
        }
    }

    /// Awaits a call to the leader, giving up as soon as another is known: a frozen one would never answer.
    pub async fn unless_deposed<T>(
        &self,
        leader: &OtherLeader,
        call: impl Future<Output = Result<T, Status>>,
    ) -> Result<T, Status> {
        let explain = |status: Status| {
            let is_transport_error = std::error::Error::source(&status).is_some();
            if is_transport_error {
                Reason::NoQuorum.status(format!("no leader: the last one, {}, is out of reach", leader.address))
            } else if Reason::BadCertificate.matches(&status) {
                // The leader has refused this controller's certificate and not the caller's, so the caller should ask
                // another.
                Reason::NotInitialised.status(status.message())
            } else if Reason::NoQuorum.matches(&status) {
                Reason::NoQuorum.status(format!("its leader, {}, says: {}", leader.address, status.message()))
            } else {
                status
            }
        };
        let mut metrics = self.raft.server_metrics();
        let deposed =
            async { while self.other_leader().as_ref() == Some(leader) && metrics.changed().await.is_ok() {} };
        tokio::select! {
            result = call => result.map_err(explain),
            () = deposed => Err(self.no_leader()),
        }
    }

    /// Reads the committed state, off the async workers.
    pub async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Committed, &TablesView) -> io::Result<T> + Send + 'static,
    ) -> Result<T, Status> {
        let replica = self.replica.clone();
        blocking(move || replica.read(read)).await
    }
}

/// Runs disk work off the async workers. A failure is `Unavailable`, so that the caller asks another controller.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> Result<T, Status> {
    let result = tokio::task::spawn_blocking(work).await.map_err(io::Error::other).flatten();
    result.map_err(|error| Status::unavailable(format!("this controller cannot use its store: {error}")))
}

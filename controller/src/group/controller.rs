//! What the services and background tasks of one controller share.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use berth_planner::ClockSample;
use berth_proto::refusal::Reason;
use berth_proto::v1::member::Trouble;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use openraft::async_runtime::WatchReceiver;
use openraft::errors::{LinearizableReadError, RaftError};
use openraft::{Instant, ReadPolicy};
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};
use tonic::Status;

use super::reads::ReadIndexBatcher;
use crate::clocks::{self, PeerClocks};
use crate::leader::Leadership;
use crate::raft::integrity::{Integrity, MessageKind};
use crate::raft::{ElectionPause, Membership, Peers, Raft};
use crate::schema::peer::Identity;
use crate::settings::tuning::Tuning;
use crate::storage::{Committed, RebuildCause, Replica, TablesView};

/// How long a read waits for a quorum before it says that there is none.
pub const READ_TIMEOUT: Duration = Duration::from_millis(1500);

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
    pub leadership: watch::Sender<Option<Arc<Leadership>>>,
    /// False once linearizable reads have failed for a few seconds.
    pub in_touch: watch::Sender<bool>,
    /// The last leader heard leaves it out. Its own copy of the membership never will.
    pub removed: AtomicBool,
    /// Held by the one who edits the registry.
    pub registry_lock: tokio::sync::Mutex<()>,
    pub read_batcher: ReadIndexBatcher,
    /// Its folder is to be rebuilt, which takes a new start.
    pub restart: Notify,
}

/// Another controller, which this one takes to be the leader.
#[derive(Clone, PartialEq, Eq)]
pub struct OtherLeader {
    pub id: u64,
    pub address: String,
}

impl Controller {
    /// Whether it leads, and its scheduler has stopped coming round.
    pub fn is_stalled(&self) -> bool {
        self.leadership.borrow().as_ref().is_some_and(|leadership| leadership.clock().is_stalled())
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
        let patience = self.tuning.quorum_timeout();
        let Some(leader) = self.raft.as_leader().ok().filter(|_| !self.integrity.has_withdrawn()) else { return false };
        leader.last_quorum_acked().is_some_and(|at| at.elapsed() < patience)
            || self.membership().voter_ids().eq([self.id])
    }

    /// Whether a majority of the voters hear from it, and cannot dial it. Neither can clients, then.
    pub fn is_undialable(&self) -> bool {
        let membership = self.membership();
        self.integrity.reachability.count_unable_to_dial_us(membership.voter_ids()) * 2 > membership.voter_ids().count()
    }

    pub fn agreed_time(&self) -> Option<ClockSample> {
        let voters: Vec<_> = self.raft.server_metrics().borrow_watched().membership_config.voter_ids().collect();
        self.clocks.moment(self.id, &voters)
    }

    pub fn is_removed(&self) -> bool {
        self.removed.load(Ordering::Relaxed)
    }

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

    /// The log index that a replica must have applied to have every acknowledged write. Only a leader can say.
    pub async fn read_index(&self) -> Result<u64, Status> {
        loop {
            self.integrity.await_fit().await?;
            match self.raft.get_read_linearizer(ReadPolicy::ReadIndex).await {
                Ok(linearizer) => return Ok(linearizer.read_log_id().index()),
                // One slow round of heartbeats is not yet a lost quorum.
                Err(RaftError::APIError(LinearizableReadError::QuorumNotEnough(_))) if self.leads_a_majority() => {}
                Err(_) => return Err(self.no_leader()),
            }
        }
    }

    /// Waits until this replica has every write that was acknowledged before the call.
    pub async fn catch_up(&self) -> Result<(), Status> {
        let wait = async {
            self.integrity.check_fit()?;
            let (index, leaders) = match self.other_leader() {
                Some(_) => self.leaders_read_index().await.map(|checksum| (checksum.index, Some(checksum)))?,
                None => (self.read_index().await?, None),
            };
            self.raft.wait(None).applied_index_at_least(Some(index), "read").await.map_err(|_| self.no_leader())?;
            // A difference starts a comparison, and the read waits for its verdict.
            leaders.into_iter().for_each(|checksum| self.integrity.check_against(checksum));
            self.integrity.await_fit().await
        };
        timeout(READ_TIMEOUT, wait).await.unwrap_or_else(|_| Err(self.no_leader()))
    }

    /// Awaits a call to the leader, giving up as soon as another is known: a frozen one would never answer.
    pub async fn unless_deposed<T>(
        &self,
        leader: &OtherLeader,
        call: impl Future<Output = Result<T, Status>>,
    ) -> Result<T, Status> {
        let mut metrics = self.raft.server_metrics();
        let deposed =
            async { while self.other_leader().as_ref() == Some(leader) && metrics.changed().await.is_ok() {} };
        tokio::select! {
            result = call => result.map_err(|status| match std::error::Error::source(&status) {
                Some(_) => Reason::NoQuorum.status(format!("no leader: the last one, {}, is out of reach", leader.address)),
                // This controller's certificate, and not its caller's, who should ask another.
                None if Reason::BadCertificate.matches(&status) => Reason::NotInitialised.status(status.message()),
                None if Reason::NoQuorum.matches(&status) => {
                    Reason::NoQuorum.status(format!("its leader, {}, says: {}", leader.address, status.message()))
                }
                None => status,
            }),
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

    /// `asker` is 0 for none.
    pub fn identity(&self, asker: u64) -> Identity {
        let stored = self.replica.store.identity();
        let trouble = self.integrity.trouble().or(self.is_undialable().then_some(Trouble::Moved));
        let metrics = self.raft.metrics().borrow_watched().clone();
        let clock = self.leadership.borrow().as_ref().map(|leadership| leadership.clock());
        let own = self.peers.credentials().current();
        Identity {
            id: self.id,
            header: Some(self.integrity.header(asker)),
            trouble: trouble.unwrap_or_default().into(),
            replaces: stored.replaces,
            rebuilt_automatically: stored.rebuilt == Some(RebuildCause::Automatic),
            authorities_digest: own.bundle.digest().to_owned(),
            issuer: own.issuer.clone().unwrap_or_default(),
            certificate_name: own.leaf.holder.name.clone(),
            enrolled: own.leaf.enrolled.millis(),
            initialised: metrics.last_log_index.is_some() || metrics.last_applied.is_some() || metrics.current_term > 0,
            leading: clock.is_some() && self.leads_a_majority(),
            applied: metrics.last_applied.map(|id| id.index),
            snapshot: metrics.snapshot.map(|id| id.index),
            purged: metrics.purged.map(|id| id.index),
            term: metrics.current_term,
            version: env!("CARGO_PKG_VERSION").to_owned(),
            utc: clocks::utc().millis(),
            clock_count: self.clocks.count(clock),
            clock_synchronised: clocks::is_synchronised(),
            ledger_time: clock.map(|clock| clock.now().millis()),
            members: self.membership().nodes().map(|(&id, _)| id).collect(),
            time_disputed: clock.is_some_and(|clock| clock.disputed),
        }
    }

    /// Who is at an address. The error is a cause in words.
    pub async fn identify(&self, expected: u64, address: &str) -> Result<Identity, String> {
        let identity = self.peers.identify(address, self.integrity.header(expected)).await?;
        // Whoever answers is worth hearing, even if its messages would be refused.
        let _ = self.integrity.accept(&identity.header.unwrap_or_default(), MessageKind::Answer);
        Ok(identity)
    }

    /// Asks every member who it is. Each answer comes as it arrives; `None` is no answer, or one under another id.
    pub fn poll_members(&self) -> impl futures::Stream<Item = (u64, Option<Identity>)> + Unpin + use<'_> {
        self.poll_addresses().map(|(member, found)| (member, found.filter(|found| found.id == member)))
    }

    /// Whoever answers at each member's address.
    pub fn poll_addresses(&self) -> impl futures::Stream<Item = (u64, Option<Identity>)> + Unpin + use<'_> {
        let ask = async |member, listed: String| {
            let address = self.peers.locate(member, &listed);
            let identity = match member == self.id {
                true => Some(self.identity(0)),
                false => self.identify(member, &address).await.ok(),
            };
            if let Some(identity) = identity.as_ref().filter(|found| found.id == member) {
                self.clocks.record(identity);
                let is_out = !identity.members.contains(&self.id);
                if identity.leading && !self.removed.swap(is_out, Ordering::Relaxed) && is_out {
                    tracing::warn!("this controller has been removed from its group, and can be stopped");
                }
            } else {
                self.peers.forget_redirect(member, &address);
            }
            (member, identity)
        };
        self.membership()
            .nodes()
            .map(move |(&member, node)| ask(member, node.addr.clone()))
            .collect::<FuturesUnordered<_>>()
    }

    /// Keeps the peers' clock readings fresh, and the connections that an election will need open.
    pub async fn keep_polling_members(self: Arc<Self>) {
        loop {
            let unanswered =
                self.poll_members().filter_map(async |(member, answer)| answer.is_none().then_some(member));
            self.integrity.reachability.note_poll(unanswered.collect().await);
            self.peers.forget_finished_redirects(&self.membership());
            let integrity = self.integrity.clone();
            // A store that cannot be written stops Raft, which says why.
            let _ = blocking(move || integrity.save_peer_marks()).await;
            sleep(Duration::from_secs(1)).await;
        }
    }
}

/// A failure of this controller's disk is no answer to the caller, who should ask another.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> Result<T, Status> {
    let result = tokio::task::spawn_blocking(work).await.map_err(io::Error::other).flatten();
    result.map_err(|error| Status::unavailable(format!("this controller cannot use its store: {error}")))
}

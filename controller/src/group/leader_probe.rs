//! Replaces a leader whose process has died, without waiting for its lease to expire.
//!
//! Each follower keeps an idle connection to the leader, which the leader's host closes when the process ends. If the
//! host then refuses a new one, the follower asks the other voters whether it refuses them too: a firewall may turn one
//! member away from a healthy leader. If a majority is refused, they drop the lease, as they do for a planned handover,
//! and the one with the longest log stands for election. No read relies on the lease, so a mistake costs only an
//! election.

use std::cmp::Reverse;
use std::convert::Infallible;
use std::io::ErrorKind::ConnectionRefused;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesUnordered;
use openraft::async_runtime::WatchReceiver;
use openraft::raft::TransferLeaderRequest;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};

use super::controller::Controller;
use crate::raft::Lane;
use crate::schema::peer::{LeaderProbe, ProbeLeaderRequest, TakeOverRequest};
use crate::storage::types::{LogId, Vote};

/// The pause between connections doubles from the first of these to the second, for as long as none lasts.
const MIN_PAUSE: Duration = Duration::from_millis(2);
const MAX_PAUSE: Duration = Duration::from_millis(250);
const CALL_TIMEOUT: Duration = Duration::from_secs(1);
/// How long the other voters have to answer once a majority has. Followers that hear the same voters choose alike.
const LATE_ANSWER_TIMEOUT: Duration = Duration::from_millis(20);

/// A voter that finds the leader dead.
struct Witness {
    id: u64,
    last: Option<LogId>,
}

pub async fn keep_probing_leader(controller: Arc<Controller>) {
    let (mut metrics, mut leader) = (controller.raft.server_metrics(), None);
    loop {
        let probe = async {
            match leader {
                Some(vote) => controller.probe_until_replaced(vote).await,
                None => std::future::pending().await,
            }
        };
        // An election that has begun may fail, so the probes go on until one is won.
        let next = async {
            loop {
                let vote = metrics.borrow_watched().vote;
                if vote.committed && Some(vote) != leader {
                    return Some(vote);
                }
                metrics.changed().await.ok()?;
            }
        };
        let next = tokio::select! {
            biased;
            next = next => next,
            never = probe => match never {},
        };
        let Some(next) = next else { return };
        leader = Some(next);
    }
}

impl Controller {
    /// `leader` is the vote by which it leads.
    async fn probe_until_replaced(&self, leader: Vote) -> Infallible {
        let (id, mut pause) = (leader.leader_id.node_id, MIN_PAUSE);
        if id == self.id {
            return std::future::pending().await;
        }
        loop {
            let began = Instant::now();
            if let Some(address) = self.address_of(id) {
                match TcpStream::connect(address).await {
                    // The leader sends nothing, and hangs up when it has waited long enough for a handshake.
                    Ok(mut idle) => drop(idle.read(&mut [0]).await),
                    Err(error) if error.kind() == ConnectionRefused => self.replace_if_dead(leader).await,
                    Err(_) => {}
                }
            }
            if began.elapsed() > MAX_PAUSE {
                pause = MIN_PAUSE;
            }
            sleep(pause).await;
            pause = MAX_PAUSE.min(pause * 2);
        }
    }

    /// Looks whether the member `leader` is dead. It is not if it answers on a connection that is open already.
    pub async fn probe_leader(&self, leader: u64) -> LeaderProbe {
        let is_refused = async |address: &str| {
            let connected = timeout(CALL_TIMEOUT, TcpStream::connect(address)).await;
            matches!(connected, Ok(Err(error)) if error.kind() == ConnectionRefused)
        };
        let dead = match self.address_of(leader) {
            Some(address) => is_refused(&address).await && self.identify(leader, &address).await.is_err(),
            None => false,
        };
        let last = self.raft.with_raft_state(|state| state.log_ids.last().copied()).await;
        LeaderProbe { dead: dead && last.is_ok(), last: last.ok().flatten().map(Into::into) }
    }

    async fn replace_if_dead(&self, leader: Vote) {
        let Some(witnesses) = self.find_majority_of_witnesses(leader.leader_id.node_id).await else { return };
        let successor = witnesses.iter().max_by_key(|witness| (witness.last, Reverse(witness.id)));
        if successor.is_none_or(|successor| successor.id != self.id) {
            return;
        }
        join_all(witnesses.iter().map(|witness| timeout(CALL_TIMEOUT, self.end_lease(witness.id, leader)))).await;
        let vote = self.raft.with_raft_state(|state| *state.vote_ref()).await;
        if vote.is_ok_and(|vote| !self.election_pause.awaits_outcome(&vote)) {
            // The pre-vote keeps the term as it is, should another log have grown since it was reported.
            let _ = self.raft.trigger().elect(true).await;
        }
    }

    async fn find_majority_of_witnesses(&self, leader: u64) -> Option<Vec<Witness>> {
        self.integrity.check_not_withdrawn().ok()?;
        let ask = async |id: u64| {
            let probe = if id == self.id {
                self.probe_leader(leader).await
            } else {
                let mut peer = self.peers.client(&self.address_of(id)?, Lane::Control).ok()?;
                let request = ProbeLeaderRequest { header: Some(self.integrity.header(id)), leader };
                timeout(CALL_TIMEOUT, peer.probe_leader(request)).await.ok()?.ok()?.into_inner()
            };
            probe.dead.then(|| Witness { id, last: probe.last.map(Into::into) })
        };
        let voters = Vec::from_iter(self.membership().voter_ids());
        let mut answers: FuturesUnordered<_> = voters.iter().copied().filter(|&id| id != leader).map(ask).collect();
        let mut witnesses = Vec::new();
        while witnesses.len() * 2 <= voters.len() {
            witnesses.extend(answers.next().await?);
        }
        let late = async {
            while let Some(answer) = answers.next().await {
                witnesses.extend(answer);
            }
        };
        let _ = timeout(LATE_ANSWER_TIMEOUT, late).await;
        Some(witnesses)
    }

    /// A member drops a lease when it hears of a handover. This one is to the dead leader itself, so nobody acts on it.
    async fn end_lease(&self, member: u64, leader: Vote) -> Option<()> {
        let successor = leader.leader_id.node_id;
        if member == self.id {
            return self
                .raft
                .handle_transfer_leader(TransferLeaderRequest::new(leader, successor, None))
                .await
                .ok()?
                .ok();
        }
        let (header, from) = (Some(self.integrity.header(member)), Some(leader.into()));
        let mut peer = self.peers.client(&self.address_of(member)?, Lane::Control).ok()?;
        peer.take_over(TakeOverRequest { header, from, successor, last: None }).await.ok().map(drop)
    }
}

//! Settles a difference of digests by asking every voter: the majority's is the right one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::time::{sleep, timeout};
use tonic::Status;

use super::controller::{Controller, blocking};
use crate::raft::Lane;
use crate::raft::integrity::Fitness;
use crate::schema::peer::{Checksum, Header};
use crate::storage::Withdrawal;

/// How long a member has to apply the log as far as this one has, and to answer.
const COMPARE_TIMEOUT: Duration = Duration::from_secs(1);
const RETRY_INTERVAL: Duration = Duration::from_millis(250);

#[derive(PartialEq, Eq)]
enum DigestVote {
    Agrees,
    Differs,
    NoMajority,
}

impl Controller {
    /// This replica's digest at `index`, once it has applied that far.
    pub async fn checksum_at(&self, index: u64) -> Result<Checksum, Status> {
        let mut digests = self.replica.digests();
        let reached = timeout(COMPARE_TIMEOUT, digests.wait_for(|digests| digests.has_reached(index))).await;
        let found = reached.ok().and_then(|digests| digests.ok()?.at(index));
        found.ok_or_else(|| Status::unavailable(format!("this controller has no digest at entry {index}")))
    }

    async fn compare(&self) -> DigestVote {
        let Some(own) = self.replica.digests().borrow().latest() else { return DigestVote::NoMajority };
        let ask = async |voter: u64| {
            if voter == self.id {
                return Some(own.digest);
            }
            let mut peer = self.peers.client(&self.address_of(voter)?, Lane::Control).ok()?;
            let header = Header { applied: Some(own), ..self.integrity.header(voter) };
            Some(timeout(COMPARE_TIMEOUT, peer.compare(header)).await.ok()?.ok()?.get_ref().digest)
        };
        let mut answers: FuturesUnordered<_> = self.membership().voter_ids().map(ask).collect();
        let (voters, mut votes) = (answers.len(), BTreeMap::<u64, usize>::new());
        while let Some(answer) = answers.next().await {
            let Some(digest) = answer else { continue };
            self.integrity.check_against(Checksum { digest, ..own });
            let count = votes.entry(digest).or_default();
            *count += 1;
            if *count * 2 > voters {
                return if digest == own.digest { DigestVote::Agrees } else { DigestVote::Differs };
            }
        }
        DigestVote::NoMajority
    }

    /// Checks that a majority has this replica's digest. A new leader plans on its own copy, so it does this first.
    pub async fn confirm_digest(&self) -> Result<(), Status> {
        match self.compare().await {
            DigestVote::Agrees => self.integrity.await_fit().await,
            DigestVote::Differs | DigestVote::NoMajority => {
                Err(Status::unavailable("no majority has this replica's digest"))
            }
        }
    }

    /// Returns once this controller has withdrawn, and has noted that on disk.
    pub async fn keep_comparing(self: Arc<Self>) {
        let (integrity, mut fitness) = (&self.integrity, self.integrity.fitness());
        let cause = loop {
            let before = *fitness.wait_for(|&now| now != Fitness::Fit).await.expect("this holds the sender");
            if let Fitness::Withdrawn(cause) = before {
                break cause;
            }
            match self.compare().await {
                DigestVote::Differs => integrity.withdraw(Withdrawal::Diverged),
                DigestVote::Agrees => {
                    if integrity.transition(before, Fitness::Fit) && before == Fitness::Disputed {
                        tracing::info!("a majority has this controller's ledger, so it serves again");
                    }
                }
                DigestVote::NoMajority => {
                    if integrity.transition(Fitness::Comparing, Fitness::Disputed) {
                        integrity.check_fit().unwrap_or_else(|status| tracing::error!("{}", status.message()));
                    }
                    sleep(RETRY_INTERVAL).await;
                }
            }
        };
        integrity
            .check_fit()
            .unwrap_or_else(|status| tracing::error!("withdrawn from the group: {}", status.message()));
        let store = self.replica.store.clone();
        if let Err(status) = blocking(move || store.edit_identity(|identity| identity.withdrawn = Some(cause))).await {
            tracing::error!("cannot note the withdrawal: {}", status.message());
        }
    }
}

//! Takes one leadership's proposals through Raft, many at a time and in order.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::time::Duration;

use futures::future::OptionFuture;
use openraft::errors::{ClientWriteError, ForwardReason};
use openraft::impls::ProgressResponder;
use openraft::type_config::alias::CommittedLeaderIdOf;
use tokio::sync::{mpsc, watch};

use super::scheduler_loop::{Parcel, Reply};
use crate::raft::{Proposal, Raft, Types};

/// The scheduler pauses when this many proposals await their commit.
const PROPOSALS_IN_FLIGHT: usize = 256;
const PAUSE_FOR_THE_LEASE: Duration = Duration::from_millis(10);
const RAFT_STOPPED: &str = "Raft has stopped";

/// Fails at the first proposal that does, since all later ones were planned on top of it.
pub async fn commit_in_order(
    raft: &Raft,
    term: CommittedLeaderIdOf<Types>,
    mut parcels: mpsc::Receiver<Parcel>,
    applied: watch::Sender<u64>,
) -> Result<Infallible, String> {
    let append = async |proposal: Proposal, replies: Vec<Reply>| {
        let (responder, result) = ProgressResponder::complete_only();
        let write = raft.write(proposal.clone()).with_leader(term).responder(responder);
        write.await.map(|()| (proposal, result, replies)).map_err(|_| RAFT_STOPPED)
    };
    let mut in_flight = VecDeque::new();
    loop {
        let has_room = in_flight.len() < PROPOSALS_IN_FLIGHT;
        let oldest = OptionFuture::from(in_flight.front_mut().map(|(_, result, _)| result));
        let result = tokio::select! {
            biased;
            Some(result) = oldest => result,
            parcel = parcels.recv(), if has_room => {
                match (parcel.ok_or("the scheduler has stopped")?, in_flight.back_mut()) {
                    (Parcel::Proposal(bytes), _) => in_flight.push_back(append(Proposal(bytes.into()), Vec::new()).await?),
                    (Parcel::Replies(replies), Some((.., waiting))) => Vec::extend(waiting, replies),
                    (Parcel::Replies(replies), None) => replies.into_iter().for_each(|reply| reply()),
                }
                continue;
            }
        };
        match Result::map_err(result, |_| RAFT_STOPPED)? {
            Ok(openraft::raft::ClientWriteResponse { data: Some(declined), .. }) => {
                return Err(format!("the ledger declined a proposal: {declined}"));
            }
            Ok(_) => {
                in_flight.pop_front().into_iter().flat_map(|(.., replies)| replies).for_each(|reply| reply());
                applied.send_modify(|count| *count += 1);
            }
            // Slow followers are no reason to fail every call and drop every agent. Any later proposal that did get
            // into the log follows one that did not, so it has no effect, and all can be sent again.
            Err(ClientWriteError::ForwardToLeader(refusal)) if refusal.reason == ForwardReason::LeaseExpired => {
                tokio::time::sleep(PAUSE_FOR_THE_LEASE).await;
                for (proposal, _, replies) in std::mem::take(&mut in_flight) {
                    in_flight.push_back(append(proposal, replies).await?);
                }
            }
            Err(_) => return Err("the leadership has moved on".to_owned()),
        }
    }
}

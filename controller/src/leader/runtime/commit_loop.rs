//! Carries out what the core's [`CommitQueue`] asks for: appends to Raft, and replies.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::time::Duration;

use futures::future::OptionFuture;
use openraft::errors::{ClientWriteError, ForwardReason};
use openraft::impls::ProgressResponder;
use openraft::raft::{ClientWriteResponse, ClientWriteResult};
use openraft::type_config::alias::CommittedLeaderIdOf;
use tokio::sync::{mpsc, watch};

use super::handle::{ReplySender, deliver};
use super::stop_reason::StopReason;
use crate::leader::core::{CommitAction, CommitItem, CommitQueue, CommitResult};
use crate::raft::Raft;
use crate::storage::types::{Proposal, Types};

const LEASE_RETRY_DELAY: Duration = Duration::from_millis(10);

/// Publishes the number of applied proposals in `applied`.
pub(super) async fn run(
    raft: &Raft,
    term: CommittedLeaderIdOf<Types>,
    mut items: mpsc::Receiver<CommitItem<ReplySender>>,
    applied: watch::Sender<u64>,
) -> Result<Infallible, StopReason> {
    let append = async |bytes| {
        let (responder, result) = ProgressResponder::complete_only();
        let write = raft.write(Proposal(bytes)).with_leader(term).responder(responder);
        write.await.map(|()| result).map_err(|_| StopReason::RaftStopped)
    };
    let mut queue = CommitQueue::default();
    let mut results = VecDeque::new();
    loop {
        let action = tokio::select! {
            biased;
            Some(result) = OptionFuture::from(results.front_mut()) => {
                results.pop_front();
                let result = Result::map_err(result, |_| StopReason::RaftStopped)?;
                let action = queue.on_result(commit_result(result))?;
                applied.send_replace(queue.applied());
                Some(action)
            }
            item = items.recv(), if queue.has_room() => queue.push(item.ok_or(StopReason::SchedulerStopped)?),
        };
        match action {
            None => {}
            Some(CommitAction::Append(proposal)) => results.push_back(append(proposal).await?),
            Some(CommitAction::AppendAgain(proposals)) => {
                tokio::time::sleep(LEASE_RETRY_DELAY).await;
                results.clear();
                for proposal in proposals {
                    results.push_back(append(proposal).await?);
                }
            }
            Some(CommitAction::Deliver(replies)) => replies.into_iter().for_each(deliver),
        }
    }
}

fn commit_result(result: ClientWriteResult<Types>) -> CommitResult {
    match result {
        Ok(ClientWriteResponse { data: None, .. }) => CommitResult::Applied,
        Ok(ClientWriteResponse { data: Some(declined), .. }) => CommitResult::Declined(declined),
        Err(ClientWriteError::ForwardToLeader(refusal)) if refusal.reason == ForwardReason::LeaseExpired => {
            CommitResult::LeaseExpired
        }
        Err(_) => CommitResult::NotLeader,
    }
}

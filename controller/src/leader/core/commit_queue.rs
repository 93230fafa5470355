//! Follows a leader's proposals through Raft, many at a time and in order, and holds each reply back until its commit.

use std::collections::VecDeque;
use std::fmt::Debug;

use prost::bytes::Bytes;

use super::command::Reply;
use crate::state::{Declined, PackedProposal};

const MAX_PROPOSALS_IN_FLIGHT: usize = 256;

pub enum CommitItem<T> {
    Proposal(PackedProposal),
    /// These are due once every earlier proposal is committed.
    Replies(Vec<Reply<T>>),
}

/// What Raft says of one proposal.
pub enum CommitResult {
    Applied,
    /// It was committed, but the replicated state did not take all of it.
    Declined(Declined),
    /// It was not appended, because the followers have been slow to answer. This controller still leads.
    LeaseExpired,
    NotLeader,
}

/// What the driver must do next.
pub enum CommitAction<T> {
    Append(Bytes),
    /// After a short pause, append these in order. Results are due for them, and no longer for any earlier append.
    AppendAgain(Vec<Bytes>),
    Deliver(Vec<Reply<T>>),
}

/// Every later proposal was planned on top of the one that failed, so the leader cannot go on.
#[derive(Debug, thiserror::Error)]
pub enum CommitError {
    #[error("the ledger declined a proposal: {0}")]
    Declined(Declined),
    #[error("the leadership has moved on")]
    NotLeader,
}

pub struct CommitQueue<T> {
    in_flight: VecDeque<InFlight<T>>,
    applied: u64,
}

struct InFlight<T> {
    proposal: Bytes,
    replies: Vec<Reply<T>>,
}

impl<T> Default for CommitQueue<T> {
    fn default() -> Self {
        Self { in_flight: VecDeque::new(), applied: 0 }
    }
}

impl<T> CommitQueue<T> {
    /// While this is false the driver pushes nothing, which pauses the leader's turns.
    pub fn has_room(&self) -> bool {
        self.in_flight.len() < MAX_PROPOSALS_IN_FLIGHT
    }

    /// How many of this leader's proposals have been applied.
    pub fn applied(&self) -> u64 {
        self.applied
    }

    pub fn push(&mut self, item: CommitItem<T>) -> Option<CommitAction<T>> {
        match (item, self.in_flight.back_mut()) {
            (CommitItem::Proposal(PackedProposal { bytes, .. }), _) => {
                self.in_flight.push_back(InFlight { proposal: bytes.clone(), replies: Vec::new() });
                Some(CommitAction::Append(bytes))
            }
            (CommitItem::Replies(replies), Some(last)) => {
                last.replies.extend(replies);
                None
            }
            (CommitItem::Replies(replies), None) => Some(CommitAction::Deliver(replies)),
        }
    }

    /// Takes the result of the oldest proposal in flight.
    pub fn on_result(&mut self, result: CommitResult) -> Result<CommitAction<T>, CommitError> {
        match result {
            CommitResult::Applied => {
                self.applied += 1;
                let replies = self.in_flight.pop_front().map(|oldest| oldest.replies);
                Ok(CommitAction::Deliver(replies.unwrap_or_default()))
            }
            // Slow followers are no reason to fail every call and drop every agent. If a later proposal did get into
            // the log, it follows one that did not, so it has no effect. All of them can thus be appended again.
            CommitResult::LeaseExpired => {
                Ok(CommitAction::AppendAgain(self.in_flight.iter().map(|each| each.proposal.clone()).collect()))
            }
            CommitResult::Declined(declined) => Err(CommitError::Declined(declined)),
            CommitResult::NotLeader => Err(CommitError::NotLeader),
        }
    }
}

//! openraft's values in the form that is stored and sent.

use std::collections::BTreeMap;
use std::io;

use openraft::impls::leader_id_adv::LeaderId;
use openraft::raft::{AppendError, AppendResult, ConflictHint};
use openraft::{BasicNode, EntryPayload};

use super::types::{LogEntry, LogId, Membership, Position, Proposal, StoredMembership, Types, Vote};
use crate::schema::peer::append_response::{self, Conflict};
use crate::schema::store;
use crate::schema::store::log_entry::Payload;
use crate::schema::store::membership::Voters;

impl From<LogId> for store::LogId {
    fn from(id: LogId) -> Self {
        Self { term: id.leader_id.term, leader: id.leader_id.node_id, index: id.index }
    }
}

impl From<store::LogId> for LogId {
    fn from(id: store::LogId) -> Self {
        Self::new(LeaderId { term: id.term, node_id: id.leader }, id.index)
    }
}

impl From<Vote> for store::Vote {
    fn from(vote: Vote) -> Self {
        Self { term: vote.leader_id.term, leader: vote.leader_id.node_id, committed: vote.committed }
    }
}

impl From<store::Vote> for Vote {
    fn from(vote: store::Vote) -> Self {
        Self { leader_id: LeaderId { term: vote.term, node_id: vote.leader }, committed: vote.committed }
    }
}

fn encode_membership(membership: &Membership) -> store::Membership {
    store::Membership {
        configs: membership
            .get_joint_config()
            .iter()
            .map(|ids| Voters { ids: ids.iter().copied().collect() })
            .collect(),
        addresses: membership.nodes().map(|(id, node)| (*id, node.addr.clone())).collect(),
    }
}

fn decode_membership(stored: store::Membership) -> io::Result<Membership> {
    let configs = stored.configs.into_iter().map(|voters| voters.ids.into_iter().collect()).collect::<Vec<_>>();
    let nodes: BTreeMap<_, _> = stored.addresses.into_iter().map(|(id, addr)| (id, BasicNode { addr })).collect();
    if configs.is_empty() {
        Ok(Membership::default())
    } else {
        Membership::new(configs, nodes).map_err(io::Error::other)
    }
}

pub fn encode_entry(entry: LogEntry) -> store::LogEntry {
    let payload = match entry.payload {
        EntryPayload::Blank => None,
        EntryPayload::Normal(proposal) => Some(Payload::Proposal(proposal.0)),
        EntryPayload::Membership(membership) => Some(Payload::Membership(encode_membership(&membership))),
    };
    store::LogEntry { id: Some(entry.log_id.into()), payload }
}

pub fn decode_entry(stored: store::LogEntry) -> io::Result<LogEntry> {
    let payload = match stored.payload {
        None => EntryPayload::Blank,
        Some(Payload::Proposal(bytes)) => EntryPayload::Normal(Proposal(bytes)),
        Some(Payload::Membership(membership)) => EntryPayload::Membership(decode_membership(membership)?),
    };
    Ok(LogEntry { log_id: stored.id.ok_or_else(|| io::Error::other("a log entry has no id"))?.into(), payload })
}

pub fn encode_position(position: &Position) -> store::Position {
    store::Position {
        applied: position.last_log_id.map(Into::into),
        membership_at: position.last_membership.log_id().map(Into::into),
        membership: Some(encode_membership(position.last_membership.membership())),
    }
}

pub fn decode_position(stored: store::Position) -> io::Result<Position> {
    let membership = decode_membership(stored.membership.unwrap_or_default())?;
    let last_membership = StoredMembership::new(stored.membership_at.map(Into::into), membership);
    Ok(Position { last_log_id: stored.applied.map(Into::into), last_membership })
}

pub fn encode_append_result(result: AppendResult<Types>) -> Option<append_response::Result> {
    match result {
        Ok(matched) => matched.map(|id| append_response::Result::Matched(id.into())),
        Err(AppendError::Conflict { log_id, hint }) => {
            let hint = hint.into_iter().flat_map(|hint| hint.log_ids).map(Into::into).collect();
            Some(append_response::Result::Conflict(Conflict { at: Some(log_id.into()), hint }))
        }
        Err(AppendError::HigherVote(vote)) => Some(append_response::Result::HigherVote(vote.into())),
    }
}

pub fn decode_append_result(result: Option<append_response::Result>) -> AppendResult<Types> {
    match result {
        None => Ok(None),
        Some(append_response::Result::Matched(id)) => Ok(Some(id.into())),
        Some(append_response::Result::Conflict(Conflict { at, hint })) => Err(AppendError::Conflict {
            log_id: at.unwrap_or_default().into(),
            hint: (!hint.is_empty()).then(|| ConflictHint::new(hint.into_iter().map(Into::into).collect())),
        }),
        Some(append_response::Result::HigherVote(vote)) => Err(AppendError::HigherVote(vote.into())),
    }
}

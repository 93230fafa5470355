//! openraft's types, as Berth fills them in.

use std::fmt;

use openraft::type_config::alias;

use crate::state::Declined;

/// Encoded ledger entries. Only the state machine looks inside.
#[derive(Clone)]
pub struct Proposal(pub prost::bytes::Bytes);

impl fmt::Display for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a proposal of {} bytes", self.0.len())
    }
}

/// Keeps users' scripts and environments out of openraft's logs.
impl fmt::Debug for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

openraft::declare_raft_types!(pub Types: D = Proposal, R = Option<Declined>);

pub type LogId = alias::LogIdOf<Types>;
pub type LogEntry = alias::EntryOf<Types>;
pub type Vote = alias::VoteOf<Types>;
pub type Membership = openraft::Membership<u64, openraft::BasicNode>;
pub type StoredMembership = alias::StoredMembershipOf<Types>;
/// The last entry applied, and the membership as of then.
pub type Position = alias::SnapshotMetaOf<Types>;
/// The tables, as an [`image`](super::image).
pub type SnapshotBytes = Box<dyn std::io::Read + Send + Sync>;
pub type Snapshot = alias::SnapshotOf<Types, SnapshotBytes>;

//! Packs a leader's decisions into proposals, each chained to the one before.
//!
//! The chain makes the committed state a prefix of the leader's view: if one proposal is lost, none planned on top
//! of it can apply.

use berth_ledger::{Action, Change, Entry};
use berth_proto::v1;
use prost::Message;
use prost::bytes::Bytes;

use super::registry::CLUSTER_VERSION;
use super::replicated::State;
use crate::schema::store;

/// A proposal closes once it passes this size.
const MAX_PROPOSAL_BYTES: usize = 1 << 20;

/// A ledger entry, and the work that it submits or adds, if any.
pub struct Decision {
    pub entry: Entry,
    pub work: Option<v1::Work>,
    /// The operator's order that it carries out.
    pub action: Option<v1::Action>,
}

impl Decision {
    /// Gives `work` to the entry that needs it, and `action` to the first.
    pub fn all(
        entries: Vec<Entry>,
        mut work: Option<v1::Work>,
        mut action: Option<v1::Action>,
    ) -> impl Iterator<Item = Self> {
        let needs_work = |change: &Change| {
            matches!(
                change,
                Change::Submit { .. } | Change::RequeueEnded(_) | Change::Update { action: Action::AddStep { .. }, .. }
            )
        };
        entries.into_iter().map(move |entry| Self {
            work: work.take_if(|_| entry.changes.iter().any(needs_work)),
            entry,
            action: action.take(),
        })
    }
}

impl State {
    /// The proposal that raises the cluster to this release's version, if it is lower. It must come before any other.
    pub fn upgrade_proposal(&self) -> Option<Vec<u8>> {
        let edit = store::Edit { follows: self.registry.general.edits, version: CLUSTER_VERSION, ..Default::default() };
        let proposal = store::Proposal { edit: Some(edit), ..Default::default() };
        (self.registry.version() < CLUSTER_VERSION).then(|| proposal.encode_to_vec())
    }
}

pub struct PackedProposal {
    pub bytes: Bytes,
    /// What `bytes` encodes. The simulator checks the replicas against these, which shows faults in the encoding too.
    pub entries: Vec<Entry>,
}

pub struct Proposer {
    last: u64,
    next: u64,
}

impl Proposer {
    /// `random` keeps this chain's ids apart from any other leader's.
    pub fn after(state: &State, random: u64) -> Self {
        Self { last: state.last_proposal, next: random }
    }

    /// How many of its proposals `state` lacks. It is a huge number if `state` has none of them, but some were made.
    pub fn lead_over(&self, state: &State) -> u64 {
        self.last.wrapping_sub(state.last_proposal)
    }

    /// The proposals must be appended in order.
    pub fn pack(&mut self, decisions: impl IntoIterator<Item = Decision>) -> Vec<PackedProposal> {
        let mut decisions = decisions.into_iter().peekable();
        let mut packed = Vec::new();
        while decisions.peek().is_some() {
            let mut proposal = store::Proposal { id: self.next, follows: self.last, ..Default::default() };
            let mut entries = Vec::new();
            let mut size = 0;
            while let Some(Decision { entry, work, action }) = decisions.next_if(|_| size < MAX_PROPOSAL_BYTES) {
                // An order that was refused is not something that an operator did.
                let was_refused = matches!(entry.changes[..], [Change::RecordRefusedKey { .. }]);
                let (work, action) = (work.map(|work| work.encode_to_vec()), action.filter(|_| !was_refused));
                let stored = store::Entry { work, action, ..(&entry).into() }.encode_to_vec();
                size += stored.len();
                proposal.entries.push(stored);
                entries.push(entry);
            }
            self.last = self.next;
            self.next = self.next.wrapping_add(1);
            packed.push(PackedProposal { bytes: proposal.encode_to_vec().into(), entries });
        }
        packed
    }
}

//! What applying a proposal gives back.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::sync::Arc;

use berth_ledger::{Allocation, AllocationDiff, ApplyError, NodeName, Time};

use super::tables::RowChange;
use crate::schema::store;

/// Why a committed proposal, or the rest of it, had no effect.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Declined {
    #[error("it was planned on top of a proposal that did not take effect")]
    OutOfOrder,
    #[error(transparent)]
    Refused(#[from] ApplyError),
}

/// What applying one proposal did.
#[derive(Default)]
pub struct Effects {
    /// To be written together, in order.
    pub rows: Vec<RowChange>,
    /// Nodes whose orders may have changed.
    pub nodes_to_tell: BTreeSet<NodeName>,
    pub diffs: Vec<AllocationDiff>,
    /// Each allocation as it was after a change that has a revision, in order.
    pub events: Vec<Arc<Allocation>>,
    pub declined: Option<Declined>,
    /// These two are gathered into a few rows at the end of the proposal, since each row has a fixed cost.
    pub(super) stored_events: store::Events,
    pub(super) idempotency_records: BTreeMap<Time, Vec<store::IdempotencyRecord>>,
    pub(super) pruned: bool,
}

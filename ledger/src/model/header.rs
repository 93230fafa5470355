//! The ledger's single values: its epoch, its time, the next id and the policy.

use std::sync::Arc;

use super::policy::Policy;
use crate::base::{AllocationId, ClockOffset, ClockState, Epoch, Time};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LedgerHeader {
    pub epoch: Epoch,
    /// The time of the last entry.
    pub time: Time,
    pub clock: ClockState,
    /// Set while the time is disputed.
    pub disputed_since: Option<Time>,
    /// The offset from the last time that an operator accepted an earlier time.
    pub clock_offset: ClockOffset,
    pub next_id: AllocationId,
    /// It came from a backup, and has no epoch of its own yet.
    pub restored: bool,
    pub policy: Arc<Policy>,
}

impl Default for LedgerHeader {
    fn default() -> Self {
        Self {
            epoch: Epoch::default(),
            time: Time::default(),
            clock: ClockState::Trusted,
            disputed_since: None,
            clock_offset: ClockOffset::default(),
            restored: false,
            next_id: AllocationId(1),
            policy: Arc::default(),
        }
    }
}

impl LedgerHeader {
    /// A restore skips at least this many ids, however little time has passed.
    pub const MIN_IDS_SKIPPED: u64 = 1_000_000;

    /// Whether the ledger may have come from a backup. If it began empty, an id from an earlier epoch belongs to
    /// another cluster, and means nothing here.
    pub fn may_be_restored(&self) -> bool {
        self.next_id.0 > Self::MIN_IDS_SKIPPED
    }
}

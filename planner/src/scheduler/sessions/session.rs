//! One agent's session with this leader.

use std::collections::BTreeMap;

use berth_ledger::{AllocationId, Epoch, Time};

use super::inventory::Inventory;
use super::report::AttemptReport;

/// A dead agent's last heartbeats can arrive after its successor's first try, but not between this many tries.
const PROOFS_OF_LIFE: u8 = 3;
const MAX_CHALLENGERS: usize = 256;

/// Why an agent is expected to turn up at another controller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Absence {
    /// It was asked to move. That takes one handshake, so work may start on its node meanwhile.
    Moving,
    /// The controller that holds its session is no longer heard.
    Orphaned,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SessionState {
    Open,
    Away(Absence),
    Closed,
}

pub struct Session {
    pub(super) inventory: Inventory,
    pub(super) state: SessionState,
    pub(super) results_epoch: Option<Epoch>,
    attempts: BTreeMap<AllocationId, Vec<AttemptReport>>,
    lost_in_silence: BTreeMap<AllocationId, Time>,
    /// The other agents that have asked for this node's session, by instance and incarnation.
    challengers: BTreeMap<(String, u64), Challenger>,
}

struct Challenger {
    last_try: Time,
    /// How often the session's own agent was heard between two tries.
    proofs_of_life: u8,
}

impl Session {
    pub(super) fn new(inventory: Inventory, lost_in_silence: BTreeMap<AllocationId, Time>) -> Self {
        Self {
            inventory,
            state: SessionState::Open,
            results_epoch: None,
            attempts: BTreeMap::new(),
            lost_in_silence,
            challengers: BTreeMap::new(),
        }
    }

    pub fn inventory(&self) -> &Inventory {
        &self.inventory
    }

    pub fn state(&self) -> SessionState {
        self.state
    }

    /// The epoch whose request for results the agent has answered. `None` if the agent keeps no results.
    pub fn results_epoch(&self) -> Option<Epoch> {
        self.results_epoch
    }

    pub fn all_reports(&self) -> impl Iterator<Item = &AttemptReport> {
        self.attempts.values().flatten()
    }

    /// The reports of all of an allocation's attempts, present or not.
    pub fn reports_of(&self, id: AllocationId) -> &[AttemptReport] {
        self.attempts.get(&id).map_or(&[], Vec::as_slice)
    }

    /// For an attempt that the node had lost when it came back from a silence: when the node was last heard before.
    pub fn last_heard_before_losing(&self, id: AllocationId) -> Option<Time> {
        self.lost_in_silence.get(&id).copied()
    }

    pub(super) fn replace_reports(&mut self, reports: Vec<AttemptReport>) {
        self.attempts.clear();
        for report in reports {
            self.attempts.entry(report.allocation).or_default().push(report);
        }
    }

    /// Notes that another agent wants this session. True once the session's own agent has proved to be alive.
    pub(super) fn note_challenge(&mut self, other: &Inventory, last_heard: Time, now: Time) -> bool {
        if self.challengers.len() >= MAX_CHALLENGERS {
            self.challengers.pop_last();
        }
        let key = (other.instance.clone(), other.incarnation);
        let challenger = self.challengers.entry(key).or_insert(Challenger { last_try: now, proofs_of_life: 0 });
        if last_heard > challenger.last_try {
            challenger.proofs_of_life = challenger.proofs_of_life.saturating_add(1);
        }
        challenger.last_try = now;
        challenger.proofs_of_life >= PROOFS_OF_LIFE
    }
}

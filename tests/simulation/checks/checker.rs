//! The checker's state, which the other modules add their checks to.

use std::collections::BTreeMap;

use berth_ledger::{AllocationId, Ledger, NodeName, NodeSpec, Span, Time};
use berth_planner::LivenessTimeouts;

use super::history::{Attempt, Key, Milestones, NodeHistory, PromisedWindow, Restores, TimeHistory, Writes};
use super::violation::Violation;
use crate::stats::Stats;
use crate::time::Millis;

pub struct Checker {
    pub now: Millis,
    pub violations: Vec<(Violation, String)>,
    pub stats: Stats,
    /// No fault has fired and no operator has stepped in, so nothing excuses a broken promise.
    pub is_undisturbed: bool,
    /// If so, a node may have failed to keep a result.
    pub disk_was_full: bool,
    pub clocks_were_stepped: bool,
    pub(super) hardware: Vec<NodeSpec>,
    /// The checker's own copy, which gives it the records before and after each entry. That it accepts an entry proves
    /// nothing.
    pub(super) ledger: Ledger,
    /// When the entry at hand was decided.
    pub(super) decided: Millis,
    pub(super) writes: Writes,
    pub(super) milestones: Milestones,
    /// A cap does not take back what was booked before it was set.
    pub booked_before_the_policy: bool,
    pub(super) time: TimeHistory,
    pub(super) promised: BTreeMap<AllocationId, PromisedWindow>,
    pub(super) attempts: BTreeMap<Key, Attempt>,
    /// Since when each job that is cut short has had nothing in its way.
    pub(super) unopposed: BTreeMap<AllocationId, Millis>,
    pub(super) restores: Restores,
    pub(super) timeouts: LivenessTimeouts,
    /// Since when one leader has been at work without a break.
    pub(super) steady_since: Millis,
    pub(super) nodes: Vec<NodeHistory>,
}

impl Checker {
    pub fn new(hardware: Vec<NodeSpec>, timeouts: LivenessTimeouts) -> Self {
        Self {
            now: 0,
            violations: Vec::new(),
            stats: Stats::default(),
            is_undisturbed: true,
            disk_was_full: false,
            clocks_were_stepped: false,
            ledger: Ledger::default(),
            decided: 0,
            writes: Default::default(),
            milestones: Default::default(),
            booked_before_the_policy: false,
            time: Default::default(),
            promised: BTreeMap::new(),
            attempts: BTreeMap::new(),
            unopposed: Default::default(),
            restores: Default::default(),
            timeouts,
            steady_since: 0,
            nodes: hardware.iter().map(|_| Default::default()).collect(),
            hardware,
        }
    }

    pub fn violation(&mut self, kind: Violation, detail: String) {
        if self.violations.iter().all(|(known, _)| *known != kind) {
            self.violations.push((kind, format!("at {} ms: {detail}", self.now)));
        }
    }

    /// Once replicas disagree, there is no single ledger to check.
    pub fn cannot_go_on(&self) -> bool {
        self.violations.iter().any(|(kind, _)| matches!(kind, Violation::Declined | Violation::ReplicasDiffer))
    }

    /// All that has been committed and applied somewhere.
    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    /// Ledger time as a user would estimate it.
    pub fn ledger_time(&self) -> Time {
        self.ledger.header().time + Span::from_millis(self.now - self.decided)
    }

    pub fn node_number(&self, name: &NodeName) -> usize {
        self.hardware.iter().position(|spec| spec.name == *name).expect("the ledger invents no node")
    }
}

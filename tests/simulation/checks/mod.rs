//! The checks. They read committed records and what really happens on the nodes, and use none of the ledger's rules.

mod admission;
mod bookings;
mod disruption;
mod endings;
mod launches;
mod lost_nodes;
mod promises;
mod restores;
mod sharing;
mod time;
mod writes;

use std::collections::BTreeMap;

use berth_ledger::{AllocationId, Change, ClockState, Entry, Ledger, Node, NodeName, NodeSpec, Payer, Span, Time};
use berth_planner::LivenessTimeouts;

use crate::call::{Call, USERS};
use crate::group::Replica;
use crate::stats::{Seen, Stats};
use crate::time::Millis;

pub use restores::AtBackup;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Violation {
    /// G1
    Overlap,
    /// G2
    NotWhole,
    /// G3
    LostWrite,
    DoubledWrite,
    /// G4
    BrokenPromise,
    /// G5
    SharedGpu,
    LaunchedTwice,
    UncommittedLaunch,
    /// G6
    Disturbed,
    /// A restored ledger has not taken in what its nodes know.
    NotRecovered,
    /// A node is lost too soon or too late, or a job is given up or kept against the rules for that.
    LostNode,
    /// G7: a reservation is shown as running where it can run nothing.
    Hollow,
    /// G8
    NeedlessPreemption,
    ReservationLost,
    DrainLost,
    /// A limit, a bound, or who may use an account or a partition.
    PastPolicy,
    /// An array and its tasks disagree.
    WrongArray,
    /// A cap or a throttle.
    PastCap,
    UnmetDependency,
    /// The leader's own view refused one of its decisions.
    Refused,
    /// A replica refused a committed proposal.
    Declined,
    ReplicasDiffer,
    /// Ledger time has followed a wall clock alone, or ignored a boot clock.
    WrongTime,
    NoProgress,
    Panic,
}

pub struct Checker {
    pub now: Millis,
    pub violations: Vec<(Violation, String)>,
    pub stats: Stats,
    /// No fault has fired and no operator has stepped in, so nothing excuses a broken promise.
    pub all_is_well: bool,
    /// If so, a node may have failed to keep a result.
    pub a_disk_was_full: bool,
    pub clocks_were_stepped: bool,
    hardware: Vec<NodeSpec>,
    /// The checker's own copy, which gives it the records before and after each entry. That it accepts an entry proves
    /// nothing.
    ledger: Ledger,
    /// When the entry at hand was decided.
    decided: Millis,
    writes: writes::Writes,
    milestones: sharing::Milestones,
    /// A cap does not take back what was booked before it was set.
    pub booked_before_the_policy: bool,
    time: time::TimeHistory,
    told: BTreeMap<AllocationId, promises::PromisedWindow>,
    attempts: BTreeMap<endings::Key, endings::Attempt>,
    unopposed: disruption::Unopposed,
    restores: restores::Restores,
    timeouts: LivenessTimeouts,
    /// Since when one leader has been at work without a break.
    steady_since: Millis,
    nodes: Vec<launches::NodeHistory>,
}

impl Checker {
    pub fn new(hardware: Vec<NodeSpec>, timeouts: LivenessTimeouts) -> Self {
        Self {
            now: 0,
            violations: Vec::new(),
            stats: Stats::default(),
            all_is_well: true,
            a_disk_was_full: false,
            clocks_were_stepped: false,
            ledger: Ledger::default(),
            decided: 0,
            writes: Default::default(),
            milestones: Default::default(),
            booked_before_the_policy: false,
            time: Default::default(),
            told: BTreeMap::new(),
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

    pub fn committed(&mut self, entry: &Entry, decided: Millis, calls: &[Call]) {
        self.decided = decided;
        self.stats.see(Seen::EntriesCommitted);
        let asked = self.check_keys(entry, calls);
        entry.changes.iter().for_each(|change| self.note(change, calls));
        self.check_none_is_left_cut_short(entry);
        let applied = match self.ledger.apply(entry) {
            Ok(applied) => applied,
            Err(refusal) => {
                return self.violation(Violation::ReplicasDiffer, format!("one took what is refused: {refusal}"));
            }
        };
        applied.allocations.iter().for_each(|revised| self.milestones.note(&revised.after));
        let op = asked.map(|call| &calls[call].op);
        for revised in &applied.allocations {
            self.check_complete(&revised.after);
            self.check_exclusive(&revised.after);
            self.note_recorded(revised, asked.is_some());
            if self.follow_recovery(revised, entry) {
                continue;
            }
            self.check_promise(revised, op);
            self.check_sharing(revised);
            self.check_admission(revised, asked.map(|call| &calls[call]));
            self.check_array(&revised.after);
            self.check_victim(revised, entry);
            self.check_reservation(revised, calls);
            self.follow_attempt(revised, entry, asked.is_some());
        }
        self.note_unopposed();
    }

    fn note(&mut self, change: &Change, calls: &[Call]) {
        match change {
            Change::PutNode(node) => {
                self.check_drains(node, calls);
                self.note_node(node);
            }
            Change::SetPolicy(_) if self.ledger.policy().sharing.accounts.is_empty() => {
                self.booked_before_the_policy = self.ledger.header().next_id.0 > 1;
            }
            Change::RemoveNode(_) => self.stats.see(Seen::NodesRemoved),
            Change::SetClock(ClockState::Disputed) if self.ledger.header().clock != ClockState::Disputed => {
                self.stats.see(Seen::ClocksDisputed);
            }
            Change::SetClock(_) => self.time.settled = Some(self.now),
            _ => {}
        }
    }

    fn note_node(&mut self, Node { spec, condition: is }: &Node) {
        let Some(was) = self.ledger.fleet().node(spec.name.as_str()).map(|node| &node.condition) else { return };
        self.stats.see_if(is.drain.is_some() && was.drain.is_none(), Seen::NodesDrained);
        self.stats.see_if(is.strays != was.strays && is.strays != Default::default(), Seen::StraysReported);
        self.stats.see_if(is.dead && !was.dead, Seen::NodesDeclaredDead);
        let (number, was) = (self.node_number(&spec.name), was.clone());
        self.follow_silence(number, &was, is);
        if is.dead {
            self.damage(number, self.decided);
        } else if is.silent && !was.silent && !self.ledger.header().restored {
            self.stats.see(Seen::NodesSilent);
            if !self.was_just_cut_off(number) {
                self.violation(
                    Violation::Disturbed,
                    format!("{} is called silent through no fault of its own", spec.name),
                );
            }
        }
    }

    /// For a replica that has applied the whole log.
    pub fn check_replica(&mut self, replica: &Replica) {
        self.check_durable(replica);
        let (ours, theirs) = (&self.ledger, &replica.state.ledger);
        let (mut payers, now) = (USERS.iter().map(|user| Payer::User(user.parse().unwrap())), ours.header().time);
        if ours.header() != theirs.header()
            || ours.policy() != theirs.policy()
            || payers.any(|payer| ours.charge(&payer, now) != theirs.charge(&payer, now))
            || !ours.fleet().nodes().eq(theirs.fleet().nodes())
            || !ours.allocations_from(AllocationId(0)).eq(theirs.allocations_from(AllocationId(0)))
        {
            self.violation(
                Violation::ReplicasDiffer,
                format!("a ledger is not as decided, at index {}", replica.applied),
            );
        }
    }
}

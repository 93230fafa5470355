//! Turns decisions into ledger entries, and keeps all that is derived from the ledger in step with them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::Excluded;
use std::sync::Arc;

use berth_ledger::work::{self, Work};
use berth_ledger::{
    Action, Allocation, AllocationDiff, AllocationId, Applied, ApplyError, Entry, JobHold, KeyDigest, Ledger, Phase,
    Time, Transaction,
};

use super::agenda::Agenda;
use super::movable::MovableBookings;
use super::records::KeptRecords;
use super::running::RunningIndex;
use crate::placement::PlanContext;
use crate::scheduler::queue::Queue;
use crate::scheduler::sweep::Sweep;

pub struct LedgerView {
    ledger: Ledger,
    /// The time that new entries carry.
    now: Time,
    /// Applied to `ledger`, and not yet handed to Raft.
    pending_entries: Vec<Entry>,
    notices: Vec<String>,
    /// Through all allocations, since a new leader has yet to index them or the partitions have changed.
    survey: Sweep<AllocationId>,
    /// For each write that has reached only some of an array's tasks: where it goes on.
    unfinished_writes: BTreeMap<(AllocationId, KeyDigest), u32>,
    derived: Derived,
}

/// What each entry brings up to date.
struct Derived {
    queue: Queue,
    movable: MovableBookings,
    running: RunningIndex,
    records: KeptRecords,
    agenda: Agenda,
    /// Live allocations of which `apply` has refused one plan.
    refused_once: BTreeSet<AllocationId>,
}

/// Reading.
impl LedgerView {
    pub fn new(ledger: Ledger, now: Time) -> Self {
        let derived = Derived {
            queue: Queue::default(),
            movable: MovableBookings::default(),
            running: RunningIndex::default(),
            records: KeptRecords::new(),
            agenda: Agenda::after_takeover(&ledger),
            refused_once: BTreeSet::new(),
        };
        Self {
            ledger,
            now,
            pending_entries: Vec::new(),
            notices: Vec::new(),
            unfinished_writes: BTreeMap::new(),
            survey: Sweep::default(),
            derived,
        }
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    pub fn now(&self) -> Time {
        self.now
    }

    pub fn plan_context(&self) -> PlanContext<'_> {
        PlanContext::of(&self.ledger, self.now)
    }

    pub fn queue(&self) -> &Queue {
        &self.derived.queue
    }

    pub fn movable(&self) -> &MovableBookings {
        &self.derived.movable
    }

    pub fn running(&self) -> &RunningIndex {
        &self.derived.running
    }

    pub fn records(&self) -> &KeptRecords {
        &self.derived.records
    }

    pub fn agenda(&self) -> &Agenda {
        &self.derived.agenda
    }
}

/// Deciding.
impl LedgerView {
    /// Makes one entry of all that `build` does, or undoes it all if `build` fails.
    pub fn decide<T, E: From<ApplyError>>(
        &mut self,
        build: impl FnOnce(&mut Transaction) -> Result<T, E>,
    ) -> Result<T, E> {
        self.decide_at(self.now, build)
    }

    /// Like [`decide`](Self::decide), for an entry that must carry an earlier time.
    pub fn decide_at<T, E: From<ApplyError>>(
        &mut self,
        time: Time,
        build: impl FnOnce(&mut Transaction) -> Result<T, E>,
    ) -> Result<T, E> {
        let mut transaction = self.ledger.begin(time)?;
        let result = build(&mut transaction)?;
        let (entry, applied) = transaction.commit()?;
        if !entry.changes.is_empty() {
            work::count(Work::Change, entry.changes.len());
            self.pending_entries.push(entry);
            self.derived.update(&self.ledger, applied);
        }
        Ok(result)
    }

    /// For the leader's own decisions. A refusal is then a fault in the planner, and there is no caller to tell.
    pub fn decide_or_report(&mut self, build: impl FnOnce(&mut Transaction) -> Result<(), ApplyError>) {
        self.decide_at_or_report(self.now, build);
    }

    pub fn decide_at_or_report(&mut self, time: Time, build: impl FnOnce(&mut Transaction) -> Result<(), ApplyError>) {
        if let Err(error) = self.decide_at(time, build) {
            self.notify(format!("the ledger refused a decision: {error}"));
        }
    }

    /// A plan that `apply` refuses twice would be refused for ever, so its request is then held.
    pub fn report_refused_plan(&mut self, id: AllocationId, error: &ApplyError) {
        self.notify(format!("the ledger refused the plan for allocation {id}: {error}"));
        self.derived.agenda.note_request_ready();
        let is_second_refusal = self.derived.refused_once.remove(&id);
        if is_second_refusal {
            let hold = JobHold::new(format!("the ledger refused its plan twice ({error})"));
            self.decide_or_report(|transaction| transaction.update(id, Action::Hold(hold)));
        } else {
            self.derived.refused_once.insert(id);
        }
    }

    /// Adds a line to the operator's log.
    pub fn notify(&mut self, notice: String) {
        self.notices.push(notice);
    }

    pub fn take_entries(&mut self) -> Vec<Entry> {
        std::mem::take(&mut self.pending_entries)
    }

    pub fn take_notices(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notices)
    }
}

/// Changes that make no entry.
impl LedgerView {
    /// Only the timekeeper calls this.
    pub fn set_now(&mut self, now: Time) {
        self.now = now;
    }

    pub fn share_committed<'a>(&mut self, mut committed: Ledger, mut in_flight: impl Iterator<Item = &'a Entry>) {
        let mut apply = |entry: &Entry| committed.apply(entry).is_ok();
        if in_flight.all(&mut apply) && self.pending_entries.iter().all(apply) {
            self.ledger.share_tables_of(committed);
        }
    }

    pub fn agenda_mut(&mut self) -> &mut Agenda {
        &mut self.derived.agenda
    }

    pub fn schedule_repair_of_all_nodes(&mut self) {
        self.derived.agenda.schedule_repair_of_all_nodes(&self.ledger);
    }

    /// After a takeover, or a change of the partitions.
    pub fn review_whole_queue(&mut self) {
        self.survey.request();
    }

    /// Until this is false, the queue and the indexes may lack what no entry of this leader has touched.
    pub fn is_surveying(&self) -> bool {
        self.survey.is_active()
    }

    /// What has changed goes first, then what has passed its deadline by `now`, and then the survey of all the rest.
    pub fn next_to_review(&mut self, now: Option<Time>) -> Option<AllocationId> {
        let Self { ledger, survey, derived: Derived { agenda, movable, running, .. }, .. } = self;
        agenda.take_in_more_dependents(ledger);
        agenda.next_to_review().or_else(|| agenda.next_past_deadline(now?)).or_else(|| {
            let id = survey.next(|(after, _)| {
                let first = if let Excluded(id) = after { id.0 + 1 } else { 0 };
                ledger.allocations_from(AllocationId(first)).next().map(|allocation| allocation.id)
            })?;
            let allocation = ledger.allocation(id)?;
            movable.update(ledger.policy(), allocation);
            running.update(None, allocation);
            agenda.schedule_emptying(ledger, allocation);
            if !running.cut_short().is_empty() && allocation.is_cut_short() {
                agenda.note_nodes_in_doubt(allocation);
            }
            Some(id)
        })
    }

    /// Puts the allocation in the queue or takes it out, as the ledger now has it. True if it is in the queue.
    pub fn refresh_in_queue(&mut self, id: AllocationId) -> bool {
        self.derived.queue.refresh(&self.ledger, id)
    }

    /// Has a queued allocation that was just reviewed looked at again, once it can no longer meet its deadline.
    pub fn watch_deadline(&mut self, id: AllocationId) {
        self.derived.agenda.watch_deadline(&self.ledger, id, self.now);
    }

    pub fn keep_records(&mut self, committed: Vec<Arc<Allocation>>) {
        committed.into_iter().for_each(|record| self.derived.records.keep_if_newer(record));
    }

    pub fn take_unfinished_write(&mut self, array: AllocationId, key: KeyDigest) -> Option<u32> {
        self.unfinished_writes.remove(&(array, key))
    }

    pub fn note_unfinished_write(&mut self, array: AllocationId, key: KeyDigest, next: u32) {
        self.unfinished_writes.insert((array, key), next);
    }

    /// Only recovery calls this.
    pub fn set_expects_old_reports(&mut self, expects: bool) {
        self.derived.records.set_expects_old_reports(expects);
    }
}

impl Derived {
    fn update(&mut self, ledger: &Ledger, applied: Applied) {
        for diff @ AllocationDiff { before, after } in &applied.allocations {
            let was_queued = before.as_ref().is_none_or(|before| before.phase == Phase::Queued);
            if was_queued || after.phase == Phase::Queued {
                if self.queue.refresh(ledger, after.id) {
                    self.agenda.note_joined_queue(diff);
                }
                self.agenda.watch_deadline(ledger, after.id, Time::MIN);
            }
            self.agenda.note_allocation_changed(ledger, diff);
            self.records.update(ledger, after);
            self.movable.update(ledger.policy(), after);
            self.running.update(before.as_deref(), after);
            if !after.is_live() {
                self.refused_once.remove(&after.id);
            }
        }
        for name in applied.nodes {
            self.agenda.note_node_changed(ledger, name);
        }
    }
}

//! The scheduler's to-do lists. Entries and inputs add to them, and each list is emptied by one stage of the tick.

use std::collections::{BTreeMap, BTreeSet};

use berth_ledger::{Allocation, AllocationDiff, AllocationId, KeyDigest, Kind, Ledger, NodeName, Phase, Span, Time};

use super::freed::Freed;
use crate::scheduler::lifecycle::after_restore::is_from_earlier_epoch;

use super::dependents::UnreadDependents;

#[derive(Default)]
pub struct Agenda {
    /// For `liveness`: allocations with a report that has not been applied.
    reported: BTreeSet<AllocationId>,
    /// For `repair`: nodes that may have bookings which no longer fit them.
    troubled_nodes: BTreeSet<NodeName>,
    /// For `waiting`: queued allocations whose dependencies, deadline or reservation may have changed.
    to_review: BTreeSet<AllocationId>,
    /// For `waiting`: more of those, which there were too many of to list.
    unread_dependents: UnreadDependents,
    /// For `waiting`: when queued allocations can no longer meet their deadlines.
    deadline_cutoffs: BTreeSet<(Time, AllocationId)>,
    /// For `windows`: bookings that were made or changed once their time had come.
    to_start: BTreeSet<AllocationId>,
    /// For `reservations`: those that have ended and may have jobs left.
    to_empty: BTreeMap<AllocationId, Emptying>,
    /// For `windows`, `repair` and `preemption`.
    freed: Freed,
    /// For `backfill`, which would fill the room again: the commands that are making room for a maintenance.
    clearings: BTreeSet<KeyDigest>,
    /// For `backfill`.
    changes: BackfillTriggers,
}

/// How far the jobs inside a reservation have been stopped.
#[derive(Clone, Copy)]
pub struct Emptying {
    /// The next job to look at, as [`Ledger::jobs_by_reservation`] has it.
    pub next: (bool, AllocationId),
    /// It began before a restore, so its held jobs may have run since the backup.
    pub spares_held_jobs: bool,
}

/// What has happened since the last backfill pass began.
#[derive(Clone, Copy, Default)]
pub struct BackfillTriggers {
    /// Something may fit now that did not before.
    pub capacity_freed: bool,
    /// Something joined the queue, or there is room within the bounds on bookings.
    pub queue_changed: bool,
}

/// Adding work.
impl Agenda {
    /// A new leader knows nothing of what its predecessor had left to do, so it looks at everything.
    pub(super) fn after_takeover(ledger: &Ledger) -> Self {
        let mut agenda = Self::default();
        agenda.schedule_repair_of_all_nodes(ledger);
        agenda.note_capacity_freed();
        agenda
    }

    pub fn schedule_report_checks(&mut self, ids: impl IntoIterator<Item = AllocationId>) {
        self.reported.extend(ids);
    }

    pub fn schedule_reviews(&mut self, ids: impl IntoIterator<Item = AllocationId>) {
        self.to_review.extend(ids);
    }

    pub fn schedule_repairs(&mut self, nodes: impl IntoIterator<Item = NodeName>) {
        self.troubled_nodes.extend(nodes);
    }

    pub(super) fn schedule_repair_of_all_nodes(&mut self, ledger: &Ledger) {
        self.schedule_repairs(ledger.fleet().nodes().map(|node| node.spec.name.clone()));
    }

    /// For a change that may give room to anything, anywhere.
    pub fn note_capacity_freed(&mut self) {
        self.changes.capacity_freed = true;
        self.freed.add_everything();
    }

    /// For a change that frees nothing, but after which a waiting request may be able to start.
    pub fn note_request_ready(&mut self) {
        self.changes.capacity_freed = true;
    }

    /// The last leader may have freed something beside it, and not acted on that.
    pub(super) fn note_nodes_in_doubt(&mut self, allocation: &Allocation) {
        self.freed.nodes.extend(allocation.held_shares().take(1).map(|share| share.node.clone()));
    }

    pub fn set_clearing(&mut self, command: KeyDigest, is_clearing: bool) {
        let _ = if is_clearing { self.clearings.insert(command) } else { self.clearings.remove(&command) };
    }

    /// Has the jobs inside it stopped, if it is a reservation that has ended.
    pub(super) fn schedule_emptying(&mut self, ledger: &Ledger, allocation: &Allocation) {
        if allocation.submission.kind == Kind::Reservation && allocation.outcome().is_some() {
            let spares_held_jobs = is_from_earlier_epoch(ledger, allocation);
            self.to_empty.insert(allocation.id, Emptying { next: (false, AllocationId(0)), spares_held_jobs });
        }
    }

    pub(super) fn watch_deadline(&mut self, ledger: &Ledger, id: AllocationId, after: Time) {
        let cutoff = ledger.allocation(id).and_then(|queued| deadline_cutoff(queued));
        self.deadline_cutoffs.extend(cutoff.filter(|&(time, _)| time > after));
    }
}

/// The first time at which a queued allocation can no longer meet its deadline.
fn deadline_cutoff(allocation: &Allocation) -> Option<(Time, AllocationId)> {
    let deadline = allocation.request().options.deadline.filter(|_| allocation.phase == Phase::Queued)?;
    Some((deadline - allocation.request().limit + Span::from_millis(1), allocation.id))
}

/// Taking work.
impl Agenda {
    pub fn next_reported(&mut self) -> Option<AllocationId> {
        self.reported.pop_first()
    }

    pub fn take_troubled_nodes(&mut self) -> BTreeSet<NodeName> {
        std::mem::take(&mut self.troubled_nodes)
    }

    pub fn is_clearing(&self) -> bool {
        !self.clearings.is_empty()
    }

    pub fn has_starts(&self) -> bool {
        !self.to_start.is_empty()
    }

    pub fn next_to_start(&mut self) -> Option<AllocationId> {
        self.to_start.pop_first()
    }

    /// The reservations take turns, after the one given.
    pub fn next_to_empty(&mut self, last: AllocationId) -> Option<(AllocationId, Emptying)> {
        let (&id, _) = self.to_empty.range(AllocationId(last.0 + 1)..).next().or(self.to_empty.first_key_value())?;
        self.to_empty.remove_entry(&id)
    }

    pub fn resume_emptying(&mut self, id: AllocationId, rest: Emptying) {
        self.to_empty.entry(id).or_insert(rest);
    }

    pub fn take_freed(&mut self) -> Freed {
        std::mem::take(&mut self.freed)
    }

    /// The next allocation that can no longer meet its deadline.
    pub(super) fn next_past_deadline(&mut self, now: Time) -> Option<AllocationId> {
        self.deadline_cutoffs.first().filter(|(cutoff, _)| *cutoff <= now)?;
        self.deadline_cutoffs.pop_first().map(|(_, id)| id)
    }

    pub(super) fn take_in_more_dependents(&mut self, ledger: &Ledger) {
        while self.to_review.is_empty() && !self.unread_dependents.is_empty() {
            self.unread_dependents.read_more(ledger, &mut self.to_review);
        }
    }

    pub(super) fn next_to_review(&mut self) -> Option<AllocationId> {
        self.to_review.pop_first()
    }

    fn has_reviews(&self) -> bool {
        !self.to_review.is_empty() || !self.unread_dependents.is_empty()
    }

    pub fn has_capacity_freed(&self) -> bool {
        self.changes.capacity_freed
    }

    pub fn take_backfill_triggers(&mut self) -> BackfillTriggers {
        std::mem::take(&mut self.changes)
    }

    /// Whether there is work that should not wait for the next round.
    pub fn has_urgent_work(&self) -> bool {
        let are_lists_empty = self.reported.is_empty() && self.to_empty.is_empty();
        let has_backfill = (self.changes.capacity_freed || self.changes.queue_changed) && !self.is_clearing();
        self.has_reviews() || !are_lists_empty || !self.freed.is_empty() || has_backfill
    }
}

/// Working out what an entry calls for.
impl Agenda {
    pub(super) fn note_joined_queue(&mut self, diff: &AllocationDiff) {
        self.changes.queue_changed = true;
        // A new request has just been tried, and so has an array that has just given out a task. Any other may fit now.
        let gave_out_task = diff.before.as_ref().is_some_and(|before| before.progress != diff.after.progress);
        self.changes.capacity_freed |= !is_new_request(diff) && !gave_out_task;
    }

    pub(super) fn note_allocation_changed(&mut self, ledger: &Ledger, diff: &AllocationDiff) {
        let AllocationDiff { before, after } = diff;
        let options = &after.request().options;

        let was_booked = before.as_ref().is_some_and(|before| matches!(before.phase, Phase::Booked(_)));
        self.changes.queue_changed |= was_booked && !matches!(after.phase, Phase::Booked(_));
        let was_unheld = after.held.is_none() && before.as_ref().is_some_and(|before| before.held.is_some());
        self.changes.capacity_freed |= self.freed.add_change(ledger, diff) || was_unheld;
        if matches!(&after.phase, Phase::Booked(placement) if placement.window.start <= ledger.header().time) {
            self.to_start.insert(after.id);
        }
        if let Some(old) =
            before.as_deref().and_then(deadline_cutoff).filter(|&old| Some(old) != deadline_cutoff(after))
        {
            self.deadline_cutoffs.remove(&old);
        }

        self.unread_dependents.note_changed(ledger, diff, &mut self.to_review);
        if after.phase == Phase::Queued && !is_new_request(diff) && (after.progress.is_none() || was_unheld) {
            self.to_review.insert(after.id);
        }
        if before.as_ref().is_none_or(|before| before.outcome().is_none()) {
            self.schedule_emptying(ledger, after);
        }
        if let Some(before) = before
            && (!after.is_live() || before.submission.name != after.submission.name)
        {
            // The next job of that name may be a singleton, and a reservation may have waited for this job to end.
            self.to_review.extend(ledger.jobs_with_same_name(&before.submission).next());
            self.reported.extend(options.within);
        }
    }

    pub(super) fn note_node_changed(&mut self, ledger: &Ledger, name: NodeName) {
        self.changes.capacity_freed = true;
        // A GPU that two nodes report is out of service on both.
        let fleet = ledger.fleet();
        let gpus = fleet.node(name.as_str()).into_iter().flat_map(|node| &node.spec.gpus);
        self.troubled_nodes.extend(gpus.flat_map(|gpu| fleet.nodes_with_gpu(&gpu.uuid)).cloned());
        // Nothing waits for a node that is silent, except for it to be given up.
        if fleet.node(name.as_str()).is_none_or(|node| !node.condition.silent || node.condition.is_given_up()) {
            self.freed.add_node(name.clone());
        }
        self.troubled_nodes.insert(name);
    }
}

fn is_new_request(AllocationDiff { before, after }: &AllocationDiff) -> bool {
    before.is_none() && after.version == 1 && after.progress.is_none()
}

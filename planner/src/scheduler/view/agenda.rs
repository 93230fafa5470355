//! The scheduler's to-do lists. Entries and inputs add to them, and each list is emptied by one stage of the tick.

use std::collections::BTreeSet;

use berth_ledger::{Allocation, AllocationDiff, AllocationId, Kind, Ledger, NodeName, Phase, Span, Time};

#[derive(Default)]
pub struct Agenda {
    /// For `liveness`: allocations with a report that has not been applied.
    reported: BTreeSet<AllocationId>,
    /// For `repair`: nodes that may have bookings which no longer fit them.
    troubled_nodes: BTreeSet<NodeName>,
    /// For `waiting`: queued allocations whose dependencies, deadline or reservation may have changed.
    to_review: BTreeSet<AllocationId>,
    /// For `waiting`: when queued allocations can no longer meet their deadlines.
    deadline_cutoffs: BTreeSet<(Time, AllocationId)>,
    /// For `backfill`.
    changes: BackfillTriggers,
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

    fn schedule_repair_of_all_nodes(&mut self, ledger: &Ledger) {
        self.schedule_repairs(ledger.fleet().nodes().map(|node| node.spec.name.clone()));
    }

    pub fn note_capacity_freed(&mut self) {
        self.changes.capacity_freed = true;
    }

    pub(super) fn watch_deadline(&mut self, ledger: &Ledger, id: AllocationId) {
        if let Some(queued) = ledger.allocation(id)
            && queued.phase == Phase::Queued
            && let Some(deadline) = queued.request().options.deadline
        {
            let latest_start = deadline - queued.request().limit;
            self.deadline_cutoffs.insert((latest_start + Span::from_millis(1), id));
        }
    }
}

/// Taking work.
impl Agenda {
    pub fn next_reported(&mut self) -> Option<AllocationId> {
        self.reported.pop_first()
    }

    pub fn take_troubled_nodes(&mut self) -> BTreeSet<NodeName> {
        std::mem::take(&mut self.troubled_nodes)
    }

    /// Schedules a review of each allocation that can no longer meet its deadline.
    pub fn expire_deadlines(&mut self, now: Time) {
        while let Some(&(cutoff, id)) = self.deadline_cutoffs.first()
            && cutoff <= now
        {
            self.deadline_cutoffs.pop_first();
            self.to_review.insert(id);
        }
    }

    pub fn next_to_review(&mut self) -> Option<AllocationId> {
        self.to_review.pop_first()
    }

    pub fn has_reviews(&self) -> bool {
        !self.to_review.is_empty()
    }

    pub fn has_capacity_freed(&self) -> bool {
        self.changes.capacity_freed
    }

    pub fn take_backfill_triggers(&mut self) -> BackfillTriggers {
        std::mem::take(&mut self.changes)
    }

    /// Whether there is work that should not wait for the next round.
    pub fn has_urgent_work(&self) -> bool {
        self.has_reviews() || !self.reported.is_empty() || self.changes.capacity_freed || self.changes.queue_changed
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
        self.changes.capacity_freed |= was_unheld || gave_up_devices(diff);

        if affects_dependents(diff) {
            self.to_review.extend(ledger.dependents(after.id));
            if after.progress.is_some() {
                self.to_review.insert(after.id);
            }
            if let Some(task) = options.task {
                self.to_review.extend(ledger.dependents(task.array));
            }
        }
        if after.phase == Phase::Queued && !is_new_request(diff) && (after.progress.is_none() || was_unheld) {
            self.to_review.insert(after.id);
        }
        // Stopping a reservation stops the jobs inside it, but one that a node reports after a restore may arrive ended.
        if after.submission.kind == Kind::Reservation && after.outcome().is_some() {
            self.to_review.extend(ledger.jobs_inside(after.id).filter(|job| job.held.is_none()).map(|job| job.id));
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
        self.troubled_nodes.insert(name);
    }
}

fn is_new_request(AllocationDiff { before, after }: &AllocationDiff) -> bool {
    before.is_none() && after.version == 1 && after.progress.is_none()
}

fn gave_up_devices(AllocationDiff { before, after }: &AllocationDiff) -> bool {
    let Some(old_placement) = before.as_ref().and_then(|before| before.placement()) else { return false };
    match after.phase {
        Phase::Queued | Phase::Releasing(..) | Phase::Ended { .. } => true,
        Phase::Booked(_) | Phase::Running(_) => after.placement() != Some(old_placement),
    }
}

/// Whether it has started, has ended, or is an array of which a task has ended.
fn affects_dependents(AllocationDiff { before, after }: &AllocationDiff) -> bool {
    let stage = |allocation: &Allocation| {
        let ended_tasks = allocation.progress.as_ref().map(|progress| progress.succeeded.len() + progress.failed.len());
        (allocation.attempt, allocation.is_live(), ended_tasks)
    };
    let not_started = (0, true, after.progress.as_ref().map(|_| 0));
    before.as_deref().map_or(not_started, stage) != stage(after)
}

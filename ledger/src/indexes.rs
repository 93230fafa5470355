//! The indexes over live allocations. All of them follow from the records, and none is stored.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use crate::{Allocation, AllocationId, AllocationRecord, Ledger, NodeName, Payer, Phase, QuotaUsage, Submission, Time};

const FIRST: AllocationId = AllocationId(0);
const LAST: AllocationId = AllocationId(u64::MAX);

#[derive(Clone, Debug, Default)]
pub(crate) struct Indexes {
    queued: BTreeSet<AllocationId>,
    booked_by_start: BTreeSet<(Time, AllocationId)>,
    started_by_end: BTreeSet<(Time, AllocationId)>,
    quota_usage: BTreeMap<Payer, QuotaUsage>,
    /// The target, then the one that waits for it.
    dependents: BTreeSet<(AllocationId, AllocationId)>,
    /// By a hash of the user and the name, which is a third of their size.
    by_job_name: BTreeSet<(u64, AllocationId)>,
    /// The array, the index and the task.
    tasks: BTreeSet<(AllocationId, u32, AllocationId)>,
    task_counts: BTreeMap<AllocationId, TaskCounts>,
    /// The reservation, then the job.
    inside: BTreeSet<(AllocationId, AllocationId)>,
    /// Jobs inside reservations, which the calendar does not show: the node, whether it has yet to start, and the job.
    inside_by_node: BTreeSet<(NodeName, bool, AllocationId)>,
}

#[derive(Clone, Copy, Debug, Default)]
struct TaskCounts {
    live: u32,
    /// Booked, or started.
    placed: u32,
}

pub(crate) fn set_membership<T: Ord>(set: &mut BTreeSet<T>, member: T, present: bool) {
    let _ = if present { set.insert(member) } else { set.remove(&member) };
}

fn name_hash(Submission { user, name, .. }: &Submission) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one((user, name))
}

impl Indexes {
    pub fn update(&mut self, allocation: &Allocation, present: bool) {
        let (id, submission, terms) = (allocation.id, &allocation.submission, &allocation.request().options);
        match &allocation.phase {
            Phase::Queued => set_membership(&mut self.queued, id, present),
            Phase::Booked(placement) => {
                set_membership(&mut self.booked_by_start, (placement.window.start, id), present)
            }
            Phase::Running(run) | Phase::Releasing(run, _) => {
                set_membership(&mut self.started_by_end, (run.placement.window.end, id), present);
            }
            Phase::Ended { .. } => return,
        }
        for payer in submission.payers() {
            let standing = self.quota_usage.entry(payer.clone()).or_default();
            standing.update(allocation, present);
            if standing == QuotaUsage::NONE {
                self.quota_usage.remove(&payer);
            }
        }
        for target in allocation.dependency_targets() {
            set_membership(&mut self.dependents, (target, id), present);
        }
        if let Some(task) = terms.task {
            set_membership(&mut self.tasks, (task.array, task.index, id), present);
            let (counts, step) = (self.task_counts.entry(task.array).or_default(), if present { 1 } else { -1 });
            counts.live = counts.live.wrapping_add_signed(step);
            counts.placed = counts.placed.wrapping_add_signed(step * i32::from(allocation.placement().is_some()));
            if counts.live == 0 {
                self.task_counts.remove(&task.array);
            }
        } else if submission.kind.is_job() {
            set_membership(&mut self.by_job_name, (name_hash(submission), id), present);
        }
        if let Some(reservation) = terms.within {
            set_membership(&mut self.inside, (reservation, id), present);
            for share in allocation.held_shares() {
                set_membership(&mut self.inside_by_node, (share.node.clone(), allocation.run().is_none(), id), present);
            }
        }
    }

    pub fn inside_on(&self, node: &NodeName, started: bool) -> impl Iterator<Item = AllocationId> + use<'_> {
        let range = (node.clone(), !started, FIRST)..=(node.clone(), !started, LAST);
        self.inside_by_node.range(range).map(|(.., id)| *id)
    }
}

impl Ledger {
    pub fn queued(&self) -> &BTreeSet<AllocationId> {
        &self.indexes.queued
    }

    pub fn booked_by_start(&self) -> &BTreeSet<(Time, AllocationId)> {
        &self.indexes.booked_by_start
    }

    /// Running and releasing allocations, by the end of their window.
    pub fn started_by_end(&self) -> &BTreeSet<(Time, AllocationId)> {
        &self.indexes.started_by_end
    }

    pub fn quota_usage(&self, payer: &Payer) -> &QuotaUsage {
        self.indexes.quota_usage.get(payer).unwrap_or(QuotaUsage::NONE)
    }

    pub fn quota_usages(&self) -> impl Iterator<Item = (&Payer, &QuotaUsage)> {
        self.indexes.quota_usage.iter()
    }

    /// Those that depend on `target`, and have never started.
    pub fn dependents(&self, target: AllocationId) -> impl Iterator<Item = AllocationId> {
        self.indexes.dependents.range((target, FIRST)..=(target, LAST)).map(|(_, id)| *id)
    }

    /// The live jobs of this one's user and name, oldest first. An array stands for its tasks.
    pub fn jobs_with_same_name<'a>(&'a self, of: &'a Submission) -> impl Iterator<Item = AllocationId> {
        let is_namesake = |it: &Allocation| (&it.submission.user, &it.submission.name) == (&of.user, &of.name);
        let hash = name_hash(of);
        let candidates = self.indexes.by_job_name.range((hash, FIRST)..=(hash, LAST)).map(|(_, id)| *id);
        candidates.filter(move |&id| self.allocation(id).is_some_and(|it| is_namesake(it)))
    }

    /// The live tasks that have left an array, with their indices.
    pub fn tasks_of(&self, array: AllocationId) -> impl Iterator<Item = (u32, AllocationId)> {
        self.indexes.tasks.range((array, 0, FIRST)..=(array, u32::MAX, LAST)).map(|&(_, index, id)| (index, id))
    }

    pub fn live_task_count(&self, array: AllocationId) -> u32 {
        self.indexes.task_counts.get(&array).map_or(0, |counts| counts.live)
    }

    /// Whether it is a task that its array's throttle leaves no room for.
    pub fn is_throttled(&self, queued: &AllocationRecord) -> bool {
        let array = queued.request().options.task.and_then(|task| self.allocation(task.array));
        let placed = |array: AllocationId| self.indexes.task_counts.get(&array).map_or(0, |counts| counts.placed);
        array.is_some_and(|array| array.request().options.throttle().is_some_and(|most| placed(array.id) >= most))
    }

    pub fn task(&self, array: AllocationId, index: u32) -> Option<AllocationId> {
        self.indexes.tasks.range((array, index, FIRST)..=(array, index, LAST)).next().map(|(.., id)| *id)
    }

    /// The live jobs that were submitted into a reservation.
    pub fn jobs_inside(&self, reservation: AllocationId) -> impl Iterator<Item = &std::sync::Arc<Allocation>> {
        let ids = self.indexes.inside.range((reservation, FIRST)..=(reservation, LAST));
        ids.filter_map(|(_, id)| self.allocation(*id))
    }
}

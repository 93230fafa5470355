//! The indexes over live allocations. They are derived from the records, and none is stored.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use imbl::{OrdMap, OrdSet};

use super::dependents::Dependents;
use super::quota_usage::{QuotaUsage, set_membership};
use crate::base::{AllocationId, NodeName, Time};
use crate::model::allocation::{Allocation, Phase};
use crate::model::policy::Payer;
use crate::model::request::{Start, Submission};

pub(crate) const FIRST: AllocationId = AllocationId(0);
pub(crate) const LAST: AllocationId = AllocationId(u64::MAX);

#[derive(Clone, Debug, Default)]
pub(crate) struct Indexes {
    pub booked_by_start: OrdSet<(Time, AllocationId)>,
    pub waiting_by_start: OrdSet<(Time, AllocationId)>,
    pub started_by_end: OrdSet<(Time, AllocationId)>,
    pub quota_usage: OrdMap<Payer, QuotaUsage>,
    pub dependents: Dependents,
    /// Jobs by a hash of their user and name, which takes a third of the memory that those would.
    pub by_job_name: OrdSet<(u64, AllocationId)>,
    /// Triples of an array, an index, and the task that has that index.
    pub tasks: OrdSet<(AllocationId, u32, AllocationId)>,
    /// Triples of an array, when a task's present run began, and that task.
    pub task_starts: OrdSet<(AllocationId, Option<Time>, AllocationId)>,
    pub task_counts: OrdMap<AllocationId, TaskCounts>,
    /// Triples of a reservation, whether the job is queued, and a job inside it.
    pub inside: OrdSet<(AllocationId, bool, AllocationId)>,
    /// Triples of a node, whether the job has yet to start, and a job inside a reservation. The cluster's calendar does
    /// not show these jobs.
    pub inside_by_node: OrdSet<(NodeName, bool, AllocationId)>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct TaskCounts {
    pub live: u32,
    /// How many of them are booked or started.
    pub placed: u32,
}

pub(crate) fn name_hash(Submission { user, name, .. }: &Submission) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one((user, name))
}

impl Indexes {
    /// Puts the new version of an allocation in the place of the old, in every index but `inside_by_node`.
    pub fn replace(&mut self, versions: [Option<&Allocation>; 2]) {
        let versions @ [old, new] = versions.map(|version| version.filter(|it| it.is_live()));
        old.into_iter().for_each(|old| self.update(old, false));
        new.into_iter().for_each(|new| self.update(new, true));
        self.dependents.replace(versions);
        let pays = |payer: &Payer, allocation: &Allocation| allocation.submission.payers().any(|own| own == *payer);
        let payers = |version: Option<&Allocation>| version.map(|it| it.submission.payers()).into_iter().flatten();
        for payer in payers(old).chain(payers(new).filter(|payer| !old.is_some_and(|old| pays(payer, old)))) {
            let usage = self.quota_usage.entry(payer.clone()).or_default();
            usage.replace(versions.map(|version| version.filter(|it| pays(&payer, it)).map(|it| &**it)));
            if usage == QuotaUsage::none() {
                self.quota_usage.remove(&payer);
            }
        }
    }

    /// Adds the allocation if `present` is true, and removes it otherwise.
    fn update(&mut self, allocation: &Allocation, present: bool) {
        let (id, submission, options) = (allocation.id, &allocation.submission, &allocation.request().options);
        match &allocation.phase {
            Phase::Queued => {}
            Phase::Booked(placement) => {
                let start = placement.window.start;
                set_membership(&mut self.booked_by_start, (start, id), present);
                let asked = match allocation.request().start {
                    Start::At(time) | Start::NotBefore(time) => time,
                    Start::Earliest => allocation.submitted,
                };
                if start > asked {
                    set_membership(&mut self.waiting_by_start, (start, id), present);
                }
            }
            Phase::Running(run) | Phase::Releasing(run, _) => {
                set_membership(&mut self.started_by_end, (run.placement.window.end, id), present);
            }
            Phase::Ended { .. } => return,
        }
        if let Some(task) = options.task {
            set_membership(&mut self.tasks, (task.array, task.index, id), present);
            set_membership(&mut self.task_starts, (task.array, allocation.run().map(|run| run.started), id), present);
            let (counts, step) = (self.task_counts.entry(task.array).or_default(), if present { 1 } else { -1 });
            counts.live = counts.live.wrapping_add_signed(step);
            counts.placed = counts.placed.wrapping_add_signed(step * i32::from(allocation.placement().is_some()));
            if counts.live == 0 {
                self.task_counts.remove(&task.array);
            }
        } else if submission.kind.is_job() {
            set_membership(&mut self.by_job_name, (name_hash(submission), id), present);
        }
        if let Some(reservation) = options.within {
            set_membership(&mut self.inside, (reservation, allocation.phase == Phase::Queued, id), present);
        }
    }

    pub fn inside_on(&self, node: &NodeName, started: bool) -> impl Iterator<Item = AllocationId> + use<'_> {
        let range = (node.clone(), !started, FIRST)..=(node.clone(), !started, LAST);
        self.inside_by_node.range(range).map(|(.., id)| *id)
    }
}

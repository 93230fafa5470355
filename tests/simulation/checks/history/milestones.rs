//! How far each allocation has come, which is what dependencies wait for.

use std::collections::{BTreeMap, BTreeSet};

use berth_ledger::{Allocation, AllocationId, EndState, Phase, Time};

/// How far each allocation has ever come. One that has been run again may have ended in both ways.
#[derive(Default)]
pub struct Milestones {
    pub reached: BTreeMap<AllocationId, Reached>,
    pub arrays: BTreeSet<AllocationId>,
    /// By array and index.
    pub tasks: BTreeMap<(AllocationId, u32), AllocationId>,
}

#[derive(Clone, Copy, Default)]
pub struct Reached {
    pub start: bool,
    pub success: bool,
    pub failure: bool,
    /// Whether its latest ending was a success.
    pub last_success: bool,
    /// When it first started or ended.
    pub began: Option<Time>,
}

impl Milestones {
    pub fn note(&mut self, allocation: &Allocation) {
        self.arrays.extend(allocation.progress.as_ref().map(|_| allocation.id));
        self.tasks.extend(allocation.request().options.task.map(|task| ((task.array, task.index), allocation.id)));
        let reached = self.reached.entry(allocation.id).or_default();
        reached.start |=
            allocation.attempt > 0 || allocation.progress.as_ref().is_some_and(|progress| progress.waiting.is_empty());
        reached.began = reached.began.or(allocation.run().map(|run| run.started));
        if let Phase::Ended { outcome, at, .. } = &allocation.phase {
            reached.began.get_or_insert(*at);
            reached.last_success = outcome.end_state == EndState::Completed;
            *(if reached.last_success { &mut reached.success } else { &mut reached.failure }) = true;
        }
    }

    fn tasks_of(&self, array: AllocationId) -> impl Iterator<Item = Reached> {
        self.tasks.range((array, 0)..=(array, u32::MAX)).map(|(_, task)| self.reached[task])
    }

    /// Whether each task completed when it last ended.
    pub fn last_results_of(&self, array: AllocationId) -> Vec<bool> {
        self.tasks_of(array).map(|task| task.last_success).collect()
    }

    pub fn had_a_failed_task(&self, array: AllocationId) -> bool {
        self.tasks_of(array).any(|task| task.failure)
    }
}

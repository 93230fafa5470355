//! Finds out whether a job waits for itself.
//!
//! A new job can wait only for older ones, so only an update could close a circle. A circle's oldest member must wait
//! for a later job, which is rare. So the search leaves out all that is older than the oldest job that does.

use std::collections::BTreeSet;

use super::ledger::Ledger;
use crate::base::AllocationId;
use crate::model::request::{Dependency, DependencyTarget};

/// Checks the jobs of one update, and follows a bounded number of dependencies for all of them together.
pub struct CircleSearch {
    steps_left: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Circle {
    Absent,
    Found,
    /// There are too many dependencies to follow.
    Unknown,
}

impl Default for CircleSearch {
    fn default() -> Self {
        Self { steps_left: Self::MAX_STEPS }
    }
}

impl CircleSearch {
    pub const MAX_STEPS: usize = 100_000;

    pub fn through(&mut self, ledger: &Ledger, start: AllocationId) -> Circle {
        let forward = &ledger.indexes.dependents.forward;
        let Some(&(oldest, _)) = forward.get_min().filter(|(oldest, _)| *oldest <= start) else {
            return Circle::Absent;
        };
        let (mut pending, mut seen) = (vec![start], BTreeSet::new());
        while let Some(waiting) = pending.pop() {
            for awaited in ledger.awaited_by(waiting, oldest) {
                let Some(steps_left) = self.steps_left.checked_sub(1) else { return Circle::Unknown };
                self.steps_left = steps_left;
                if awaited == start {
                    return Circle::Found;
                }
                if awaited >= oldest && seen.insert(awaited) {
                    pending.push(awaited);
                }
            }
        }
        Circle::Absent
    }
}

impl Ledger {
    /// The jobs that lead to all that `id` waits for. To wait for a whole array is also to wait for its tasks.
    fn awaited_by(&self, id: AllocationId, oldest: AllocationId) -> impl Iterator<Item = AllocationId> {
        let with_tasks = move |job| self.indexes.dependents.dependent_tasks(job).chain([job]);
        self.allocation(id).into_iter().flat_map(move |waiting| {
            let named = waiting.binding_dependencies().iter().filter_map(|dependency| dependency.target());
            let named = named.flat_map(move |DependencyTarget { id, index }| {
                let task = index.map(|index| self.task(id, index).unwrap_or(id));
                task.into_iter().chain(index.is_none().then(|| with_tasks(id)).into_iter().flatten())
            });
            // A singleton waits for the older jobs of its name. The latest singleton among them leads to the rest.
            let mut goes_on = waiting.binding_dependencies().contains(&Dependency::Singleton);
            let namesakes = self.namesakes_before(&waiting.submission, id).rev().take_while(move |older| {
                let leads_on = older.binding_dependencies().contains(&Dependency::Singleton);
                std::mem::replace(&mut goes_on, !leads_on) && older.id >= oldest
            });
            named.chain(namesakes.flat_map(move |older| with_tasks(older.id)))
        })
    }
}

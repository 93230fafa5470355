//! Arrays and dependencies: how far other work has come, and what that means for a job that waits for it.

use super::ledger::Ledger;
use crate::base::{AllocationId, Span, Time};
use crate::model::allocation::{AllocationRecord, DependencyResult};
use crate::model::request::{Dependency, DependencyTarget};
use crate::model::run::EndState;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Readiness {
    /// From this time on.
    Met(Time),
    Waiting(Vec<(Dependency, AllocationId)>),
    Never(Dependency),
}

/// How far a target has come.
#[derive(Default)]
struct TargetProgress {
    began: Option<Time>,
    succeeded: Option<bool>,
}

impl Ledger {
    /// For an array, that of its task `index`. A job that has run once waits for nothing.
    pub fn readiness(&self, allocation: &AllocationRecord, index: Option<u32>) -> Readiness {
        let dependencies = &allocation.request().options.dependencies;
        let (mut met, mut waits, mut never) = (Vec::new(), Vec::new(), None);
        for &dependency in dependencies.items.iter().filter(|_| allocation.attempt == 0) {
            match self.readiness_of(allocation, dependency, index) {
                Readiness::Met(time) => met.push(time),
                Readiness::Waiting(more) => waits.extend(more),
                Readiness::Never(dependency) => never = never.or(Some(dependency)),
            }
        }
        match (dependencies.any, met.iter().min(), never) {
            (true, Some(&first), _) => Readiness::Met(first),
            (false, _, Some(dependency)) => Readiness::Never(dependency),
            _ if !waits.is_empty() => Readiness::Waiting(waits),
            (.., Some(dependency)) => Readiness::Never(dependency),
            _ => Readiness::Met(met.into_iter().max().unwrap_or(Time::MIN)),
        }
    }

    /// When the last of its delays is over. A target that has yet to start, or to start again, counts from `now`.
    pub fn end_of_delays(&self, allocation: &AllocationRecord, now: Time) -> Time {
        let ends = allocation.request().options.dependencies.items.iter().filter_map(|dependency| match *dependency {
            Dependency::After(target, delay) if delay > Span::ZERO => {
                Some(self.target_progress(target).began.unwrap_or(now) + delay)
            }
            _ => None,
        });
        ends.max().unwrap_or(Time::MIN)
    }

    fn readiness_of(&self, allocation: &AllocationRecord, dependency: Dependency, index: Option<u32>) -> Readiness {
        let waits_for = |id| Readiness::Waiting(vec![(dependency, id)]);
        let Some(mut target) = dependency.target() else {
            let first = self.jobs_with_same_name(&allocation.submission).next();
            return first.filter(|&first| first < allocation.id).map_or(Readiness::Met(Time::MIN), waits_for);
        };
        if matches!(dependency, Dependency::AfterCorr(_)) {
            target.index = index.or(allocation.request().options.task.map(|task| task.index)).or(target.index);
        }
        let TargetProgress { began, succeeded } = self.target_progress(target);
        match (dependency, succeeded) {
            (Dependency::After(_, delay), _) => {
                began.map_or(waits_for(target.id), |began| Readiness::Met(began + delay))
            }
            (_, None) => waits_for(target.id),
            (Dependency::AfterOk(_) | Dependency::AfterCorr(_), Some(false))
            | (Dependency::AfterNotOk(_), Some(true)) => Readiness::Never(dependency),
            _ => Readiness::Met(Time::MIN),
        }
    }

    fn target_progress(&self, DependencyTarget { id, index }: DependencyTarget) -> TargetProgress {
        let ended = |began, succeeded| TargetProgress { began: Some(began), succeeded: Some(succeeded) };
        let Some(live) = self.allocation(id) else {
            return self.dependency_results.get(&id).map_or(ended(Time::MIN, false), |fate| {
                match fate.succeeded.as_ref().zip(index) {
                    Some((succeeded, index)) => ended(fate.began, succeeded.contains(index)),
                    None => ended(fate.began, fate.end_state == EndState::Completed),
                }
            });
        };
        let began = |allocation: &AllocationRecord| allocation.run().map(|run| run.started);
        let task_began = |task: AllocationId| began(self.allocation(task)?);
        match (&live.progress, index) {
            (None, _) => TargetProgress { began: began(live), succeeded: None },
            (Some(_), None) => {
                TargetProgress { began: self.last_task_to_start(id).and_then(task_began), succeeded: None }
            }
            (Some(progress), Some(index)) => match self.task(id, index) {
                Some(task) => TargetProgress { began: task_began(task), succeeded: None },
                None if progress.waiting.contains(index) => TargetProgress::default(),
                None => ended(live.submitted, progress.succeeded.contains(index)),
            },
        }
    }

    /// Whether an `aftercorr` has failed for each waiting task of the array, with no other way left to meet its terms.
    pub fn fails_every_waiting_task(&self, array: &AllocationRecord, dependency: Dependency) -> bool {
        let (Dependency::AfterCorr(target), Some(progress)) = (dependency, &array.progress) else { return false };
        let dependencies = &array.request().options.dependencies;
        let has_no_success = |fate: &DependencyResult| match &fate.succeeded {
            Some(succeeded) => progress.waiting.difference(succeeded) == progress.waiting,
            None => fate.end_state != EndState::Completed,
        };
        (!dependencies.any || dependencies.items.len() == 1)
            && self.dependency_result(target.id).is_some_and(has_no_success)
    }

    /// Of an array's live tasks, once none is left to start.
    pub fn last_task_to_start(&self, array: AllocationId) -> Option<AllocationId> {
        self.allocation(array)?.progress.as_ref().filter(|progress| progress.waiting.is_empty())?;
        let start = |(_, task)| Some((self.allocation(task)?.run()?.started, task));
        let starts: Vec<_> = self.tasks_of(array).map(start).collect::<Option<_>>()?;
        starts.into_iter().max().map(|(_, task)| task)
    }

    /// The task that an array should be asked about next: the first whose dependencies are settled, or else the first.
    pub fn next_task(&self, array: &AllocationRecord) -> Option<u32> {
        let waiting = &array.progress.as_ref()?.waiting;
        let corresponding =
            array.request().options.dependencies.items.iter().filter_map(|dependency| match dependency {
                Dependency::AfterCorr(target) => self.allocation(target.id)?.progress.as_ref(),
                _ => None,
            });
        let mut decided =
            corresponding.flat_map(|other| [&other.succeeded, &other.failed]).flat_map(|it| waiting.intersection(it));
        decided.find(|&index| !matches!(self.readiness(array, Some(index)), Readiness::Waiting(_))).or(waiting.first())
    }
}

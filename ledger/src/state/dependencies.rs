//! Works out whether a job's dependencies are met.

use super::ledger::Ledger;
use crate::base::{AllocationId, Span, Time};
use crate::model::allocation::{AllocationRecord, DependencyResult};
use crate::model::request::{Dependency, DependencyTarget};
use crate::model::run::EndState;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Readiness {
    /// They are met from this time on.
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
    /// Whether the allocation's dependencies are met. For an array, `index` says which task to ask about. A job that
    /// has run once waits for nothing.
    pub fn readiness(&self, allocation: &AllocationRecord, index: Option<u32>) -> Readiness {
        let dependencies = &allocation.request().options.dependencies;
        let (mut met, mut waiting, mut never) = (Vec::new(), Vec::new(), None);
        for &dependency in dependencies.items.iter().filter(|_| allocation.attempt == 0) {
            match self.readiness_of(allocation, dependency, index) {
                Readiness::Met(time) => met.push(time),
                Readiness::Waiting(more) => waiting.extend(more),
                Readiness::Never(dependency) => never = never.or(Some(dependency)),
            }
        }
        match (dependencies.any, met.iter().min(), never) {
            (true, Some(&first), _) => Readiness::Met(first),
            (false, _, Some(dependency)) => Readiness::Never(dependency),
            _ if !waiting.is_empty() => Readiness::Waiting(waiting),
            (.., Some(dependency)) => Readiness::Never(dependency),
            _ => Readiness::Met(met.into_iter().max().unwrap_or(Time::MIN)),
        }
    }

    /// When the last delay in its dependencies is over. A target that has yet to start, or to start again, is assumed
    /// to start `now`.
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
            return self.dependency_results.get(&id).map_or(ended(Time::MIN, false), |result| {
                match result.succeeded.as_ref().zip(index) {
                    Some((succeeded, index)) => ended(result.began, succeeded.contains(index)),
                    None => ended(result.began, result.end_state == EndState::Completed),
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

    /// Whether an `aftercorr` dependency has failed for every waiting task of the array, and no other dependency could
    /// still let one run.
    pub fn fails_every_waiting_task(&self, array: &AllocationRecord, dependency: Dependency) -> bool {
        let (Dependency::AfterCorr(target), Some(progress)) = (dependency, &array.progress) else { return false };
        let dependencies = &array.request().options.dependencies;
        let has_no_success = |result: &DependencyResult| match &result.succeeded {
            Some(succeeded) => progress.waiting.difference(succeeded) == progress.waiting,
            None => result.end_state != EndState::Completed,
        };
        (!dependencies.any || dependencies.items.len() == 1)
            && self.dependency_result(target.id).is_some_and(has_no_success)
    }

    /// The live task of an array that started last. `None` while any task has yet to start.
    pub fn last_task_to_start(&self, array: AllocationId) -> Option<AllocationId> {
        self.allocation(array)?.progress.as_ref().filter(|progress| progress.waiting.is_empty())?;
        let start = |(_, task)| Some((self.allocation(task)?.run()?.started, task));
        let starts: Vec<_> = self.tasks_of(array).map(start).collect::<Option<_>>()?;
        starts.into_iter().max().map(|(_, task)| task)
    }

    /// The waiting task to consider next: the first whose dependencies are decided, or else simply the first.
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

//! Works out whether a job's dependencies are met.

use super::ledger::Ledger;
use crate::base::{AllocationId, Span, Time};
use crate::index::{FIRST, LAST};
use crate::model::allocation::{AllocationRecord, ArrayProgress, DependencyResult};
use crate::model::request::{Dependencies, Dependency, DependencyTarget};
use crate::model::run::EndState;
use crate::work::{self, Work};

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
            Some(succeeded) => progress.waiting.intersection(succeeded).next().is_none(),
            None => result.end_state != EndState::Completed,
        };
        (!dependencies.any || dependencies.items.len() == 1)
            && self.dependency_result(target.id).is_some_and(has_no_success)
    }

    /// The live task of an array that started last. `None` while any task has yet to start.
    pub fn last_task_to_start(&self, array: AllocationId) -> Option<AllocationId> {
        self.allocation(array)?.progress.as_ref().filter(|progress| progress.waiting.is_empty())?;
        let starts = &self.indexes.task_starts;
        starts.get_next(&(array, None, FIRST)).filter(|(of, started, _)| *of == array && started.is_some())?;
        starts.get_prev(&(array, Some(Time::MAX), LAST)).map(|&(.., task)| task)
    }

    /// The waiting task to consider next: the first whose counterparts have ended, or else simply the first.
    pub fn next_task(&self, array: &AllocationRecord) -> Option<u32> {
        let waiting = &array.progress.as_ref()?.waiting;
        let Dependencies { items, any } = &array.request().options.dependencies;
        let followed = Vec::from_iter(items.iter().filter_map(|dependency| match dependency {
            Dependency::AfterCorr(target) => self.allocation(target.id)?.progress.as_deref(),
            _ => None,
        }));
        // No task from `from` up to this one can be ready.
        let next_candidate = |from| {
            if *any && items.len() > 1 {
                followed.iter().filter_map(|other| other.succeeded.first_from(from)).min()
            } else {
                followed.iter().try_fold(from, |latest, other| Some(latest.max(other.first_ended_from(from)?)))
            }
        };
        let mut next = waiting.first();
        while let Some((index, candidate)) = next.and_then(|index| Some((index, next_candidate(index)?))) {
            if candidate == index {
                return next;
            }
            work::count(Work::Lookup, followed.len() + 1);
            next = waiting.first_from(candidate);
        }
        waiting.first()
    }

    /// Given that the `failed` dependency rules out the task `first`: up to which index it rules out every task.
    pub fn last_task_ruled_out(&self, array: &AllocationRecord, failed: Dependency, first: u32) -> u32 {
        let Dependencies { items, any } = &array.request().options.dependencies;
        let next_possible = |dependency: &Dependency| {
            let Dependency::AfterCorr(DependencyTarget { id, .. }) = *dependency else { return None };
            match self.allocation(id).map(|live| live.progress.as_deref()) {
                Some(Some(ArrayProgress { waiting, succeeded, .. })) => {
                    let running = self.tasks_from(id, first).next().map(|(index, _)| index);
                    [waiting.first_from(first), succeeded.first_from(first), running].into_iter().flatten().min()
                }
                Some(None) => Some(first),
                None => self.dependency_result(id)?.succeeded.as_ref()?.first_from(first),
            }
        };
        let deciding = if *any { items } else { std::slice::from_ref(&failed) };
        deciding.iter().filter_map(next_possible).min().map_or(u32::MAX, |next| next.saturating_sub(1).max(first))
    }
}

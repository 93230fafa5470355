//! Caps, throttles and dependencies hold whoever leads.

use std::sync::Arc;

use berth_ledger::{Allocation, AllocationDiff, AllocationId, Dependency, Payer, Span, Time};

use super::checker::Checker;
use super::history::Reached;
use super::violation::Violation;
use crate::stats::Seen;

impl Checker {
    pub(super) fn check_sharing(&mut self, AllocationDiff { before, after }: &AllocationDiff) {
        let Some(placement) = after.placement().filter(|_| after.is_live()) else { return };
        let earlier = before.as_ref().and_then(|before| before.placement());
        if earlier.is_none_or(|earlier| earlier.window != placement.window) && after.charged_gpus().thousandths() > 0 {
            after.submission.payers().for_each(|payer| self.check_cap(&payer));
        }
        let array = after.request().options.task.and_then(|task| self.ledger.allocation(task.array)).cloned();
        if let Some(array) = array.as_ref().filter(|_| earlier.is_none()) {
            self.check_throttle(array);
        }
        if after.attempt > u32::from(after.run().is_some()) {
            return;
        }
        self.check_delays(after, array.as_deref().unwrap_or(after), placement.window.start);
        if earlier.is_some() {
            return;
        }
        if array.is_none() || before.is_none() {
            self.check_dependencies(after, array.as_deref().unwrap_or(after));
        }
    }

    /// The tasks whose last run failed, each after its array.
    pub fn failed_tasks(&self) -> Vec<(AllocationId, AllocationId)> {
        let has_failed =
            |task| self.milestones.reached.get(task).is_some_and(|reached| reached.failure && !reached.last_success);
        self.milestones.tasks.iter().filter(|(_, task)| has_failed(*task)).map(|(key, task)| (key.0, *task)).collect()
    }

    fn live(&self) -> impl Iterator<Item = &Arc<Allocation>> {
        self.ledger.allocations_from(AllocationId(0))
    }

    fn check_cap(&mut self, payer: &Payer) {
        let Some(most) = self.ledger.policy().sharing.entitlement(payer).caps.gpus else { return };
        let own = self.live().filter(|live| live.submission.payers().any(|theirs| theirs == *payer));
        let held =
            Vec::from_iter(own.filter_map(|live| Some((live.placement()?.window, live.charged_gpus().thousandths()))));
        let at = |time| held.iter().filter(|(window, _)| window.contains(time)).map(|(_, gpus)| gpus).sum::<u64>();
        let peak =
            held.iter().map(|(window, _)| at(window.start.max(self.ledger.header().time))).max().unwrap_or(0) / 1000;
        self.stats.see_if(peak == most, Seen::CapsReached);
        if peak > most && !self.booked_before_the_policy && !self.ledger.header().may_be_restored() {
            self.violation(Violation::PastCap, format!("{payer} has {peak} GPUs at once, and may have {most}"));
        }
    }

    fn check_throttle(&mut self, array: &Allocation) {
        let is_its_own = |live: &&Arc<Allocation>| {
            live.placement().is_some() && live.request().options.task.is_some_and(|task| task.array == array.id)
        };
        let (tasks, throttle) = (self.live().filter(is_its_own).count() as u32, array.request().options.throttle());
        self.stats.see_if(Some(tasks) == throttle, Seen::ThrottlesReached);
        if throttle.is_some_and(|most| tasks > most) {
            self.violation(Violation::PastCap, format!("array {} has {tasks} tasks at once", array.id));
        }
    }

    fn check_delays(&mut self, booked: &Allocation, asker: &Allocation, start: Time) {
        for dependency in &asker.request().options.dependencies.items {
            let Dependency::After(target, delay) = *dependency else { continue };
            let is_job = !self.milestones.arrays.contains(&target.id);
            let began = self.milestones.reached.get(&target.id).and_then(|reached| reached.began).filter(|_| is_job);
            let Some(began) = began.filter(|_| !self.ledger.header().may_be_restored()) else { continue };
            self.stats.see_if(delay > Span::ZERO && start == began + delay, Seen::DelaysKept);
            if start < began + delay {
                self.violation(
                    Violation::UnmetDependency,
                    format!("allocation {} cuts {dependency:?} short", booked.id),
                );
            }
        }
    }

    /// `asker` has the dependencies: the job itself, or its array.
    fn check_dependencies(&mut self, booked: &Allocation, asker: &Allocation) {
        for &dependency in &asker.request().options.dependencies.items {
            let target = dependency.target().map(|target| target.id);
            let reached = |id| self.milestones.reached.get(&id).copied().unwrap_or_default();
            let Reached { start, success, failure, .. } = target.map(reached).unwrap_or_default();
            let is_met = match dependency {
                Dependency::After(..) => start || success || failure,
                Dependency::AfterOk(_) => success,
                Dependency::AfterNotOk(_) => failure,
                Dependency::AfterAny(_) => success || failure,
                Dependency::AfterCorr(target) => {
                    let counterpart = booked
                        .request()
                        .options
                        .task
                        .and_then(|task| self.milestones.tasks.get(&(target.id, task.index)));
                    let is_array =
                        self.milestones.arrays.contains(&target.id) && booked.request().options.task.is_some();
                    if is_array { counterpart.is_some_and(|&task| reached(task).success) } else { success }
                }
                Dependency::Singleton => {
                    let is_namesake = |live: &&Arc<Allocation>| {
                        (&live.submission.user, &live.submission.name)
                            == (&asker.submission.user, &asker.submission.name)
                            && live.submission.kind.is_job()
                    };
                    self.live()
                        .filter(is_namesake)
                        .all(|live| live.id >= asker.id || self.writes.requeued.contains(&live.id))
                }
            };
            self.stats.see(Seen::DependenciesMet);
            if !is_met {
                self.violation(
                    Violation::UnmetDependency,
                    format!("allocation {} is booked before {dependency:?}", booked.id),
                );
            }
        }
    }
}

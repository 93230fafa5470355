//! What users ask besides resources, and the changes that they make later.

use berth_ledger::{
    AllocationId, Array, Dependency, DependencyTarget, IndexSet, JobOptions, Kind, Phase, RequestSpec, Span, TimeLimit,
    WarningSignal,
};

use crate::call::{Op, USERS, create};
use crate::node::Program;
use crate::world::World;

impl World {
    pub fn random_terms(&mut self, kind: &Kind, limit: Span) -> JobOptions {
        let mut options = JobOptions::default();
        if !kind.is_job() {
            options.shared_with = USERS.iter().map(|user| user.parse().unwrap()).collect();
            return options;
        }
        for _ in 0..self.rng.u8(..3) {
            match self.rng.u8(..12) {
                0 | 1 => {
                    let indices = IndexSet::from_runs([(0, self.rng.u32(1..4))]);
                    options.array = Some(Array { indices, throttle: self.rng.bool().then(|| self.rng.u32(1..3)) });
                }
                2..5 => options.dependencies.items.push(self.random_dependency()),
                5..8 => options.within = self.some_reservation(),
                8 => {
                    let lead = Span::from_secs(self.rng.u64(..4));
                    (options.preemptible, options.warning) =
                        (true, Some(WarningSignal { signal: 10, lead, script_only: false }));
                }
                9 => options.requeue = true,
                10 => options.hold = true,
                _ => options.deadline = Some(self.checker.ledger_time() + limit + Span::from_secs(self.rng.u64(..60))),
            }
        }
        options.least_time = options.within.map(|_| Span::from_secs(1));
        options
    }

    fn random_dependency(&mut self) -> Dependency {
        let next = self.checker.ledger().header().next_id.0;
        let target = DependencyTarget { id: AllocationId(self.rng.u64(next.saturating_sub(5)..next)), index: None };
        match self.rng.u8(..6) {
            0 => Dependency::After(target, Span::from_secs([0, 20][self.rng.usize(..2)])),
            1 => Dependency::AfterOk(target),
            2 => Dependency::AfterNotOk(target),
            3 => Dependency::AfterAny(target),
            4 => Dependency::AfterCorr(target),
            _ => Dependency::Singleton,
        }
    }

    pub fn some_reservation(&mut self) -> Option<AllocationId> {
        let live = self.checker.ledger().allocations_from(AllocationId(0));
        self.rng
            .choice(Vec::from_iter(live.filter(|live| live.submission.kind == Kind::Reservation).map(|live| live.id)))
    }

    /// Submits a short array, cancels one of its tasks, or runs failed tasks again.
    pub fn random_array_op(&mut self) -> Op {
        let live = self.checker.ledger().allocations_from(AllocationId(0));
        let tasks = Vec::from_iter(live.filter(|live| live.request().options.task.is_some()).map(|task| task.id));
        match (self.rng.choice(self.checker.failed_tasks()).filter(|_| !self.one_in(3)), self.rng.choice(tasks)) {
            (Some((array, _)), _) if self.rng.bool() => Op::RequeueFailed(array),
            (Some((_, task)), _) => Op::Requeue(task),
            (None, Some(task)) => Op::Cancel(task, 0),
            (None, None) => {
                let mut spec = RequestSpec { limit: TimeLimit::Exactly(Span::from_secs(20)), ..RequestSpec::default() };
                let throttle = self.rng.bool().then_some(1);
                spec.options.array = Some(Array { indices: IndexSet::from_runs([(0, 2)]), throttle });
                create(Kind::StreamedJob, spec, Program::Exits { after: 8000, code: 0 })
            }
        }
    }

    pub fn random_amendment(&mut self) -> Option<Op> {
        let is_waiting = |phase: &Phase| matches!(phase, Phase::Queued | Phase::Booked(_));
        let span = Span::from_millis(self.rng.u64(2000..30_000));
        Some(match self.rng.u8(..4) {
            0 => Op::Hold(self.some_live(is_waiting)?),
            1 => Op::NewLimit(self.some_live(is_waiting)?, span),
            _ => {
                let id = self.some_live(|phase| matches!(phase, Phase::Booked(_) | Phase::Running(_)))?;
                Op::Extend(id, self.checker.ledger().allocation(id)?.visible_window()?.end + span)
            }
        })
    }
}

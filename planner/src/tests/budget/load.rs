//! A leader with a small budget, whose turns are measured. Unlike a scenario it audits nothing, so it can be large.

use berth_ledger::work::{Budget, Meter};
use berth_ledger::*;

use crate::tests::scenario::*;
use crate::*;

pub const BUDGET: u64 = 20_000;

/// What some turns cost.
#[derive(Debug, Default)]
pub struct Cost {
    pub total: u64,
    pub longest_turn: u64,
    pub largest_entry: usize,
}

pub struct Load {
    cluster: Scenario,
    cost: Cost,
}

impl Load {
    pub fn new(fleet: &str) -> Self {
        let mut cluster = Scenario::new(fleet);
        cluster.edit_policy(|policy| policy.bounds.exact_windows_per_user = 100_000);
        Self { cluster, cost: Cost::default() }
    }

    pub fn ledger(&self) -> &Ledger {
        self.cluster.scheduler.ledger()
    }

    /// Counts whatever `act` does as one turn.
    pub fn turn<T>(&mut self, act: impl FnOnce(&mut Scheduler, &WriteContext) -> T) -> T {
        let (write, meter) = (self.cluster.write(), Meter::start());
        let result = act(&mut self.cluster.scheduler, &write);
        let (cost, entries) = (&mut self.cost, self.cluster.scheduler.take_entries());
        cost.total += meter.spent();
        cost.longest_turn = cost.longest_turn.max(meter.spent());
        cost.largest_entry = entries.iter().map(|entry| entry.changes.len()).fold(cost.largest_entry, usize::max);
        let notices = self.cluster.scheduler.take_notices();
        assert!(!notices.iter().any(|notice| notice.contains("refused")), "{notices:?}");
        result
    }

    /// True if there is more to do at once.
    pub fn tick(&mut self) -> bool {
        self.turn(|scheduler, _| scheduler.tick_within(Budget::of(BUDGET))) == Span::ZERO
    }

    /// Returns the cost of all since the last call.
    pub fn settle(&mut self) -> Cost {
        while self.tick() {}
        std::mem::take(&mut self.cost)
    }

    pub fn skip_to(&mut self, time: Time) {
        self.cluster.now = time;
        self.cluster.scheduler.skip_to(ClockSample::exact(time));
    }

    /// A second passes, in which no agent says anything.
    pub fn wait_a_second(&mut self) {
        self.cluster.now = self.cluster.now + Span::from_secs(1);
        self.cluster.scheduler.advance(ClockSample::exact(self.cluster.now));
    }

    pub fn try_submit(&mut self, user: &'static str, draft: SubmissionDraft) -> Result<AllocationId, SchedulerError> {
        self.cluster.by(user);
        let written = self.turn(|scheduler, write| scheduler.submit(write, draft));
        self.cluster.by("ana");
        Ok(written?.allocation.unwrap())
    }

    pub fn job(&mut self, flags: &str) -> AllocationId {
        self.try_submit("ana", draft(Kind::StreamedJob, flags)).unwrap()
    }

    /// An exact window of a minute.
    pub fn window(&mut self, start: Time, flags: &str) -> AllocationId {
        let mut draft = draft(Kind::Reservation, &format!("-t1 {flags}"));
        draft.spec.start = Start::At(start);
        self.try_submit("ana", draft).unwrap()
    }

    /// Takes an operator's command to its end, with a tick after each step.
    pub fn finish(
        &mut self,
        begin: impl FnOnce(&mut Scheduler, &WriteContext) -> Result<Progress, SchedulerError>,
    ) -> Result<Vec<AllocationId>, SchedulerError> {
        let mut progress = self.turn(begin)?;
        while let Progress::Unfinished(task) = progress {
            self.tick();
            progress = self.turn(|scheduler, _| scheduler.resume(task))?;
        }
        finish(&mut self.cluster.scheduler, Ok(progress))
    }

    pub fn operate(&mut self, node: &str, operation: NodeOperation) -> Result<Vec<AllocationId>, SchedulerError> {
        self.finish(|scheduler, write| scheduler.operate_on_node(write, &node.parse().unwrap(), operation))
    }

    pub fn edit_policy(&mut self, edit: impl FnOnce(&mut Policy)) {
        let mut policy = self.ledger().policy().clone();
        edit(&mut policy);
        self.finish(|scheduler, write| scheduler.set_policy(write, policy)).unwrap();
    }

    /// The takeover counts as a turn, and so does each agent's connection.
    pub fn fail_over(&mut self) {
        let sample = ClockSample::exact(self.cluster.now);
        self.turn(|scheduler, _| {
            *scheduler = Scheduler::take_over(scheduler.ledger().clone(), sample, LivenessTimeouts::default(), 0);
        });
        for inventory in self.cluster.inventories.clone().into_values() {
            self.turn(|scheduler, _| scheduler.connect(inventory, Vec::new())).unwrap();
        }
    }

    /// Its nodes report that it has exited.
    pub fn end(&mut self, id: AllocationId) {
        let job = self.ledger().allocation(id).unwrap().clone();
        let run = job.run().unwrap();
        let ending = Ending {
            cause: EndingCause::Exited,
            exit: Some(Exit::Code(0)),
            detail: String::new(),
            ran: true,
            stops_step: false,
        };
        let report = AttemptReport {
            epoch: run.epoch,
            allocation: id,
            number: job.attempt,
            steps: [(0, Some(ending))].into(),
            released: true,
            stored_end: job.deadline().unwrap(),
            ..AttemptReport::default()
        };
        for share in run.placement.shares.iter() {
            self.turn(|scheduler, _| scheduler.heartbeat(&share.node, None, Some(vec![report.clone()]))).unwrap();
        }
    }

    pub fn holders(&self, node: &str) -> usize {
        self.ledger().holders(&node.parse().unwrap()).count()
    }
}

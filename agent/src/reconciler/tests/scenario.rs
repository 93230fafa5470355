//! A reconciler on a machine that is only data, with a clock that the test moves.

use std::collections::{BTreeMap, BTreeSet};
use std::task::Poll;
use std::time::Duration;

use berth_proto::v1::{self, ending::Cause};

use crate::reconciler::*;

#[derive(Default)]
pub struct FakeMachine {
    pub disk_full: bool,
    pub version: OrdersVersion,
    pub records: BTreeMap<AttemptKey, AttemptRecord>,
    pub endings: BTreeMap<(AttemptKey, u32), v1::Ending>,
    pub results: BTreeMap<AttemptKey, v1::AttemptReport>,
    pub busy: GpuFaults,
    pub locks_held: BTreeSet<LockRequester>,
    pub unspawned: BTreeSet<AttemptKey>,
    pub launches: Vec<u64>,
    pub instructions: Vec<(u64, Instruction)>,
    pub supervisors: BTreeMap<AttemptKey, SupervisorState>,
    pub unkillable: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("the disk is full")]
pub struct DiskFullError;

impl FakeMachine {
    fn write(&self) -> Result<(), DiskFullError> {
        if self.disk_full { Err(DiskFullError) } else { Ok(()) }
    }
}

impl Machine for FakeMachine {
    type Error = DiskFullError;

    fn store_orders_version(&mut self, version: OrdersVersion) -> Result<(), Self::Error> {
        self.write().map(|()| self.version = version)
    }

    fn store_record(&mut self, record: &AttemptRecord) -> Result<(), Self::Error> {
        assert!(record.assignment.steps.iter().all(|step| step.work.is_none()), "work is kept out of records");
        self.write().map(|()| self.records.extend([(record.key(), record.clone())]))
    }

    fn store_ending(&mut self, attempt: AttemptKey, step: u32, ending: &v1::Ending) -> Result<(), Self::Error> {
        self.write().map(|()| self.endings.extend([((attempt, step), ending.clone())]))
    }

    fn load_ending(&mut self, attempt: AttemptKey, step: u32) -> Result<Option<v1::Ending>, Self::Error> {
        Ok(self.endings.get(&(attempt, step)).cloned())
    }

    fn forget(&mut self, attempt: AttemptKey, result: v1::AttemptReport) {
        self.records.remove(&attempt);
        self.results.insert(attempt, result);
    }

    fn results(&mut self, epoch: u64, _: &[AttemptKey]) -> Vec<v1::AttemptReport> {
        self.results.iter().filter(|(key, _)| key.epoch < epoch).map(|(_, result)| result.clone()).collect()
    }

    fn lock_gpus(&mut self, requester: &LockRequester, _: LockOwner, gpus: &[String]) -> Poll<GpuFaults> {
        let mut faults = self.busy.clone();
        faults.retain(|gpu, _| gpus.contains(gpu));
        self.locks_held.extend(faults.is_empty().then(|| requester.clone()));
        Poll::Ready(faults)
    }

    fn unlock_gpus(&mut self, requester: &LockRequester) {
        self.locks_held.remove(requester);
    }

    fn stage_step(&mut self, _: AttemptKey, step: &v1::StepOrder) -> Result<(), Self::Error> {
        assert!(step.work.is_some());
        self.write()
    }

    fn prepare_launch(&mut self, attempt: AttemptKey) -> Result<(), Self::Error> {
        assert!(self.records.get(&attempt).is_none_or(|record| !record.launched) || self.unspawned.contains(&attempt));
        self.write().map(|()| self.unspawned.extend([attempt]))
    }

    fn undo_launch(&mut self, attempt: AttemptKey) -> bool {
        self.unspawned.contains(&attempt)
    }

    fn launch(&mut self, record: &AttemptRecord) -> Result<(), Self::Error> {
        assert!(self.records[&record.key()].launched, "an attempt is on disk before it is spawned");
        let has_gpus = record.assignment.share.as_ref().is_some_and(|share| !share.gpus.is_empty());
        assert_eq!(
            self.locks_held.remove(&LockRequester::Attempt(record.key())),
            has_gpus,
            "GPUs come through the gate"
        );
        assert!(self.unspawned.remove(&record.key()), "a launch is prepared");
        self.launches.push(record.key().allocation);
        self.supervisors.insert(record.key(), SupervisorState::Running);
        Ok(())
    }

    fn send_instruction(&mut self, attempt: AttemptKey, instruction: Instruction) -> Result<(), Self::Error> {
        if let Instruction::Start(number) = instruction {
            let recorded = &self.records[&attempt].assignment.steps;
            assert!(recorded.iter().any(|step| step.number == number), "a step is on disk before it starts");
        }
        self.instructions.push((attempt.allocation, instruction));
        Ok(())
    }

    fn supervisor_state(&mut self, attempt: AttemptKey) -> SupervisorState {
        self.supervisors.get(&attempt).cloned().unwrap_or(SupervisorState::Lost)
    }

    fn kill_leftovers(&mut self, _: AttemptKey) -> bool {
        !self.unkillable
    }
}

pub struct Scenario {
    pub reconciler: Reconciler,
    pub machine: FakeMachine,
    pub now: Duration,
}

impl Scenario {
    pub fn new() -> Self {
        let (mut machine, now) = (FakeMachine::default(), Duration::from_secs(1000));
        Self { reconciler: Reconciler::restore(OrdersVersion::default(), [], now, &mut machine), machine, now }
    }

    pub fn order<const N: usize>(&mut self, index: u64, assignments: [v1::Assignment; N]) {
        self.apply_orders(
            v1::Orders { epoch: 1, index, assignments: assignments.into(), results_request: None },
            Duration::ZERO,
        );
    }

    pub fn apply_orders(&mut self, orders: v1::Orders, delay: Duration) {
        self.reconciler.apply_orders(orders, self.now - delay, &mut self.machine);
        self.wait(Duration::ZERO);
    }

    /// Moves the clock. A pass runs only when the reconciler has asked for one, and at the end.
    pub fn wait(&mut self, time: Duration) {
        let end = self.now + time;
        loop {
            let due = self.reconciler.reconcile(self.now, &mut self.machine);
            assert!(due > self.now, "the reconciler would spin");
            if self.now == end {
                return;
            }
            self.now = due.min(end);
        }
    }

    pub fn restart(&mut self) {
        self.machine.locks_held.clear();
        self.machine.instructions.clear();
        self.reconciler = Reconciler::restore(
            self.machine.version,
            self.machine.records.clone().into_values(),
            self.now,
            &mut self.machine,
        );
        self.wait(Duration::ZERO);
    }

    /// Leaves the machine as if the agent had died just before the spawn.
    pub fn restart_before_spawn(&mut self, allocation: u64) {
        self.machine.supervisors.remove(&key(allocation));
        self.machine.launches.retain(|launched| *launched != allocation);
        self.machine.unspawned.insert(key(allocation));
        self.restart();
    }

    pub fn exit(&mut self, allocation: u64, step: u32) {
        self.machine.endings.insert((key(allocation), step), v1::Ending { ran: true, ..never_ran(Cause::Exited, "") });
        self.wait(Duration::ZERO);
    }

    pub fn finish(&mut self, allocation: u64) {
        self.machine.supervisors.insert(key(allocation), SupervisorState::Finished(never_ran(Cause::Stopped, "")));
        self.exit(allocation, 0);
    }

    /// One line for each attempt, such as `7 released [0 Exited ran]`.
    pub fn report(&self) -> Vec<String> {
        let step = |step: &v1::attempt_report::StepReport| match &step.ending {
            Some(ending) => format!("{} {:?}{}", step.number, ending.cause(), if ending.ran { " ran" } else { "" }),
            None => step.number.to_string(),
        };
        let attempt = |attempt: v1::AttemptReport| {
            let steps: Vec<_> = attempt.steps.iter().map(step).collect();
            let state = if attempt.released { "released" } else { "held" };
            format!("{} {state} [{}]", attempt.id.unwrap().allocation, steps.join(", "))
        };
        self.reconciler.report().attempts.into_iter().map(attempt).collect()
    }
}

pub fn key(allocation: u64) -> AttemptKey {
    AttemptKey { epoch: 1, allocation, number: 1 }
}

/// An assignment for a minute, on a core of its own.
pub fn assignment(allocation: u64, steps: &[u32]) -> v1::Assignment {
    let step = |&number: &u32| v1::StepOrder { number, work: Some(v1::Work::default()), ..Default::default() };
    v1::Assignment {
        id: Some(v1::AttemptId { epoch: 1, allocation, number: 1 }),
        share: Some(v1::Share { cores: vec![allocation as u32], ..Default::default() }),
        remaining_ms: 60_000,
        grace_ms: 10_000,
        steps: steps.iter().map(step).collect(),
        ..Default::default()
    }
}

pub fn job(allocation: u64) -> v1::Assignment {
    assignment(allocation, &[0])
}

pub fn stopped(assignment: v1::Assignment) -> v1::Assignment {
    v1::Assignment { stop: true, ..assignment }
}

pub fn on_gpu(gpu: &str, mut assignment: v1::Assignment) -> v1::Assignment {
    assignment.share.as_mut().unwrap().gpus.push(v1::HeldGpu { uuid: gpu.into(), ..Default::default() });
    assignment
}

//! The machine under a reconciler: its disk, its GPU locks, its boot clock and its supervisors.

use std::collections::{BTreeMap, BTreeSet};
use std::task::Poll;
use std::time::Duration;

use berth_agent::reconciler::{
    AttemptKey, AttemptRecord, GpuFaults, Instruction, LockOwner, LockRequester, Machine, OrdersVersion,
    SupervisorState,
};
use berth_proto::v1;
use fastrand::Rng;

use super::supervisor::{Environment, NodeEvent, Program, Supervisor};
use crate::time::Millis;

#[derive(Clone, Copy, PartialEq)]
pub enum GpuTrouble {
    Failed,
    /// Its agent ends the work on it.
    Lost,
    Vanished,
    NoDriver,
    UsedByStranger,
}

#[derive(Debug, thiserror::Error)]
pub enum HostError {
    #[error("the agent is dead")]
    AgentDead,
    #[error("the disk is full")]
    DiskFull,
    #[error("no supervisor reads the instruction")]
    NoSupervisor,
}

#[derive(Default)]
pub struct SimulatedHost {
    pub gpu_trouble: Option<(String, GpuTrouble)>,
    /// This fails the agent's own writes. A supervisor's small endings still fit.
    pub disk_full: bool,
    pub effects_until_death: Option<u32>,
    /// Once this is set, nothing that the reconciler does has any effect.
    pub agent_died: bool,
    /// Whether a stopped task may ignore SIGTERM, and whether it may outlive SIGKILL.
    pub hazards: [bool; 2],
    pub events: Vec<NodeEvent>,
    rng: Rng,
    now: Millis,
    /// What the boot clock adds to true time.
    boot_offset: i64,
    orders_version: OrdersVersion,
    records: BTreeMap<AttemptKey, AttemptRecord>,
    endings: BTreeMap<(AttemptKey, u32), v1::Ending>,
    pub results: BTreeMap<AttemptKey, v1::AttemptReport>,
    staged: BTreeMap<(AttemptKey, u32), Program>,
    unspawned: BTreeSet<AttemptKey>,
    supervisors: BTreeMap<AttemptKey, Supervisor>,
    /// When each try at the gate has its answer.
    tries: BTreeMap<LockRequester, Millis>,
    locks: BTreeMap<LockRequester, (LockOwner, Vec<String>)>,
}

impl SimulatedHost {
    pub fn new(mut rng: Rng) -> Self {
        Self { boot_offset: rng.i64(0..1_000_000), rng, ..Self::default() }
    }

    pub fn since_boot(&self, time: Millis) -> Duration {
        Duration::from_millis(time.saturating_add_signed(self.boot_offset))
    }

    pub fn stored(&self) -> (OrdersVersion, Vec<AttemptRecord>) {
        (self.orders_version, self.records.values().cloned().collect())
    }

    pub fn is_clear(&self) -> bool {
        self.records.is_empty() && self.locks.is_empty() && self.supervisors.values().all(Supervisor::is_gone)
    }

    /// Supervisors and tasks go on whether or not there is an agent.
    pub fn run_until(&mut self, now: Millis) {
        self.now = now;
        let Self { rng, hazards, endings, staged, events, boot_offset, .. } = self;
        let mut around = Environment { now, boot_offset: *boot_offset, rng, hazards, endings, staged, events };
        self.supervisors.values_mut().for_each(|supervisor| supervisor.run(&mut around));
    }

    pub fn due(&self) -> Millis {
        let supervisors = self.supervisors.values().map(|supervisor| supervisor.due(self.now, self.boot_offset));
        supervisors.chain(self.tries.values().copied().filter(|&time| time > self.now)).min().unwrap_or(Millis::MAX)
    }

    pub fn lose_agent(&mut self) {
        (self.tries, self.locks, self.agent_died) = Default::default();
    }

    pub fn reboot(&mut self, now: Millis) {
        self.supervisors.values_mut().for_each(|supervisor| supervisor.lose_power(now));
        self.staged.clear();
        self.unspawned.clear();
        self.boot_offset = -(now as i64);
    }

    pub fn kill_a_supervisor(&mut self) -> bool {
        let running = self.supervisors.values_mut().filter(|supervisor| supervisor.status == SupervisorState::Running);
        self.rng.choice(Vec::from_iter(running)).map(|supervisor| supervisor.status = SupervisorState::Lost).is_some()
    }

    fn effect(&mut self) -> Result<(), HostError> {
        self.agent_died |= self.effects_until_death == Some(0);
        self.effects_until_death = self.effects_until_death.and_then(|count| count.checked_sub(1));
        if self.agent_died { Err(HostError::AgentDead) } else { Ok(()) }
    }

    fn write(&mut self) -> Result<(), HostError> {
        if self.disk_full { Err(HostError::DiskFull) } else { self.effect() }
    }

    fn obstacle(&self, gpu: &String, lock_owner: LockOwner) -> Option<&'static str> {
        let troubled = |(which, trouble): &(String, _)| which == gpu || *trouble == GpuTrouble::NoDriver;
        if self.gpu_trouble.as_ref().is_some_and(troubled) {
            Some("it cannot be proved empty")
        } else if self.locks.values().any(|(theirs, locked)| locked.contains(gpu) && !lock_owner.shares_with(*theirs)) {
            Some("the agent holds its lock")
        } else {
            let mut others =
                self.supervisors.values().filter(|supervisor| !lock_owner.shares_with(supervisor.lock_owner));
            others.any(|supervisor| supervisor.occupies(gpu)).then_some("a job is on it")
        }
    }
}

impl Machine for SimulatedHost {
    type Error = HostError;

    fn store_orders_version(&mut self, orders_version: OrdersVersion) -> Result<(), HostError> {
        self.write().map(|()| self.orders_version = orders_version)
    }

    fn store_record(&mut self, record: &AttemptRecord) -> Result<(), HostError> {
        self.write().map(|()| drop(self.records.insert(record.key(), record.clone())))
    }

    fn store_ending(&mut self, attempt: AttemptKey, step: u32, ending: &v1::Ending) -> Result<(), HostError> {
        self.write().map(|()| drop(self.endings.insert((attempt, step), ending.clone())))
    }

    fn load_ending(&mut self, attempt: AttemptKey, step: u32) -> Result<Option<v1::Ending>, HostError> {
        Ok(self.endings.get(&(attempt, step)).cloned())
    }

    fn forget(&mut self, attempt: AttemptKey, result: v1::AttemptReport) {
        if self.effect().is_ok() {
            self.results.extend((!self.disk_full).then_some((attempt, result)));
            self.records.remove(&attempt);
            self.supervisors.retain(|key, supervisor| *key != attempt || !supervisor.is_gone());
        }
    }

    fn results(&mut self, epoch: u64, _: &[AttemptKey]) -> Vec<v1::AttemptReport> {
        self.results.iter().filter(|(key, _)| key.epoch < epoch).map(|(_, result)| result.clone()).collect()
    }

    fn lock_gpus(&mut self, requester: &LockRequester, lock_owner: LockOwner, gpus: &[String]) -> Poll<GpuFaults> {
        if *self.tries.entry(requester.clone()).or_insert_with(|| self.now + self.rng.u64(1..40)) > self.now {
            return Poll::Pending;
        }
        self.tries.remove(requester);
        let faults: GpuFaults =
            gpus.iter().filter_map(|gpu| Some((gpu.clone(), self.obstacle(gpu, lock_owner)?.into()))).collect();
        if faults.is_empty() {
            self.locks.insert(requester.clone(), (lock_owner, gpus.to_vec()));
        }
        Poll::Ready(faults)
    }

    fn unlock_gpus(&mut self, requester: &LockRequester) {
        self.tries.remove(requester);
        self.locks.remove(requester);
    }

    fn stage_step(&mut self, attempt: AttemptKey, step: &v1::StepOrder) -> Result<(), HostError> {
        let program = Program::of(step.work.as_ref().expect("a staged step has its work"));
        self.write().map(|()| self.staged.extend([((attempt, step.number), program)]))
    }

    fn prepare_launch(&mut self, attempt: AttemptKey) -> Result<(), HostError> {
        self.write().map(|()| self.unspawned.extend([attempt]))
    }

    fn undo_launch(&mut self, attempt: AttemptKey) -> bool {
        self.unspawned.contains(&attempt)
    }

    fn launch(&mut self, record: &AttemptRecord) -> Result<(), HostError> {
        self.locks.remove(&LockRequester::Attempt(record.key()));
        self.write()?;
        self.unspawned.remove(&record.key());
        let earlier = self.supervisors.insert(record.key(), Supervisor::new(record));
        assert!(earlier.is_none_or(|earlier| earlier.is_gone()), "attempt {} has two supervisors", record.key());
        Ok(())
    }

    fn send_instruction(&mut self, attempt: AttemptKey, instruction: Instruction) -> Result<(), HostError> {
        self.effect()?;
        self.supervisors.get_mut(&attempt).map(|supervisor| supervisor.tell(instruction)).ok_or(HostError::NoSupervisor)
    }

    fn supervisor_state(&mut self, attempt: AttemptKey) -> SupervisorState {
        self.supervisors.get(&attempt).map_or(SupervisorState::Lost, |supervisor| supervisor.status.clone())
    }

    fn kill_leftovers(&mut self, attempt: AttemptKey) -> bool {
        self.effect().is_ok() && self.supervisors.get_mut(&attempt).is_none_or(|supervisor| supervisor.sweep(self.now))
    }
}

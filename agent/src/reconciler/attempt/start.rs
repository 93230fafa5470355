//! Launching an attempt: it passes the gate, is recorded on disk, and is then handed to a supervisor.

use std::task::Poll;
use std::time::Duration;

use berth_ledger::planted::{Fault, is_planted};
use berth_proto::v1::ending::Cause;

use super::conflict::DeviceConflict;
use super::state::{Attempt, GateWait, Phase, Step, StepState};
use crate::reconciler::machine::{Instruction, LockRequester, Machine};
use crate::reconciler::quarantine::Quarantine;
use crate::reconciler::record::never_ran;

/// How long an attempt waits for devices that are not free.
pub const GATE_TIMEOUT: Duration = Duration::from_secs(5);

const RETRY_INTERVAL: Duration = Duration::from_millis(100);

impl Attempt {
    pub fn can_start(&self, now: Duration) -> bool {
        let for_login = self.login_waits && matches!(self.phase, Phase::Unlaunched(_));
        self.is_open(now) && (for_login || self.steps.values().any(Step::is_ready))
    }

    fn is_open(&self, now: Duration) -> bool {
        self.close_reason.is_none() && now < self.deadline && !matches!(self.phase, Phase::KillingLeftovers)
    }

    /// If it is the user's and can still run, has it launched for a login and returns true.
    pub fn open_to_login(&mut self, user: &str, now: Duration) -> bool {
        let is_users = self.is_open(now) && self.assignment.user == user;
        self.login_waits |= is_users;
        is_users
    }

    /// Hands each step that has its work to the supervisor, which is launched first if the gate allows it. `conflict`
    /// is set if another attempt on this node still holds one of its devices.
    pub fn start(
        &mut self,
        now: Duration,
        conflict: Option<DeviceConflict>,
        quarantine: &mut Quarantine,
        machine: &mut impl Machine,
    ) {
        match self.phase {
            Phase::Unlaunched(gate_wait) => match self.try_gate(gate_wait, now, conflict, machine) {
                Poll::Pending => return,
                Poll::Ready(Ok(())) => {
                    self.gpus().for_each(|gpu| quarantine.remove(gpu, machine));
                    self.launch(machine);
                }
                Poll::Ready(Err(DeviceConflict { reason, gpus, .. })) => {
                    quarantine.add(gpus, now);
                    self.close(never_ran(Cause::NodeFault, reason));
                }
            },
            _ => self.add_steps(machine),
        }
        if self.close_reason.is_some() {
            self.update(now, machine);
        }
    }

    /// Pending while the devices are busy, until the wait has lasted too long.
    fn try_gate(
        &mut self,
        gate_wait: Option<GateWait>,
        now: Duration,
        conflict: Option<DeviceConflict>,
        machine: &mut impl Machine,
    ) -> Poll<Result<(), DeviceConflict>> {
        if is_planted(Fault::OpenGate) {
            return Poll::Ready(Ok(()));
        }
        let grace = conflict.as_ref().map_or(Duration::ZERO, |conflict| conflict.grace);
        let gate = gate_wait.unwrap_or(GateWait { give_up_at: now + grace + GATE_TIMEOUT, next_try: now });
        self.phase = Phase::Unlaunched(Some(gate));
        let gpus: Vec<_> = self.gpus().cloned().collect();
        let conflict = match conflict {
            Some(conflict) => conflict,
            None if gpus.is_empty() => return Poll::Ready(Ok(())),
            None if now < gate.next_try => return Poll::Pending,
            None => {
                let faults =
                    std::task::ready!(machine.lock_gpus(&LockRequester::Attempt(self.key()), self.lock_owner(), &gpus));
                let Some((gpu, reason)) = faults.first_key_value() else { return Poll::Ready(Ok(())) };
                self.phase = Phase::Unlaunched(Some(GateWait { next_try: now + RETRY_INTERVAL, ..gate }));
                DeviceConflict { reason: format!("{gpu} is not free: {reason}"), gpus: faults, grace }
            }
        };
        if now >= gate.give_up_at { Poll::Ready(Err(conflict)) } else { Poll::Pending }
    }

    fn launch(&mut self, machine: &mut impl Machine) {
        let ready = self.step_numbers(Step::is_ready);
        self.phase = Phase::Supervised { ending_since: None };
        let recorded = machine.prepare_launch(self.key()).and_then(|()| self.record_steps(machine));
        match recorded.and_then(|()| machine.launch(&self.record())) {
            Ok(()) => self.outbox.extend(ready.into_iter().map(Instruction::Start)),
            Err(cause) => {
                machine.unlock_gpus(&LockRequester::Attempt(self.key()));
                self.phase = Phase::Unlaunched(None);
                let ending = never_ran(Cause::NodeFault, cause.to_string());
                self.close(ending.clone());
                self.end_steps(&ready, &ending, machine);
            }
        }
    }

    fn add_steps(&mut self, machine: &mut impl Machine) {
        let ready = self.step_numbers(Step::is_ready);
        match self.record_steps(machine) {
            Ok(()) => self.outbox.extend(ready.into_iter().map(Instruction::Start)),
            Err(cause) => {
                if ready.contains(&0) {
                    self.close(never_ran(Cause::Stopped, ""));
                }
                self.end_steps(&ready, &never_ran(Cause::NodeFault, cause.to_string()), machine);
            }
        }
    }

    fn record_steps<M: Machine>(&mut self, machine: &mut M) -> Result<(), M::Error> {
        let key = self.key();
        for step in self.steps.values_mut().filter(|step| step.is_ready()) {
            machine.stage_step(key, &step.order)?;
            (step.order.work, step.state) = (None, StepState::HandedOver);
        }
        self.unsaved = true;
        self.save(machine)
    }
}

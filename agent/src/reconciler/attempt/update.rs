//! What time and the supervisor's progress do to an attempt in each pass.

use std::time::Duration;

use berth_proto::v1;
use berth_proto::v1::ending::Cause;

use super::state::{Attempt, Phase, Step, StepState};
use crate::reconciler::machine::{LockRequester, Machine};
use crate::reconciler::record::never_ran;

/// How often to check whether a lost supervisor's processes have died.
const KILL_INTERVAL: Duration = Duration::from_millis(20);

impl Attempt {
    /// Takes in what has ended, ends what will never start, and releases the attempt if nothing is left.
    pub fn update(&mut self, now: Duration, machine: &mut impl Machine) {
        self.watch_supervisor(now, machine);
        if matches!(self.phase, Phase::Unlaunched(_)) && now >= self.deadline {
            self.close(never_ran(Cause::Deadline, ""));
        }
        self.end_steps_that_cannot_start(machine);
        if let Phase::Unlaunched(gate_wait) = &self.phase {
            if gate_wait.is_some() && !self.can_start(now) {
                machine.unlock_gpus(&LockRequester::Attempt(self.key()));
                self.phase = Phase::Unlaunched(None);
            }
            if self.close_reason.is_some() {
                self.phase = Phase::Released { launched: false };
            }
        }
        self.note_release_time(now);
    }

    fn end_steps_that_cannot_start(&mut self, machine: &mut impl Machine) {
        let is_waiting = |step: &Step| step.state == StepState::Waiting;
        // Step 0 is the job itself, so stopping it closes the attempt.
        if self.steps.get(&0).is_some_and(|step| is_waiting(step) && step.order.stop) {
            self.close(never_ran(Cause::Stopped, ""));
        }
        let numbers = self.step_numbers(|step| is_waiting(step) && (step.order.stop || self.close_reason.is_some()));
        let ending = self.close_reason.clone().unwrap_or_else(|| never_ran(Cause::Stopped, ""));
        self.end_steps(&numbers, &ending, machine);
    }

    /// The node has no ledger time of its own, so it counts back from the deadline, which it knows on both clocks.
    fn note_release_time(&mut self, now: Duration) {
        match self.phase {
            Phase::Unlaunched(_) | Phase::Supervised { .. } => self.seen_running = true,
            Phase::Released { .. } if self.seen_running => {
                let left_ms = self.deadline.as_millis() as i64 - now.as_millis() as i64;
                self.released_ms.get_or_insert(self.assignment.end_ms.saturating_sub(left_ms));
            }
            Phase::KillingLeftovers | Phase::Released { .. } => {}
        }
    }

    /// Ends steps that no supervisor was told of. They are reported even if the disk is full.
    pub(super) fn end_steps(&mut self, numbers: &[u32], ending: &v1::Ending, machine: &mut impl Machine) {
        for (_, step) in self.steps.iter_mut().filter(|(number, _)| numbers.contains(number)) {
            (step.order.work, step.order.stop) = (None, true);
            step.state = StepState::Ended(ending.clone());
            self.unsaved = true;
        }
        if self.save(machine).is_ok() {
            for &number in numbers {
                let _ = machine.store_ending(self.key(), number, ending);
            }
        }
    }

    pub fn send_instructions(&mut self, machine: &mut impl Machine) {
        while self.outbox.front().is_some_and(|&next| machine.send_instruction(self.key(), next).is_ok()) {
            self.outbox.pop_front();
        }
    }

    /// When it next needs a pass, even if nothing happens.
    pub fn next_wakeup(&self, now: Duration) -> Option<Duration> {
        match &self.phase {
            Phase::Unlaunched(gate) => {
                gate.and_then(|gate| gate.next_wakeup(now)).into_iter().chain([self.deadline]).min()
            }
            Phase::KillingLeftovers => Some(now + KILL_INTERVAL),
            Phase::Supervised { .. } | Phase::Released { .. } => None,
        }
    }
}

//! Following a launched attempt's supervisor, until the attempt is released.

use std::time::Duration;

use berth_proto::v1;
use berth_proto::v1::ending::Cause;

use super::state::{Attempt, Phase, Step, StepState};
use crate::reconciler::machine::{Instruction, Machine, SupervisorState};
use crate::reconciler::record::never_ran;

/// A supervisor that has not finished this long after its grace is killed.
pub const SUPERVISOR_TIMEOUT: Duration = Duration::from_secs(15);

impl Attempt {
    /// Ends the attempt if `loss` gives a reason for one of its GPUs. One that is ending already keeps the cause that
    /// it has.
    pub fn end_if_lost(&mut self, loss: impl Fn(&str) -> Option<String>) {
        let is_over = self.steps.get(&0).is_some_and(|step| matches!(step.state, StepState::Ended(_)));
        if is_over || self.close_reason.is_some() || !matches!(self.phase, Phase::Supervised { .. }) {
            return;
        }
        if self.assignment.is_reservation {
            return self.stop_steps_on(|gpu| loss(gpu).is_some());
        }
        let lost = self.gpus().find_map(|gpu| Some(format!("{gpu} was lost: {}", loss(gpu)?)));
        if let Some(reason) = lost {
            self.close(never_ran(Cause::NodeFault, &reason));
            self.loss = Some(reason);
        }
    }

    /// A reservation outlives a lost GPU, and only the steps that were given that GPU are stopped. A step with no
    /// portion sees all GPUs, but may be a shell that uses none, so it runs on.
    fn stop_steps_on(&mut self, is_lost: impl Fn(&str) -> bool) {
        let has_lost_gpu = |order: &v1::StepOrder| {
            order.portion.is_some() && order.tasks.iter().flat_map(|task| &task.gpus).any(|gpu| is_lost(gpu))
        };
        let must_stop =
            |step: &Step| step.state == StepState::HandedOver && !step.order.stop && has_lost_gpu(&step.order);
        for number in self.step_numbers(must_stop) {
            self.steps.entry(number).and_modify(|step| step.order.stop = true);
            self.record_change(Instruction::Stop(number));
        }
    }

    pub(super) fn watch_supervisor(&mut self, now: Duration, machine: &mut impl Machine) {
        let key = self.key();
        let timeout = self.grace() + machine.max_hook_time() + SUPERVISOR_TIMEOUT;
        if let Phase::Supervised { ending_since } = &mut self.phase {
            let should_end = self.close_reason.is_some() || now >= self.deadline;
            *ending_since = should_end.then(|| ending_since.unwrap_or(now));
            let stuck = ending_since.is_some_and(|since| now >= since + timeout);
            match machine.supervisor_state(key) {
                SupervisorState::Running if !stuck => self.collect_endings(None, machine),
                SupervisorState::Running | SupervisorState::Lost => self.phase = Phase::KillingLeftovers,
                SupervisorState::Finished(close_reason) => self.release(close_reason, machine),
            }
        }
        if matches!(self.phase, Phase::KillingLeftovers) && machine.kill_leftovers(key) {
            let lost = never_ran(Cause::NodeFault, "its supervisor was killed, or the node restarted");
            self.collect_endings(Some(&v1::Ending { ran: true, ..lost.clone() }), machine);
            self.release(lost, machine);
        }
    }

    fn release(&mut self, close_reason: v1::Ending, machine: &mut impl Machine) {
        self.collect_endings(Some(&close_reason), machine);
        self.close_reason.get_or_insert(close_reason);
        self.phase = Phase::Released { launched: true };
        self.outbox.clear();
    }

    /// Reads the endings that the supervisor has stored. Once it is gone, a step without one gets `missing`.
    fn collect_endings(&mut self, missing: Option<&v1::Ending>, machine: &mut impl Machine) {
        let key = self.key();
        for (&number, step) in self.steps.iter_mut().filter(|(_, step)| step.state == StepState::HandedOver) {
            step.state = StepState::Ended(match (machine.load_ending(key, number), missing) {
                (Ok(Some(ending)), _) => ending,
                (_, None) => continue,
                (Ok(None), Some(missing)) => {
                    // If this fails, a restarted agent arrives at the same ending.
                    let _ = machine.store_ending(key, number, missing);
                    missing.clone()
                }
                (Err(cause), Some(_)) => v1::Ending { ran: true, ..never_ran(Cause::NodeFault, cause.to_string()) },
            });
        }
    }
}

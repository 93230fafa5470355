//! Saving an attempt's record, and rebuilding the attempt from it after a restart.

use std::time::Duration;

use berth_proto::v1;

use super::state::{Attempt, Phase, Step, StepState, remaining};
use crate::reconciler::machine::{Instruction, Machine};
use crate::reconciler::record::AttemptRecord;

impl Attempt {
    pub fn restore(record: AttemptRecord, now: Duration, machine: &mut impl Machine) -> Self {
        let mut attempt = Self::new(&record.assignment, 0);
        // After a reboot the stored deadline is on another clock, and may be far too late.
        attempt.deadline = Duration::from_millis(record.deadline_ms).min(now + remaining(&record.assignment));
        attempt.orders_version = record.orders_version();
        attempt.close_reason = record.close_reason;
        attempt.loss = record.loss;
        // The last agent may have died between recording the launch and making it. The leader then sends the work
        // again.
        let launched = record.launched && !machine.undo_launch(attempt.key());
        if launched {
            attempt.phase = Phase::Supervised { ending_since: None };
            // The last agent may have died between recording a change and telling the supervisor, so all is sent again.
            let is_closed = attempt.close_reason.is_some();
            let first = if is_closed { Instruction::StopAll } else { Instruction::Deadline(attempt.deadline) };
            attempt.outbox.push_back(first);
            attempt.outbox.extend(record.assignment.warning.map(Instruction::Warn));
            attempt.outbox.extend(record.assignment.gives_way.then_some(Instruction::Preempted(true)));
        }
        for order in record.assignment.steps {
            let state = match machine.load_ending(attempt.key(), order.number) {
                Ok(Some(ending)) => StepState::Ended(ending),
                _ if launched => {
                    let instruction = if order.stop { Instruction::Stop } else { Instruction::Start };
                    attempt.outbox.push_back(instruction(order.number));
                    StepState::HandedOver
                }
                _ => StepState::Waiting,
            };
            attempt.steps.insert(order.number, Step { order, state, listed: true });
        }
        attempt
    }

    /// Stores the record if it has changed.
    pub(super) fn save<M: Machine>(&mut self, machine: &mut M) -> Result<(), M::Error> {
        if self.unsaved {
            let record = self.record();
            if record.launched || !record.assignment.steps.is_empty() {
                machine.store_record(&record)?;
            } else if self.steps.is_empty() && !record.assignment.record.is_empty() {
                // This is a reservation in which nothing has run. Only a restore from a backup needs its record, so a
                // full disk is no error.
                let _ = machine.store_record(&record);
            }
            (self.unsaved, self.stored_end_ms) = (false, self.assignment.end_ms);
        }
        Ok(())
    }

    pub(super) fn record(&self) -> AttemptRecord {
        let recorded = self.steps.values().filter(|step| step.state != StepState::Waiting);
        let steps = recorded.map(|step| step.order.clone()).collect();
        AttemptRecord {
            assignment: v1::Assignment { steps, ..self.assignment.clone() },
            deadline_ms: self.deadline.as_millis() as u64,
            launched: !matches!(self.phase, Phase::Unlaunched(_) | Phase::Released { launched: false }),
            close_reason: self.close_reason.clone(),
            orders_epoch: self.orders_version.epoch,
            orders_index: self.orders_version.index,
            loss: self.loss.clone(),
        }
    }
}

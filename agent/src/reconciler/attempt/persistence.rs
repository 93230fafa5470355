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
        (attempt.orders_version, attempt.close_reason, attempt.loss) =
            (record.orders_version(), record.close_reason, record.loss);
        // The last life may have died between storing the launch and making it. The steps' work then comes again.
        let launched = record.launched && !machine.undo_launch(attempt.key());
        if launched {
            attempt.phase = Phase::Supervised { ending_since: None };
            // The last life may have died between storing an instruction and giving it.
            let first =
                attempt.close_reason.as_ref().map_or(Instruction::Deadline(attempt.deadline), |_| Instruction::StopAll);
            attempt.outbox.push_back(first);
            attempt.outbox.extend(record.assignment.warning.map(Instruction::Warn));
            attempt.outbox.extend(record.assignment.gives_way.then_some(Instruction::Preempted(true)));
        }
        for order in record.assignment.steps {
            let progress = match machine.load_ending(attempt.key(), order.number) {
                Ok(Some(ending)) => StepState::Ended(ending),
                _ if launched => {
                    let instruction = if order.stop { Instruction::Stop } else { Instruction::Start };
                    attempt.outbox.push_back(instruction(order.number));
                    StepState::HandedOver
                }
                _ => StepState::Waiting,
            };
            attempt.steps.insert(order.number, Step { order, state: progress, listed: true });
        }
        attempt
    }

    pub(super) fn save<M: Machine>(&mut self, machine: &mut M) -> Result<(), M::Error> {
        if self.unsaved {
            let record = self.record();
            if record.launched || !record.assignment.steps.is_empty() {
                machine.store_record(&record)?;
            } else if self.steps.is_empty() && !record.assignment.record.is_empty() {
                // Only a restore needs this one, so a full disk does not stand in its way.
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

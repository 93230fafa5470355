//! How new orders change an attempt.

use std::time::Duration;

use berth_proto::v1;
use berth_proto::v1::ending::Cause;

use super::state::{Attempt, Step, StepState, remaining};
use crate::reconciler::machine::Instruction;
use crate::reconciler::record::{OrdersVersion, never_ran};

/// Each set of orders gives the deadline anew, off by the network's delay. A change this small is not worth a write to
/// disk.
const DEADLINE_JITTER: Duration = Duration::from_millis(100);

impl Attempt {
    /// `asked` is when the heartbeat that these orders answer was sent. The time that remains counts from then.
    pub fn apply_assignment(&mut self, assignment: v1::Assignment, version: OrdersVersion, asked: Duration) {
        (self.listed, self.orders_version) = (true, version);
        let deadline = asked + remaining(&assignment);
        let has_moved =
            assignment.end_ms != self.assignment.end_ms || deadline.abs_diff(self.deadline) > DEADLINE_JITTER;
        if self.close_reason.is_none() && has_moved {
            self.assignment.end_ms = assignment.end_ms;
            self.assignment.remaining_ms = assignment.remaining_ms;
            self.deadline = deadline;
            self.record_change(Instruction::Deadline(deadline));
        }
        if !assignment.record.is_empty() && self.assignment.record != assignment.record {
            self.assignment.record = assignment.record;
            self.unsaved = true;
        }
        if self.assignment.warning != assignment.warning {
            self.assignment.warning = assignment.warning;
            self.record_change(Instruction::Warn(assignment.warning.unwrap_or_default()));
        }
        if self.close_reason.is_none() && self.assignment.gives_way != assignment.gives_way {
            self.assignment.gives_way = assignment.gives_way;
            self.record_change(Instruction::Preempted(assignment.gives_way));
        }
        if assignment.stop {
            self.close(never_ran(Cause::Stopped, ""));
        }
        self.apply_step_orders(assignment.steps);
    }

    fn apply_step_orders(&mut self, orders: Vec<v1::StepOrder>) {
        self.steps.values_mut().for_each(|step| step.listed = false);
        for order in orders {
            let new = || Step { order: v1::StepOrder::default(), state: StepState::Waiting, listed: true };
            let step = self.steps.entry(order.number).or_insert_with(new);
            step.listed = true;
            match step.state {
                // An order may come again without its work, which must not replace the work that came before.
                StepState::Waiting if order.work.is_some() || order.stop || step.order.work.is_none() => {
                    step.order = order;
                }
                StepState::HandedOver if order.stop && !step.order.stop => {
                    step.order.stop = true;
                    self.record_change(Instruction::Stop(order.number));
                }
                _ => {}
            }
        }
    }
}

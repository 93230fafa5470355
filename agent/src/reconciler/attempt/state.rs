//! What the reconciler knows of one attempt and its steps, and how it reports that.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use berth_proto::v1;
use berth_proto::v1::attempt_report::StepReport;

use crate::reconciler::machine::{Instruction, LockOwner};
use crate::reconciler::record::{AttemptKey, OrdersVersion};

pub struct Attempt {
    /// The leader's assignment, without its steps.
    pub(super) assignment: v1::Assignment,
    pub(super) steps: BTreeMap<u32, Step>,
    pub(super) deadline: Duration,
    /// The `end_ms` of the deadline that is on disk.
    pub(super) stored_end_ms: i64,
    /// When it was released, by the clock of `end_ms`.
    pub(super) released_ms: Option<i64>,
    /// This agent has seen it before its release, and so knows when that was. A restarted agent may not have.
    pub(super) seen_running: bool,
    /// Set once nothing more may start. It is the ending of each step that has not started.
    pub(super) close_reason: Option<v1::Ending>,
    /// Why it is being ended, if a GPU that it holds is gone.
    pub(super) loss: Option<String>,
    /// A login waits for its launch.
    pub(super) login_waits: bool,
    pub(super) phase: Phase,
    /// Its place in the order of arrival. The earlier of two attempts has the first right to a device.
    pub(super) arrival: u64,
    /// The latest orders list it.
    pub listed: bool,
    /// The version of the last orders that listed it.
    pub orders_version: OrdersVersion,
    /// It has changed since its record was stored.
    pub(super) unsaved: bool,
    /// The instructions that its supervisor has yet to be sent.
    pub(super) outbox: VecDeque<Instruction>,
}

impl Attempt {
    pub fn new(assignment: &v1::Assignment, arrival: u64) -> Self {
        Self {
            assignment: v1::Assignment { steps: Vec::new(), ..assignment.clone() },
            steps: BTreeMap::new(),
            deadline: Duration::ZERO,
            stored_end_ms: assignment.end_ms,
            released_ms: None,
            seen_running: false,
            close_reason: None,
            loss: None,
            login_waits: false,
            phase: Phase::Unlaunched(None),
            arrival,
            listed: true,
            orders_version: OrdersVersion::default(),
            unsaved: false,
            outbox: VecDeque::new(),
        }
    }

    /// Lets nothing more start, and stops all that runs. If it is closed already, the first reason stays.
    pub fn close(&mut self, close_reason: v1::Ending) {
        if self.close_reason.is_none() {
            self.close_reason = Some(close_reason);
            self.record_change(Instruction::StopAll);
        }
    }

    /// Marks the record as out of date, and queues the instruction if there is a supervisor to take it.
    pub(super) fn record_change(&mut self, instruction: Instruction) {
        self.unsaved = true;
        if matches!(self.phase, Phase::Supervised { .. }) {
            self.outbox.push_back(instruction);
        }
    }

    pub fn can_be_forgotten(&self) -> bool {
        self.is_released() && !self.listed
    }

    pub fn has_steps_to_forget(&self) -> bool {
        self.steps.values().any(Step::can_be_forgotten)
    }

    /// Keeps the record and report of a long reservation from growing with each command run in it.
    pub fn forget_finished_steps(&mut self) {
        self.steps.retain(|_, step| !step.can_be_forgotten());
    }

    pub fn report(&self, with_record: bool) -> v1::AttemptReport {
        let step = |(&number, step): (&u32, &Step)| match &step.state {
            StepState::Waiting => None,
            StepState::HandedOver => Some(StepReport { number, ending: None }),
            StepState::Ended(ending) => Some(StepReport { number, ending: Some(ending.clone()) }),
        };
        v1::AttemptReport {
            id: self.assignment.id,
            steps: self.steps.iter().filter_map(step).collect(),
            released: self.is_released(),
            end_ms: self.stored_end_ms,
            released_ms: self.released_ms.unwrap_or(0),
            has_record: !self.assignment.record.is_empty(),
            record: if with_record { self.assignment.record.clone() } else { Vec::new() },
            share: self.assignment.share.clone(),
            aftermath: self.loss.clone().map(|loss| v1::Aftermath { loss, ..Default::default() }),
        }
    }

    pub(super) fn is_released(&self) -> bool {
        matches!(self.phase, Phase::Released { .. })
    }

    pub(super) fn key(&self) -> AttemptKey {
        self.assignment.id.unwrap_or_default().into()
    }

    pub(super) fn grace(&self) -> Duration {
        Duration::from_millis(self.assignment.grace_ms)
    }

    pub(super) fn step_numbers(&self, wanted: impl Fn(&Step) -> bool) -> Vec<u32> {
        self.steps.iter().filter(|(_, step)| wanted(step)).map(|(number, _)| *number).collect()
    }
}

impl Attempt {
    pub(super) fn lock_owner(&self) -> LockOwner {
        LockOwner::of(&self.assignment)
    }

    pub fn runs_on(&self, gpu: &String) -> bool {
        matches!(self.phase, Phase::Supervised { .. } | Phase::KillingLeftovers) && self.gpus().any(|held| held == gpu)
    }

    pub(super) fn gpus(&self) -> impl Iterator<Item = &String> {
        self.assignment.share.iter().flat_map(|share| &share.gpus).map(|gpu| &gpu.uuid)
    }

    pub(super) fn cores(&self) -> &[u32] {
        self.assignment.share.as_ref().map_or(&[], |share: &v1::Share| &share.cores)
    }
}

pub enum Phase {
    /// It has no supervisor yet, and may be waiting at the gate.
    Unlaunched(Option<GateWait>),
    /// `ending_since` is when the supervisor was first due to finish, because of a stop or the deadline.
    Supervised { ending_since: Option<Duration> },
    /// Its supervisor is lost or stuck, and the agent kills what is left.
    KillingLeftovers,
    /// It holds no device any more.
    Released { launched: bool },
}

#[derive(Clone, Copy)]
pub struct GateWait {
    pub(super) give_up_at: Duration,
    pub(super) next_try: Duration,
}

impl GateWait {
    pub fn next_wakeup(self, now: Duration) -> Option<Duration> {
        [self.next_try, self.give_up_at].into_iter().filter(|&time| time > now).min()
    }
}

pub struct Step {
    pub(super) order: v1::StepOrder,
    pub(super) state: StepState,
    pub(super) listed: bool,
}

impl Step {
    /// Step 0 stays, since its ending is the job's.
    pub(super) fn can_be_forgotten(&self) -> bool {
        !self.listed && self.order.number != 0 && matches!(self.state, StepState::Ended(_))
    }
}

impl Step {
    /// A step can be ordered before its work has arrived.
    pub(super) fn is_ready(&self) -> bool {
        self.state == StepState::Waiting && self.order.work.is_some()
    }
}

#[derive(PartialEq)]
pub enum StepState {
    /// It is neither recorded nor reported yet.
    Waiting,
    /// It is recorded, and the supervisor starts it or has started it.
    HandedOver,
    Ended(v1::Ending),
}

pub fn remaining(assignment: &v1::Assignment) -> Duration {
    Duration::from_millis(assignment.remaining_ms.try_into().unwrap_or(0))
}

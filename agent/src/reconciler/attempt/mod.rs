//! One attempt, from its first orders to its release.

mod start;
mod watch;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use berth_proto::v1::{self, attempt_report::StepReport, ending::Cause};

use super::{AttemptKey, AttemptRecord, Claimant, Instruction, Machine, OrdersVersion, never_ran};
pub use start::DeviceConflict;
use start::GateWait;

/// Each set of orders gives the deadline anew, off by the network's delay. A move this small is not worth a sync.
const DEADLINE_JITTER: Duration = Duration::from_millis(100);
const KILL_INTERVAL: Duration = Duration::from_millis(20);

pub struct Attempt {
    /// Without its steps.
    assignment: v1::Assignment,
    steps: BTreeMap<u32, Step>,
    deadline: Duration,
    /// The `end_ms` of the deadline that is on disk.
    stored_end_ms: i64,
    /// When it was released, by the clock of `end_ms`.
    released_ms: Option<i64>,
    /// This life of the agent has seen it under way, and so can tell when it ended.
    seen_running: bool,
    close_reason: Option<v1::Ending>,
    loss: Option<String>,
    /// A login waits for its launch.
    login_waits: bool,
    phase: Phase,
    /// The earlier of two attempts has the first right to a device.
    arrival: u64,
    /// In the last orders.
    pub listed: bool,
    /// Of the last orders that listed it.
    pub orders_version: OrdersVersion,
    unsaved: bool,
    outbox: VecDeque<Instruction>,
}

enum Phase {
    Unlaunched(Option<GateWait>),
    /// `ending_since` is when the supervisor was first seen to have cause to finish.
    Supervised {
        ending_since: Option<Duration>,
    },
    KillingLeftovers,
    Released {
        launched: bool,
    },
}

struct Step {
    order: v1::StepOrder,
    state: StepState,
    listed: bool,
}

#[derive(PartialEq)]
enum StepState {
    /// Neither recorded nor reported.
    Waiting,
    /// The supervisor's to start.
    HandedOver,
    Ended(v1::Ending),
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

    pub fn apply_assignment(&mut self, assignment: v1::Assignment, stamp: OrdersVersion, asked: Duration) {
        (self.listed, self.orders_version) = (true, stamp);
        let deadline = asked + remaining(&assignment);
        let has_moved =
            assignment.end_ms != self.assignment.end_ms || deadline.abs_diff(self.deadline) > DEADLINE_JITTER;
        if self.close_reason.is_none() && has_moved {
            self.assignment.end_ms = assignment.end_ms;
            (self.deadline, self.assignment.remaining_ms) = (deadline, assignment.remaining_ms);
            self.record_change(Instruction::Deadline(deadline));
        }
        if !assignment.record.is_empty() && self.assignment.record != assignment.record {
            (self.assignment.record, self.unsaved) = (assignment.record, true);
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
        self.steps.values_mut().for_each(|step| step.listed = false);
        for order in assignment.steps {
            let new = || Step { order: v1::StepOrder::default(), state: StepState::Waiting, listed: true };
            let step = self.steps.entry(order.number).or_insert_with(new);
            step.listed = true;
            match step.state {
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

    /// Lets nothing more start, and has all that runs stopped. The first closure stands.
    pub fn close(&mut self, closure: v1::Ending) {
        if self.close_reason.is_none() {
            self.close_reason = Some(closure);
            self.record_change(Instruction::StopAll);
        }
    }

    fn record_change(&mut self, instruction: Instruction) {
        self.unsaved = true;
        if matches!(self.phase, Phase::Supervised { .. }) {
            self.outbox.push_back(instruction);
        }
    }

    /// Takes in what has ended, ends what will never start, and releases the attempt if nothing is left.
    pub fn update(&mut self, now: Duration, machine: &mut impl Machine) {
        self.watch_supervisor(now, machine);
        if matches!(self.phase, Phase::Unlaunched(_)) && now >= self.deadline {
            self.close(never_ran(Cause::Deadline, ""));
        }
        let stopped = |step: &Step| step.state == StepState::Waiting && step.order.stop;
        if self.steps.get(&0).is_some_and(stopped) {
            self.close(never_ran(Cause::Stopped, ""));
        }
        let doomed =
            self.step_numbers(|step| stopped(step) || step.state == StepState::Waiting && self.close_reason.is_some());
        let ending = self.close_reason.clone().unwrap_or_else(|| never_ran(Cause::Stopped, ""));
        self.end_steps(&doomed, &ending, machine);
        if let Phase::Unlaunched(at_gate) = &self.phase {
            if at_gate.is_some() && !self.can_start(now) {
                machine.release_claim(&Claimant::Attempt(self.key()));
                self.phase = Phase::Unlaunched(None);
            }
            if self.close_reason.is_some() {
                self.phase = Phase::Released { launched: false };
            }
        }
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
    fn end_steps(&mut self, numbers: &[u32], ending: &v1::Ending, machine: &mut impl Machine) {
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

    fn save(&mut self, machine: &mut impl Machine) -> Result<(), String> {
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

    fn record(&self) -> AttemptRecord {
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

    pub fn send_instructions(&mut self, machine: &mut impl Machine) {
        while self.outbox.front().is_some_and(|&next| machine.send_instruction(self.key(), next).is_ok()) {
            self.outbox.pop_front();
        }
    }

    /// When it next needs an advance, even without news.
    pub fn next_wakeup(&self, now: Duration) -> Option<Duration> {
        match &self.phase {
            Phase::Unlaunched(gate) => {
                gate.and_then(|gate| gate.next_wakeup(now)).into_iter().chain([self.deadline]).min()
            }
            Phase::KillingLeftovers => Some(now + KILL_INTERVAL),
            Phase::Supervised { .. } | Phase::Released { .. } => None,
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

    fn is_released(&self) -> bool {
        matches!(self.phase, Phase::Released { .. })
    }

    fn key(&self) -> AttemptKey {
        self.assignment.id.unwrap_or_default().into()
    }

    fn grace(&self) -> Duration {
        Duration::from_millis(self.assignment.grace_ms)
    }

    fn step_numbers(&self, wanted: impl Fn(&Step) -> bool) -> Vec<u32> {
        self.steps.iter().filter(|(_, step)| wanted(step)).map(|(number, _)| *number).collect()
    }
}

impl Step {
    /// Step 0 stays, since its ending is the job's.
    fn can_be_forgotten(&self) -> bool {
        !self.listed && self.order.number != 0 && matches!(self.state, StepState::Ended(_))
    }
}

fn remaining(assignment: &v1::Assignment) -> Duration {
    Duration::from_millis(assignment.remaining_ms.try_into().unwrap_or(0))
}

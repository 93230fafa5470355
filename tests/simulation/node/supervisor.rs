//! A supervisor and its tasks, which keep the contract of the real ones but are only data.

use std::collections::{BTreeMap, BTreeSet};

use berth_agent::reconciler::{AttemptKey, AttemptRecord, Instruction, LockOwner, SupervisorState, never_ran};
use berth_ledger::Exit;
use berth_proto::v1;
use berth_proto::v1::ending::Cause;
use fastrand::Rng;

use crate::faults::Fault;
use crate::time::Millis;

/// What a step does when it is left alone.
#[derive(Clone, Copy)]
pub enum Program {
    Exits { after: Millis, code: u8 },
    Missing,
}

impl Program {
    pub fn work(self) -> v1::Work {
        let arguments = match self {
            Self::Exits { after, code } => vec![after.to_string(), code.to_string()],
            Self::Missing => vec!["missing".to_owned()],
        };
        v1::Work { arguments, ..Default::default() }
    }

    pub fn of(work: &v1::Work) -> Self {
        match work.arguments.as_slice() {
            [after, code] => Self::Exits { after: after.parse().unwrap(), code: code.parse().unwrap() },
            _ => Self::Missing,
        }
    }
}

/// What really happens on a node, whatever its agent says.
pub enum NodeEvent {
    Launched { attempt: AttemptKey, step: u32, gpus: Vec<String> },
    Ended { attempt: AttemptKey, step: u32, ending: v1::Ending },
    Hazard(Fault),
}

pub struct Environment<'a> {
    pub now: Millis,
    pub boot_offset: i64,
    pub rng: &'a mut Rng,
    pub hazards: &'a [bool; 2],
    pub endings: &'a mut BTreeMap<(AttemptKey, u32), v1::Ending>,
    pub staged: &'a mut BTreeMap<(AttemptKey, u32), Program>,
    pub events: &'a mut Vec<NodeEvent>,
}

pub struct Supervisor {
    pub status: SupervisorState,
    pub lock_owner: LockOwner,
    attempt: AttemptKey,
    gpus: Vec<String>,
    grace: Millis,
    /// As time since boot.
    deadline: Millis,
    closure: Option<Cause>,
    unread: Vec<Instruction>,
    seen: BTreeSet<u32>,
    tasks: BTreeMap<u32, Task>,
}

struct Task {
    ends: Millis,
    ending: v1::Ending,
}

impl Supervisor {
    pub fn new(record: &AttemptRecord) -> Self {
        let gpus = record.assignment.share.iter().flat_map(|share| &share.gpus);
        Self {
            status: SupervisorState::Running,
            lock_owner: LockOwner::of(&record.assignment),
            attempt: record.key(),
            gpus: gpus.map(|gpu| gpu.uuid.clone()).collect(),
            grace: record.assignment.grace_ms,
            deadline: record.deadline_ms,
            closure: None,
            unread: Vec::new(),
            seen: BTreeSet::new(),
            tasks: BTreeMap::new(),
        }
    }

    pub fn is_gone(&self) -> bool {
        self.status != SupervisorState::Running && self.tasks.is_empty()
    }

    /// A supervisor occupies a GPU by its lock, or by tasks that have outlived it.
    pub fn occupies(&self, gpu: &String) -> bool {
        !self.is_gone() && self.gpus.contains(gpu)
    }

    pub fn tell(&mut self, instruction: Instruction) {
        self.unread.push(instruction);
    }

    pub fn lose_power(&mut self, now: Millis) {
        self.status = SupervisorState::Lost;
        self.tasks.values_mut().for_each(|task| task.ends = now);
    }

    /// A task that is dying already cannot be hurried.
    pub fn sweep(&mut self, now: Millis) -> bool {
        self.status = SupervisorState::Lost;
        let running = self.tasks.values_mut().filter(|task| task.ending.cause() == Cause::Exited);
        running.for_each(|task| task.ends = task.ends.min(now + 30));
        self.tasks.is_empty()
    }

    pub fn due(&self, now: Millis, boot_offset: i64) -> Millis {
        let own = match self.status {
            SupervisorState::Running if !self.unread.is_empty() => now + 2,
            SupervisorState::Running if self.closure.is_none() => self.deadline.saturating_add_signed(-boot_offset),
            _ => Millis::MAX,
        };
        self.tasks.values().map(|task| task.ends).fold(own, Millis::min)
    }

    pub fn run(&mut self, around: &mut Environment) {
        for (step, task) in Vec::from_iter(self.tasks.extract_if(.., |_, task| task.ends <= around.now)) {
            let is_watched = self.status == SupervisorState::Running;
            let ending = if is_watched { task.ending } else { never_ran(Cause::NodeFault, "nobody saw it end") };
            around.events.push(NodeEvent::Ended { attempt: self.attempt, step, ending: ending.clone() });
            if is_watched {
                self.end(step, ending, around);
            }
        }
        if self.status != SupervisorState::Running {
            return;
        }
        let unread = std::mem::take(&mut self.unread);
        for instruction in &unread {
            match *instruction {
                Instruction::Deadline(deadline) => self.deadline = deadline.as_millis() as Millis,
                Instruction::StopAll => self.close(Cause::Stopped, around),
                Instruction::Stop(step) if self.seen.insert(step) => {
                    self.end(step, never_ran(Cause::Stopped, ""), around);
                }
                Instruction::Stop(step) => self.stop(step, Cause::Stopped, around),
                Instruction::Start(_) | Instruction::Warn(_) | Instruction::Preempted(_) => {}
            }
        }
        if self.closure.is_none() && self.is_past_deadline(around) {
            self.close(Cause::Deadline, around);
        }
        for instruction in unread {
            if let Instruction::Start(step) = instruction
                && self.seen.insert(step)
            {
                self.start(step, around);
            }
        }
        if let Some(cause) = self.closure.filter(|_| self.tasks.is_empty()) {
            self.status = SupervisorState::Finished(never_ran(cause, ""));
        }
    }

    fn is_past_deadline(&self, around: &Environment) -> bool {
        around.now.saturating_add_signed(around.boot_offset) >= self.deadline
    }

    fn start(&mut self, step: u32, around: &mut Environment) {
        let attempt = self.attempt;
        match (self.closure, around.staged.remove(&(attempt, step))) {
            (Some(cause), _) => self.end(step, never_ran(cause, ""), around),
            (None, None) => panic!("step {step} of {attempt} was started without being staged"),
            (None, Some(Program::Missing)) => {
                let ending = never_ran(Cause::BadWork, "no such command");
                around.events.push(NodeEvent::Ended { attempt, step, ending: ending.clone() });
                self.end(step, ending, around);
            }
            (None, Some(Program::Exits { after, code })) => {
                around.events.push(NodeEvent::Launched { attempt, step, gpus: self.gpus.clone() });
                let ends = around.now + after + around.rng.u64(1..300);
                self.tasks.insert(step, Task { ends, ending: ran(Cause::Exited, Exit::Code(code)) });
            }
        }
    }

    fn end(&mut self, step: u32, ending: v1::Ending, around: &mut Environment) {
        around.endings.entry((self.attempt, step)).or_insert(ending);
        if step == 0 {
            self.close(Cause::Stopped, around);
        }
    }

    fn close(&mut self, cause: Cause, around: &mut Environment) {
        let cause = if self.is_past_deadline(around) { Cause::Deadline } else { cause };
        let cause = *self.closure.get_or_insert(cause);
        Vec::from_iter(self.tasks.keys().copied()).into_iter().for_each(|step| self.stop(step, cause, around));
    }

    fn stop(&mut self, step: u32, cause: Cause, around: &mut Environment) {
        let Some(task) = self.tasks.get_mut(&step).filter(|task| task.ending.cause() == Cause::Exited) else { return };
        let (hazard, takes, signal) = match (around.rng.u8(..6), around.hazards) {
            (0 | 1, [true, _]) => (Some(Fault::TaskIgnoredSigterm), self.grace + 10, 9),
            (2, [_, true]) => (Some(Fault::TaskEndedSlowly), self.grace + around.rng.u64(1000..35_000), 9),
            _ => (None, around.rng.u64(1..200), 15),
        };
        around.events.extend(hazard.map(NodeEvent::Hazard));
        *task = Task { ends: around.now + takes, ending: ran(cause, Exit::Signal(signal)) };
    }
}

fn ran(cause: Cause, exit: Exit) -> v1::Ending {
    v1::Ending { ran: true, exit: Some(exit.into()), ..never_ran(cause, "") }
}

//! Follows the agent's instructions and the deadline, with a step runner for each step.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::AsFd;
use std::time::Duration;
use std::{io, process};

use berth_proto::v1;
use berth_proto::v1::ending::Cause;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{SIGKILL, Signal};
use nix::unistd::{ForkResult, Pid, fork};

use super::warning::WarningTimer;
use crate::Error;
use crate::exec::job::Job;
use crate::exec::protocol::{self, Notification};
use crate::exec::signals::{DEADLINE_SIGNAL, KILL_INTERVAL, STOP_SIGNAL, WARNING_SIGNAL, signal_queue};
use crate::exec::step;
use crate::os::files::{self, Durability};
use crate::os::{clock, processes};
use crate::reconciler::{Instruction, never_ran};

/// A shepherd that has not finished this long after its grace is killed.
const STEP_RUNNER_TIMEOUT: Duration = Duration::from_secs(3);
/// Shepherds are outside the job's cgroup, so a job may run only one step at a time for this many of its processes.
const PROCESSES_PER_STEP: u64 = 8;

pub struct Supervisor<'a> {
    job: &'a Job,
    deadline: Duration,
    alarm: WarningTimer,
    /// Set once nothing more may start.
    close_reason: Option<Cause>,
    seen: BTreeSet<u32>,
    steps: BTreeMap<u32, RunningStep>,
}

impl<'a> Supervisor<'a> {
    pub fn new(job: &'a Job) -> Self {
        let deadline = Duration::from_millis(job.plan.deadline_ms);
        let alarm = WarningTimer::new(job.plan.assignment.warning.unwrap_or_default());
        Self { job, deadline, alarm, close_reason: None, seen: BTreeSet::new(), steps: BTreeMap::new() }
    }

    /// Returns when no process is left. After an error the shepherds kill their tasks, and the agent checks.
    pub fn run(mut self) -> Result<Cause, Error> {
        // A shepherd must not die of an order that comes before it listens.
        let signals = signal_queue(&[Signal::SIGCHLD, STOP_SIGNAL, DEADLINE_SIGNAL, WARNING_SIGNAL])?;
        files::replace(&self.job.folder.open_to_logins(), &[], Durability::SurvivesRestart)?;
        loop {
            while let Ok(Some(_)) = signals.read_signal() {}
            self.reap();
            self.apply_instructions(&protocol::instructions())?;
            self.end_orphaned_steps()?;
            if let Some(cause) = self.close_reason.filter(|_| self.steps.is_empty()) {
                return Ok(cause);
            }
            let shepherds = self.steps.values().filter_map(|step| step.runner);
            let wake = self.alarm.check(self.deadline, clock::since_boot(), shepherds).min(self.enforce_stops());
            let stdin = io::stdin();
            let mut events = [stdin.as_fd(), signals.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
            let _ = poll(&mut events, clock::timeout_until(wake));
        }
    }

    fn apply_instructions(&mut self, instructions: &[Instruction]) -> Result<(), Error> {
        // Stops and deadlines go first, so that no step starts only to be stopped.
        for instruction in instructions {
            match *instruction {
                Instruction::Deadline(deadline) => self.deadline = deadline,
                Instruction::Warn(warning) => self.alarm.set(warning),
                // It decides only the wording of a log's last line.
                Instruction::Preempted(gives_way) => {
                    _ = std::fs::write(self.job.folder.preempted_marker(), [u8::from(gives_way)])
                }
                Instruction::StopAll => self.close(Cause::Stopped),
                Instruction::Stop(number) if self.seen.insert(number) => {
                    self.end(number, &never_ran(Cause::Stopped, ""))?
                }
                Instruction::Stop(number) => {
                    self.steps.get_mut(&number).into_iter().for_each(|step| step.stop(Cause::Stopped))
                }
                Instruction::Start(_) => {}
            }
        }
        if clock::since_boot() >= self.deadline {
            self.close(Cause::Deadline);
        }
        for instruction in instructions {
            if let Instruction::Start(number) = *instruction
                && self.seen.insert(number)
            {
                self.start(number)?;
            }
        }
        Ok(())
    }

    fn close(&mut self, cause: Cause) {
        let _ = std::fs::remove_file(self.job.folder.open_to_logins());
        // The controller's order to stop at the limit may be read just before the clock is.
        let cause = *self.close_reason.get_or_insert(if clock::since_boot() >= self.deadline {
            Cause::Deadline
        } else {
            cause
        });
        self.steps.values_mut().for_each(|step| step.stop(cause));
    }

    fn start(&mut self, number: u32) -> Result<(), Error> {
        if let Some(cause) = self.close_reason {
            return self.end(number, &never_ran(cause, ""));
        }
        let most = self.job.plan.cgroup.process_limit().map(|limit| limit.div_ceil(PROCESSES_PER_STEP));
        if let Some(most) = most.filter(|&most| self.steps.len() as u64 >= most) {
            let why = format!("its job's cores on this node allow {most} steps at once");
            return self.end(number, &never_ran(Cause::BadWork, why));
        }
        let supervisor = Pid::this();
        // SAFETY: this process has one thread, so the child may do anything.
        match unsafe { fork() } {
            Ok(ForkResult::Child) => {
                let shepherded = step::run_step(self.job, number, supervisor);
                process::exit(shepherded.inspect_err(|error| eprintln!("step {number}: {error}")).is_err().into())
            }
            Ok(ForkResult::Parent { child }) => {
                self.steps.insert(number, RunningStep { runner: Some(child), stopped: None });
                Ok(())
            }
            Err(cause) => self.end(number, &never_ran(Cause::NodeFault, format!("cannot start a process: {cause}"))),
        }
    }

    fn end(&mut self, number: u32, ending: &v1::Ending) -> Result<(), Error> {
        if self.job.folder.ending(number)?.is_none() {
            self.job.folder.store_ending(number, ending)?;
            Notification::Ending.send();
        }
        self.ended(number);
        Ok(())
    }

    fn ended(&mut self, number: u32) {
        self.steps.remove(&number);
        if number == 0 {
            self.close(Cause::Stopped);
        }
    }

    fn reap(&mut self) {
        for (pid, status) in processes::reap().children {
            match self.steps.iter_mut().find(|(_, step)| step.runner == Some(pid)) {
                Some((&number, _)) if status.success() => self.ended(number),
                Some((_, step)) => step.runner = None,
                None => {}
            }
        }
    }

    /// A dead shepherd's tasks are now this process's children. Its step ends once they are dead too.
    fn end_orphaned_steps(&mut self) -> Result<(), Error> {
        let orphaned = self.steps.iter().filter(|(_, step)| step.runner.is_none());
        let orphaned: Vec<_> = orphaned.map(|(number, step)| (*number, step.stopped)).collect();
        if orphaned.is_empty() {
            return Ok(());
        }
        let shepherds: Vec<_> = self.steps.values().filter_map(|step| step.runner).collect();
        let strays = processes::descendants(Pid::this(), &shepherds).map_err(Error::system("list processes"))?;
        processes::signal(&strays, SIGKILL);
        // One that forks and exits in a loop can slip through a listing, but not past its subreaper.
        if !strays.is_empty() || shepherds.is_empty() && !processes::reap().none_left {
            return Ok(());
        }
        for (number, stopped) in orphaned {
            let ending = match stopped {
                Some((cause, _)) => never_ran(cause, ""),
                None => never_ran(Cause::NodeFault, "the process that watched its tasks was killed, or failed"),
            };
            self.end(number, &v1::Ending { ran: true, ..ending })?;
        }
        Ok(())
    }

    /// Kills shepherds that are stuck, and says when to look again.
    fn enforce_stops(&self) -> Duration {
        let now = clock::since_boot();
        let mut wake = if self.close_reason.is_none() { self.deadline } else { Duration::MAX };
        for step in self.steps.values() {
            let overdue_at = step.stopped.map_or(Duration::MAX, |(_, at)| at + self.job.grace() + STEP_RUNNER_TIMEOUT);
            wake = wake.min(match step.runner {
                Some(_) if now < overdue_at => overdue_at,
                stuck => {
                    processes::signal(stuck.as_slice(), SIGKILL);
                    now + KILL_INTERVAL
                }
            });
        }
        wake
    }
}

struct RunningStep {
    /// `None` once it has died without storing an ending.
    runner: Option<Pid>,
    stopped: Option<(Cause, Duration)>,
}

impl RunningStep {
    fn stop(&mut self, cause: Cause) {
        if let (Some(shepherd), None) = (self.runner, self.stopped) {
            self.stopped = Some((cause, clock::since_boot()));
            processes::signal(&[shepherd], if cause == Cause::Deadline { DEADLINE_SIGNAL } else { STOP_SIGNAL });
        }
    }
}

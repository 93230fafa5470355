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

/// A step runner that has not finished this long after its grace time is killed.
const STEP_RUNNER_TIMEOUT: Duration = Duration::from_secs(3);
/// Step runners are outside the job's cgroup, so they are limited here: one for this many of the job's processes.
const PROCESSES_PER_STEP: u64 = 8;

pub struct Supervisor<'a> {
    job: &'a Job,
    deadline: Duration,
    warning_timer: WarningTimer,
    /// Set once nothing more may start.
    close_reason: Option<Cause>,
    /// The steps that have been started or stopped, so that a repeated instruction does nothing.
    seen: BTreeSet<u32>,
    steps: BTreeMap<u32, RunningStep>,
}

impl<'a> Supervisor<'a> {
    pub fn new(job: &'a Job) -> Self {
        let deadline = Duration::from_millis(job.plan.deadline_ms);
        let warning_timer = WarningTimer::new(job.plan.assignment.warning.unwrap_or_default());
        Self { job, deadline, warning_timer, close_reason: None, seen: BTreeSet::new(), steps: BTreeMap::new() }
    }

    /// Returns when no process is left. After an error the step runners kill their tasks, and the agent checks that
    /// they have.
    pub fn run(mut self) -> Result<Cause, Error> {
        // Step runners inherit this mask, so that a signal cannot kill one before it is ready to read it.
        let signals = signal_queue(&[Signal::SIGCHLD, STOP_SIGNAL, DEADLINE_SIGNAL, WARNING_SIGNAL])?;
        files::replace(&self.job.folder.open_to_logins(), &[], Durability::SurvivesRestart)?;
        loop {
            // A signal only wakes this loop.
            while let Ok(Some(_)) = signals.read_signal() {}
            self.reap();
            self.apply_instructions(&protocol::read_instructions())?;
            self.end_orphaned_steps()?;
            if let Some(cause) = self.close_reason.filter(|_| self.steps.is_empty()) {
                return Ok(cause);
            }
            let runners = self.steps.values().filter_map(|step| step.runner);
            let wake = self.warning_timer.check(self.deadline, clock::since_boot(), runners).min(self.enforce_stops());
            let stdin = io::stdin();
            let mut events = [stdin.as_fd(), signals.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
            let _ = poll(&mut events, clock::poll_timeout(wake));
        }
    }

    fn apply_instructions(&mut self, instructions: &[Instruction]) -> Result<(), Error> {
        // Stops and deadlines go first, so that no step starts only to be stopped.
        for instruction in instructions {
            match *instruction {
                Instruction::Deadline(deadline) => self.deadline = deadline,
                Instruction::Warn(warning) => self.warning_timer.set(warning),
                // It decides only the wording of a log's last line.
                Instruction::Preempted(is_preempted) => {
                    _ = std::fs::write(self.job.folder.preempted_marker(), [u8::from(is_preempted)])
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
        // The leader also orders a stop at the time limit, and that order may be read before the clock is.
        let cause = if clock::since_boot() >= self.deadline { Cause::Deadline } else { cause };
        let cause = *self.close_reason.get_or_insert(cause);
        self.steps.values_mut().for_each(|step| step.stop(cause));
    }

    fn start(&mut self, number: u32) -> Result<(), Error> {
        if let Some(cause) = self.close_reason {
            return self.end(number, &never_ran(cause, ""));
        }
        let max_steps = self.job.plan.cgroup.process_limit().map(|limit| limit.div_ceil(PROCESSES_PER_STEP));
        if let Some(max_steps) = max_steps.filter(|&max_steps| self.steps.len() as u64 >= max_steps) {
            let why = format!("its job's cores on this node allow {max_steps} steps at once");
            return self.end(number, &never_ran(Cause::BadWork, why));
        }
        let supervisor = Pid::this();
        // SAFETY: this process has one thread, so the child may do anything.
        match unsafe { fork() } {
            Ok(ForkResult::Child) => {
                let outcome = step::run_step(self.job, number, supervisor);
                if let Err(error) = &outcome {
                    eprintln!("step {number}: {error}");
                }
                process::exit(outcome.is_err().into())
            }
            Ok(ForkResult::Parent { child }) => {
                self.steps.insert(number, RunningStep { runner: Some(child), stopped: None });
                Ok(())
            }
            Err(cause) => self.end(number, &never_ran(Cause::NodeFault, format!("cannot start a process: {cause}"))),
        }
    }

    /// Stores the step's ending, unless it has one.
    fn end(&mut self, number: u32, ending: &v1::Ending) -> Result<(), Error> {
        if self.job.folder.ending(number)?.is_none() {
            self.job.folder.store_ending(number, ending)?;
            Notification::Ending.send();
        }
        self.on_step_ended(number);
        Ok(())
    }

    /// Step 0 is the job itself, so the other steps end with it.
    fn on_step_ended(&mut self, number: u32) {
        self.steps.remove(&number);
        if number == 0 {
            self.close(Cause::Stopped);
        }
    }

    fn reap(&mut self) {
        for (pid, status) in processes::reap().children {
            match self.steps.iter_mut().find(|(_, step)| step.runner == Some(pid)) {
                Some((&number, _)) if status.success() => self.on_step_ended(number),
                Some((_, step)) => step.runner = None,
                None => {}
            }
        }
    }

    /// The tasks of a step runner that has died are now this process's children. Its step ends once they are dead too.
    fn end_orphaned_steps(&mut self) -> Result<(), Error> {
        let orphaned = self.steps.iter().filter(|(_, step)| step.runner.is_none());
        let orphaned: Vec<_> = orphaned.map(|(number, step)| (*number, step.stopped)).collect();
        if orphaned.is_empty() {
            return Ok(());
        }
        let runners: Vec<_> = self.steps.values().filter_map(|step| step.runner).collect();
        let orphans = processes::descendants(Pid::this(), &runners).map_err(Error::system("list processes"))?;
        processes::signal(&orphans, SIGKILL);
        // A process that keeps forking and exiting can be missed by a listing, but its subreaper still has a child.
        if !orphans.is_empty() || runners.is_empty() && !processes::reap().none_left {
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

    /// Kills step runners that are stuck, and returns when to check again.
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
    /// Why and when it was told to stop.
    stopped: Option<(Cause, Duration)>,
}

impl RunningStep {
    fn stop(&mut self, cause: Cause) {
        if let (Some(runner), None) = (self.runner, self.stopped) {
            self.stopped = Some((cause, clock::since_boot()));
            processes::signal(&[runner], if cause == Cause::Deadline { DEADLINE_SIGNAL } else { STOP_SIGNAL });
        }
    }
}

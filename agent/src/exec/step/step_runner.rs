//! The step runner: the parent of one step's tasks. It ends only when every process that they started is dead.
//!
//! It shares the supervisor's GPU locks, so they stay held while it clears up after a supervisor that was killed.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use berth_ledger::Exit;
use berth_proto::v1;
use berth_proto::v1::ending::Cause;
use nix::libc;
use nix::poll::{PollFd, PollFlags};
use nix::sys::prctl;
use nix::sys::signal::Signal::{self, SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGKILL, SIGTERM};
use nix::sys::signalfd::SignalFd;
use nix::unistd::{Pid, dup2_stdin};

use super::output::{FULL_INTERVAL, Streams};
use super::stdio::StepIo;
use super::{stop_message, tasks};
use crate::Error;
use crate::exec::job::Job;
use crate::exec::protocol::{self, Notification};
use crate::exec::signals::{DEADLINE_SIGNAL, KILL_INTERVAL, STOP_SIGNAL, WARNING_SIGNAL, signal_queue};
use crate::os::{clock, files, processes};
use crate::reconciler::never_ran;

/// The time from SIGTERM to SIGKILL for what tasks leave behind when they end by themselves.
const LEFTOVER_GRACE: Duration = Duration::from_secs(1);

/// How long a step whose tasks have ended waits for the disk to take the last of their output.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(30);

const MAX_FAILED_TASKS: usize = 8;

/// The body of a step runner's process. After success, the step has an ending on disk and no process.
pub fn run_step(job: &Job, number: u32, supervisor: Pid) -> Result<(), Error> {
    // The agent takes any reader of the instructions for a living supervisor, so this process must not keep them open.
    File::open("/dev/null").and_then(|null| Ok(dup2_stdin(null)?)).map_err(Error::system("open /dev/null"))?;
    let signals = signal_queue(&[SIGCHLD, SIGHUP, SIGINT, SIGTERM, STOP_SIGNAL, DEADLINE_SIGNAL, WARNING_SIGNAL])?;
    prctl::set_child_subreaper(true).map_err(Error::system("become a subreaper"))?;
    prctl::set_pdeathsig(SIGHUP).map_err(Error::system("watch the supervisor"))?;

    let path = job.folder.order(number);
    let order: v1::StepOrder = files::load_required(&path)?;
    fs::remove_file(&path).map_err(Error::file("remove", &path))?;
    let mut runner = StepRunner::new(job, number, &order, supervisor, signals);
    let mut step_io = StepIo::default();
    let earlier_memory_kills = job.plan.cgroup.memory_kills();
    runner.start_tasks(&order, &mut step_io);
    let mut ending = runner.watch(&mut step_io);
    if ending.cause() == Cause::Exited && job.plan.cgroup.memory_kills() > earlier_memory_kills {
        ending.set_cause(Cause::OutOfMemory);
    }

    if let Some(line) = runner.final_message.take() {
        step_io.write_error(&line);
    }
    if runner.is_script
        && let Some(line) = stop_message::for_script(job, ending.cause())
    {
        step_io.write_error(&line);
    }
    if runner.flush(&mut step_io.streams).is_err() {
        let _ = File::create(job.folder.cut_output(number));
    }
    let _ = fs::remove_file(job.folder.input(number));
    if runner.is_script {
        let _ = fs::remove_file(&job.script);
    }
    job.folder.store_ending(number, &ending)?;
    Notification::Ending.send();
    Ok(())
}

struct StepRunner<'a> {
    job: &'a Job,
    number: u32,
    is_script: bool,
    stops_on_failure: bool,
    supervisor: Pid,
    signals: SignalFd,
    /// The tasks that are still running, with their ranks.
    tasks: BTreeMap<Pid, u32>,
    exits: Vec<Exit>,
    failed_tasks: Vec<v1::ending::FailedTask>,
    /// Why the tasks did not end by themselves.
    cut_short: Option<v1::Ending>,
    kill_at: Option<Duration>,
    /// A shell on a terminal ignores SIGTERM, so such a step gets SIGHUP too.
    has_terminal: bool,
    /// For the step's standard error, after all that its tasks wrote.
    final_message: Option<String>,
    spans_nodes: bool,
    /// The supervisor has told it to stop.
    is_stopped: bool,
}

impl<'a> StepRunner<'a> {
    fn new(job: &'a Job, number: u32, order: &v1::StepOrder, supervisor: Pid, signals: SignalFd) -> Self {
        Self {
            job,
            number,
            is_script: order.work.as_ref().is_some_and(|work| !work.script.is_empty()),
            stops_on_failure: order.work.as_ref().is_some_and(|work| work.stops_on_failure),
            supervisor,
            signals,
            tasks: BTreeMap::new(),
            exits: Vec::new(),
            failed_tasks: Vec::new(),
            cut_short: None,
            kill_at: None,
            has_terminal: false,
            final_message: None,
            spans_nodes: order.spans_nodes(),
            is_stopped: false,
        }
    }

    /// If one task cannot start, those that have started are killed.
    fn start_tasks(&mut self, order: &v1::StepOrder, step_io: &mut StepIo) {
        let outcome = tasks::start(self.job, order, step_io, |pid, rank| _ = self.tasks.insert(pid, rank));
        if let Err(failure) = outcome {
            self.final_message = failure.for_owner;
            self.cut_short(v1::Ending { stops_step: self.stops_on_failure, ..failure.ending }, Duration::ZERO);
        }
        self.has_terminal = step_io.input.has_terminal();
    }

    /// Serves the tasks' input, output and signals until no process is left, and returns the step's ending.
    fn watch(&mut self, StepIo { streams, input, .. }: &mut StepIo) -> v1::Ending {
        let ran = !self.tasks.is_empty();
        loop {
            // Signals are read before children are reaped, so that no death is missed. They are handled after that, so
            // that a task that had ended already keeps its own status.
            let queued: Vec<_> = std::iter::from_fn(|| self.signals.read_signal().ok().flatten()).collect();
            let reaped = processes::reap();
            for (pid, status) in reaped.children {
                self.on_exit(pid, exit(status));
            }
            self.handle_signals(&queued);
            self.stop_if_one_failed();
            for sent in input.serve() {
                self.forward_signal(sent.number, sent.to_groups);
            }
            if reaped.none_left {
                break;
            }
            if self.tasks.is_empty() && self.kill_at.is_none() {
                self.terminate(LEFTOVER_GRACE.min(self.job.grace()));
            }
            let wake = self.kill_if_due();
            let mut events = input.events();
            events.push(PollFd::new(self.signals.as_fd(), PollFlags::POLLIN));
            streams.pump(events, wake);
        }
        streams.drain();
        let ending = self.cut_short.take().unwrap_or_else(|| never_ran(Cause::Exited, ""));
        v1::Ending {
            exit: ending.exit.or(Exit::worst(self.exits.drain(..)).map(Into::into)),
            ran,
            failed_tasks: std::mem::take(&mut self.failed_tasks),
            ..ending
        }
    }

    /// Waits for a full disk to take the last of the output. A step that is told to stop does not wait, because its
    /// devices are wanted.
    fn flush(&self, streams: &mut Streams) -> std::io::Result<()> {
        let give_up = clock::since_boot() + FLUSH_TIMEOUT;
        let is_stop =
            |info: libc::signalfd_siginfo| ![SIGCHLD, WARNING_SIGNAL].map(|it| it as u32).contains(&info.ssi_signo);
        loop {
            let is_stopped = self.is_stopped || self.signals.read_signal().ok().flatten().is_some_and(is_stop);
            match streams.flush() {
                Err(_) if !is_stopped && clock::since_boot() < give_up => std::thread::sleep(FULL_INTERVAL),
                flushed => return flushed,
            }
        }
    }

    fn on_exit(&mut self, process: Pid, exit: Exit) {
        let Some(rank) = self.tasks.remove(&process) else { return };
        self.exits.push(exit);
        if exit.status() != 0 && self.cut_short.is_none() && self.failed_tasks.len() < MAX_FAILED_TASKS {
            self.failed_tasks.push(v1::ending::FailedTask {
                node: self.job.node().into(),
                rank,
                exit: Some(exit.into()),
            });
        }
    }

    fn handle_signals(&mut self, signals: &[libc::signalfd_siginfo]) {
        let lost = |why| never_ran(Cause::NodeFault, why);
        if Pid::parent() != self.supervisor && !self.tasks.is_empty() {
            self.cut_short(lost("its supervisor was killed"), Duration::ZERO);
        }
        for info in signals {
            let Ok(signal) = Signal::try_from(info.ssi_signo as i32) else { continue };
            self.is_stopped |= matches!(signal, STOP_SIGNAL | DEADLINE_SIGNAL);
            match signal {
                _ if self.tasks.is_empty() => {}
                STOP_SIGNAL => self.cut_short(never_ran(Cause::Stopped, ""), self.job.grace()),
                DEADLINE_SIGNAL => self.cut_short(never_ran(Cause::Deadline, ""), self.job.grace()),
                SIGHUP | SIGINT | SIGTERM => self.cut_short(lost("it was told to end by its node"), self.job.grace()),
                WARNING_SIGNAL => self.warn(protocol::unpack_warning(info.ssi_ptr)),
                _ => {}
            }
        }
    }

    fn stop_if_one_failed(&mut self) {
        if self.stops_on_failure
            && self.cut_short.is_none()
            && let Some(exit) = Exit::worst(self.exits.iter().copied()).filter(|exit| exit.status() != 0)
        {
            let ending = v1::Ending { exit: Some(exit.into()), stops_step: true, ..never_ran(Cause::Exited, "") };
            let failed = self.failed_tasks.iter().find(|task| task.exit == ending.exit).or(self.failed_tasks.first());
            self.final_message =
                failed.filter(|_| self.spans_nodes || !self.tasks.is_empty()).and_then(stop_message::for_failed_task);
            self.cut_short(ending, self.job.grace());
        }
    }

    fn warn(&self, warning: v1::Warning) {
        let is_meant = if warning.script_only { self.number == 0 } else { !self.is_script };
        if is_meant {
            self.forward_signal(warning.signal, !warning.script_only);
        }
    }

    /// The signal is a plain number, because users may send real-time signals, which have no names.
    fn forward_signal(&self, signal: u32, to_groups: bool) {
        for task in self.tasks.keys().map(|task| task.as_raw()) {
            // SAFETY: this takes only numbers. A task that has not been reaped still has its id.
            unsafe { libc::kill(if to_groups { -task } else { task }, signal as i32) };
        }
    }

    fn cut_short(&mut self, ending: v1::Ending, grace: Duration) {
        self.cut_short.get_or_insert(ending);
        self.terminate(grace);
    }

    fn terminate(&mut self, grace: Duration) {
        if self.kill_at.is_none() && !grace.is_zero() {
            // A stopped process acts on SIGTERM only once it is continued.
            signal_all(if self.has_terminal { &[SIGHUP, SIGTERM, SIGCONT] } else { &[SIGTERM, SIGCONT] });
        }
        self.kill_at = Some(self.kill_at.unwrap_or(Duration::MAX).min(clock::since_boot() + grace));
    }

    /// Returns when to check again.
    fn kill_if_due(&self) -> Duration {
        let (now, kill_at) = (clock::since_boot(), self.kill_at.unwrap_or(Duration::MAX));
        if now < kill_at {
            return kill_at;
        }
        signal_all(&[SIGKILL]);
        now + KILL_INTERVAL
    }
}

/// Signals every descendant. One that this misses is found in a later round, since the step cannot end before it has.
fn signal_all(signals: &[Signal]) {
    let all = processes::descendants(Pid::this(), &[]).unwrap_or_default();
    signals.iter().for_each(|&signal| processes::signal(&all, signal));
}

fn exit(status: ExitStatus) -> Exit {
    status.signal().map_or(Exit::Code(status.code().unwrap_or_default() as u8), |signal| Exit::Signal(signal as u8))
}

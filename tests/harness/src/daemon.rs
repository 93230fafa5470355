//! One long-running process, which can be killed and started again.

use std::fs::File;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::time::ClockId;
use nix::unistd::Pid;

use super::wait_for;

pub struct Daemon {
    pub name: String,
    pub data: PathBuf,
    /// Changes to it take effect at the next start.
    pub command: Command,
    log: PathBuf,
    child: Option<Child>,
}

impl Daemon {
    /// Does not start it yet. Its log is kept beside its data folder.
    pub fn new(name: &str, data: PathBuf, command: Command) -> Self {
        Self { name: name.into(), log: data.with_extension("log"), data, command, child: None }
    }

    pub fn start(&mut self) {
        assert!(self.child.is_none(), "{} is running already", self.name);
        let log = File::options().create(true).append(true).open(&self.log).unwrap();
        self.child = Some(self.command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap());
    }

    pub fn pid(&self) -> u32 {
        self.child.as_ref().expect("it is running").id()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid() as i32), signal).unwrap();
    }

    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            child.kill().unwrap();
            child.wait().unwrap();
        }
    }

    /// Kills it, and starts it again.
    pub fn restart(&mut self) {
        self.kill();
        self.start();
    }

    #[track_caller]
    pub fn await_exit(&mut self) -> ExitStatus {
        let child = self.child.as_mut().expect("it was started");
        let status = wait_for(&format!("{} exits", self.name), || child.try_wait().unwrap());
        self.child = None;
        status
    }

    #[track_caller]
    pub fn terminate(&mut self) -> ExitStatus {
        self.signal(Signal::SIGTERM);
        self.await_exit()
    }

    /// One of the memory figures in its `/proc/PID/status`, such as `VmRSS`.
    pub fn memory_mib(&self, field: &str) -> f64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).unwrap();
        let kib: f64 = value.trim().trim_end_matches(" kB").parse().unwrap();
        kib / 1024.0
    }

    pub fn cpu_time(&self) -> Duration {
        ClockId::pid_cpu_clock_id(Pid::from_raw(self.pid() as i32)).unwrap().now().unwrap().into()
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap_or_default()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("--- {} ---\n{}", self.name, lines[lines.len().saturating_sub(25)..].join("\n"));
        }
    }
}

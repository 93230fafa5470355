//! The daemons of a dev cluster: started, listed, restarted and stopped.

use std::convert::Infallible;
use std::fs::{self, File};
use std::io;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{self, Command, ExitStatus, Stdio};
use std::time::Duration;

use berth_cli_common::failure::{Context, Failure, Result};
use berth_cli_common::{files, terminal};
use berth_client::{Address, Role};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getpid, getppid};
use serde_json::{Value, json};
use tokio::signal::unix::{self, SignalKind};
use tokio::time::{Instant, timeout_at};

const RESTART_AFTER: Duration = Duration::from_secs(2);
/// This is short, because a leader would otherwise keep trying to hand over to members that are stopping too.
const TERM_TIMEOUT: Duration = Duration::from_millis(500);
const KILL_TIMEOUT: Duration = Duration::from_secs(10);

/// A daemon, which is started as `berth ROLE --config SETTINGS`.
pub struct Daemon {
    pub role: Role,
    pub name: String,
    pub address: Option<Address>,
    pub settings: PathBuf,
    pub data: PathBuf,
    pub log: PathBuf,
}

enum ChildState {
    Running(process::Child),
    Dead { restart_at: Instant },
}

struct Child {
    daemon: Daemon,
    state: ChildState,
}

pub struct Children {
    program: PathBuf,
    listing: PathBuf,
    all: Vec<Child>,
    exits: unix::Signal,
}

impl Children {
    pub fn new(listing: PathBuf) -> Result<Self> {
        let program = std::env::current_exe().context("cannot find this program")?;
        let exits = unix::signal(SignalKind::child()).context("cannot catch signals")?;
        Ok(Self { program, listing, all: Vec::new(), exits })
    }

    pub fn start(&mut self, daemons: Vec<Daemon>) -> Result<()> {
        for daemon in daemons {
            let process = self.spawn(&daemon).context(format_args!("cannot start {}", daemon.title()))?;
            self.all.push(Child { daemon, state: ChildState::Running(process) });
        }
        self.write_listing()
    }

    /// Runs `step`. If a child dies first, this fails with the error that the child logged.
    pub async fn all_alive_during<T>(&mut self, step: impl Future<Output = Result<T>>) -> Result<T> {
        let first_death = async {
            loop {
                if let Some(failure) =
                    self.all.iter_mut().find_map(|child| child.reap().map(|exit| child.failure(exit)))
                {
                    return failure;
                }
                self.exits.recv().await;
            }
        };
        tokio::select! {
            biased;
            failure = first_death => Err(failure),
            result = step => result,
        }
    }

    pub async fn keep_alive(&mut self) -> Result<Infallible> {
        loop {
            for child in &mut self.all {
                if let Some(exit) = child.reap() {
                    terminal::note(format_args!("{} has stopped ({exit}); restarting it in 2 s", child.daemon.title()));
                }
            }
            for index in 0..self.all.len() {
                if self.all[index].restart_at().is_some_and(|at| at <= Instant::now()) {
                    self.all[index].state = self.restart(&self.all[index].daemon);
                }
            }
            self.write_listing()?;
            match self.all.iter().filter_map(Child::restart_at).min() {
                Some(at) => _ = timeout_at(at, self.exits.recv()).await,
                None => _ = self.exits.recv().await,
            }
        }
    }

    /// The agents go first, so that they start nothing while their jobs are being stopped.
    pub async fn stop(mut self) -> Result<()> {
        self.stop_all(Role::Agent).await;
        let agents = self.all.iter().map(|child| &child.daemon).filter(|daemon| daemon.role == Role::Agent);
        std::thread::scope(|scope| {
            for agent in agents {
                scope.spawn(|| {
                    if let Err(cause) = berth_agent::stop_jobs(&agent.data) {
                        terminal::warn(format_args!("cannot stop the jobs on {}: {cause}", agent.name));
                    }
                });
            }
        });
        self.stop_all(Role::Controller).await;
        self.write_listing()
    }

    async fn stop_all(&mut self, role: Role) {
        let mut chosen: Vec<_> = self.all.iter_mut().filter(|child| child.daemon.role == role).collect();
        // SIGCONT wakes a daemon that the user has stopped to try out a failover.
        let rounds = [(&[Signal::SIGTERM, Signal::SIGCONT][..], TERM_TIMEOUT), (&[Signal::SIGKILL], KILL_TIMEOUT)];
        for (signals, timeout) in rounds {
            for pid in chosen.iter().filter_map(|child| child.pid()) {
                for &signal in signals {
                    let _ = kill(Pid::from_raw(pid.cast_signed()), signal);
                }
            }
            let deadline = Instant::now() + timeout;
            loop {
                chosen.retain_mut(|child| child.reap().is_none() && child.pid().is_some());
                if chosen.is_empty() || timeout_at(deadline, self.exits.recv()).await.is_err() {
                    break;
                }
            }
        }
    }

    fn restart(&self, daemon: &Daemon) -> ChildState {
        self.spawn(daemon).map(ChildState::Running).unwrap_or_else(|cause| {
            terminal::warn(format_args!("cannot restart {}: {cause}", daemon.title()));
            ChildState::Dead { restart_at: Instant::now() + RESTART_AFTER }
        })
    }

    /// Call it on the main thread: the kernel kills a child when the thread that started it ends.
    fn spawn(&self, daemon: &Daemon) -> io::Result<process::Child> {
        let log = File::options().create(true).append(true).open(&daemon.log)?;
        let mut command = Command::new(&self.program);
        command.args([daemon.role.as_str(), "--config"]).arg(&daemon.settings);
        // Its own process group keeps the terminal's Ctrl-C from reaching it.
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).process_group(0);
        let parent = getpid();
        let die_with_parent = move || {
            set_pdeathsig(Signal::SIGKILL)?;
            if getppid() == parent { Ok(()) } else { Err(io::ErrorKind::NotFound.into()) }
        };
        // SAFETY: between fork and exec it makes two system calls, and neither allocates nor locks.
        unsafe { command.pre_exec(die_with_parent) }.spawn()
    }

    fn write_listing(&self) -> Result<()> {
        let running = self.all.iter().filter_map(|child| {
            let Daemon { role, name, address, .. } = &child.daemon;
            Some(json!({"role": role.as_str(), "name": name, "pid": child.pid()?, "address": address}))
        });
        files::replace(&self.listing, &format!("{:#}\n", Value::from_iter(running)))
    }
}

impl Daemon {
    fn title(&self) -> String {
        format!("{} {}", self.role, self.name)
    }
}

impl Child {
    fn pid(&self) -> Option<u32> {
        if let ChildState::Running(process) = &self.state { Some(process.id()) } else { None }
    }

    fn restart_at(&self) -> Option<Instant> {
        if let ChildState::Dead { restart_at } = self.state { Some(restart_at) } else { None }
    }

    /// Returns the exit status, if the process has exited since the last call.
    fn reap(&mut self) -> Option<ExitStatus> {
        let ChildState::Running(process) = &mut self.state else { return None };
        let exit = process.try_wait().ok()??;
        self.state = ChildState::Dead { restart_at: Instant::now() + RESTART_AFTER };
        Some(exit)
    }

    fn failure(&self, exit: ExitStatus) -> Failure {
        let log = fs::read_to_string(&self.daemon.log).unwrap_or_default();
        let logged_error =
            log.lines().last().and_then(|line| line.strip_prefix("berth: error: ")).filter(|_| exit.code().is_some());
        let cause = logged_error.map_or_else(|| exit.to_string(), str::to_owned);
        Failure::failed(format_args!(
            "{} cannot start: {cause} (see {})",
            self.daemon.title(),
            self.daemon.log.display()
        ))
    }
}

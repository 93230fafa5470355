//! Runs `berth` as a user would.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use super::{Daemon, berth_binary, wait_for};

#[derive(Clone)]
pub struct Cli {
    /// The command's working directory, which is also its home.
    pub folder: PathBuf,
    pub config: Option<PathBuf>,
    /// This build's `berth`, unless a test is about another release.
    pub program: PathBuf,
    /// If false, it asks only the controllers that its client file names, and not members that it has learnt of.
    pub remembers_members: bool,
}

#[derive(Debug)]
pub struct CommandOutput {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl CommandOutput {
    pub fn new(output: std::process::Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { status: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }
}

impl Cli {
    pub fn in_folder(folder: &Path) -> Self {
        Self { folder: folder.into(), config: None, program: berth_binary().into(), remembers_members: true }
    }

    /// Builds a command. `line` is split as a shell would split it, and none of this process's environment is passed
    /// on.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(&self.program);
        command.args(shlex::split(line).expect("quotes are balanced")).current_dir(&self.folder).stdin(Stdio::null());
        command.env_clear().env("PATH", "/usr/local/bin:/usr/bin:/bin").env("HOME", &self.folder).env("TZ", "UTC");
        command.envs(self.config.as_ref().map(|config| ("BERTH_CONFIG", config)));
        command.envs((!self.remembers_members).then_some(("XDG_STATE_HOME", "/dev/null")));
        command
    }

    /// Starts a command in the background, with its output and its errors in `NAME.log`.
    pub fn spawn(&self, name: &str, line: &str) -> Daemon {
        let mut process = Daemon::new(name, self.folder.join(name), self.command(line));
        process.start();
        process
    }

    /// Runs a command to its end. One that hangs is killed, so that its test fails and the others go on.
    pub fn run(&self, line: &str) -> CommandOutput {
        const COMMAND_TIMEOUT: Duration = Duration::from_secs(180);
        let child = self.command(line).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let pid = Pid::from_raw(child.id() as i32);
        let (_running, ended) = mpsc::channel::<()>();
        std::thread::spawn(move || {
            if ended.recv_timeout(COMMAND_TIMEOUT) == Err(RecvTimeoutError::Timeout) {
                let _ = kill(pid, Signal::SIGKILL);
            }
        });
        CommandOutput::new(child.wait_with_output().unwrap())
    }

    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        let output = self.run(line);
        assert_eq!(output.status, Some(0), "berth {line}: {output:?}");
        output.stdout
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("--json {line}"))).unwrap()
    }

    #[track_caller]
    pub fn rows(&self, line: &str) -> Vec<Value> {
        serde_json::from_value(self.json(line)).unwrap()
    }

    /// Runs a command that makes an allocation, and returns the allocation's id.
    #[track_caller]
    pub fn id(&self, line: &str) -> u64 {
        self.json(line)["id"].as_u64().unwrap()
    }

    #[track_caller]
    pub fn show(&self, id: u64) -> Value {
        self.json(&format!("show {id}"))
    }

    #[track_caller]
    pub fn await_state(&self, id: u64, state: &str) -> Value {
        wait_for(&format!("allocation {id} is {state}"), || Some(self.show(id)).filter(|shown| shown["state"] == state))
    }

    /// Checks the exit status, that the message names `cause`, and that nothing went to standard output.
    #[track_caller]
    pub fn refuses(&self, line: &str, status: i32, cause: &str) -> String {
        let output = self.run(line);
        assert!(output.status == Some(status) && output.stderr.contains(cause), "berth {line}: {output:?}");
        assert_eq!(output.stdout, "", "berth {line}");
        output.stderr
    }
}

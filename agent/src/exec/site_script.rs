//! Runs one of the site's own programs, with a time limit: the prolog, the epilog or the health check.

use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{SIGKILL, SigSet, killpg};
use nix::unistd::Pid;

use crate::os::{clock, files};

const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// How much of the end of its output is kept for an error.
const KEPT_BYTES: usize = 400;
/// A program that is stuck in a driver outlives even SIGKILL. After this long it is left behind.
const KILL_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
#[error("the {role} {} {failure}{}", program.display(), after_colon(last_line.as_deref()))]
pub struct ScriptError {
    role: &'static str,
    program: PathBuf,
    failure: ScriptFailure,
    /// The last line that it printed.
    last_line: Option<String>,
}

fn after_colon(line: Option<&str>) -> String {
    line.map(|line| format!(": {line}")).unwrap_or_default()
}

#[derive(Debug, thiserror::Error)]
enum ScriptFailure {
    #[error("failed ({0})")]
    Exited(ExitStatus),
    #[error("did not end within {0:?}")]
    TimedOut(Duration),
    #[error("cannot be run: {0}")]
    CannotRun(io::Error),
}

/// Runs a program as the agent's user. `role`, such as "prolog", names it in the error.
pub fn run(
    role: &'static str,
    program: &Path,
    variables: &[(&str, String)],
    limit: Duration,
) -> Result<(), ScriptError> {
    let mut printed = Vec::new();
    let failure = match run_with_limit(program, variables, limit, &mut printed) {
        Ok(Some(status)) if status.success() => return Ok(()),
        Ok(Some(status)) => ScriptFailure::Exited(status),
        Ok(None) => ScriptFailure::TimedOut(limit),
        Err(cause) => ScriptFailure::CannotRun(cause),
    };
    let last_line = String::from_utf8_lossy(&printed).trim_end().lines().last().map(str::to_owned);
    Err(ScriptError { role, program: program.into(), failure, last_line })
}

/// Returns `None` if it had to be killed. The end of its output is left in `printed`.
fn run_with_limit(
    program: &Path,
    variables: &[(&str, String)],
    limit: Duration,
    printed: &mut Vec<u8>,
) -> io::Result<Option<ExitStatus>> {
    let (mut output, writer) = io::pipe()?;
    files::set_nonblocking(&output)?;
    let mut command = Command::new(program);
    command.env_clear().env("PATH", PATH).envs(variables.iter().cloned()).current_dir("/").process_group(0);
    command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
    // SAFETY: this makes only a system call.
    let mut child = unsafe { command.pre_exec(|| Ok(SigSet::empty().thread_set_mask()?)) }.spawn()?;
    let (due, mut buffer) = (clock::since_boot() + limit, [0; 64 << 10]);
    let mut killed = false;
    loop {
        let status = child.try_wait()?;
        if let Ok(count) = output.read(&mut buffer) {
            printed.extend_from_slice(&buffer[..count]);
            printed.drain(..printed.len().saturating_sub(KEPT_BYTES));
        }
        if status.is_some() || clock::since_boot() > due + KILL_TIMEOUT {
            return Ok(status.filter(|_| !killed));
        }
        if clock::since_boot() >= due {
            killed = true;
            let _ = killpg(Pid::from_raw(child.id() as i32), SIGKILL);
        }
        // `command` keeps the pipe open, so this waits for output and does not spin once the program has closed it.
        let _ = poll(&mut [PollFd::new(output.as_fd(), PollFlags::POLLIN)], 5_u8);
    }
}

//! The site's own programs: the prolog, the epilog and the health check.

use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{SIGKILL, SigSet, killpg};
use nix::unistd::Pid;

use crate::os::clock;

const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const KEPT_BYTES: usize = 400;
/// One that is stuck in a driver outlives even SIGKILL, and is left behind.
const KILL_TIMEOUT: Duration = Duration::from_secs(1);

/// Runs it as the agent's user. The error says what went wrong, with the last line that it printed.
pub fn run(what: &str, program: &Path, variables: &[(&str, String)], limit: Duration) -> Result<(), String> {
    let mut said = Vec::new();
    let failure = match watch(program, variables, limit, &mut said) {
        Ok(Some(status)) if status.success() => return Ok(()),
        Ok(Some(status)) => format!("failed ({status})"),
        Ok(None) => format!("did not end within {limit:?}"),
        Err(cause) => format!("cannot be run: {cause}"),
    };
    let said = String::from_utf8_lossy(&said);
    let last = said.trim_end().lines().last().map(|line| format!(": {line}")).unwrap_or_default();
    Err(format!("the {what} {} {failure}{last}", program.display()))
}

fn watch(
    program: &Path,
    variables: &[(&str, String)],
    limit: Duration,
    said: &mut Vec<u8>,
) -> io::Result<Option<std::process::ExitStatus>> {
    let (mut output, writer) = io::pipe()?;
    fcntl(&output, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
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
            said.extend_from_slice(&buffer[..count]);
            said.drain(..said.len().saturating_sub(KEPT_BYTES));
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

//! Cancels a job or a step if its `srun` is killed, and so cannot.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use crate::failure::{Context, Result};

/// A shell that waits for one line. Dropping this sends it.
pub struct Undertaker(Child);

impl Undertaker {
    /// Step 0 stands for the whole job.
    pub fn hire(id: u64, step: u32) -> Result<Self> {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", r#"read -r line || exec "$0" cancel "$1" --step "$2""#]);
        shell.arg(std::env::current_exe().context("cannot find this program")?);
        shell.args([id.to_string(), step.to_string()]);
        // A group of its own, since a signal is often sent to all of its parent's.
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
        shell.spawn().map(Self).context("cannot start /bin/sh")
    }
}

impl Drop for Undertaker {
    fn drop(&mut self) {
        let _ = self.0.stdin.take().map(|mut line| line.write_all(b"\n"));
        let _ = self.0.wait();
    }
}

//! A helper process that cancels a job or a step if this process is killed before it can do so itself.

use std::cell::Cell;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdin, Command, Stdio};

use crate::failure::{Context, Result};
use crate::global_flags::GlobalFlags;

/// The first line names what to cancel, and a second one calls that off.
const SCRIPT: &str = r#"read -r id step && [ -n "$id" ] && ! read -r line && exec "$@" cancel "$id" --step "$step""#;

/// A shell that cancels when its input ends. Dropping this calls it off.
pub struct CancelGuard {
    shell: Child,
    input: Cell<Option<ChildStdin>>,
}

impl CancelGuard {
    pub fn spawn(global: &GlobalFlags) -> Result<Self> {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", SCRIPT, "sh"]).arg(std::env::current_exe().context("cannot find this program")?);
        shell.arg("--timeout=60").args(global.dev.then_some("--dev"));
        global.config.iter().for_each(|file| _ = shell.arg("--config").arg(file));
        // A group of its own, since a signal is often sent to all of its parent's.
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
        let mut shell = shell.spawn().context("cannot start /bin/sh")?;
        Ok(Self { input: shell.stdin.take().into(), shell })
    }

    /// Step 0 stands for the whole job.
    pub fn arm(&self, id: u64, step: u32) {
        self.send(&format!("{id} {step}\n"));
    }

    /// Leaves the cancel to the shell, which outlives this process.
    pub fn trigger(&self) {
        self.input.take();
    }

    /// False if the shell is gone, or was triggered.
    fn send(&self, line: &str) -> bool {
        let mut input = self.input.take();
        let is_sent = input.as_mut().is_some_and(|input| input.write_all(line.as_bytes()).is_ok());
        self.input.set(input);
        is_sent
    }
}

impl Drop for CancelGuard {
    fn drop(&mut self) {
        if self.send("\n") {
            let _ = self.shell.wait();
        }
    }
}

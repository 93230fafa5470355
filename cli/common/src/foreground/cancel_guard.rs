//! A helper process that cancels a job or a step if this process is killed before it can do so itself.

use std::cell::Cell;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdin, Command, Stdio};

use crate::failure::{Context, Result};
use crate::global_flags::GlobalFlags;

/// The script's first line of input names what to cancel. A second line disarms it, and the end of the input triggers
/// it.
const SCRIPT: &str = r#"read -r id step && [ -n "$id" ] && ! read -r line && exec "$@" cancel "$id" --step "$step""#;

/// A shell that cancels the work when its input closes, as it does if this process is killed. Dropping the guard
/// disarms it.
pub struct CancelGuard {
    shell: Child,
    input: Cell<Option<ChildStdin>>,
}

impl CancelGuard {
    pub fn spawn(global: &GlobalFlags) -> Result<Self> {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", SCRIPT, "sh"]).arg(std::env::current_exe().context("cannot find this program")?);
        shell.arg("--timeout=60").args(global.dev.then_some("--dev"));
        if let Some(file) = &global.config {
            shell.arg("--config").arg(file);
        }
        // Give it its own process group, because a signal that kills this process is often sent to the whole group.
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
        let mut shell = shell.spawn().context("cannot start /bin/sh")?;
        Ok(Self { input: shell.stdin.take().into(), shell })
    }

    /// Tells the shell what to cancel. Step 0 means the whole job.
    pub fn arm(&self, id: u64, step: u32) {
        self.send(&format!("{id} {step}\n"));
    }

    /// Makes the shell cancel now. It finishes doing so even after this process has exited.
    pub fn trigger(&self) {
        self.input.take();
    }

    /// Returns false if the shell has exited, or was triggered.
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

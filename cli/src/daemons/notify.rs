//! Runs the site's notification command.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use berth_cli_common::failure::{Context, Failure, Result};
use berth_cli_common::files;
use berth_cli_common::text::json_line;
use berth_controller::{Notice, NoticeHandler};
use nix::sys::signal::{SIGKILL, killpg};
use nix::unistd::{AccessFlags, Pid, access};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::time::timeout;

use crate::output::Report;

const DEFAULT_TIMEOUT_S: u64 = 10;

/// Checks the program at start-up, so that a mistake in the settings is found before any notice is lost.
pub fn command(program: &Path, limit_s: Option<u64>) -> Result<NoticeHandler> {
    let limit = match limit_s.unwrap_or(DEFAULT_TIMEOUT_S) {
        seconds @ 1..=3600 => Duration::from_secs(seconds),
        seconds => {
            return Err(Failure::usage(format_args!("notify_timeout_s is {seconds}; it must be from 1 to 3600")));
        }
    };
    let program = files::absolute(program)?;
    let place = format!("notify: cannot run {} (it is one program's path, without arguments)", program.display());
    access(&program, AccessFlags::X_OK).malformed(&place)?;
    program.is_file().then_some(()).ok_or("it is not a file").malformed(&place)?;
    Ok(Box::new(move |notice| Box::pin(run(program.clone(), limit, notice))))
}

async fn run(program: PathBuf, limit: Duration, notice: Notice) -> Result<(), String> {
    let Notice { event, revision, allocation } = notice;
    let mut json = allocation.json();
    (json["event"], json["revision"]) = (event.word().into(), revision.into());
    let line = json_line(&json);

    let failed = |cause: String| format!("{} {cause}", program.display());
    let mut command = Command::new(&program);
    command.env("BERTH_EVENT", event.word()).env("BERTH_JOB_ID", allocation.id.to_string());
    command.stdin(Stdio::piped()).stdout(Stdio::null()).process_group(0).kill_on_drop(true);
    let mut child = command.spawn().map_err(|cause| failed(format!("cannot be run: {cause}")))?;
    let (input, group) = (child.stdin.take(), child.id());
    let ended = async {
        if let Some(mut input) = input {
            // The program need not read its input, so a failed write is no error.
            let _ = input.write_all(line.as_bytes()).await;
        }
        child.wait().await
    };
    match timeout(limit, ended).await {
        Ok(Ok(status)) if status.success() => Ok(()),
        Ok(Ok(status)) => Err(failed(format!("failed ({status})"))),
        Ok(Err(cause)) => Err(failed(format!("was lost: {cause}"))),
        Err(_) => {
            let _ = group.map(|group| killpg(Pid::from_raw(group as i32), SIGKILL));
            Err(failed(format!("did not end within {limit:?}, and was killed")))
        }
    }
}

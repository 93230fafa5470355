//! Runs the site's notification command.

use std::io;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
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
    if !program.is_file() {
        return Err(Failure::usage("it is not a file").at(place));
    }
    Ok(Box::new(move |notice| {
        let program = program.clone();
        Box::pin(
            async move { run(&program, limit, notice).await.map_err(|cause| NotifyError { program, cause }.into()) },
        )
    }))
}

#[derive(Debug, thiserror::Error)]
#[error("{} {cause}", program.display())]
struct NotifyError {
    program: PathBuf,
    cause: RunError,
}

#[derive(Debug, thiserror::Error)]
enum RunError {
    #[error("cannot be run: {0}")]
    Spawn(io::Error),
    #[error("failed ({0})")]
    Failed(ExitStatus),
    #[error("was lost: {0}")]
    Wait(io::Error),
    #[error("did not end within {0:?}, and was killed")]
    TimedOut(Duration),
}

async fn run(program: &Path, limit: Duration, notice: Notice) -> Result<(), RunError> {
    let Notice { event, revision, allocation } = notice;
    let mut json = allocation.json();
    json["event"] = event.word().into();
    json["revision"] = revision.into();
    let line = json_line(&json);

    let mut command = Command::new(program);
    command.env("BERTH_EVENT", event.word()).env("BERTH_JOB_ID", allocation.id.to_string());
    command.stdin(Stdio::piped()).stdout(Stdio::null()).process_group(0).kill_on_drop(true);
    let mut child = command.spawn().map_err(RunError::Spawn)?;
    let input = child.stdin.take();
    let group = child.id();
    let ended = async {
        if let Some(mut input) = input {
            // The program need not read its input, so a failed write is no error.
            let _ = input.write_all(line.as_bytes()).await;
        }
        child.wait().await
    };
    match timeout(limit, ended).await {
        Ok(Ok(status)) if status.success() => Ok(()),
        Ok(Ok(status)) => Err(RunError::Failed(status)),
        Ok(Err(cause)) => Err(RunError::Wait(cause)),
        Err(_) => {
            if let Some(group) = group {
                let _ = killpg(Pid::from_raw(group as i32), SIGKILL);
            }
            Err(RunError::TimedOut(limit))
        }
    }
}

//! `berth controller`, `berth agent` and `berth login-node`: their settings, logs and signals. The work is in their own crates.

pub mod agent;
pub mod controller;
pub mod enrolment;
mod logging;
pub mod login;
mod notify;

use std::path::{Path, PathBuf};

use sd_notify::NotifyState;

use crate::args::Global;
use crate::failure::{Failure, Result};
use crate::files;

/// Tells systemd, if that started this daemon, that it is ready and alive.
fn pulse() {
    // If this fails, systemd's own time-out reports it.
    let _ = sd_notify::notify(&[NotifyState::Ready, NotifyState::Watchdog]);
}

fn settings_file(global: &Global) -> Result<Option<&Path>> {
    if global.dev {
        return Err(Failure::usage("--dev is for clients; `berth dev` starts its own daemons"));
    }
    Ok(global.config.as_deref())
}

/// Resolves the paths that were written in `file`.
fn anchor<const N: usize>(file: &Path, paths: [&mut Option<PathBuf>; N]) {
    paths.into_iter().flatten().for_each(|path| *path = files::beside(file, &path));
}

fn missing(key: &str) -> Failure {
    Failure::usage(format_args!("`{key}` is not set: give --{key}, or a settings file that has it with --config"))
}

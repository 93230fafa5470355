//! `berth controller`, `berth agent` and `berth login-node`: their settings, logs and signals. The work is in their own crates.

pub mod agent;
pub mod controller;
pub mod enrolment;
pub mod login;
mod notify;

use std::io::{IsTerminal, stderr};
use std::path::{Path, PathBuf};

use tracing_subscriber::EnvFilter;

use crate::args::Global;
use crate::failure::{Context, Failure, Result};
use crate::files;

const LOG_VARIABLE: &str = "BERTH_LOG";

fn start_logging() -> Result<()> {
    let asked = std::env::var(LOG_VARIABLE).unwrap_or_default();
    // A later directive overrides an earlier one for the same target.
    let filter = EnvFilter::builder().parse(format!("info,openraft=off,{asked}")).malformed(LOG_VARIABLE)?;
    let logger = tracing_subscriber::fmt().with_env_filter(filter).with_writer(stderr);
    logger.with_ansi(stderr().is_terminal()).log_internal_errors(false).try_init().context("cannot start logging")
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

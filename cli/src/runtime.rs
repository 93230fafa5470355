//! Runs an async command to its end.

use std::process::ExitCode;

use berth_cli_common::failure::{Context, Result};
use tokio::runtime::Builder;

pub fn on_one_thread(command: impl Future<Output = Result<ExitCode>>) -> Result<ExitCode> {
    block_on(Builder::new_current_thread(), command)
}

pub fn on_many_threads(command: impl Future<Output = Result<ExitCode>>) -> Result<ExitCode> {
    block_on(Builder::new_multi_thread(), command)
}

fn block_on(mut builder: Builder, command: impl Future<Output = Result<ExitCode>>) -> Result<ExitCode> {
    let runtime = builder.enable_all().build().context("cannot start")?;
    let result = runtime.block_on(command);
    // Do not wait for blocking tasks: a write to a full pipe, or a slow name lookup, would delay the exit.
    runtime.shutdown_background();
    result
}

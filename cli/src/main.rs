//! The `berth` binary: the daemons, and the commands of users and operators.
//!
//! `args` parses the command line and picks one of `commands`, `daemons`, `dev` or `ui`. Commands return data, which
//! `output` prints as a table or as JSON.

mod allocator;
mod args;
mod certificates;
mod commands;
mod daemons;
mod dev;
mod flags;
mod jobspec;
mod output;
mod runtime;
mod snapshot;
mod ui;

use std::process::ExitCode;

use berth_cli_common::terminal;
use clap::Parser;

use self::args::Cli;
use self::daemons::agent;
use self::runtime::on_one_thread;

fn main() -> ExitCode {
    allocator::return_memory_promptly();
    berth_client::trust::install_crypto_provider();
    if let Some(command) = berth_slurm::invoked() {
        return on_one_thread(berth_slurm::run(command)).unwrap_or_else(terminal::report_failure);
    }
    // Every job starts a supervisor, so handle that before clap spends time building the other commands' flags.
    if std::env::args_os().nth(1).is_some_and(|word| word == agent::SUPERVISE) {
        return berth_agent::supervise(std::env::args_os().skip(2).collect());
    }
    match Cli::try_parse() {
        Ok(cli) => cli.run().unwrap_or_else(terminal::report_failure),
        Err(error) => terminal::reject_arguments(&error),
    }
}

//! Slurm's commands. The `berth` binary acts as one of them when it is started under that name.
//!
//! `commands` has a module for each. They ask for jobs through `submit`, read the cluster through `model`, which
//! describes it in Slurm's terms, and print through `output`.

mod checks;
mod commands;
mod environment;
mod help;
mod model;
mod output;
mod signals;
mod submit;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use berth_cli_common::failure::{Failure, FailureKind, Result};
use berth_cli_common::terminal;
use berth_formats::slurm::{Command, CommandLineParser};

use self::checks::check_cluster_and_warn;
use self::commands::{sacct, sacctmgr, salloc, sbatch, scancel, scontrol, sinfo, squeue, srun};
use self::environment::{variable, version};

/// The command that this process was started as, if it is one of Slurm's.
pub fn invoked() -> Option<Command> {
    let program = std::env::args_os().next()?;
    let name = Path::new(&program).file_name()?;
    Command::NAMED.into_iter().find(|(known, _)| name == *known).map(|(_, command)| command)
}

pub async fn run(command: Command) -> Result<ExitCode> {
    terminal::set_program_name(command.name());
    dispatch(command).await.or_else(|failure| {
        let status = match failure.kind {
            FailureKind::ClosedPipe => 0,
            FailureKind::Usage if command.submits_jobs() => u8::MAX,
            _ => 1,
        };
        terminal::report_failure(failure);
        Ok(status.into())
    })
}

async fn dispatch(command: Command) -> Result<ExitCode> {
    let text =
        |word: OsString| word.into_string().map_err(|word| Failure::usage(format_args!("{word:?} is not UTF-8")));
    let words: Vec<_> = std::env::args_os().skip(1).map(text).collect::<Result<_>>()?;
    let parser = CommandLineParser::new(command);
    let mut typed = parser.parse(words)?;
    if typed.take_switch("help") | typed.take_switch("usage") {
        return terminal::print_text(&help::help(command));
    } else if typed.take_switch("version") {
        return terminal::print_text(&version());
    }
    let job = if command == Command::Srun { srun::enclosing_job(&mut typed)? } else { None };
    let mut options = typed.overriding(parser.parse_environment(job.is_some(), variable)?);
    check_cluster_and_warn(&mut options)?;
    match command {
        Command::Sbatch => sbatch::sbatch(options, &parser).await,
        Command::Srun => srun::srun(options, job).await,
        Command::Salloc => salloc::salloc(options).await,
        Command::Squeue => squeue::squeue(options).await,
        Command::Sacct => sacct::sacct(options).await,
        Command::Scancel => scancel::scancel(options).await,
        Command::Sinfo => sinfo::sinfo(options).await,
        Command::Scontrol => scontrol::scontrol(options).await,
        Command::Sacctmgr => sacctmgr::sacctmgr(options).await,
    }
}

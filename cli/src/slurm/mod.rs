//! Slurm's commands, which this binary becomes when it is started under their names.

mod account_table;
mod fleet;
mod help;
mod job;
mod listing;
mod notation;
mod sacct;
mod sacctmgr;
mod salloc;
mod sbatch;
mod scancel;
mod scontrol;
mod selection;
pub mod shims;
mod signals;
mod sinfo;
mod squeue;
mod srun;
mod step;
mod step_request;
mod submission;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use berth_formats::slurm::{Command, CommandLine, CommandLineError, CommandLineParser};
use clap::Parser;

use crate::args::Global;
use crate::failure::{Failure, Kind, Result};
use crate::session::Session;
use crate::terminal;

/// The release whose output these commands follow. Some clients choose their flags by it.
const SLURM_VERSION: &str = "22.05.8";

/// The command that this process was started as, if it is one of Slurm's.
pub fn invoked() -> Option<Command> {
    let program = std::env::args_os().next()?;
    let name = Path::new(&program).file_name()?;
    Command::NAMED.into_iter().find(|(known, _)| name == *known).map(|(_, command)| command)
}

pub async fn run(command: Command) -> Result<ExitCode> {
    terminal::speak_as(command.name());
    dispatch(command).await.or_else(|failure| {
        let status = match failure.kind {
            Kind::ClosedPipe => 0,
            Kind::Usage if command.submits_jobs() => u8::MAX,
            _ => 1,
        };
        failure.report();
        Ok(status.into())
    })
}

async fn dispatch(command: Command) -> Result<ExitCode> {
    let text =
        |word: OsString| word.into_string().map_err(|word| Failure::usage(format_args!("{word:?} is not UTF-8")));
    let words: Vec<_> = std::env::args_os().skip(1).map(text).collect::<Result<_>>()?;
    let mut parser = CommandLineParser::new(command);
    let mut typed = parser.parse(words)?;
    if typed.take_switch("help") | typed.take_switch("usage") {
        return terminal::print_text(&help::help(command));
    } else if typed.take_switch("version") {
        return terminal::print_text(&version());
    }
    let job = if command == Command::Srun { srun::enclosing_job(&mut typed)? } else { None };
    let mut options = typed.overriding(parser.parse_environment(job.is_some(), variable)?);
    accept(&mut options)?;
    match command {
        Command::Sbatch => sbatch::sbatch(options, &mut parser).await,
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

/// Prints the options' warnings, and checks that they mean this cluster.
fn accept(options: &mut CommandLine) -> Result<()> {
    options.warnings.drain(..).for_each(terminal::warn);
    let (named, own) = (options.take_list("clusters"), cluster_name());
    if named.is_empty() || named.iter().any(|name| *name == own || name == "all" || name == "-1") {
        return Ok(());
    }
    Err(Failure::failed(format_args!(
        "--clusters: this cluster is {own}, not {}; SLURM_CLUSTER_NAME gives it another name",
        named.join(" or ")
    )))
}

fn refuse_operands(options: &CommandLine) -> Result<()> {
    options.operands.first().map_or(Ok(()), |word| Err(Failure::usage(format_args!("Unrecognized option: {word}"))))
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

fn cluster_name() -> String {
    variable("SLURM_CLUSTER_NAME").filter(|name| !name.is_empty()).unwrap_or_else(|| "berth".into())
}

/// Tools that call these commands seldom try again, so they are more patient than Berth's own.
fn global() -> Global {
    #[derive(Parser)]
    struct Bare {
        #[command(flatten)]
        global: Global,
    }
    Bare::parse_from(["berth", "--timeout=60"]).global
}

fn connect() -> Result<Session> {
    Session::open(&global())
}

fn version() -> String {
    format!("slurm {SLURM_VERSION} (berth {})\n", env!("CARGO_PKG_VERSION"))
}

impl From<CommandLineError> for Failure {
    fn from(error: CommandLineError) -> Self {
        Self::refusal(!matches!(error, CommandLineError::Refused(..)), error)
    }
}

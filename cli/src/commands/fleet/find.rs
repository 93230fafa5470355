//! `berth find` lists the parts of the fleet that match a Flux query.

use std::process::ExitCode;

use berth_cli_common::failure::{Context, Result};
use berth_cli_common::global_flags::GlobalFlags;
use berth_cli_common::terminal;
use berth_formats::flux::{FindCriteria, Selection};
use clap::Args;

use crate::output;
use crate::output::flux::Format;
use crate::snapshot::SnapshotSource;

const FIND_HELP: &str = "\
Tests: status=up|down, sched-now=allocated|free, sched-future=reserved|free, names=HOSTLIST, property=NAME, \
jobid-alloc=ID, jobid-reserved=ID and jobid-tag=ID. Join them with and, or and parentheses; they are read from left \
to right. Whatever is above a match is listed too.

Examples:
  berth find sched-now=free and status=up
  berth find --fleet graph.json --held held.json --format r sched-now=allocated";

#[derive(Args)]
#[command(after_help = FIND_HELP)]
pub struct FindArgs {
    /// What to look for [default: everything]
    query: Vec<String>,
    /// Print the matches in one of Flux's formats, which can be loaded as a fleet file
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    #[command(flatten)]
    source: SnapshotSource,
}

pub async fn find(global: &GlobalFlags, args: FindArgs) -> Result<ExitCode> {
    let criteria: FindCriteria = args.query.join(" ").parse().malformed("the query")?;
    let (snapshot, now) = args.source.read(global).await?;
    let found =
        Selection::find(snapshot.ledger.fleet(), &snapshot.calendar, now, &criteria).context("cannot search")?;
    match args.format {
        Some(format) => terminal::print_json(&format.of(&found, None)),
        None => output::print(global, &found),
    }
}

//! `berth find` and `berth resources`: the fleet as Flux shows it.

use std::path::PathBuf;
use std::process::ExitCode;

use berth_formats::flux::{FindCriteria, ResourceList, ResourceState, Selection};
use clap::Args;

use crate::args::Global;
use crate::failure::{Context, Result};
use crate::files::{self, FLEET_MIB};
use crate::render::flux::{Format, Summary};
use crate::snapshot::Source;
use crate::terminal;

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
    /// Print what is found as a document that loads as a fleet
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    #[command(flatten)]
    source: Source,
}

const RESOURCES_HELP: &str = "\
Cores and GPUs are counted one by one, so a node that is partly used is both free and allocated.

Examples:
  berth resources
  berth resources -s up,down --fleet R.json";

#[derive(Args)]
#[command(after_help = RESOURCES_HELP)]
pub struct ResourcesArgs {
    /// The states to count
    #[arg(short, long, value_delimiter = ',', default_value = "free,allocated,down", ignore_case = true)]
    states: Vec<ResourceState>,
    /// Count a Flux scheduler's report: a JSON map of all, allocated and down, each in R
    #[arg(long, value_name = "FILE", conflicts_with = "fleet")]
    status: Option<PathBuf>,
    #[command(flatten)]
    source: Source,
}

pub async fn find(global: &Global, args: FindArgs) -> Result<ExitCode> {
    let criteria: FindCriteria = args.query.join(" ").parse().malformed("the query")?;
    let (snapshot, now) = args.source.read(global).await?;
    let found =
        Selection::find(snapshot.ledger.fleet(), &snapshot.calendar, now, &criteria).context("cannot search")?;
    match args.format {
        Some(format) => terminal::print_json(&format.of(&found, None)),
        None => terminal::print(global, &found),
    }
}

pub async fn resources(global: &Global, args: ResourcesArgs) -> Result<ExitCode> {
    let census = match &args.status {
        Some(path) => {
            let mut warnings = Vec::new();
            let census =
                ResourceList::parse(&files::read_text(path, FLEET_MIB)?, &mut warnings).malformed(path.display())?;
            warnings.iter().for_each(terminal::warn);
            census
        }
        None => {
            let (snapshot, now) = args.source.read(global).await?;
            ResourceList::from_fleet(snapshot.ledger.fleet(), &snapshot.calendar, now)
        }
    };
    let rows = args.states.iter().flat_map(|&state| census.rows(state).into_iter().map(move |row| (state, row)));
    terminal::print(global, &Summary(rows.collect()))
}

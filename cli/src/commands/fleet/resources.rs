//! `berth resources` counts nodes, cores and GPUs by state, as `flux resource list` does.

use std::path::PathBuf;
use std::process::ExitCode;

use berth_cli_common::failure::{Context, Result};
use berth_cli_common::files::{self, MAX_FLEET_MIB};
use berth_cli_common::global_flags::GlobalFlags;
use berth_cli_common::terminal;
use berth_formats::flux::{ResourceList, ResourceState};
use clap::Args;

use crate::output;
use crate::output::flux::Summary;
use crate::snapshot::SnapshotSource;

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
    source: SnapshotSource,
}

pub async fn resources(global: &GlobalFlags, args: ResourcesArgs) -> Result<ExitCode> {
    let resources = match &args.status {
        Some(path) => {
            let mut warnings = Vec::new();
            let resources = ResourceList::parse(&files::read_text(path, MAX_FLEET_MIB)?, &mut warnings)
                .malformed(path.display())?;
            warnings.iter().for_each(terminal::warn);
            resources
        }
        None => {
            let (snapshot, now) = args.source.read(global).await?;
            ResourceList::from_fleet(snapshot.ledger.fleet(), &snapshot.calendar, now)
        }
    };
    let rows = args.states.iter().flat_map(|&state| resources.rows(state).into_iter().map(move |row| (state, row)));
    output::print(global, &Summary(rows.collect()))
}

//! `berth show` prints one allocation in full.

use std::process::ExitCode;

use berth_cli_common::connection::session::Session;
use berth_cli_common::connection::target;
use berth_cli_common::failure::Result;
use berth_cli_common::global_flags::GlobalFlags;
use berth_cli_common::terminal;
use berth_ledger::DependencyTarget;
use clap::Args;

use crate::flags::StaleFlag;
use crate::output;
use crate::output::flux::Format;
use crate::snapshot::of_cluster;

#[derive(Args)]
#[command(after_help = "Example:\n  berth show 7")]
pub struct ShowArgs {
    /// A job or reservation
    #[arg(value_parser = target::parse)]
    id: DependencyTarget,
    /// Print the resources that it holds, in one of Flux's formats
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    #[command(flatten)]
    staleness: StaleFlag,
}

pub async fn show(global: &GlobalFlags, args: ShowArgs) -> Result<ExitCode> {
    let client = &Session::open(global)?.client;
    let stale = args.staleness.stale;
    let allocation = target::get(client, args.id, stale).await?;
    let Some(format) = args.format else { return output::print(global, &allocation) };
    let snapshot = of_cluster(client, Vec::new(), stale).await?;
    terminal::print_json(&format.of_allocation(&allocation, snapshot.ledger.fleet())?)
}

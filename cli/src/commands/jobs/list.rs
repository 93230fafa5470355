//! `berth list` lists allocations.

use std::process::ExitCode;

use berth_cli_common::connection::calls;
use berth_cli_common::connection::session::Session;
use berth_cli_common::failure::Result;
use berth_cli_common::global_flags::GlobalFlags;
use berth_proto::v1;
use clap::Args;

use super::filter::{FilterFlags, with_tasks};
use crate::flags::StaleFlag;
use crate::output;

#[derive(Args)]
#[command(after_help = "Examples:\n  berth list\n  berth list --all --gpu gpu01:0 --from '2027-01-04 09:00'")]
pub struct ListArgs {
    /// Also list allocations that have ended
    #[arg(short, long)]
    all: bool,
    #[command(flatten)]
    staleness: StaleFlag,
    #[command(flatten)]
    filter: FilterFlags,
}

pub async fn list(global: &GlobalFlags, args: ListArgs) -> Result<ExitCode> {
    let (filter, tasks) = args.filter.resolve()?;
    let client = &Session::open(global)?.client;
    let filter = Some(with_tasks(client, filter, tasks).await?);
    let stale = args.staleness.stale;
    let request = v1::ListRequest { filter, include_ended: args.all, stale, ..Default::default() };
    output::print(global, &calls::list(client, request).await?.allocations)
}

//! `berth nodes` lists the nodes.

use std::process::ExitCode;

use berth_cli_common::connection::calls::list_nodes;
use berth_cli_common::connection::session::Session;
use berth_cli_common::failure::Result;
use berth_cli_common::global_flags::GlobalFlags;
use clap::Args;

use crate::flags::StaleFlag;
use crate::output;
use crate::output::fleet::Nodes;

#[derive(Args)]
#[command(after_help = "Cores, memory and GPUs are shown as in use / bookable.\n\nExample:\n  berth nodes")]
pub struct NodesArgs {
    #[command(flatten)]
    staleness: StaleFlag,
}

pub async fn nodes(global: &GlobalFlags, args: NodesArgs) -> Result<ExitCode> {
    output::print(global, &Nodes(list_nodes(&Session::open(global)?.client, args.staleness.stale).await?))
}

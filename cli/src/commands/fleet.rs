//! `berth nodes` and `berth gpus`

use std::process::ExitCode;

use clap::Args;

use crate::args::{Freshness, Global};
use crate::failure::Result;
use crate::render::fleet::{Gpus, Nodes};
use crate::session::{Session, list_nodes};
use crate::terminal;

#[derive(Args)]
#[command(after_help = "Cores, memory and GPUs are shown as in use / bookable.\n\nExample:\n  berth nodes")]
pub struct NodesArgs {
    #[command(flatten)]
    freshness: Freshness,
}

#[derive(Args)]
#[command(after_help = "A GPU is free, held or unavailable.\n\nExample:\n  berth gpus --json")]
pub struct GpusArgs {
    #[command(flatten)]
    freshness: Freshness,
}

pub async fn nodes(global: &Global, args: NodesArgs) -> Result<ExitCode> {
    terminal::print(global, &Nodes(list_nodes(&Session::open(global)?.client, args.freshness.stale).await?))
}

pub async fn gpus(global: &Global, args: GpusArgs) -> Result<ExitCode> {
    let gpus = Gpus(list_nodes(&Session::open(global)?.client, args.freshness.stale).await?);
    for (node, fault) in gpus.driver_faults() {
        terminal::warn(format_args!("{node} cannot tell what GPUs it has: {fault}"));
    }
    terminal::print(global, &gpus)
}

//! `berth nodes` and `berth gpus`

use std::process::ExitCode;

use berth_formats::time::parse_limit;
use berth_ledger::{Span, TimeLimit};
use clap::Args;

use crate::args::{Freshness, Global};
use crate::failure::{Context, Failure, Result};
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
#[command(
    after_help = "A GPU is free, held or unavailable.\n\nExamples:\n  berth gpus --json\n  berth gpus --idle=30m"
)]
pub struct GpusArgs {
    /// Only those that are held and unused, for at least this long if it is given
    #[arg(long, value_name = "TIME", num_args = 0..=1, conflicts_with = "stale")]
    idle: Option<Option<String>>,
    #[command(flatten)]
    freshness: Freshness,
}

pub async fn nodes(global: &Global, args: NodesArgs) -> Result<ExitCode> {
    terminal::print(global, &Nodes(list_nodes(&Session::open(global)?.client, args.freshness.stale).await?))
}

pub async fn gpus(global: &Global, args: GpusArgs) -> Result<ExitCode> {
    let least = |text: Option<String>| match text.as_deref().map(parse_limit).transpose().malformed("--idle")? {
        None => Ok(Span::ZERO),
        Some(TimeLimit::Exactly(span)) => Ok(span),
        Some(_) => Err(Failure::usage("--idle: give a length of time, such as 30m")),
    };
    let idle_for = args.idle.map(least).transpose()?;
    let gpus = Gpus { nodes: list_nodes(&Session::open(global)?.client, args.freshness.stale).await?, idle_for };
    for (node, fault) in gpus.driver_faults() {
        terminal::warn(format_args!("{node} cannot tell what GPUs it has: {fault}"));
    }
    terminal::print(global, &gpus)
}

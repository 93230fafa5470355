//! `berth gpus` lists the GPUs, and who holds each.

use std::process::ExitCode;

use berth_cli_common::connection::calls::list_nodes_with_gpu_states;
use berth_cli_common::connection::session::Session;
use berth_cli_common::failure::{Context, Failure, Result};
use berth_cli_common::global_flags::GlobalFlags;
use berth_cli_common::terminal;
use berth_formats::time::parse_limit;
use berth_ledger::{Span, TimeLimit};
use clap::Args;

use crate::flags::StaleFlag;
use crate::output;
use crate::output::fleet::Gpus;

#[derive(Args)]
#[command(
    after_help = "A GPU is free, held or unavailable.\n\nExamples:\n  berth gpus --json\n  berth gpus --idle=30m"
)]
pub struct GpusArgs {
    /// Only GPUs that are held but unused; with a time, only those that have been idle for that long
    #[arg(long, value_name = "TIME", num_args = 0..=1, conflicts_with = "stale")]
    idle: Option<Option<String>>,
    #[command(flatten)]
    staleness: StaleFlag,
}

pub async fn gpus(global: &GlobalFlags, args: GpusArgs) -> Result<ExitCode> {
    let parse_idle = |text: Option<String>| match text.as_deref().map(parse_limit).transpose().malformed("--idle")? {
        None => Ok(Span::ZERO),
        Some(TimeLimit::Exactly(span)) => Ok(span),
        Some(_) => Err(Failure::usage("--idle: give a length of time, such as 30m")),
    };
    let idle_for = args.idle.map(parse_idle).transpose()?;
    let gpus = Gpus {
        nodes: list_nodes_with_gpu_states(&Session::open(global)?.client, args.staleness.stale, Vec::new()).await?,
        idle_for,
    };
    for (node, fault) in gpus.driver_faults() {
        terminal::warn(format_args!("{node} cannot tell what GPUs it has: {fault}"));
    }
    output::print(global, &gpus)
}

//! `berth drain`, `berth resume` and `berth node` take hardware out of service and put it back.

use std::process::ExitCode;

use berth_cli_common::call;
use berth_cli_common::connection::request_key::write_failure;
use berth_cli_common::connection::session::Session;
use berth_cli_common::failure::{Context, Failure, Result};
use berth_cli_common::global_flags::GlobalFlags;
use berth_cli_common::out_of_service::warn_if_still_out_of_service;
use berth_cli_common::text::{escape, non_empty};
use berth_formats::time::{TimeSpec, parse_time};
use berth_ledger::NodeName;
use berth_proto::convert::timestamp;
use berth_proto::v1;
use clap::{Args, Subcommand};
use jiff::ZonedDateTime;
use serde_json::{Value, json};

use crate::flags::KeyFlag;
use crate::output::{self, Report};

const DRAIN_HELP: &str = "\
Running work continues. Bookings move elsewhere, or wait for `berth resume`. With --until, the drain is a maintenance \
window in the calendar: nothing runs during it, work is booked before and after it, and `berth cancel` removes it.

Examples:
  berth drain gpu01 --reason 'new power supply'
  berth drain gpu01 --gpu 3 --reason 'memory errors'
  berth drain gpu01 --at 'tomorrow 08:00' --until 'tomorrow 12:00' --reason firmware";

const RESUME_HELP: &str = "\
Resuming a node does not resume a GPU that has failed, or that was drained separately. Name that GPU with --gpu.

Examples:
  berth resume gpu01
  berth resume gpu01 --gpu 3";

#[derive(Args)]
pub struct NodeArgs {
    /// The node's name
    node: NodeName,
    #[command(flatten)]
    key: KeyFlag,
}

#[derive(Args)]
#[command(after_help = DRAIN_HELP)]
pub struct DrainArgs {
    #[command(flatten)]
    target: NodeArgs,
    /// Only this GPU: its UUID or index
    #[arg(long)]
    gpu: Option<String>,
    /// The reason, which `berth nodes` and `berth gpus` show [default: the text of --why]
    #[arg(long)]
    reason: Option<String>,
    /// With --until: only from this time [default: now]
    #[arg(long, value_name = "TIME", requires = "until")]
    at: Option<String>,
    /// Only until this time
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
}

#[derive(Args)]
#[command(after_help = RESUME_HELP)]
pub struct ResumeArgs {
    #[command(flatten)]
    target: NodeArgs,
    /// Only this GPU: its UUID or index [default: the node]
    #[arg(long)]
    gpu: Option<String>,
}

#[derive(Subcommand)]
pub enum NodeCommand {
    /// Stop waiting for a node: its jobs end node_fail and its bookings move; it is up again when its agent returns
    #[command(after_help = "Example:\n  berth node dead gpu01")]
    Dead(NodeArgs),
    /// Declare a node dead, forget it and revoke its certificate; stop its agent first
    #[command(after_help = "Example:\n  berth node remove gpu01")]
    Remove(NodeArgs),
}

impl NodeArgs {
    fn key_and_node(self) -> (String, String) {
        (self.key.or_fresh(), self.node.to_string())
    }
}

pub async fn drain(global: &GlobalFlags, args: DrainArgs) -> Result<ExitCode> {
    let now = ZonedDateTime::now();
    let at = args.at.map(|at| parse_time(&at, &now)).transpose().malformed("--at")?;
    let until = args.until.map(|until| until.parse::<TimeSpec>()?.resolve_after(at.unwrap_or_default(), &now));
    let at = at.map(timestamp);
    let until = until.transpose().malformed("--until")?.map(timestamp);
    let reason = args.reason.or_else(|| global.why.clone());
    let reason = reason.ok_or_else(|| Failure::usage("a drain needs a --reason"))?;
    let (key, node) = args.target.key_and_node();
    let request = v1::DrainRequest { key, node, reason, gpu: args.gpu.unwrap_or_default(), at, until };
    let client = &Session::open(global)?.client;
    let affected = affected(call!(client.fleet.drain(request)), &request.key)?;
    let outcome = if until.is_some() { HAS_A_WINDOW } else { "takes no new work" };
    output::print(global, &MaintenanceReport { node: &request.node, gpu: &request.gpu, outcome, affected })
}

pub async fn resume(global: &GlobalFlags, args: ResumeArgs) -> Result<ExitCode> {
    let client = &Session::open(global)?.client;
    let (key, node) = args.target.key_and_node();
    let request = v1::ResumeRequest { key, node, gpu: args.gpu.unwrap_or_default(), ..Default::default() };
    let answer = call!(client.fleet.resume(request)).map_err(|error| write_failure(error, &request.key))?;
    let affected = answer.affected;
    let outcome = "is no longer drained";
    let status =
        output::print(global, &MaintenanceReport { node: &request.node, gpu: &request.gpu, outcome, affected })?;
    if let Some(node) = &answer.node {
        warn_if_still_out_of_service(node, &request.gpu);
    }
    Ok(status)
}

pub async fn node(global: &GlobalFlags, command: NodeCommand) -> Result<ExitCode> {
    let client = &Session::open(global)?.client;
    let (node, outcome, affected) = match command {
        NodeCommand::Dead(target) => {
            let (key, node) = target.key_and_node();
            let request = v1::DeclareDeadRequest { key, node, ..Default::default() };
            let affected = affected(call!(client.fleet.declare_dead(request)), &request.key)?;
            (request.node, "is declared dead", affected)
        }
        NodeCommand::Remove(target) => {
            let (key, node) = target.key_and_node();
            let request = v1::RemoveNodeRequest { key, node, ..Default::default() };
            let affected = affected(call!(client.fleet.remove_node(request)), &request.key)?;
            (request.node, "is removed", affected)
        }
    };
    output::print(global, &MaintenanceReport { node: &node, gpu: "", outcome, affected })
}

fn affected(
    answer: Result<v1::MaintenanceResponse, berth_client::CallError>,
    key: &str,
) -> Result<Vec<v1::Allocation>> {
    Ok(answer.map_err(|error| write_failure(error, key))?.affected)
}

const HAS_A_WINDOW: &str = "has a maintenance window";

struct MaintenanceReport<'a> {
    node: &'a str,
    /// Empty for the whole node.
    gpu: &'a str,
    outcome: &'static str,
    affected: Vec<v1::Allocation>,
}

impl Report for MaintenanceReport<'_> {
    fn json(&self) -> Value {
        json!({"node": self.node, "gpu": non_empty(self.gpu), "affected": self.affected.json()})
    }

    fn text(&self) -> String {
        let Self { node, gpu, .. } = self;
        let subject = if gpu.is_empty() { format!("Node {node}") } else { format!("GPU {} of {node}", escape(gpu)) };
        match self.affected.as_slice() {
            [] => format!("{subject} {}.\n", self.outcome),
            _ if self.outcome == HAS_A_WINDOW => {
                format!("{subject} {}. It, and what moved for it:\n\n{}", self.outcome, self.affected.text())
            }
            _ => format!("{subject} {}. What held it now stands like this:\n\n{}", self.outcome, self.affected.text()),
        }
    }
}

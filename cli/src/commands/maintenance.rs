//! `berth drain`, `resume` and `node`

use std::process::ExitCode;

use berth_formats::time::{Moment, parse_time};
use berth_ledger::NodeName;
use berth_proto::convert::timestamp;
use berth_proto::v1;
use clap::{Args, Subcommand};
use jiff::ZonedDateTime;
use serde_json::{Value, json};

use crate::args::Global;
use crate::failure::{Context, Result};
use crate::render::{Report, escape};
use crate::session::{Key, Session, call, write_failure};
use crate::terminal;

const DRAIN_HELP: &str = "\
What runs there goes on. Bookings move elsewhere, or wait for `berth resume`. With --until it is a window in
the calendar: nothing runs in it, work goes on around it, and `berth cancel` takes it back.

Examples:
  berth drain gpu01 --reason 'new power supply'
  berth drain gpu01 --gpu 3 --reason 'memory errors'
  berth drain gpu01 --at 'tomorrow 08:00' --until 'tomorrow 12:00' --reason firmware";

#[derive(Args)]
pub struct Target {
    /// The node's name
    node: NodeName,
    #[command(flatten)]
    key: Key,
}

#[derive(Args)]
#[command(after_help = DRAIN_HELP)]
pub struct DrainArgs {
    #[command(flatten)]
    target: Target,
    /// Only this GPU: its UUID or index
    #[arg(long)]
    gpu: Option<String>,
    /// Why, for `berth nodes` and `berth gpus` to show
    #[arg(long)]
    reason: String,
    /// With --until: only from this time [default: now]
    #[arg(long, value_name = "TIME", requires = "until")]
    at: Option<String>,
    /// Only until this time
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
}

#[derive(Args)]
#[command(after_help = "Example:\n  berth resume gpu01")]
pub struct ResumeArgs {
    #[command(flatten)]
    target: Target,
    /// Only this GPU: its UUID or index [default: the node and all of its GPUs]
    #[arg(long)]
    gpu: Option<String>,
}

#[derive(Subcommand)]
pub enum NodeCommand {
    /// Stop waiting for a node: its jobs end node_fail and its bookings move; it is up again when its agent returns
    #[command(after_help = "Example:\n  berth node dead gpu01")]
    Dead(Target),
    /// Declare a node dead and forget it; stop its agent first
    #[command(after_help = "Example:\n  berth node remove gpu01")]
    Remove(Target),
}

impl Target {
    fn request(self, gpu: Option<String>, reason: String) -> v1::MaintenanceRequest {
        v1::MaintenanceRequest {
            key: self.key.or_fresh(),
            node: self.node.to_string(),
            gpu: gpu.unwrap_or_default(),
            reason,
            ..Default::default()
        }
    }
}

pub async fn drain(global: &Global, args: DrainArgs) -> Result<ExitCode> {
    let now = ZonedDateTime::now();
    let at = args.at.map(|at| parse_time(&at, &now)).transpose().malformed("--at")?;
    let until = args.until.map(|until| until.parse::<Moment>()?.resolve_after(at.unwrap_or_default(), &now));
    let (at, until) = (at.map(timestamp), until.transpose().malformed("--until")?.map(timestamp));
    let request = v1::MaintenanceRequest { at, until, ..args.target.request(args.gpu, args.reason) };
    let (client, outcome) = (
        &Session::open(global)?.client,
        if until.is_some() { "has a maintenance window" } else { "takes no new work" },
    );
    report(global, call!(client.fleet.drain(request)), request, outcome)
}

pub async fn resume(global: &Global, args: ResumeArgs) -> Result<ExitCode> {
    let (client, request) = (&Session::open(global)?.client, args.target.request(args.gpu, String::new()));
    report(global, call!(client.fleet.resume(request)), request, "is no longer drained")
}

pub async fn node(global: &Global, command: NodeCommand) -> Result<ExitCode> {
    let client = &Session::open(global)?.client;
    match command {
        NodeCommand::Dead(target) => {
            let request = target.request(None, String::new());
            report(global, call!(client.fleet.declare_dead(request)), request, "is declared dead")
        }
        NodeCommand::Remove(target) => {
            let request = target.request(None, String::new());
            report(global, call!(client.fleet.remove_node(request)), request, "is removed")
        }
    }
}

fn report(
    global: &Global,
    answer: Result<v1::MaintenanceResponse, berth_proto::CallError>,
    request: v1::MaintenanceRequest,
    outcome: &'static str,
) -> Result<ExitCode> {
    let affected = answer.map_err(|error| write_failure(error, &request.key))?.affected;
    terminal::print(global, &Maintained { request, outcome, affected })
}

struct Maintained {
    request: v1::MaintenanceRequest,
    outcome: &'static str,
    affected: Vec<v1::Allocation>,
}

impl Report for Maintained {
    fn json(&self) -> Value {
        json!({"node": self.request.node, "gpu": crate::render::present(&self.request.gpu), "affected": self.affected.json()})
    }

    fn text(&self) -> String {
        let v1::MaintenanceRequest { node, gpu, .. } = &self.request;
        let subject = if gpu.is_empty() { format!("Node {node}") } else { format!("GPU {} of {node}", escape(gpu)) };
        match self.affected.as_slice() {
            [] => format!("{subject} {}.\n", self.outcome),
            _ if self.request.until.is_some() => {
                format!("{subject} {}. It, and what moved for it:\n\n{}", self.outcome, self.affected.text())
            }
            _ => format!("{subject} {}. What held it now stands like this:\n\n{}", self.outcome, self.affected.text()),
        }
    }
}

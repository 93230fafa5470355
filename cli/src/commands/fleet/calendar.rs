//! `berth calendar` draws who holds each GPU, and when.

use std::collections::BTreeSet;
use std::process::ExitCode;

use berth_cli_common::connection::calls;
use berth_cli_common::connection::session::Session;
use berth_cli_common::failure::{Context, Failure, Result};
use berth_cli_common::global_flags::GlobalFlags;
use berth_cli_common::terminal;
use berth_formats::hostlist;
use berth_formats::time::{TimeSpec, parse_time};
use berth_ledger::{GpuType, Label, NodeName, Span, Time, Window};
use berth_proto::{convert, v1};
use clap::Args;
use jiff::ZonedDateTime;

use crate::flags::StaleFlag;
use crate::output;
use crate::output::calendar::Calendar;

const DEFAULT_LENGTH: Span = Span::from_secs(12 * 3600);

const AFTER_HELP: &str = "\
Examples:
  berth calendar
  berth calendar --node 'gpu[01-04]' --from 'tomorrow 08:00' --to 18:00";

#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub struct CalendarArgs {
    /// The start of the timeline, which may be in the past [default: now]
    #[arg(long, value_name = "TIME")]
    from: Option<String>,
    /// Its end [default: 12 hours later]
    #[arg(long, value_name = "TIME")]
    to: Option<String>,
    /// Only these nodes
    #[arg(short = 'w', long, value_name = "HOSTLIST")]
    node: Option<String>,
    /// Only this partition's nodes
    #[arg(short, long)]
    partition: Option<Label>,
    /// Only GPUs of this type
    #[arg(long = "type", value_name = "TYPE")]
    kind: Option<GpuType>,
    #[command(flatten)]
    staleness: StaleFlag,
}

impl CalendarArgs {
    fn period(&self) -> Result<Window> {
        let now = ZonedDateTime::now();
        let start: Time = parse_time(self.from.as_deref().unwrap_or("now"), &now).malformed("--from")?;
        let end = self.to.as_ref().map(|text| text.parse::<TimeSpec>()?.resolve_after(start, &now));
        let end = end.transpose().malformed("--to")?.unwrap_or(start + DEFAULT_LENGTH);
        if start < end { Ok(Window { start, end }) } else { Err(Failure::usage("--to must be after --from")) }
    }
}

pub async fn calendar(global: &GlobalFlags, args: CalendarArgs) -> Result<ExitCode> {
    let period = args.period()?;
    let stale = args.staleness.stale;
    let named = args.node.as_deref().map(hostlist::expand).transpose().malformed("--node")?.map(BTreeSet::from_iter);
    let client = &Session::open(global)?.client;
    let nodes =
        calls::list_nodes_with_gpu_states(client, stale, calls::filter_list::<NodeName>(named.iter().flatten()))
            .await?;
    let known = BTreeSet::from_iter(nodes.iter().filter_map(|node| Some(node.hardware.as_ref()?.name.as_str())));
    if let Some(unknown) = named.iter().flatten().find(|name| !known.contains(name.as_str())) {
        return Err(Failure::failed(format_args!("there is no node {unknown}; `berth nodes` lists them")));
    }
    let is_wanted = |node: &v1::Hardware, gpu: &v1::Gpu| {
        named.as_ref().is_none_or(|named| named.contains(node.name.as_str()))
            && args.partition.as_ref().is_none_or(|wanted| node.partitions.iter().any(|name| name == wanted.as_str()))
            && args.kind.as_ref().is_none_or(|kind| kind.as_str() == gpu.r#type)
    };
    let [from, to] = [period.start, period.end].map(|time| Some(convert::timestamp(time)));
    let has_wanted_gpu = |node: &&v1::Hardware| node.gpus.iter().any(|gpu| is_wanted(node, gpu));
    let shown = nodes.iter().flat_map(|node| &node.hardware).filter(has_wanted_gpu).map(|node| &node.name);
    let is_narrowed = named.is_some() || args.partition.is_some() || args.kind.is_some();
    let shown = calls::filter_list::<NodeName>(shown.filter(|_| is_narrowed));
    let filter = Some(v1::Filter { from, to, nodes: shown, ..Default::default() });
    // Ended allocations all lie in the past.
    let include_ended = args.from.is_some();
    let listed = calls::list(client, v1::ListRequest { filter, include_ended, stale, ..Default::default() }).await?;
    let width = terminal::size().columns as usize;
    output::print(global, &Calendar::new(period, width, &nodes, is_wanted, &listed.allocations))
}

//! Builds a snapshot of a fleet and the allocations on it, from files or from the cluster.

mod held_file;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use berth_cli_common::call;
use berth_cli_common::connection::calls;
use berth_cli_common::connection::session::Session;
use berth_cli_common::failure::{Context, Failure, Result};
use berth_cli_common::files::{self, MAX_FLEET_MIB};
use berth_cli_common::global_flags::GlobalFlags;
use berth_client::Client;
use berth_formats::time::parse_time;
use berth_ledger::{Graph, Node, NodeCondition, NodeSpec, Policy, Span, Time, Window};
use berth_planner::offline::{self, ExistingAllocation, Snapshot};
use berth_proto::convert::required;
use berth_proto::v1;
use clap::Args;
use jiff::{Timestamp, ZonedDateTime};

use crate::flags::StaleFlag;
use crate::output::Report;

const ANSWER_CONTEXT: &str = "the controller's answer";
const OFFLINE_HEADING: &str = "With no cluster";

#[derive(Args)]
pub struct SnapshotSource {
    /// Read the fleet from this file: TOML, R or JGF
    #[arg(long, value_name = "FILE", help_heading = OFFLINE_HEADING)]
    fleet: Option<PathBuf>,
    /// A JSON array of the allocations on it, as for `berth plan`
    #[arg(long, value_name = "FILE", requires = "fleet", help_heading = OFFLINE_HEADING)]
    held: Option<PathBuf>,
    /// Show the fleet as it is at this time
    #[arg(long, value_name = "TIME", requires = "fleet", help_heading = OFFLINE_HEADING)]
    now: Option<String>,
    #[command(flatten)]
    staleness: StaleFlag,
}

impl SnapshotSource {
    /// Returns the snapshot, and the time that it is for.
    pub async fn read(&self, global: &GlobalFlags) -> Result<(Snapshot, Time)> {
        let now = Time::from_millis(resolve_now(self.now.as_deref())?.timestamp().as_millisecond());
        let Some(path) = &self.fleet else {
            let client = &Session::open(global)?.client;
            let stale = self.staleness.stale;
            return Ok((of_cluster(client, live_allocations(client, stale, now).await?, stale).await?, now));
        };
        let fleet = files::read_fleet(path)?;
        let held = read_held(self.held.as_deref())?;
        let nodes = offline::as_newly_joined(fleet.nodes(), &fleet.graph);
        let snapshot = Snapshot::new(nodes, fleet.graph.clone(), fleet.offline_policy(), held);
        Ok((snapshot.map_err(|error| Failure::usage_if(error.is_malformed(), error))?, now))
    }
}

pub fn resolve_now(text: Option<&str>) -> Result<ZonedDateTime> {
    let real = ZonedDateTime::now();
    let Some(text) = text else { return Ok(real) };
    let instant = Timestamp::from_millisecond(parse_time(text, &real).malformed("--now")?.millis());
    Ok(instant.malformed("--now")?.to_zoned_datetime(real.time_zone().clone()))
}

pub fn read_held(path: Option<&Path>) -> Result<Vec<ExistingAllocation>> {
    let Some(path) = path else { return Ok(Vec::new()) };
    held_file::parse(&files::read_text(path, MAX_FLEET_MIB)?).malformed(path.display())
}

/// Lists the cluster's live allocations. Whether one holds its devices now is taken from its state and not from its
/// window, because this machine's clock may be wrong.
async fn live_allocations(client: &Client, stale: bool, now: Time) -> Result<Vec<ExistingAllocation>> {
    let later = Window { start: now + Span::from_secs(1), end: Time::MAX };
    let hold = |allocation: &v1::Allocation| {
        let window = (allocation.state() == v1::State::Booked).then_some(later);
        let json = allocation.json();
        let is_inside_reservation = !json["parent"].is_null();
        let mut held = held_file::from_json(json).context(ANSWER_CONTEXT)?;
        // A job inside a reservation claims only what the reservation has of a rack or a pool, so its claims add
        // nothing.
        held.claims.retain(|_| !is_inside_reservation);
        Ok(ExistingAllocation { window, is_job: false, ..held })
    };
    calls::list(client, v1::ListRequest { stale, ..Default::default() }).await?.allocations.iter().map(hold).collect()
}

pub async fn of_cluster(client: &Client, mut held: Vec<ExistingAllocation>, stale: bool) -> Result<Snapshot> {
    let graph = graph(client, stale).await?;
    let nodes = nodes(client, stale).await?;
    let names = std::collections::BTreeSet::from_iter(nodes.iter().map(|node| &node.spec.name));
    // An allocation may still name a node that has been removed.
    for allocation in &mut held {
        allocation.shares.retain(|share| names.contains(&share.node));
    }
    Snapshot::new(nodes, graph, Policy::default(), held).context(ANSWER_CONTEXT)
}

pub async fn graph(client: &Client, stale: bool) -> Result<Arc<Graph>> {
    Graph::try_from(call!(client.cluster.get_graph(v1::GetGraphRequest { stale }))?)
        .map(Arc::new)
        .context(ANSWER_CONTEXT)
}

/// Lists the cluster's nodes. Anything that keeps a node or a GPU from taking work is represented as a drain.
pub async fn nodes(client: &Client, stale: bool) -> Result<Vec<Node>> {
    let node = |node: v1::Node| {
        let drain = (node.state() != v1::node::State::Up).then_some(node.reason);
        let spec = required("hardware", node.hardware).and_then(NodeSpec::try_from).context(ANSWER_CONTEXT)?;
        let faulty = spec.gpus.iter().zip(node.gpus).filter(|(_, status)| !status.fault.is_empty());
        let gpu_drains = faulty.map(|(gpu, status)| (gpu.uuid.clone(), status.fault)).collect();
        Ok(Node { spec, condition: NodeCondition { drain, gpu_drains, ..NodeCondition::default() } })
    };
    calls::list_nodes(client, stale).await?.into_iter().map(node).collect()
}

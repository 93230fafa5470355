//! `berth graph` shows and sets the resource graph: the pools, groups and parts that nodes do not report themselves.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use berth_cli_common::connection::request_key::write_failure;
use berth_cli_common::connection::session::Session;
use berth_cli_common::failure::{Context, Result};
use berth_cli_common::files::{self, MAX_FLEET_MIB};
use berth_cli_common::global_flags::GlobalFlags;
use berth_cli_common::{call, terminal};
use berth_client::Client;
use berth_formats::fleet::{self, FleetError};
use berth_formats::flux::{FindCriteria, Selection};
use berth_ledger::{Graph, Policy, Time};
use berth_planner::offline::Snapshot;
use berth_proto::v1;
use clap::Subcommand;

use crate::flags::{KeyFlag, StaleFlag};
use crate::{output, snapshot};

#[derive(Subcommand)]
pub enum GraphCommand {
    /// List the graph's vertices; `berth find --format jgf` prints them with all nodes
    #[command(after_help = "Example:\n  berth graph show")]
    Show {
        #[command(flatten)]
        staleness: StaleFlag,
    },
    /// Replace the graph; a pool that is booked must stay, and not shrink
    #[command(after_help = "Examples:\n  berth graph set pools.toml\n  berth graph set graph.json")]
    Set {
        /// A fleet file (TOML, R or JGF), or a TOML file with only [[pools]]
        file: PathBuf,
        #[command(flatten)]
        key: KeyFlag,
    },
}

pub async fn graph(global: &GlobalFlags, command: GraphCommand) -> Result<ExitCode> {
    let client = &Session::open(global)?.client;
    let graph = match command {
        GraphCommand::Show { staleness } => snapshot::graph(client, staleness.stale).await?,
        GraphCommand::Set { file, key } => {
            let graph = read(client, &file).await?;
            set(client, &graph, key.or_fresh()).await?;
            graph
        }
    };
    const DOING: &str = "cannot list the graph";
    let Snapshot { ledger, calendar } = Snapshot::new([], graph, Policy::default(), Vec::new()).context(DOING)?;
    let all = Selection::find(ledger.fleet(), &calendar, Time::default(), &FindCriteria::default()).context(DOING)?;
    output::print(global, &all)
}

/// Reads a whole fleet file, or a file of pools alone, which are then placed in the racks of the cluster's nodes.
async fn read(client: &Client, path: &Path) -> Result<Arc<Graph>> {
    let text = files::read_text(path, MAX_FLEET_MIB)?;
    match fleet::parse(&text) {
        Err(FleetError::NoNodes) => {
            let nodes = snapshot::nodes(client, false).await?;
            let racks = nodes.iter().map(|node| (&node.spec.name, node.spec.rack.as_ref())).collect();
            fleet::parse_pools(&text, &racks).map(Arc::new).malformed(path.display())
        }
        parsed => {
            let fleet = parsed.malformed(path.display())?;
            terminal::warn_about(path.display(), &fleet.warnings);
            Ok(fleet.graph)
        }
    }
}

pub async fn set(client: &Client, graph: &Graph, key: String) -> Result<()> {
    let request = v1::SetGraphRequest { key, graph: Some(graph.into()) };
    call!(client.cluster.set_graph(request)).map(drop).map_err(|error| write_failure(error, &request.key))
}

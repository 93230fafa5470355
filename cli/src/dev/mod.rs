//! `berth dev`: a whole cluster on loopback, as real processes.

mod children;
mod folder;
mod ready;

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use berth_cli_common::connection::calls::list_nodes;
use berth_cli_common::connection::dev_pointer::{DevPointer, pointer_folder};
use berth_cli_common::connection::request_key::fresh_key;
use berth_cli_common::failure::{Context, Failure, Result};
use berth_cli_common::files::{self, MAX_FLEET_MIB};
use berth_cli_common::global_flags::GlobalFlags;
use berth_cli_common::interrupts::Interrupts;
use berth_cli_common::{call, terminal};
use berth_client::{Address, Client, Credentials};
use berth_formats::fleet::{self, FleetFile};
use berth_ledger::NodeName;
use berth_proto::v1;
use berth_proto::v1::node::State;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, value_parser};
use nix::unistd::{Uid, User, gethostname};
use tokio::time::{Instant, sleep};

use self::children::Children;
use self::folder::{DataFolder, PortLayout};
use self::ready::Ready;
use crate::commands::admin::cluster;
use crate::commands::fleet::graph;
use crate::{output, snapshot};

/// The limit is low because each node is a process.
const MAX_NODES: usize = 256;
/// The timeout for each stage of start-up. It allows for a busy machine.
const STARTUP_TIMEOUT: Duration = Duration::from_secs(60);

const AFTER_HELP: &str = "\
With no fleet, the one node is this machine. It needs no root. A daemon that dies is restarted after 2 s; Ctrl-C \
stops them all, and their jobs. The data folder keeps the ledger, the ports and the fleet for next time.

Examples:
  berth dev --demo
  berth dev --data /tmp/berth --fleet fleet.toml --replicas 1";

#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub struct DevArgs {
    /// The folder for all of the cluster's files, including client.toml and processes.json [default:
    /// ~/.local/state/berth/dev]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Simulate the nodes of this file (TOML, R or JGF), 256 at most
    #[arg(long, value_name = "FILE")]
    fleet: Option<PathBuf>,
    /// Simulate a built-in fleet with GPUs
    #[arg(long, conflicts_with = "fleet")]
    demo: bool,
    /// Number of controllers [default: 3]
    #[arg(long, value_name = "N")]
    #[arg(value_parser = PossibleValuesParser::new(["1", "3", "5"]).try_map(|count| count.parse::<u16>()))]
    replicas: Option<u16>,
    /// The first controller's port; the others take the next ones [default: free ones]
    #[arg(long, value_parser = value_parser!(u16).range(1..))]
    port: Option<u16>,
}

pub async fn dev(global: &GlobalFlags, args: DevArgs) -> Result<ExitCode> {
    if global.config.is_some() {
        return Err(Failure::usage("`berth dev` takes no --config: it writes its own settings under --data"));
    }
    let interrupts = Interrupts::catch()?;
    let cluster = Cluster::prepare(args)?;
    let _pointer = pointer_folder()
        .and_then(|folder| DevPointer::publish(&folder, &cluster.folder.client_file()).context(folder.display()))
        .inspect_err(|failure| terminal::warn(format_args!("clients will need --config: {}", failure.message)));

    let mut children = Children::new(cluster.folder.process_list())?;
    let result = tokio::select! {
        Err(failure) = cluster.run(global, &mut children) => Err(failure),
        () = interrupts.first() => {
            terminal::note("stopping the cluster and its jobs");
            Ok(ExitCode::SUCCESS)
        }
    };
    // Remove the client file, so that nobody who waits for the next start takes it as a sign of readiness.
    std::fs::remove_file(cluster.folder.client_file()).ok();
    let stopped = children.stop().await;
    result.and_then(|status| stopped.map(|()| status))
}

struct Cluster {
    folder: DataFolder,
    layout: PortLayout,
    /// `None` means this machine.
    fleet: Option<FleetFile>,
    user: String,
}

impl Cluster {
    fn prepare(args: DevArgs) -> Result<Self> {
        let asked = match &args.fleet {
            Some(path) => Some((path.clone(), files::read_text(path, MAX_FLEET_MIB)?)),
            None => args.demo.then(|| ("the demo fleet".into(), fleet::DEMO.to_owned())),
        };
        let asked_fleet = asked.as_ref().map(runnable_fleet).transpose()?;
        let uid = Uid::effective();
        let user = User::from_uid(uid).context("cannot look up this user")?;
        let user =
            user.ok_or_else(|| Failure::failed(format_args!("jobs run as a named user, and uid {uid} has no name")))?;

        let data = match args.data {
            Some(data) => data,
            None => files::state_folder()?.join("dev"),
        };
        let folder = DataFolder::open(&data)?;
        let layout = folder.layout(args.port, args.replicas)?;
        let fleet = match asked {
            Some((_, text)) => folder.save_fleet(&text).map(|()| asked_fleet)?,
            None => folder.saved_fleet()?.as_ref().map(runnable_fleet).transpose()?,
        };
        Ok(Self { folder, layout, fleet, user: user.name })
    }

    async fn run(&self, global: &GlobalFlags, children: &mut Children) -> Result<Infallible> {
        let Self { folder, layout, fleet, user } = self;
        let operator = folder.operator(user, *layout)?;
        let [ca, cert, key] = [&operator.ca, &operator.cert, &operator.key].map(|path| folder.path.join(path));
        let credentials = Credentials::load(&ca, &cert, &key).map_err(Failure::failed)?;
        let client = &Client::new(&operator.controllers, &credentials, STARTUP_TIMEOUT);
        let names: BTreeSet<_> = match fleet {
            Some(fleet) => fleet.nodes().map(|node| node.name.to_string()).collect(),
            None => [this_machine()?.to_string()].into(),
        };
        let agents =
            names.iter().map(|name| folder.agent(name, fleet.is_some(), user, *layout)).collect::<Result<_>>()?;

        children.start(folder.controllers(*layout)?)?;
        children.all_alive_during(self.form(client, &operator.controllers, &credentials)).await?;
        children.start(agents)?;
        let nodes = children.all_alive_during(wait_for_heartbeats(client, &names)).await?;

        cluster::warn_if_time_disputed(&call!(client.cluster.status(v1::StatusRequest {}))?);

        files::replace(&folder.client_file(), &operator.to_toml()?)?;
        output::print(global, &Ready::new(folder, operator.controllers, nodes, &names))?;
        children.keep_alive().await
    }

    /// Forms the group if no controller is in one, lets it sign, and sets the policy and the graph.
    async fn form(&self, client: &Client, addresses: &[Address], credentials: &Credentials) -> Result<()> {
        let members: Vec<_> = addresses.chunks(1).map(|one| Client::new(one, credentials, STARTUP_TIMEOUT)).collect();
        let mut formed = false;
        for member in &members {
            formed |= !call!(member.cluster.status(v1::StatusRequest {}))?.members.is_empty();
        }
        if let Some(first) = members.first().filter(|_| !formed) {
            self.folder.save_layout(self.layout)?;
            cluster::init(first, addresses).await?;
        }
        if !call!(client.trust.get_trust(v1::GetTrustRequest {}))?.entrusted {
            call!(client.trust.entrust(self.folder.authority()?.entrust_request()))?;
        }
        let policy = self.fleet.as_ref().and_then(|fleet| fleet.policy.clone()).unwrap_or_default();
        call!(client.cluster.set_policy(v1::SetPolicyRequest { key: fresh_key(), policy: Some((&policy).into()) }))?;
        let graph = self.fleet.as_ref().map(|fleet| fleet.graph.clone()).unwrap_or_default();
        if snapshot::graph(client, false).await? != graph {
            graph::set(client, &graph, fresh_key()).await?;
        }
        Ok(())
    }
}

fn runnable_fleet((name, text): &(PathBuf, String)) -> Result<FleetFile> {
    let fleet = files::parse_fleet(text, name.display())?;
    if fleet.len() > MAX_NODES {
        return Err(Failure::failed(format_args!(
            "{} has {} nodes, and `berth dev` runs a process for each, {MAX_NODES} at most; \
             `berth plan` takes any size",
            name.display(),
            fleet.len()
        )));
    }
    Ok(fleet)
}

fn this_machine() -> Result<NodeName> {
    const DOING: &str = "cannot name this machine";
    gethostname().context(DOING)?.to_string_lossy().parse().context(DOING)
}

/// Waits until the leader has had a heartbeat from each of `names`, and then returns every node in the ledger.
async fn wait_for_heartbeats(client: &Client, names: &BTreeSet<String>) -> Result<Vec<v1::Node>> {
    let deadline = Instant::now() + STARTUP_TIMEOUT;
    loop {
        let nodes = list_nodes(client, false).await?;
        let is_heard = |node: &&v1::Node| node.load.is_some() && !matches!(node.state(), State::Silent | State::Dead);
        let heard: BTreeSet<_> =
            nodes.iter().filter(is_heard).filter_map(|node| Some(&node.hardware.as_ref()?.name)).collect();
        match names.iter().find(|name| !heard.contains(name)) {
            None => return Ok(nodes),
            Some(name) if Instant::now() >= deadline => {
                return Err(Failure::failed(format_args!("node {name} has not come up; see logs/agent-{name}.log")));
            }
            Some(_) => sleep(Duration::from_millis(25)).await,
        }
    }
}

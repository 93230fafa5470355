//! The agent's flags, which are also the keys of its settings file.

use std::net::SocketAddr;
use std::path::PathBuf;

use berth_client::{Address, Role};
use clap::Args;
use serde::{Deserialize, Serialize};

use crate::daemons::settings::{DaemonSettings, OwnSettings};

const SIMULATED: &str = "A simulated node";
const REAL: &str = "This machine";
const GPUS: &str = "Its GPUs";
const SCRIPTS: &str = "The site's programs, which run as the agent's user";

const AFTER_HELP: &str = "\
The node's name is the one in its certificate. A settings file is TOML with the flags' names as keys (with _ for -, \
and plurals for lists, such as allow_users), and paths relative to itself. Flags override it. BERTH_LOG sets \
the log's level.

Examples:
  berth agent --join TOKEN
  berth agent --config /etc/berth/agent.toml
  berth agent --controllers ctl1:7400 --ca ca.pem --cert agent-gpu01.pem --key agent-gpu01.key";

pub type AgentSettings = DaemonSettings<Agent>;

#[derive(Args, Default, Deserialize, Serialize)]
#[command(after_help = AFTER_HELP)]
pub struct Agent {
    /// The controllers' addresses [default: those learnt when it joined]
    #[arg(long, value_name = "HOST:PORT,...", value_delimiter = ',')]
    pub controllers: Option<Vec<Address>>,
    /// Serve /metrics to Prometheus here, over plain HTTP, such as 0.0.0.0:7402 [default: open no port]
    #[arg(long, value_name = "IP:PORT")]
    pub metrics_listen: Option<SocketAddr>,
    /// Run jobs of these system accounts too, such as root
    #[arg(long = "allow-user", alias = "allow-users", value_delimiter = ',')]
    #[arg(value_name = "USER,...")]
    pub allow_users: Option<Vec<String>>,
    /// Where other nodes reach it, for MASTER_ADDR [default: its name if that resolves, or as controllers see it]
    #[arg(long, value_name = "HOST")]
    pub address: Option<String>,

    /// Runs before each job's first process here; a failure drains the node, and the job goes elsewhere
    #[arg(long, value_name = "FILE", help_heading = SCRIPTS)]
    pub prolog: Option<PathBuf>,
    /// Runs after each job's last process here; a failure drains the node
    #[arg(long, value_name = "FILE", help_heading = SCRIPTS)]
    pub epilog: Option<PathBuf>,
    /// Runs at intervals; while it fails, the node takes no new work
    #[arg(long, value_name = "FILE", help_heading = SCRIPTS)]
    pub health_check: Option<PathBuf>,
    /// Seconds between health checks [default: 60]
    #[arg(long, value_name = "N", help_heading = SCRIPTS)]
    pub health_interval_s: Option<u64>,
    /// Seconds after which the prolog, the epilog or the health check is killed and counts as failed [default: 60]
    #[arg(long, value_name = "N", help_heading = SCRIPTS)]
    pub script_limit_s: Option<u64>,

    /// Simulate the node of the same name in this fleet file; its jobs really run, on this machine
    #[arg(long, value_name = "FILE", help_heading = SIMULATED)]
    pub fleet: Option<PathBuf>,

    /// NVIDIA's management library [default: $BERTH_NVML_LIBRARY, or the system's]
    #[arg(long, value_name = "FILE", help_heading = REAL)]
    pub nvml_library: Option<PathBuf>,
    /// The folder for the lock of each GPU, which all agents on this machine must share; it is made private
    #[arg(long, value_name = "DIR", help_heading = REAL)]
    pub lock_directory: Option<PathBuf>,
    /// Cores kept for the system, such as 0-1
    #[arg(long, value_name = "CORES", help_heading = REAL)]
    pub reserved_cores: Option<String>,
    /// The partitions that it is in
    #[arg(long = "partition", alias = "partitions", value_delimiter = ',')]
    #[arg(value_name = "NAME,...", help_heading = REAL)]
    pub partitions: Option<Vec<String>>,
    /// Features that jobs may ask for with --constraint
    #[arg(long = "feature", alias = "features", value_delimiter = ',')]
    #[arg(value_name = "NAME,...", help_heading = REAL)]
    pub features: Option<Vec<String>>,
    /// The rack that it stands in
    #[arg(long, value_name = "NAME", help_heading = REAL)]
    pub rack: Option<String>,
    /// The cgroup (v2) under which jobs go, such as one that systemd delegates [default: the root]
    #[arg(long, value_name = "PATH", help_heading = REAL)]
    pub cgroup: Option<PathBuf>,
    /// The most processes and threads that a job may have for each of its cores [default: a third of what this
    /// machine allows, divided among its cores]
    #[arg(long, value_name = "N", help_heading = REAL)]
    pub processes_per_core: Option<u32>,
    /// Make no cgroups, even as root
    #[arg(long, num_args = 0, default_missing_value = "true", help_heading = REAL)]
    pub unconfined: Option<bool>,
    /// Read sys/ and proc/ for GPUs, and etc/security/ for users' limits, under this folder
    #[arg(long, value_name = "DIR", help_heading = REAL)]
    pub sysroot: Option<PathBuf>,

    /// Names of processes that may stay on a GPU, besides display servers and NVIDIA's daemons
    #[arg(long = "allow-process", alias = "allow-processes", value_delimiter = ',')]
    #[arg(value_name = "NAME,...", help_heading = GPUS)]
    pub allow_processes: Option<Vec<String>>,
    /// Kill any other process on a GPU that Berth did not start
    #[arg(long, num_args = 0, default_missing_value = "true", help_heading = GPUS)]
    pub kill_strangers: Option<bool>,
    /// The most memory that an empty GPU may have in use [default: 1024]
    #[arg(long, value_name = "N", help_heading = GPUS)]
    pub resting_memory_mib: Option<u64>,
    /// Further Xid errors that take a GPU out of service
    #[arg(long = "fatal-xid", alias = "fatal-xids", value_delimiter = ',')]
    #[arg(value_name = "N,...", help_heading = GPUS)]
    pub fatal_xids: Option<Vec<u64>>,
    /// Xid errors that never take a GPU out of service
    #[arg(long = "harmless-xid", alias = "harmless-xids", value_delimiter = ',')]
    #[arg(value_name = "N,...", help_heading = GPUS)]
    pub harmless_xids: Option<Vec<u64>>,
    /// Always put UUIDs in CUDA_VISIBLE_DEVICES, even where indices from 0 would work
    #[arg(long, num_args = 0, default_missing_value = "true", help_heading = GPUS)]
    pub gpus_by_uuid: Option<bool>,
}

impl OwnSettings for Agent {
    const ROLE: Role = Role::Agent;
    const DATA: &str = "its identity, and its jobs' records and output";

    fn paths(&mut self) -> Vec<&mut Option<PathBuf>> {
        let Self { fleet, nvml_library, lock_directory, sysroot, prolog, epilog, health_check, .. } = self;
        vec![fleet, nvml_library, lock_directory, sysroot, prolog, epilog, health_check]
    }
}

/// The settings that do not apply to a simulated node, which are those under two headings of the help.
pub fn real_node_keys() -> Vec<String> {
    let command = Agent::augment_args(clap::Command::new("agent"));
    let flags = command.get_arguments().filter(|flag| matches!(flag.get_help_heading(), Some(REAL | GPUS)));
    flags.map(|flag| flag.get_id().to_string()).collect()
}

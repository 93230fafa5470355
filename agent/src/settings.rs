//! What an operator can tell an agent.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use berth_client::{Address, Credentials};
use berth_ledger::{BitSet, Label, NodeSpec};

pub struct Settings {
    /// The data folder, which is made if it is missing. Jobs' users must be able to pass through the folders above it,
    /// to reach their scripts.
    pub data: PathBuf,
    pub controllers: Vec<Address>,
    /// The certificate gives the node's name.
    pub credentials: Credentials,
    pub node: NodeSource,
    /// Where other nodes reach this one. By default its name if that resolves, or else as the controller sees it.
    pub address: Option<String>,
    /// Where Prometheus scrapes it, over plain HTTP. Without this the agent opens no port.
    pub metrics_listen: Option<std::net::SocketAddr>,
    /// System accounts whose jobs may run all the same.
    pub allowed_users: Vec<String>,
    pub scripts: Scripts,
    /// A command that passes the arguments added to it to [`supervise`](crate::supervise).
    pub supervisor: Vec<OsString>,
}

pub enum NodeSource {
    Simulated(NodeSpec),
    Real(RealNode),
}

/// The settings of a real node: what cannot be discovered, and where to look for what can.
#[derive(Default)]
pub struct RealNode {
    /// By default `libnvidia-ml.so.1`, wherever the loader finds it.
    pub nvml_library: Option<PathBuf>,
    /// Where `sys/` and `proc/` are read for GPUs, and `etc/security/` for users' limits. By default `/`.
    pub sysroot: Option<PathBuf>,
    /// By default `/run/lock/berth` for root. All agents on a host must agree on it.
    pub lock_directory: Option<PathBuf>,
    /// The cgroup, in v2, under which jobs go.
    pub cgroup: Option<PathBuf>,
    /// How many processes and threads a job may have for each of its cores. By default it follows from what the host
    /// allows.
    pub processes_per_core: Option<u32>,
    /// Make no cgroups.
    pub unconfined: bool,
    pub gpu_rules: GpuRules,
    pub reserved_cores: BitSet,
    pub partitions: BTreeSet<Label>,
    pub features: BTreeSet<Label>,
    pub rack: Option<Label>,
}

#[derive(Clone)]
pub struct GpuRules {
    /// Names of processes that may stay on a GPU, besides display servers and NVIDIA's daemons.
    pub allowed_processes: Vec<String>,
    /// Kill a process that stays on a GPU and belongs to no job.
    pub kill_strangers: bool,
    /// The most memory that an empty GPU may have in use.
    pub resting_memory_mib: u64,
    pub fatal_xids: Vec<u64>,
    pub harmless_xids: Vec<u64>,
    /// Name a job's GPUs by UUID even where numbers from 0 would do.
    pub name_by_uuid: bool,
}

impl Default for GpuRules {
    fn default() -> Self {
        let (allowed_processes, fatal_xids, harmless_xids) = Default::default();
        Self {
            allowed_processes,
            kill_strangers: false,
            resting_memory_mib: 1024,
            fatal_xids,
            harmless_xids,
            name_by_uuid: false,
        }
    }
}

/// The site's own programs.
#[derive(Clone)]
pub struct Scripts {
    pub prolog: Option<PathBuf>,
    pub epilog: Option<PathBuf>,
    pub health_check: Option<PathBuf>,
    pub health_interval: Duration,
    /// The time limit for each run of any of them.
    pub limit: Duration,
}

impl Default for Scripts {
    fn default() -> Self {
        let (health_interval, limit) = (Duration::from_secs(60), Duration::from_secs(60));
        Self { prolog: None, epilog: None, health_check: None, health_interval, limit }
    }
}

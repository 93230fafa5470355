//! The nodes and partitions as Slurm would describe them.

use std::collections::BTreeMap;
use std::rc::Rc;

use berth_cli_common::call;
use berth_cli_common::connection::calls;
use berth_cli_common::failure::Result;
use berth_cli_common::text::{joined, ranges};
use berth_client::Client;
use berth_proto::v1;
use berth_proto::v1::node::State;

use super::all_partition::ALL_PARTITION;
use super::job::SlurmJob;
use crate::output::listing::natural_key;
use crate::output::notation::{Tres, now, or_null, or_placeholder};

pub struct SlurmNode {
    pub hardware: v1::Hardware,
    pub status: v1::Node,
}

pub struct NodeState {
    /// Where nodes in this state come in a listing.
    pub sort_order: u8,
    pub short: &'static str,
    pub long: &'static str,
    /// The state as `scontrol` prints it.
    pub flags: &'static str,
}

impl SlurmNode {
    pub fn sockets(&self) -> u64 {
        self.hardware.cores.last().map_or(1, |core| u64::from(core.socket) + 1)
    }

    pub fn cores_per_socket(&self) -> u64 {
        self.hardware.cores.len() as u64 / self.sockets()
    }

    pub fn threads(&self) -> u64 {
        self.hardware.cores.first().map_or(1, |core| core.cpus.len() as u64)
    }

    pub fn usable_cpus(&self) -> u64 {
        self.total().cpus.saturating_sub(self.hardware.reserved_cores.len() as u64 * self.threads())
    }

    pub fn total(&self) -> Tres {
        let cpus = self.hardware.cores.iter().map(|core| core.cpus.len() as u64).sum();
        Tres { cpus, memory_mib: self.hardware.memory_mib, nodes: 1, gpus: self.hardware.gpus.len() as u64 }
    }

    pub fn used(&self) -> Tres {
        let cpus = (u64::from(self.status.cores_in_use) * self.threads()).min(self.usable_cpus());
        let gpus = self.status.gpus.iter().filter(|gpu| gpu.current.is_some()).count() as u64;
        Tres { cpus, memory_mib: self.status.memory_in_use_mib, nodes: 0, gpus }
    }

    pub fn is_up(&self) -> bool {
        self.status.state() == State::Up
    }

    pub fn responds(&self) -> bool {
        !matches!(self.status.state(), State::Silent | State::Dead)
    }

    pub fn state(&self) -> NodeState {
        let is_full = self.used().cpus >= self.usable_cpus();
        let (sort_order, short, long, flags) = match self.status.state() {
            State::Silent | State::Dead | State::Unspecified => (0, "down*", "down*", "DOWN+NOT_RESPONDING"),
            State::Draining if is_full => (1, "drng", "draining", "ALLOCATED+DRAIN"),
            State::Draining => (1, "drng", "draining", "MIXED+DRAIN"),
            State::Drained => (2, "drain", "drained", "IDLE+DRAIN"),
            State::Up if self.used().cpus == 0 => (5, "idle", "idle", "IDLE"),
            State::Up if is_full => (4, "alloc", "allocated", "ALLOCATED"),
            State::Up => (3, "mix", "mixed", "MIXED"),
        };
        NodeState { sort_order, short, long, flags }
    }

    pub fn features(&self) -> String {
        or_null(self.hardware.features.join(","))
    }

    /// For each type of GPU, how many it has and the indices of those in use.
    fn gpus(&self) -> BTreeMap<&str, (u32, Vec<u32>)> {
        let mut types = BTreeMap::<_, (u32, Vec<u32>)>::new();
        for (gpu, status) in self.hardware.gpus.iter().zip(&self.status.gpus) {
            let (count, used) = types.entry(gpu.r#type.as_str()).or_default();
            *count += 1;
            used.extend(status.current.as_ref().map(|_| gpu.index));
        }
        types
    }

    pub fn gres(&self) -> String {
        or_null(joined(self.gpus().iter().map(|(kind, (count, _))| format!("gpu:{kind}:{count}")), ","))
    }

    pub fn gres_used(&self) -> String {
        let one = |(kind, (_, used)): (&str, (u32, Vec<u32>))| {
            format!("gpu:{kind}:{}(IDX:{})", used.len(), or_placeholder(ranges(&used), "N/A"))
        };
        or_null(joined(self.gpus().into_iter().map(one), ","))
    }

    /// The load average, in hundredths.
    pub fn load(&self) -> Option<u64> {
        self.status.load.as_ref().map(|load| (load.average * 100.0).round() as u64)
    }

    pub fn free_memory_mib(&self) -> Option<u64> {
        self.status.load.as_ref().map(|load| self.hardware.memory_mib.saturating_sub(load.memory_used_mib))
    }
}

pub fn hundredths(count: u64) -> String {
    format!("{}.{:02}", count / 100, count % 100)
}

pub struct Partition {
    pub name: String,
    /// The partition's rules, with the policy's limits filled in where it has none.
    pub rules: v1::PartitionRules,
    pub nodes: Vec<Rc<SlurmNode>>,
}

impl Partition {
    pub fn max_limit(&self) -> i64 {
        self.rules.max_limit.map_or(0, |limit| limit.seconds)
    }

    pub fn default_limit(&self) -> i64 {
        self.rules.default_limit.map_or(0, |limit| limit.seconds).min(self.max_limit())
    }
}

pub struct Fleet {
    pub nodes: Vec<Rc<SlurmNode>>,
    /// The default partition comes first.
    pub partitions: Vec<Rc<Partition>>,
}

impl Fleet {
    pub async fn fetch(client: &Client) -> Result<Self> {
        let policy = call!(client.cluster.get_policy(v1::GetPolicyRequest::default()))?;
        let node = |mut status: v1::Node| Some(Rc::new(SlurmNode { hardware: status.hardware.take()?, status }));
        let mut nodes = Vec::from_iter(calls::list_nodes(client, false).await?.into_iter().filter_map(node));
        nodes.sort_by_cached_key(|node| natural_key(&node.hardware.name));

        let mut members = BTreeMap::from_iter(policy.partitions.keys().map(|name| (name.clone(), Vec::new())));
        for node in &nodes {
            for name in &node.hardware.partitions {
                members.entry(name.clone()).or_default().push(node.clone());
            }
        }
        // Slurm always has a default partition. If the policy names none, use one that has every node, or make one up.
        let mut default_partition = None;
        if !policy.partitions.values().any(|rules| rules.is_default) {
            let whole = members.iter().find(|(_, members)| members.len() == nodes.len()).map(|(name, _)| name.clone());
            let name = default_partition.insert(whole.unwrap_or_else(|| ALL_PARTITION.into()));
            members.entry(name.clone()).or_insert_with(|| nodes.clone());
        }
        let partition = |(name, nodes): (String, _)| {
            let mut rules = policy.partitions.get(&name).cloned().unwrap_or_default();
            rules.max_limit = rules.max_limit.or(policy.max_limit);
            rules.default_limit = rules.default_limit.or(policy.default_limit);
            rules.is_default |= default_partition.as_ref() == Some(&name);
            Rc::new(Partition { name, rules, nodes })
        };
        let mut partitions = Vec::from_iter(members.into_iter().map(partition));
        partitions.sort_by_key(|partition| !partition.rules.is_default);
        Ok(Self { nodes, partitions })
    }
}

/// Reservations and maintenance windows that have not ended.
pub async fn reservations(client: &Client) -> Result<Vec<SlurmJob>> {
    let kinds = [v1::Kind::Reservation, v1::Kind::Maintenance].map(Into::into).into();
    let filter = Some(v1::Filter { kinds, ..Default::default() });
    // An older controller ignores `kinds`.
    let all = calls::list(client, v1::ListRequest { filter, ..Default::default() }).await?.allocations;
    let now = now();
    let windows =
        all.into_iter().filter(|record| matches!(record.kind(), v1::Kind::Reservation | v1::Kind::Maintenance));
    Ok(windows
        .map(|record| SlurmJob { record: Rc::new(record), tasks: None, units: Default::default(), now })
        .collect())
}

pub const NO_RESERVATIONS: &str = "No reservations in the system\n";

pub fn reservation_state(reservation: &SlurmJob) -> &'static str {
    if reservation.has_started() { "ACTIVE" } else { "INACTIVE" }
}

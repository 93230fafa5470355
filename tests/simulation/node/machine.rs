//! One node: its hardware, and the product's reconciler and session while an agent runs there.

use std::sync::Arc;

use berth_agent::reconciler::{NodeStatus, OrdersVersion, Reconciler};
use berth_agent::session::{KnownCluster, Session};
use berth_ledger::{Gpu, NodeSpec, Topology};
use berth_proto::v1;
use fastrand::Rng;

use super::host::{GpuTrouble, SimulatedHost};
use crate::time::{BootRecord, Millis};

pub struct Node {
    pub spec: NodeSpec,
    pub host: SimulatedHost,
    pub agent: Option<Agent>,
    pub partitioned_until: Millis,
    pub boot_record: BootRecord,
    pub incarnation: u64,
    /// The newest orders that any of its agents has seen.
    pub newest_orders: OrdersVersion,
    pub next_wake: Millis,
}

pub struct Agent {
    pub reconciler: Reconciler,
    /// As of the reconciler's last run.
    pub status: NodeStatus,
    pub cluster: KnownCluster,
    /// With its number in the world.
    pub session: Option<(usize, Session)>,
    /// When it next tries for a session, if it has none.
    pub next_dial: Millis,
    /// Where it has been asked to go.
    pub next_controller: Option<usize>,
}

impl Node {
    pub fn new(number: usize, rng: &mut Rng) -> Self {
        let kind = ["a100", "h100"][usize::from(rng.u8(..4) == 0)];
        let gpu = |index| Gpu {
            index,
            uuid: format!("GPU-{number}-{index}").parse().unwrap(),
            kind: kind.parse().unwrap(),
            parent: None,
            minor: None,
            memory_mib: None,
            near_cores: Default::default(),
        };
        let spec = NodeSpec {
            name: format!("n{number}").parse().unwrap(),
            topology: Arc::new(Topology::uniform(1, 2, rng.u32(2..=3), rng.u32(1..=2))),
            reserved_cores: Default::default(),
            memory_mib: 1024 * rng.u64(8..=16),
            gpus: (0..rng.u32(1..=4)).map(gpu).collect(),
            links: Default::default(),
            partitions: Default::default(),
            features: Default::default(),
            rack: None,
            simulated: true,
        };

        Self {
            spec,
            host: SimulatedHost::new(rng.fork()),
            agent: None,
            partitioned_until: 0,
            boot_record: Default::default(),
            incarnation: 0,
            newest_orders: OrdersVersion::default(),
            next_wake: Millis::MAX,
        }
    }

    pub fn session(&self) -> Option<usize> {
        self.agent.as_ref()?.session.as_ref().map(|(number, _)| *number)
    }

    pub fn is_clear(&self) -> bool {
        self.host.is_clear() && self.agent.as_ref().is_some_and(|agent| agent.status.report.attempts.is_empty())
    }

    /// What discovery and the health checks find now.
    pub fn inventory(&self) -> v1::Inventory {
        let mut hardware = v1::Hardware::from(&self.spec);
        let mut inventory = v1::Inventory {
            machine: format!("machine of {}", self.spec.name),
            incarnation: self.incarnation,
            ..Default::default()
        };
        match &self.host.gpu_trouble {
            Some((gpu, GpuTrouble::Failed | GpuTrouble::Lost)) => {
                inventory.gpu_faults.insert(gpu.clone(), "it has failed".to_owned());
            }
            Some((gpu, GpuTrouble::Vanished)) => hardware.gpus.retain(|listed| listed.uuid != *gpu),
            Some((_, GpuTrouble::NoDriver)) => {
                hardware.gpus.clear();
                inventory.driver_fault = "no driver".to_owned();
            }
            Some((_, GpuTrouble::UsedByStranger)) | None => {}
        }
        v1::Inventory { hardware: Some(hardware), ..inventory }
    }
}

//! The cores that can go with a set of GPUs, and how many tasks they hold.

use berth_ledger::{BitSet, NodeSpec};

use super::demand::Demand;

/// Some requests may use only cores that belong with their GPUs: those near them, or on their sockets.
pub(super) struct CoreAffinity {
    /// For each GPU slot, the cores that may go with it.
    pub cores_by_gpu: Vec<BitSet>,
}

impl CoreAffinity {
    /// `None` if the request may use any core with any GPU.
    pub fn of(demand: &Demand, node: &NodeSpec) -> Option<Self> {
        let (by_socket, by_nearness) = (demand.gpus(|gpus| gpus.per_socket).is_some(), demand.binds_cores());
        let cores_of_gpu = |slot: u32| {
            let (near, socket) = (&node.gpus[slot as usize].near_cores, node.gpu_socket(slot));
            let belongs = |&core: &u32| {
                (!by_socket || node.topology.socket_of(core) == socket)
                    && (!by_nearness || near.is_empty() || near.contains(core))
            };
            node.bookable_cores().iter().filter(belongs).collect()
        };
        (by_socket || by_nearness)
            .then(|| Self { cores_by_gpu: (0..node.gpus.len() as u32).map(cores_of_gpu).collect() })
    }

    /// How many cores these GPUs get when each core is divided among the GPUs that may use it. That caps their share.
    pub fn own_cores(&self, gpus: &BitSet) -> u32 {
        let part = |cores_of_gpu: &BitSet| {
            let gpus_sharing = self.cores_by_gpu.iter().filter(|other| *other == cores_of_gpu).count();
            cores_of_gpu.len() / gpus_sharing as u32
        };
        gpus.iter().map(|slot| part(&self.cores_by_gpu[slot as usize])).sum()
    }
}

/// One choice of GPUs on a node, and the cores that can go with it.
pub(super) struct DeviceSet {
    pub gpus: BitSet,
    /// The free cores that may go with them.
    pub reachable_cores: BitSet,
    /// As many of the reachable cores as the free memory is enough for.
    pub affordable_cores: BitSet,
    /// These must be taken, so that each GPU has a core that may go with it.
    pub required_cores: BitSet,
    /// How many cores come with the GPUs by default.
    pub gpu_share: u32,
    /// The most tasks that it can run.
    pub tasks: u32,
}

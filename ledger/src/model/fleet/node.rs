//! One node's hardware, and the limits on it.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::condition::NodeCondition;
use super::links::GpuLinks;
use crate::base::{BitSet, GpuType, GpuUuid, Label, NameLengthError, NodeName, check_lengths};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Core {
    /// Counts from 0 without gaps.
    pub socket: u32,
    pub numa: Option<u32>,
    /// The kernel's ids of this core's hardware threads.
    pub cpus: Vec<u32>,
}

/// A node's cores in socket order. Everywhere else a core is its index here.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Topology {
    pub boards: u32,
    pub cores: Vec<Core>,
}

impl Topology {
    /// Threads are numbered as Linux does on x86: every core's first, then every core's second.
    pub fn uniform(boards: u32, sockets: u32, cores_per_socket: u32, threads_per_core: u32) -> Self {
        let count = sockets * cores_per_socket;
        let core = |index| Core {
            socket: index / cores_per_socket,
            numa: Some(index / cores_per_socket),
            cpus: (0..threads_per_core).map(|thread| thread * count + index).collect(),
        };
        Self { boards, cores: (0..count).map(core).collect() }
    }

    pub fn sockets(&self) -> u32 {
        self.cores.last().map_or(0, |core| core.socket + 1)
    }

    /// # Panics
    /// If there is no such core.
    pub fn socket_of(&self, core: u32) -> u32 {
        self.cores[core as usize].socket
    }

    /// The threads of those of `cores` that exist.
    pub fn cpus<'a>(&'a self, cores: &'a BitSet) -> impl Iterator<Item = u32> + 'a {
        cores.iter().filter_map(|index| self.cores.get(index as usize)).flat_map(|core| core.cpus.iter().copied())
    }

    pub fn cpu_count(&self, cores: &BitSet) -> u32 {
        cores.iter().filter_map(|index| self.cores.get(index as usize)).map(|core| core.cpus.len() as u32).sum()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gpu {
    /// Only for display, because it can change at a reboot.
    pub index: u32,
    pub uuid: GpuUuid,
    pub kind: GpuType,
    /// The GPU that this is a MIG instance or a partition of.
    pub parent: Option<GpuUuid>,
    pub minor: Option<u32>,
    pub memory_mib: Option<u64>,
    /// The cores nearest to it. Empty if unknown.
    pub near_cores: BitSet,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeSpec {
    pub name: NodeName,
    pub topology: Arc<Topology>,
    /// Kept for the system and never booked.
    pub reserved_cores: BitSet,
    /// 0 if the node's memory is not tracked.
    pub memory_mib: u64,
    pub gpus: Vec<Gpu>,
    pub links: GpuLinks,
    pub partitions: BTreeSet<Label>,
    pub features: BTreeSet<Label>,
    pub rack: Option<Label>,
    /// Described by a fleet file, not discovered.
    pub simulated: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidNode {
    #[error("it has {found} {what}; a node may have {min} to {max}")]
    Count { what: &'static str, found: u64, min: u64, max: u64 },
    #[error("its cores are not in socket order, counting from 0")]
    SocketOrder,
    #[error("{what} names core {core}, but the node's cores are 0 to {last}")]
    NoSuchCore { what: &'static str, core: u32, last: u32 },
    #[error("all of its cores are reserved")]
    AllReserved,
    #[error("it lists GPU {0} twice")]
    RepeatedGpu(GpuUuid),
    #[error("a link names GPU number {slot}, counting from 0, but the node has {gpus} GPUs")]
    NoSuchGpu { slot: u32, gpus: usize },
    #[error(transparent)]
    LongName(#[from] NameLengthError),
}

fn check_range(what: &'static str, found: u64, min: u64, max: u64) -> Result<(), InvalidNode> {
    if (min..=max).contains(&found) { Ok(()) } else { Err(InvalidNode::Count { what, found, min, max }) }
}

const _: () = assert!(NodeSpec::MAX_CORES <= BitSet::CAPACITY && NodeSpec::MAX_GPUS <= BitSet::CAPACITY);

impl NodeSpec {
    pub const MAX_CORES: u32 = 4096;
    /// This can never change, because stored [`Thread`](crate::Thread)s are numbered by it.
    pub const MAX_THREADS_PER_CORE: u32 = 16;
    pub const MAX_GPUS: u32 = 256;
    pub const MAX_MEMORY_MIB: u64 = 1 << 32;
    pub const MAX_LABELS: u32 = 256;

    /// Checks the node's structure, and this release's limits. It is for admission.
    pub fn validate(&self) -> Result<(), InvalidNode> {
        check_range("cores", self.topology.cores.len() as u64, 1, Self::MAX_CORES.into())?;
        check_range("MiB of memory", self.memory_mib, 0, Self::MAX_MEMORY_MIB)?;
        check_range("GPUs", self.gpus.len() as u64, 0, Self::MAX_GPUS.into())?;
        check_range("partitions", self.partitions.len() as u64, 0, Self::MAX_LABELS.into())?;
        check_range("features", self.features.len() as u64, 0, Self::MAX_LABELS.into())?;
        self.check_names()?;
        self.check_structure()
    }

    fn check_names(&self) -> Result<(), NameLengthError> {
        check_lengths("name", [&self.name])?;
        check_lengths("gpus.uuid", self.gpus.iter().flat_map(|gpu| gpu.parent.iter().chain([&gpu.uuid])))?;
        check_lengths("gpus.type", self.gpus.iter().map(|gpu| &gpu.kind))?;
        check_lengths("partitions", &self.partitions)?;
        check_lengths("features", &self.features)?;
        check_lengths("rack", &self.rack)
    }

    /// Checks what must hold in every release, because other code indexes by these numbers.
    pub fn check_structure(&self) -> Result<(), InvalidNode> {
        let cores = &self.topology.cores;
        check_range("cores", cores.len() as u64, 1, BitSet::CAPACITY.into())?;
        for core in cores {
            check_range("threads in a core", core.cpus.len() as u64, 1, Self::MAX_THREADS_PER_CORE.into())?;
        }
        let in_order = |pair: &[Core]| matches!(pair[1].socket.checked_sub(pair[0].socket), Some(0 | 1));
        if cores[0].socket != 0 || !cores.windows(2).all(in_order) {
            return Err(InvalidNode::SocketOrder);
        }
        check_range("boards", self.topology.boards.into(), 1, self.topology.sockets().into())?;
        self.check_cores_exist("reserved_cores", &self.reserved_cores)?;
        if self.bookable_cores().is_empty() {
            return Err(InvalidNode::AllReserved);
        }
        let mut seen = BTreeSet::new();
        for gpu in &self.gpus {
            self.check_cores_exist("a GPU", &gpu.near_cores)?;
            if !seen.insert(&gpu.uuid) {
                return Err(InvalidNode::RepeatedGpu(gpu.uuid.clone()));
            }
        }
        match self.links.iter().find(|&(_, high, _)| high as usize >= self.gpus.len()) {
            Some((_, slot, _)) => Err(InvalidNode::NoSuchGpu { slot, gpus: self.gpus.len() }),
            None => Ok(()),
        }
    }

    fn check_cores_exist(&self, what: &'static str, cores: &BitSet) -> Result<(), InvalidNode> {
        let last = self.topology.cores.len() as u32 - 1;
        match cores.iter().last() {
            Some(core) if core > last => Err(InvalidNode::NoSuchCore { what, core, last }),
            _ => Ok(()),
        }
    }

    pub fn bookable_cores(&self) -> BitSet {
        let mut cores = BitSet::first_n(self.topology.cores.len() as u32);
        cores.subtract(&self.reserved_cores);
        cores
    }

    /// The part of the node's memory that is in proportion to this many of its bookable cores.
    pub fn memory_share_mib(&self, cores: u32) -> u64 {
        self.memory_mib * u64::from(cores) / u64::from(self.bookable_cores().len())
    }

    /// Memory that is not tracked never runs out.
    pub fn bookable_memory_mib(&self) -> u64 {
        if self.memory_mib == 0 { 1 << 56 } else { self.memory_mib }
    }

    /// The socket of a GPU's nearest core. GPUs with no known cores count as spread evenly over the sockets.
    pub fn gpu_socket(&self, slot: u32) -> u32 {
        match self.gpus[slot as usize].near_cores.iter().next() {
            Some(core) => self.topology.socket_of(core),
            None => slot * self.topology.sockets() / self.gpus.len() as u32,
        }
    }

    /// A GPU's position in `gpus`, which is also its bit in this node's sets.
    pub fn gpu_slot(&self, uuid: &GpuUuid) -> Option<u32> {
        self.gpus.iter().position(|gpu| gpu.uuid == *uuid).map(|slot| slot as u32)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    pub spec: NodeSpec,
    pub condition: NodeCondition,
}

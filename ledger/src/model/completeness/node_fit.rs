//! Whether a share fits its node: the devices exist, suit the request and are in service.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::base::{GpuUuid, NodeName};
use crate::model::fleet::{Fleet, Node, NodeCondition, NodeSpec};
use crate::model::placement::{Share, Thread};
use crate::model::request::{Memory, Resources, TaskCapacity};

/// Why a share cannot be on its node, whatever the calendar says.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FitError {
    #[error("there is no node {0}")]
    UnknownNode(NodeName),
    #[error("node {0} is silent")]
    SilentNode(NodeName),
    #[error("node {0} is drained")]
    DrainedNode(NodeName),
    #[error("its user may no longer use node {0}")]
    NoAccess(NodeName),
    #[error("node {0} has a fault")]
    FaultyNode(NodeName),
    #[error("node {0} still runs earlier work on those devices")]
    StrayWork(NodeName),
    #[error("node {0} lacks the partition, a feature or the shape that was asked for")]
    WrongNode(NodeName),
    #[error("node {0} does not have those cores, or that much memory, to book")]
    Mismatch(NodeName),
    #[error("on node {0}, those cores and GPUs do not hold the tasks in the way that was asked for")]
    WrongLayout(NodeName),
    #[error("node {node} has no GPU {gpu} of that type")]
    UnknownGpu { node: NodeName, gpu: GpuUuid },
    #[error("GPU {gpu} on {node} is out of service: {reason}")]
    GpuOutOfService { node: NodeName, gpu: GpuUuid, reason: String },
}

impl Fleet {
    /// Checks that the share's devices exist, suit the request and are in service.
    pub fn check_fit(&self, share: &Share, resources: &Resources) -> Result<&Arc<Node>, FitError> {
        let name = || share.node.clone();
        let node = self.node(share.node.as_str()).ok_or_else(|| FitError::UnknownNode(name()))?;
        let spec = &node.spec;
        if !resources.admits(spec) {
            return Err(FitError::WrongNode(name()));
        }
        let bookable = spec.bookable_cores();
        let exceeds_node = !share.cores.is_subset(&bookable)
            || share.cpus > spec.topology.cpu_count(&share.cores)
            || share.memory_mib > spec.bookable_memory_mib();
        let lacks_cores = resources.exclusive && share.cores != bookable;
        let lacks_memory = resources.memory == Some(Memory::WholeNode) && share.memory_mib != spec.memory_mib;
        if exceeds_node || lacks_cores || lacks_memory {
            return Err(FitError::Mismatch(name()));
        }
        for held in &share.gpus {
            if !spec.gpus.iter().any(|gpu| gpu.uuid == held.uuid && gpu.kind == held.kind) {
                return Err(FitError::UnknownGpu { node: name(), gpu: held.uuid.clone() });
            }
            if let Some(reason) = self.gpu_fault(node, &held.uuid) {
                return Err(FitError::GpuOutOfService { node: name(), gpu: held.uuid.clone(), reason });
            }
        }
        if resources.nested.is_none() && !layout_fits_node(share, resources, spec) {
            return Err(FitError::WrongLayout(name()));
        }
        let NodeCondition { silent, drain, fault, strays, .. } = &node.condition;
        if drain.is_some() {
            return Err(FitError::DrainedNode(name()));
        }
        if fault.is_some() {
            return Err(FitError::FaultyNode(name()));
        }
        if *silent {
            return Err(FitError::SilentNode(name()));
        }
        if strays.cores.first_common(&share.cores).is_some()
            || share.gpus.iter().any(|gpu| strays.gpus.contains(&gpu.uuid))
        {
            return Err(FitError::StrayWork(name()));
        }
        Ok(node)
    }
}

/// Whether the share's cores and GPUs hold its tasks in the layout that was asked for. They must exist on the node.
pub(crate) fn layout_fits_node(share: &Share, resources: &Resources, node: &NodeSpec) -> bool {
    let (topology, mut usable) = (&node.topology, share.cores.clone());
    usable.subtract(&share.binding.specialized_cores);
    let slots = || share.gpus.iter().filter_map(|gpu| node.gpu_slot(&gpu.uuid));
    // A job that has the whole node has every core, so it cannot be required to have only those near its GPUs.
    let is_whole = || share.cores == node.bookable_cores();
    let has_near_cores = || {
        let mut near = slots().map(|slot| &node.gpus[slot as usize].near_cores);
        near.all(|near| near.is_empty() || !near.is_disjoint(&usable))
    };
    let has_on_each_socket = |each: u32| {
        let mut counts: BTreeMap<u32, u32> = BTreeMap::new();
        slots().for_each(|slot| *counts.entry(node.gpu_socket(slot)).or_default() += 1);
        let full_sockets = counts.values().filter(|&&count| count >= each).count();
        let is_on_full_socket = |core| counts.get(&topology.socket_of(core)) == Some(&each);
        full_sockets >= resources.layout.sockets_per_node.unwrap_or(1) as usize
            && (is_whole() || usable.iter().all(is_on_full_socket))
    };
    let is_usable_thread = |thread: &Thread| {
        let core = topology.cores.get(thread.core() as usize);
        core.is_some_and(|core| thread.place() < resources.layout.threads_of(core))
    };
    let gpus = resources.gpus.as_ref();
    let needs_near_cores = gpus.is_some_and(|gpus| gpus.bind_cores) && !is_whole();
    TaskCapacity::new(resources, topology, &usable).fits(share.tasks)
        && share.binding.specialized_cores == resources.layout.specialized_cores(node)
        && share.binding.threads.iter().all(is_usable_thread)
        && (!needs_near_cores || has_near_cores())
        && gpus.and_then(|gpus| gpus.per_socket).is_none_or(has_on_each_socket)
}

//! Puts allocations that are said to be there already in the calendar of a described fleet.

use std::collections::{BTreeMap, BTreeSet};

use berth_ledger::{
    AllocationId, BitSet, Calendar, Claim, Claims, DeviceHold, Devices, Fleet, GpuUuid, Graph, GraphRole, GraphVertex,
    Ledger, NodeName, NodeSpec, Span, Time, Vertex, VertexPath, Window, kinds,
};

#[derive(Clone, Debug)]
pub struct ExistingAllocation {
    pub id: Option<AllocationId>,
    /// As users see it. `None` means always.
    pub window: Option<Window>,
    /// A job also keeps its devices for the handover margin.
    pub is_job: bool,
    pub shares: Vec<ExistingShare>,
    pub claims: Vec<ExistingClaim>,
}

/// It may be on any vertex of the graph. Unless that is a pool, only an exclusive claim holds anything.
#[derive(Clone, Debug)]
pub struct ExistingClaim {
    pub path: VertexPath,
    /// `None` means all of it.
    pub amount: Option<u64>,
    pub exclusive: bool,
}

#[derive(Clone, Debug)]
pub struct ExistingShare {
    pub node: NodeName,
    pub cores: BitSet,
    pub gpus: Vec<GpuRef>,
    pub memory_mib: u64,
}

#[derive(Clone, Debug)]
pub enum GpuRef {
    Uuid(GpuUuid),
    Index(u32),
}

#[derive(Debug, thiserror::Error)]
pub enum InvalidExisting {
    #[error("it ends at {end}, before its start")]
    EndsBeforeStart { end: Time },
    #[error("the fleet has no node {0}")]
    UnknownNode(NodeName),
    #[error("node {node} has no core {core}")]
    UnknownCore { node: NodeName, core: u32 },
    #[error("node {node} has no GPU {uuid}")]
    UnknownGpu { node: NodeName, uuid: GpuUuid },
    #[error("node {node} has no GPU with index {index}")]
    UnknownGpuIndex { node: NodeName, index: u32 },
    #[error("the fleet has nothing at {0}")]
    UnknownPath(VertexPath),
}

/// `position` stands in for the id of an allocation that has none.
pub(super) fn add_existing(
    ledger: &Ledger,
    calendar: &mut Calendar,
    position: usize,
    existing: ExistingAllocation,
) -> Result<(), InvalidExisting> {
    let fleet = ledger.fleet();
    let margin = if existing.is_job { ledger.policy().handover } else { Span::ZERO };
    let window = match existing.window {
        Some(Window { start, end }) if end < start => return Err(InvalidExisting::EndsBeforeStart { end }),
        Some(Window { start, end }) => Window { start, end: end + margin },
        None => Window::ALWAYS,
    };
    let shared_nodes =
        BTreeSet::from_iter(existing.claims.iter().filter_map(|claim| shared_node(fleet.graph(), claim)));
    let mut holdings = Holdings { fleet, on_nodes: BTreeMap::new(), claims: Claims::default() };
    existing.shares.iter().try_for_each(|share| holdings.add_share(share))?;
    existing.claims.iter().try_for_each(|claim| holdings.add_claim(claim))?;

    let holder = existing.id.unwrap_or(AllocationId(position as u64));
    for (name, devices) in holdings.on_nodes {
        let passes_through = shared_nodes.contains(&name);
        calendar
            .add(&name, DeviceHold { devices, passes_through, ..DeviceHold::without_devices(holder, window, false) });
    }
    calendar.add_claims(fleet, holder, window, false, &holdings.claims);
    Ok(())
}

/// The node, if the claim lists one without holding it exclusively.
fn shared_node<'a>(graph: &'a Graph, claim: &ExistingClaim) -> Option<&'a NodeName> {
    match &graph.vertices()[graph.position(claim.path.as_str())?].role {
        GraphRole::Node(name) if !claim.exclusive => Some(name),
        _ => None,
    }
}

/// What one allocation holds.
struct Holdings<'a> {
    fleet: &'a Fleet,
    on_nodes: BTreeMap<NodeName, Devices>,
    claims: Claims,
}

impl Holdings<'_> {
    fn add_share(&mut self, share: &ExistingShare) -> Result<(), InvalidExisting> {
        let name = &share.node;
        let node = &self.fleet.node(name.as_str()).ok_or_else(|| InvalidExisting::UnknownNode(name.clone()))?.spec;
        if let Some(core) = share.cores.iter().find(|&core| core as usize >= node.topology.cores.len()) {
            return Err(InvalidExisting::UnknownCore { node: name.clone(), core });
        }
        let devices = self.on_nodes.entry(name.clone()).or_default();
        devices.cores.union_with(&share.cores);
        for gpu in &share.gpus {
            devices.gpus.insert(gpu_slot(node, gpu)?);
        }
        devices.memory_mib = devices.memory_mib.saturating_add(share.memory_mib).min(node.bookable_memory_mib());
        Ok(())
    }

    fn add_claim(
        &mut self,
        &ExistingClaim { ref path, amount, exclusive }: &ExistingClaim,
    ) -> Result<(), InvalidExisting> {
        let (fleet, graph) = (self.fleet, self.fleet.graph());
        let Some(top) = graph.position(path.as_str()) else {
            // The graph need not list the root, or the racks that nodes name for themselves.
            if *path != graph.root_path() && fleet.nodes().all(|node| graph.group_of(&node.spec) != *path) {
                return Err(InvalidExisting::UnknownPath(path.clone()));
            }
            if exclusive {
                push_claim(&mut self.claims.groups, &Vertex::new(path.clone(), kinds::RACK, 0), None, exclusive);
            }
            return Ok(());
        };
        let GraphVertex { vertex, role, .. } = &graph.vertices()[top];
        match role {
            GraphRole::Pool => push_claim(&mut self.claims.pools, vertex, amount, exclusive),
            _ if !exclusive => {}
            GraphRole::Group => push_claim(&mut self.claims.groups, vertex, amount, exclusive),
            _ => self.add_part_of_node(top),
        }
        Ok(())
    }

    /// Holds everything at and below a vertex that is a node, or lies inside one.
    fn add_part_of_node(&mut self, top: usize) {
        let (fleet, graph) = (self.fleet, self.fleet.graph());
        let node = [top].into_iter().chain(graph.ancestors(top)).find_map(|at| match &graph.vertices()[at].role {
            GraphRole::Node(name) => fleet.node(name.as_str()),
            _ => None,
        });
        let Some(node) = node else { return };
        let devices = self.on_nodes.entry(node.spec.name.clone()).or_default();
        for below in graph.subtree(top) {
            match below.role {
                GraphRole::Node(_) => {
                    *devices = Devices { memory_mib: devices.memory_mib, ..Devices::all_of(&node.spec) }
                }
                GraphRole::Core(index) => devices.cores.insert(index),
                GraphRole::Gpu(slot) => devices.gpus.insert(slot),
                GraphRole::Pool => push_claim(&mut self.claims.pools, &below.vertex, None, true),
                GraphRole::Part | GraphRole::Group => {}
            }
        }
    }
}

/// Only the first mention of a vertex counts, since a printed allocation lists its pools again among its vertices.
fn push_claim(claims: &mut Vec<Claim>, Vertex { path, kind, size, .. }: &Vertex, amount: Option<u64>, exclusive: bool) {
    if claims.iter().all(|known| known.path != *path) {
        let amount = amount.map_or(*size, |amount| amount.min(*size));
        claims.push(Claim { path: path.clone(), kind: kind.clone(), amount, exclusive });
    }
}

fn gpu_slot(node: &NodeSpec, gpu: &GpuRef) -> Result<u32, InvalidExisting> {
    match *gpu {
        GpuRef::Uuid(ref uuid) => node
            .gpu_slot(uuid)
            .ok_or_else(|| InvalidExisting::UnknownGpu { node: node.name.clone(), uuid: uuid.clone() }),
        GpuRef::Index(index) => {
            let slot = node.gpus.iter().position(|gpu| gpu.index == index).map(|slot| slot as u32);
            slot.ok_or_else(|| InvalidExisting::UnknownGpuIndex { node: node.name.clone(), index })
        }
    }
}

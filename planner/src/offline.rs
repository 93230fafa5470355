//! Plans one request against a described fleet, with no cluster running.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_ledger::{
    Allocation, AllocationId, BitSet, Calendar, Change, Claim, Claims, DeviceHold, Devices, Explanation, Fleet,
    GpuUuid, Graph, GraphRole, GraphVertex, Ledger, Node, NodeName, NodeSpec, Policy, Span, Time, UserName, Vertex,
    VertexPath, Window, kinds,
};

use crate::placement::nested;
use crate::{MatchedVertex, PlanContext, SchedulerError, SubmissionDraft, preview};

/// An allocation that is already there.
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

/// On any vertex of the graph. Of those that are no pool, only an exclusive one holds anything.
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

pub struct OfflinePlan {
    pub allocation: Allocation,
    /// Has the fleet and the policy, and no allocations.
    pub ledger: Ledger,
    pub explanation: Explanation,
    /// For a nested request: the graph's vertices that it names, as Fluxion would list them.
    pub listed: Option<Vec<MatchedVertex>>,
}

#[derive(Debug, thiserror::Error)]
pub enum PlanError {
    /// `position` counts from 1.
    #[error("held allocation number {position}: {cause}")]
    InvalidExisting { position: usize, cause: String },
    #[error(transparent)]
    Rejected(#[from] SchedulerError),
}

impl PlanError {
    /// True if the fault is in the input, and not in what this fleet can do.
    pub fn is_malformed(&self) -> bool {
        match self {
            Self::InvalidExisting { .. } | Self::Rejected(SchedulerError::Refused(_)) => true,
            Self::Rejected(SchedulerError::InvalidRequest(bad)) => bad.is_malformed(),
            Self::Rejected(_) => false,
        }
    }
}

/// A fleet, and what is held on it.
pub struct Snapshot {
    /// Has the fleet and the policy, and no allocations.
    pub ledger: Ledger,
    pub calendar: Calendar,
}

impl Snapshot {
    pub fn new(
        nodes: impl IntoIterator<Item = Node>,
        graph: Arc<Graph>,
        policy: Policy,
        held: Vec<ExistingAllocation>,
    ) -> Result<Self, PlanError> {
        let (mut ledger, nodes) = (Ledger::default(), nodes.into_iter().map(|node| Change::PutNode(Arc::new(node))));
        let mut transaction = ledger.begin(Time::default()).map_err(SchedulerError::from)?;
        for change in [Change::SetGraph(graph), Change::SetPolicy(policy)].into_iter().chain(nodes) {
            transaction.apply(change).map_err(SchedulerError::from)?;
        }
        transaction.commit().map_err(SchedulerError::from)?;
        let mut calendar = ledger.calendar().clone();
        for (position, held) in (1..).zip(held) {
            add_existing(&ledger, &mut calendar, position, held)
                .map_err(|cause| PlanError::InvalidExisting { position, cause })?;
        }
        Ok(Self { ledger, calendar })
    }
}

/// Nodes in the condition in which they would join a cluster.
pub fn as_newly_joined(nodes: impl IntoIterator<Item = NodeSpec>, graph: &Graph) -> impl Iterator<Item = Node> {
    nodes.into_iter().map(|spec| Node { condition: graph.initial_condition(&spec), spec })
}

pub fn plan(
    nodes: impl IntoIterator<Item = NodeSpec>,
    graph: Arc<Graph>,
    policy: Policy,
    held: Vec<ExistingAllocation>,
    user: UserName,
    draft: SubmissionDraft,
    now: Time,
) -> Result<OfflinePlan, PlanError> {
    let nodes = nodes.into_iter().map(|spec| {
        let partitions = crate::scheduler::partitions_under(&policy, &spec.name, spec.partitions.clone())?;
        Ok(NodeSpec { partitions, ..spec })
    });
    let nodes = nodes.collect::<Result<Vec<_>, _>>().map_err(SchedulerError::AgainstPolicy)?;
    let Snapshot { ledger, calendar } =
        Snapshot::new(as_newly_joined(nodes, &graph), graph.clone(), policy.clone(), held)?;
    let site = PlanContext { calendar: &calendar, ..PlanContext::of(&ledger, now) };
    let (allocation, explanation) = preview(site, user, false, draft)?;
    let resources = &allocation.request().resources;
    let search = resources.nested.as_ref().and_then(|tree| nested::NestedSearch::new(site, resources, tree).ok());
    let listed = search.zip(allocation.placement()).map(|(search, placement)| search.listing(placement.window));
    Ok(OfflinePlan { allocation, ledger, explanation, listed })
}

fn add_existing(
    ledger: &Ledger,
    calendar: &mut Calendar,
    position: usize,
    held: ExistingAllocation,
) -> Result<(), String> {
    let margin = if held.is_job { ledger.policy().handover } else { Span::ZERO };
    let window = match held.window {
        Some(Window { start, end }) if end < start => return Err(format!("it ends at {end}, before its start")),
        Some(Window { start, end }) => Window { start, end: end + margin },
        None => Window::ALWAYS,
    };
    let holder = held.id.unwrap_or(AllocationId(position as u64));
    let mut on_nodes: BTreeMap<NodeName, Devices> = BTreeMap::new();
    for ExistingShare { node: name, cores, gpus, memory_mib } in held.shares {
        let node = &ledger.fleet().node(name.as_str()).ok_or_else(|| format!("the fleet has no node {name}"))?.spec;
        if let Some(core) = cores.iter().find(|&core| core as usize >= node.topology.cores.len()) {
            return Err(format!("node {name} has no core {core}"));
        }
        let slot = |gpu: &GpuRef| match gpu {
            GpuRef::Uuid(uuid) => node.gpu_slot(uuid).ok_or_else(|| format!("node {name} has no GPU {uuid}")),
            GpuRef::Index(index) => {
                let slot = node.gpus.iter().position(|gpu| gpu.index == *index).map(|slot| slot as u32);
                slot.ok_or_else(|| format!("node {name} has no GPU with index {index}"))
            }
        };
        let devices = on_nodes.entry(name.clone()).or_default();
        devices.cores.union_with(&cores);
        devices.gpus.union_with(&gpus.iter().map(slot).collect::<Result<_, _>>()?);
        devices.memory_mib = devices.memory_mib.saturating_add(memory_mib).min(node.bookable_memory_mib());
    }
    let listed_as_shared = |claim: &ExistingClaim| {
        let graph = ledger.fleet().graph();
        match &graph.vertices()[graph.position(claim.path.as_str())?].role {
            GraphRole::Node(name) if !claim.exclusive => Some(name.clone()),
            _ => None,
        }
    };
    let shared: BTreeSet<NodeName> = held.claims.iter().filter_map(listed_as_shared).collect();
    let mut claims = Claims::default();
    for claim in held.claims {
        add_claim(ledger.fleet(), claim, &mut on_nodes, &mut claims)?;
    }
    for (name, devices) in on_nodes {
        let passes_through = shared.contains(&name);
        calendar
            .add(&name, DeviceHold { devices, passes_through, ..DeviceHold::without_devices(holder, window, false) });
    }
    calendar.add_claims(ledger.fleet(), holder, window, false, &claims);
    Ok(())
}

/// The first mention of a pool counts, since a printed allocation lists it among its vertices again.
fn add_claim(
    fleet: &Fleet,
    ExistingClaim { path, amount, exclusive }: ExistingClaim,
    on_nodes: &mut BTreeMap<NodeName, Devices>,
    claims: &mut Claims,
) -> Result<(), String> {
    let graph = fleet.graph();
    let mut claim = |is_pool: bool, Vertex { path, kind, size, .. }: &Vertex, amount: Option<u64>| {
        let list = if is_pool { &mut claims.pools } else { &mut claims.groups };
        if (is_pool || exclusive) && list.iter().all(|known| known.path != *path) {
            let amount = amount.map_or(*size, |amount| amount.min(*size));
            list.push(Claim { path: path.clone(), kind: kind.clone(), amount, exclusive });
        }
    };
    let Some(top) = graph.position(path.as_str()) else {
        if path != graph.root_path() && fleet.nodes().all(|node| graph.group_of(&node.spec) != path) {
            return Err(format!("the fleet has nothing at {path}"));
        }
        claim(false, &Vertex::new(path, kinds::RACK, 0), None);
        return Ok(());
    };
    let GraphVertex { vertex, role, .. } = &graph.vertices()[top];
    if matches!(role, GraphRole::Pool | GraphRole::Group) {
        claim(*role == GraphRole::Pool, vertex, amount);
        return Ok(());
    }
    let node = [top].into_iter().chain(graph.ancestors(top)).find_map(|at| match &graph.vertices()[at].role {
        GraphRole::Node(name) => fleet.node(name.as_str()),
        _ => None,
    });
    let Some(node) = node.filter(|_| exclusive) else { return Ok(()) };
    let devices = on_nodes.entry(node.spec.name.clone()).or_default();
    for placed in graph.subtree(top) {
        match placed.role {
            GraphRole::Node(_) => *devices = Devices { memory_mib: devices.memory_mib, ..Devices::all_of(&node.spec) },
            GraphRole::Core(index) => devices.cores.insert(index),
            GraphRole::Gpu(slot) => devices.gpus.insert(slot),
            GraphRole::Pool => claim(true, &placed.vertex, None),
            GraphRole::Part | GraphRole::Group => {}
        }
    }
    Ok(())
}

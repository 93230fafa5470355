//! Plans one request against a described fleet, with no cluster running.

use std::sync::Arc;

use berth_ledger::{
    Allocation, AllocationId, BitSet, Calendar, Change, Claim, Claims, Devices, GpuUuid, Graph, Hold, Ledger, Node,
    NodeName, NodeSpec, Policy, Role, Span, Time, UserName, VertexPath, Window,
};

use crate::{Draft, Explanation, Listed, Rejection, Site, nested, preview};

/// An allocation that is already there.
#[derive(Clone, Debug)]
pub struct Held {
    pub id: Option<AllocationId>,
    /// As users see it. `None` means always.
    pub window: Option<Window>,
    /// A job also keeps its devices for the handover margin.
    pub is_job: bool,
    pub shares: Vec<HeldShare>,
    pub claims: Vec<HeldClaim>,
}

/// On a pool or a group.
#[derive(Clone, Debug)]
pub struct HeldClaim {
    pub path: VertexPath,
    /// `None` means all of it.
    pub amount: Option<u64>,
    pub exclusive: bool,
}

#[derive(Clone, Debug)]
pub struct HeldShare {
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

pub struct Planned {
    pub allocation: Allocation,
    /// Has the fleet and the policy, and no allocations.
    pub ledger: Ledger,
    pub explanation: Explanation,
    /// For a nested request: the graph's vertices that it names, as Fluxion would list them.
    pub listed: Option<Vec<Listed>>,
}

#[derive(Debug, thiserror::Error)]
pub enum PlanError {
    /// `position` counts from 1.
    #[error("held allocation number {position}: {cause}")]
    BadHeld { position: usize, cause: String },
    #[error(transparent)]
    Rejected(#[from] Rejection),
}

impl PlanError {
    /// True if the fault is in the input, and not in what this fleet can do.
    pub fn is_malformed(&self) -> bool {
        match self {
            Self::BadHeld { .. } | Self::Rejected(Rejection::Refused(_)) => true,
            Self::Rejected(Rejection::BadRequest(bad)) => bad.is_malformed(),
            Self::Rejected(_) => false,
        }
    }
}

pub fn plan(
    nodes: impl IntoIterator<Item = NodeSpec>,
    graph: Arc<Graph>,
    policy: Policy,
    held: Vec<Held>,
    user: UserName,
    draft: Draft,
    now: Time,
) -> Result<Planned, PlanError> {
    let put = |spec| Change::PutNode(Arc::new(Node { condition: graph.first_condition(&spec), spec }));
    let mut ledger = Ledger::default();
    let mut transaction = ledger.begin(Time::default()).map_err(Rejection::from)?;
    for change in nodes.into_iter().map(put).chain([Change::SetGraph(graph.clone()), Change::SetPolicy(policy)]) {
        transaction.apply(change).map_err(Rejection::from)?;
    }
    transaction.commit().map_err(Rejection::from)?;

    let mut calendar = ledger.calendar().clone();
    for (position, held) in (1..).zip(held) {
        add_held(&ledger, &mut calendar, position, held).map_err(|cause| PlanError::BadHeld { position, cause })?;
    }
    let site = Site { calendar: &calendar, ..Site::of(&ledger, now) };
    let (allocation, explanation) = preview(site, user, draft)?;
    let resources = &allocation.request().resources;
    let search = resources.nested.as_ref().and_then(|tree| nested::Search::new(site, resources, tree).ok());
    let listed = search.zip(allocation.placement()).map(|(search, placement)| search.listing(placement.window));
    Ok(Planned { allocation, ledger, explanation, listed })
}

fn add_held(ledger: &Ledger, calendar: &mut Calendar, position: usize, held: Held) -> Result<(), String> {
    let margin = if held.is_job { ledger.policy().handover } else { Span::ZERO };
    let window = match held.window {
        Some(Window { start, end }) if end < start => return Err(format!("it ends at {end}, before its start")),
        Some(Window { start, end }) => Window { start, end: end + margin },
        None => Window::ALWAYS,
    };
    let holder = held.id.unwrap_or(AllocationId(position as u64));
    for HeldShare { node: name, cores, gpus, memory_mib } in held.shares {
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
        let gpus = gpus.iter().map(slot).collect::<Result<_, _>>()?;
        let devices = Devices { cores, gpus, memory_mib: memory_mib.min(node.bookable_memory_mib()) };
        calendar.add(&name, Hold { holder, window, started: false, fence: false, devices });
    }
    let (fleet, mut claims) = (ledger.fleet(), Claims::default());
    for HeldClaim { path, amount, exclusive } in held.claims {
        let is_implied = || {
            path == fleet.graph().root_path() || fleet.nodes().any(|node| fleet.graph().group_of(&node.spec) == path)
        };
        let (list, kind, size) = match fleet.graph().at(path.as_str()) {
            Some(placed) if placed.role == Role::Pool => {
                (&mut claims.pools, placed.vertex.kind.as_str(), placed.vertex.size)
            }
            Some(placed) if placed.role == Role::Group => (&mut claims.groups, placed.vertex.kind.as_str(), 1),
            None if is_implied() => (&mut claims.groups, berth_ledger::kinds::RACK, 1),
            _ => return Err(format!("the fleet has no pool or group at {path}")),
        };
        let kind = kind.parse().map_err(|cause| format!("{cause}"))?;
        list.push(Claim { path, kind, amount: amount.map_or(size, |amount| amount.min(size)), exclusive });
    }
    calendar.add_claims(fleet, holder, window, false, &claims);
    Ok(())
}

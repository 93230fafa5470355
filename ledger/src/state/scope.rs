//! Where an allocation is placed: on the cluster, or inside a reservation, which is then a small fleet of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::holdings::{held_claims, holdings, locate};
use super::ledger::Ledger;
use crate::base::AllocationId;
use crate::calendar::{Calendar, DeviceHold, Devices, Timeline};
use crate::error::ApplyError;
use crate::model::completeness::FitError;
use crate::model::fleet::{Fleet, Graph, Node, NodeSpec, Vertex, kinds};
use crate::model::placement::{Placement, Share};
use crate::model::request::Kind;

pub enum Scope<'a> {
    Cluster(&'a Ledger),
    Inside { reservation: Arc<Placement>, parts: Box<(Fleet, Calendar)> },
}

impl Ledger {
    /// The cluster, or the inside of a reservation that has its devices and has not begun to end.
    pub fn scope(&self, within: Option<AllocationId>) -> Result<Scope<'_>, ApplyError> {
        let Some(id) = within else { return Ok(Scope::Cluster(self)) };
        let open = self.allocation(id).filter(|it| it.submission.kind == Kind::Reservation && it.outcome().is_none());
        let reservation = open.and_then(|open| open.placement()).ok_or(ApplyError::NoOpenReservation(id))?.clone();
        let (mut fleet, mut calendar) = (Fleet::default(), Calendar::default());
        fleet.graph = Arc::new(graph_inside(self.fleet().graph(), &reservation));
        for share in &reservation.shares {
            let Some(node) = self.fleet().node(share.node.as_str()).and_then(|node| node_reduced_to_share(node, share))
            else {
                continue;
            };
            let class = fleet.insert(node.clone());
            calendar.put_node(None, &node.spec, class, fleet.graph());
        }
        for job in self.jobs_inside(id) {
            for (share, window, started) in holdings(job).flatten() {
                let devices = fleet.node(share.node.as_str()).and_then(|node| Devices::of_share(share, &node.spec));
                let Some(devices) = devices else { continue };
                calendar
                    .add(&share.node, DeviceHold { devices, ..DeviceHold::without_devices(job.id, window, started) });
            }
            if let Some((claims, window, started)) = held_claims(job) {
                calendar.add_claims(&fleet, job.id, window, started, claims);
            }
        }
        Ok(Scope::Inside { reservation, parts: Box::new((fleet, calendar)) })
    }

    /// The cluster as it would be if idle and healthy. It takes time in proportion to the fleet.
    pub fn idle_cluster(&self) -> (Fleet, Calendar) {
        let (mut fleet, mut calendar) = (Fleet::default(), Calendar::default());
        fleet.graph = self.fleet().graph().clone();
        for node in self.fleet().nodes() {
            let class = fleet.insert(Arc::new(Node { spec: node.spec.clone(), condition: Default::default() }));
            calendar.put_node(None, &node.spec, class, fleet.graph());
        }
        (fleet, calendar)
    }
}

/// The graph inside a reservation: the root, the reservation's nodes, its amounts of pools, and the groups above them.
/// Memory pools are left out, because the shares account for memory.
fn graph_inside(graph: &Graph, reservation: &Placement) -> Graph {
    let pools = reservation.claims.pools.iter().filter(|claim| claim.kind.as_str() != kinds::MEMORY);
    let amounts: BTreeMap<usize, u64> =
        pools.filter_map(|claim| Some((graph.position(claim.path.as_str())?, claim.amount.max(1)))).collect();
    let nodes = reservation.shares.iter().filter_map(|share| graph.position_of_node(&share.node));
    let root = (!graph.vertices().is_empty()).then_some(0);
    let ends = nodes.chain(amounts.keys().copied()).chain(root);
    let kept: BTreeSet<usize> = ends.flat_map(|position| graph.ancestors(position).chain([position])).collect();
    let reduced = |position: usize| {
        let vertex = &graph.vertices()[position].vertex;
        Vertex { size: amounts.get(&position).map_or(vertex.size, |&amount| amount.min(vertex.size)), ..vertex.clone() }
    };
    Graph::from_stored(kept.into_iter().map(reduced).collect()).expect("routes from the root of a graph make a graph")
}

/// The node as if it had only the share's devices. `None` if it no longer has any of the share's cores.
fn node_reduced_to_share(node: &Node, share: &Share) -> Option<Arc<Node>> {
    let spec = &node.spec;
    let slots: Vec<u32> = share.gpus.iter().filter_map(|gpu| spec.gpu_slot(&gpu.uuid)).collect();
    let new_slot = |old| slots.iter().position(|&slot| slot == old).map(|slot| slot as u32);
    let is_outside = |&core: &u32| !share.cores.contains(core) || spec.reserved_cores.contains(core);
    let spec = NodeSpec {
        reserved_cores: (0..spec.topology.cores.len() as u32).filter(is_outside).collect(),
        memory_mib: share.memory_mib,
        gpus: slots.iter().map(|&slot| spec.gpus[slot as usize].clone()).collect(),
        links: spec
            .links
            .iter()
            .filter_map(|(one, other, link)| Some((new_slot(one)?, new_slot(other)?, link)))
            .collect(),
        ..spec.clone()
    };
    (!spec.bookable_cores().is_empty()).then(|| Arc::new(Node { spec, condition: node.condition.clone() }))
}

impl Scope<'_> {
    pub fn fleet(&self) -> &Fleet {
        match self {
            Self::Cluster(ledger) => ledger.fleet(),
            Self::Inside { parts, .. } => &parts.0,
        }
    }

    pub fn calendar(&self) -> &Calendar {
        match self {
            Self::Cluster(ledger) => ledger.calendar(),
            Self::Inside { parts, .. } => &parts.1,
        }
    }

    pub fn reservation(&self) -> Option<&Placement> {
        if let Self::Inside { reservation, .. } = self { Some(reservation) } else { None }
    }

    /// A share's node, its devices there, and that node's timeline.
    pub fn locate(&self, share: &Share) -> Result<(&Node, Devices, &Timeline), FitError> {
        locate(self.fleet(), self.calendar(), share)
    }
}

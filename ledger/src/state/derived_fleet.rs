//! A fleet and a calendar that follow from the ledger: the inside of a reservation, or the cluster as if it were idle.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use super::holdings::{changed_holdings, devices_of, holding, move_claims, move_holds};
use crate::base::{AllocationId, NodeName, Window};
use crate::calendar::{Calendar, DeviceHold};
use crate::model::allocation::Allocation;
use crate::model::fleet::{Fleet, Graph, Node, NodeSpec, Vertex, kinds};
use crate::model::placement::{Placement, Share};

#[derive(Clone, Debug, Default)]
pub struct DerivedFleet {
    pub fleet: Fleet,
    pub calendar: Calendar,
}

/// It is built when it is first read, and kept up to date from then on. A clone shares it until either is edited.
#[derive(Clone, Debug, Default)]
pub(crate) struct KeptFleet(Arc<OnceLock<DerivedFleet>>);

impl KeptFleet {
    pub fn get_or_build(&self, build: impl FnOnce() -> DerivedFleet) -> &DerivedFleet {
        self.0.get_or_init(build)
    }

    /// Call it for every change that would make it come out differently, even if it has not been built: a clone of the
    /// ledger may yet build it, from the state before the change.
    pub fn edit(&mut self, edit: impl FnOnce(&mut DerivedFleet)) {
        if let Some(built) = Arc::make_mut(&mut self.0).get_mut() {
            edit(built);
        }
    }
}

impl DerivedFleet {
    /// The fleet with nothing booked, and everything in service.
    pub(super) fn idle(cluster: &Fleet) -> Self {
        let mut idle = Self { fleet: cluster.clone(), calendar: Calendar::default() };
        for (node, class) in cluster.nodes_with_classes() {
            if node.condition != Default::default() {
                idle.fleet.replace_condition(&healthy(node));
            }
            idle.calendar.put_node(None, &node.spec, class, cluster.graph());
        }
        idle
    }

    pub(super) fn put_idle_node(&mut self, name: &NodeName, node: Option<&Node>) {
        self.put_empty_node(name, node.map(healthy));
    }

    /// The devices of a reservation, as its `jobs` hold them.
    pub(super) fn inside<'a>(
        cluster: &Fleet,
        reservation: &Placement,
        jobs: impl Iterator<Item = &'a Allocation>,
    ) -> Self {
        let mut inside = Self::default();
        inside.fleet.set_graph(Arc::new(graph_inside(cluster.graph(), reservation)));
        for share in &reservation.shares {
            inside.put_empty_node(&share.node, node_reduced_to_share(cluster, share));
        }
        jobs.for_each(|job| inside.move_job(job.id, [None, Some(job)]));
        inside
    }

    /// After a change to one of the reservation's nodes, or to its share there. `jobs` are those on that node.
    pub(super) fn put_share<'a>(&mut self, cluster: &Fleet, share: &Share, jobs: impl Iterator<Item = &'a Allocation>) {
        let node = node_reduced_to_share(cluster, share);
        if node.as_ref().and_then(|node| self.fleet.replace_condition(node)).is_some() {
            return;
        }
        self.put_empty_node(&share.node, node);
        for job in jobs {
            let held = job.placement().and_then(|placement| holding(job, placement.share_index(&share.node)?));
            let held = held.filter(|(share, ..)| devices_of(&self.fleet, share).is_some());
            move_holds(&self.fleet, &mut self.calendar, &plain_hold(job.id), [[None, held]].into_iter());
        }
    }

    /// A share on a node that has none of the reservation's cores left is not recorded.
    pub(super) fn move_job(&mut self, id: AllocationId, versions: [Option<&Allocation>; 2]) {
        let Self { fleet, calendar } = self;
        let is_here = |share| devices_of(fleet, share).is_some();
        let changes = changed_holdings(versions).map(|change| change.map(|it| it.filter(|(share, ..)| is_here(share))));
        move_holds(fleet, calendar, &plain_hold(id), changes);
        move_claims(fleet, calendar, id, versions);
    }

    fn put_empty_node(&mut self, name: &NodeName, node: Option<Arc<Node>>) {
        if self.fleet.remove(name).is_some() {
            self.calendar.remove_node(name);
        }
        if let Some(node) = node {
            let class = self.fleet.insert(node.clone());
            self.calendar.put_node(None, &node.spec, class, self.fleet.graph());
        }
    }
}

fn plain_hold(holder: AllocationId) -> DeviceHold {
    DeviceHold::without_devices(holder, Window::ALWAYS, false)
}

fn healthy(node: &Node) -> Arc<Node> {
    Arc::new(Node { spec: node.spec.clone(), condition: Default::default() })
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
fn node_reduced_to_share(cluster: &Fleet, share: &Share) -> Option<Arc<Node>> {
    let node = cluster.node(share.node.as_str())?;
    let spec = &node.spec;
    let slots: Vec<u32> = share.gpus.iter().filter_map(|gpu| spec.gpu_slot(&gpu.uuid)).collect();
    let has_all_gpus = slots.iter().copied().eq(0..spec.gpus.len() as u32);
    if has_all_gpus && share.memory_mib == spec.memory_mib && share.cores == spec.bookable_cores() {
        return Some(node.clone());
    }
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

//! What a nested request needs of a fleet, read once so that each try looks at no more than it must.

use std::collections::{BTreeMap, BTreeSet};

use berth_ledger::{Branch, GraphRole, GraphVertex, Need, NestedRequest, Resources, UseMode, Vertex, kinds};

use super::device_order::{SlotShape, saturating_u32};
use super::match_policy::Ranking;
use super::node_needs::{NodeNeed, most_nodes, node_needs};
use crate::placement::context::PlanContext;

pub(super) struct Requirements<'a> {
    pub whole_nodes: bool,
    /// The least that it takes from any node that it uses.
    pub need: Need,
    pub node_needs: Vec<NodeNeed<'a>>,
    pub pool_needs: Vec<PoolNeed<'a>>,
    /// The most nodes that its ranges could take. 0 if all its counts are exact.
    pub takes_up_to: u64,
    /// It names its memory, so it gets none by default.
    pub holds_memory: bool,
    /// More free nodes could change the answer, even once enough have been seen.
    pub wants_every_free_node: bool,
    /// Busy nodes matter too: to tell whether a group is idle, or how full it is.
    pub wants_every_node: bool,
    /// The tree must include the pools that hang from groups.
    pub wants_pools: bool,
    /// It is set only under the tight policy.
    pub slot_shape: Option<SlotShape>,
    pub levels: Levels,
}

/// How much the request holds of one type of pool, and the pools of that type.
pub(super) struct PoolNeed<'a> {
    pub amount: u64,
    pub pools: Vec<&'a Vertex>,
}

/// A node that the graph does not describe is shown with the levels that the request names, and no others.
pub(super) struct Levels {
    pub racks: bool,
    pub sockets: bool,
    pub cores_in_sockets: bool,
    pub gpus_in_sockets: bool,
    pub memory_in_sockets: bool,
}

impl<'a> Requirements<'a> {
    pub fn of(context: PlanContext<'a>, resources: &Resources, nested: &'a NestedRequest, ranking: Ranking) -> Self {
        let (graph, branches) = (context.fleet.graph(), nested.flattened());
        let named_kinds = BTreeSet::from_iter(branches.iter().map(|(branch, ..)| branch.kind.as_str()));
        let names = |kind: &str| named_kinds.contains(kind);
        let exclusive = branches.iter().filter(|(_, use_mode, _)| *use_mode == UseMode::Exclusive);
        let held_whole = BTreeMap::from_iter(exclusive.map(|&(branch, _, least)| (branch.kind.as_str(), least)));
        let (mut racks, mut holds_group) = (names(kinds::RACK), false);
        let mut idle_racks = held_whole.get(kinds::RACK).copied();
        let (mut pools, mut other_kinds) = (BTreeMap::<_, Vec<_>>::new(), BTreeSet::new());
        if named_kinds.iter().any(|&kind| kind != kinds::MEMORY && graph.can_claim(kind)) {
            let named_vertices = graph.vertices().iter().filter(|named| names(named.vertex.kind.as_str()));
            let is_group_below_root = |at: usize| at > 0 && graph.vertices()[at].role == GraphRole::Group;
            for GraphVertex { vertex, role, parent, .. } in named_vertices {
                let kind = vertex.kind.as_str();
                if *role == GraphRole::Pool {
                    pools.entry(kind).or_default().push(vertex);
                    racks |= parent.is_some_and(is_group_below_root);
                    continue;
                }
                other_kinds.insert(kind);
                holds_group |= *role == GraphRole::Group && held_whole.contains_key(kind);
                // A rack with no nodes could be held whole while every node is busy.
                idle_racks
                    .take_if(|_| kind == kinds::RACK && context.fleet.nodes_within(&vertex.path).next().is_none());
            }
        }
        holds_group |= held_whole.contains_key(kinds::RACK) || held_whole.contains_key(kinds::CLUSTER);
        let wants_pools = !pools.is_empty();
        pools.retain(|&kind, _| kind != kinds::MEMORY && !other_kinds.contains(kind));
        let pool_needs = pools.into_iter().map(|(kind, pools)| PoolNeed { amount: nested.min_held(kind), pools });

        let whole_nodes = resources.rounds_up_to_nodes(context.policy);
        let needs = nested.branches.iter().map(|branch| need(branch, UseMode::PassThrough));
        let mut node_needs = node_needs(nested, whole_nodes, racks);
        node_needs.extend(idle_racks.map(NodeNeed::idle_racks));
        let has_ranges = branches.iter().any(|(branch, ..)| !branch.count.is_exact());
        let sockets = names(kinds::SOCKET);
        let in_sockets = |kind| sockets && !nested.branches.iter().any(|branch| names_outside_sockets(branch, kind));
        Self {
            whole_nodes,
            need: if whole_nodes { Need::WholeNode } else { weakest(needs).unwrap_or(Need::Cores(1)) },
            node_needs,
            pool_needs: pool_needs.collect(),
            takes_up_to: match (has_ranges, holds_group) {
                (false, _) => 0,
                (true, false) => most_nodes(&nested.branches),
                (true, true) => u64::MAX,
            },
            holds_memory: nested.min_held(kinds::MEMORY) > 0,
            wants_every_free_node: holds_group || !ranking.is_tight() || has_ranges,
            wants_every_node: holds_group || ranking.spreads(),
            wants_pools: wants_pools || holds_group,
            slot_shape: SlotShape::of(&nested.branches, UseMode::PassThrough, 1).filter(|_| ranking.is_tight()),
            levels: Levels {
                racks,
                sockets,
                cores_in_sockets: in_sockets(kinds::CORE),
                gpus_in_sockets: in_sockets(kinds::GPU),
                memory_in_sockets: in_sockets(kinds::MEMORY) && names(kinds::MEMORY),
            },
        }
    }
}

fn names_outside_sockets(branch: &Branch, kind: &str) -> bool {
    branch.kind.as_str() == kind
        || branch.kind.as_str() != kinds::SOCKET && branch.with.iter().any(|inner| names_outside_sockets(inner, kind))
}

/// The least that a branch takes from any node that it uses. `None` if it uses no node.
fn need(branch: &Branch, above: UseMode) -> Option<Need> {
    let (use_mode, kind) = (branch.use_mode(above), branch.kind.as_str());
    let is_device = |branch: &Branch| matches!(branch.kind.as_str(), kinds::CORE | kinds::GPU);
    if kinds::is_node(kind) && use_mode == UseMode::Exclusive {
        return Some(Need::WholeNode);
    }
    if !kinds::is_node(kind) && !branch.with.iter().any(is_device) {
        let inside = weakest(branch.with.iter().map(|inner| need(inner, use_mode)));
        return inside.or((is_device(branch) || kind == kinds::SOCKET).then_some(Need::Cores(1)));
    }
    // This is a node, or it has cores or GPUs directly inside it. Either way, all that it contains lies on one node.
    let (mut cores, mut gpus) = (0u64, 0u64);
    let mut count = |inner: &Branch, use_mode, least| match inner.kind.as_str() {
        kinds::CORE if use_mode != UseMode::PassThrough => cores = cores.saturating_add(least),
        kinds::GPU if use_mode != UseMode::PassThrough => gpus = gpus.saturating_add(least),
        _ => {}
    };
    branch.with.iter().for_each(|inner| inner.walk(use_mode, 1, &mut count));
    Some(if gpus > 0 { Need::Gpus(saturating_u32(gpus)) } else { Need::Cores(saturating_u32(cores.max(1))) })
}

/// A need that each of these implies: their own if they agree, and otherwise one core.
fn weakest(needs: impl Iterator<Item = Option<Need>>) -> Option<Need> {
    needs.flatten().reduce(|one, other| if one == other { one } else { Need::Cores(1) })
}

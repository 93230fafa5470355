//! Turns a match into what the ledger books: a share of each node, and claims on pools and groups.

use std::collections::{BTreeMap, BTreeSet};

use berth_ledger::{
    AllocationUnit, BitSet, Claim, Claims, DefaultMemory, Devices, Share, UseMode, VertexPath, kinds, memory_mib,
};

use super::matcher::BranchMatch;
use super::query::Query;
use super::task_layout;
use super::tree::{OfferedNode, Tree, VertexRole};
use crate::placement::match_error::MatchError;
use crate::placement::topology::held_gpu;

pub(super) struct Matched {
    pub shares: Vec<Share>,
    pub claims: Claims,
    pub listed: Vec<MatchedVertex>,
}

/// A vertex of the fleet's graph that an allocation holds, or passes through.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MatchedVertex {
    pub path: VertexPath,
    pub count: u64,
    pub exclusive: bool,
}

#[derive(Clone, Copy, Default)]
struct Held {
    amount: u64,
    exclusive: bool,
}

struct Holdings<'t> {
    tree: &'t Tree<'t>,
    /// What the allocation keeps from others, by position in the tree.
    held: BTreeMap<usize, Held>,
    /// What its listing names. A vertex that is exclusive only because it is in a slot holds all that is below it, but
    /// lists only what was asked for.
    listed: BTreeMap<usize, Held>,
}

pub(super) fn from_match(query: &Query, tree: &Tree, found: &[BranchMatch]) -> Result<Matched, MatchError> {
    let mut holdings = Holdings { tree, held: BTreeMap::new(), listed: BTreeMap::new() };
    found.iter().for_each(|found| holdings.take(found));
    if query.requirements.whole_nodes {
        let nodes: BTreeSet<_> = holdings.held.keys().filter_map(|&at| tree.vertices[at].node).collect();
        nodes.into_iter().for_each(|node| holdings.take_all(tree.nodes[node].tree_position, true));
    }
    let mut devices = holdings.devices(query);
    if devices.is_empty() {
        return Err(MatchError::HoldsNothing);
    }
    let mut groups = task_layout::task_groups(query.nested, tree, found, &devices)?;
    let mut shares = Vec::new();
    for (node, devices) in &mut devices {
        let (offered, mut task_groups) = (&tree.nodes[*node], groups.remove(node).unwrap_or_default());
        let spec = &offered.node.spec;
        // A task group names its GPUs by their position in the share, not by their slot on the node.
        let position = |slot| devices.gpus.iter().take_while(|&held| held < slot).count() as u32;
        for group in &mut task_groups {
            group.gpus = group.gpus.iter().map(position).collect();
        }

        shares.push(Share {
            node: spec.name.clone(),
            tasks: task_groups.iter().map(|group| group.tasks).sum(),
            cpus: spec.topology.cpu_count(&devices.cores),
            memory_mib: memory(query, offered, devices),
            gpus: devices.gpus.iter().map(|slot| held_gpu(&spec.gpus[slot as usize])).collect(),
            cores: devices.cores.clone(),
            task_groups,
            binding: Default::default(),
        });
    }
    // A batch job's files are read on its first node, so a node with tasks must come first.
    shares.sort_by_cached_key(|share| (share.tasks == 0, share.node.clone()));
    Ok(Matched { shares, claims: holdings.claims(query), listed: holdings.listing(query) })
}

impl Holdings<'_> {
    fn take(&mut self, found: &BranchMatch) {
        found.inside.iter().for_each(|inner| self.take(inner));
        let (vertex, exclusive) = (&self.tree.vertices[found.vertex], found.use_mode == UseMode::Exclusive);
        match vertex.role {
            _ if found.branch.is_slot() || found.use_mode == UseMode::PassThrough => {}
            VertexRole::Top | VertexRole::Group(_) | VertexRole::Node | VertexRole::Part if !exclusive => {}
            VertexRole::Top | VertexRole::Group(_) | VertexRole::Node | VertexRole::Part => {
                self.take_all(found.vertex, found.branch.exclusive == Some(true));
                self.listed.insert(found.vertex, Held { amount: 1, exclusive });
            }
            VertexRole::Core(_) | VertexRole::Gpu(_) | VertexRole::Pool | VertexRole::Memory => {
                for table in [&mut self.held, &mut self.listed] {
                    let held = table.entry(found.vertex).or_default();
                    held.amount = held.amount.saturating_add(found.vertex_amount(self.tree)).min(vertex.free);
                    held.exclusive |= exclusive;
                }
            }
        }
    }

    /// Holds the vertex at `top` exclusively, with all that is free below it.
    fn take_all(&mut self, top: usize, is_listed: bool) {
        let takes_node = self.tree.vertices[top].role != VertexRole::Part;
        for at in self.tree.within(top) {
            let vertex = &self.tree.vertices[at];
            let all = Held { amount: vertex.free, exclusive: true };
            if vertex.role != VertexRole::Memory {
                self.held.insert(at, all);
                if is_listed {
                    self.listed.insert(at, all);
                }
            } else if takes_node && vertex.node.is_some_and(|node| self.tree.nodes[node].node.spec.memory_mib > 0) {
                // Memory that the graph does not describe belongs to the node, even where it is shown in a socket.
                self.held.insert(at, all);
            }
        }
    }

    /// The devices held on each node. Every such node gets at least one core, and the allocation unit rounds cores up.
    fn devices(&self, query: &Query) -> BTreeMap<usize, Devices> {
        let mut nodes: BTreeMap<usize, Devices> = BTreeMap::new();
        for (&at, held) in &self.held {
            let vertex = &self.tree.vertices[at];
            let Some(devices) = vertex.node.map(|node| nodes.entry(node).or_default()) else { continue };
            match vertex.role {
                VertexRole::Core(index) => devices.cores.insert(index),
                VertexRole::Gpu(slot) => devices.gpus.insert(slot),
                VertexRole::Memory => devices.memory_mib += held.amount,
                VertexRole::Pool if vertex.kind == kinds::MEMORY => {
                    let graph = query.context.fleet.graph();
                    let unit = vertex.graph_position.map_or("", |at| &graph.vertices()[at].vertex.unit);
                    devices.memory_mib += memory_mib(held.amount, unit).unwrap_or(0);
                }
                _ => {}
            }
        }
        for (&node, devices) in &mut nodes {
            let OfferedNode { node, free, tree_position, .. } = &self.tree.nodes[node];
            let socket = |core: u32| node.spec.topology.socket_of(core);
            let holds_whole_node = self.held.contains_key(tree_position);
            if holds_whole_node {
                (devices.cores, devices.gpus) = (free.cores.clone(), free.gpus.clone());
            } else if devices.cores.is_empty() {
                devices.cores = free.cores.iter().take(1).collect();
            }
            if query.context.policy.unit == AllocationUnit::Socket {
                let sockets: BitSet = devices.cores.iter().map(socket).collect();
                devices.cores = free.cores.iter().filter(|&core| sockets.contains(socket(core))).collect();
            }
        }
        nodes
    }

    fn claims(&self, query: &Query) -> Claims {
        let mut claims = Claims::default();
        for (&at, &Held { amount, exclusive }) in &self.held {
            let vertex = &self.tree.vertices[at];
            let in_graph = vertex.graph_position.map(|at| &query.context.fleet.graph().vertices()[at].vertex);
            let (list, path) = match (&vertex.role, in_graph) {
                (VertexRole::Group(path), _) => (&mut claims.groups, path),
                (VertexRole::Pool, Some(pool)) => (&mut claims.pools, &pool.path),
                _ => continue,
            };
            let kind = vertex.kind.parse().expect("the types of vertices are valid names");
            list.push(Claim { path: path.clone(), kind, amount, exclusive });
        }
        claims
    }

    /// The listed vertices and those above them, in the graph's order. Vertices that the graph lacks are left out.
    fn listing(&self, query: &Query) -> Vec<MatchedVertex> {
        let mut all = self.listed.clone();
        for above in self.listed.keys().flat_map(|&at| self.tree.above(at)) {
            all.entry(above).or_insert(Held { amount: 1, exclusive: false });
        }
        let vertices = query.context.fleet.graph().vertices();
        let described = all.into_iter().filter_map(|(at, held)| Some((self.tree.vertices[at].graph_position?, held)));
        let in_graph_order: BTreeMap<_, _> = described.collect();
        let listed = |(at, Held { amount, exclusive }): (usize, Held)| MatchedVertex {
            path: vertices[at].vertex.path.clone(),
            count: amount,
            exclusive,
        };
        in_graph_order.into_iter().map(listed).collect()
    }
}

/// On a node that the graph describes, a job has the memory that it names and no other.
fn memory(query: &Query, offered: &OfferedNode, devices: &Devices) -> u64 {
    let spec = &offered.node.spec;
    let by_default = match query.context.policy.default_memory {
        _ if offered.is_described || query.requirements.holds_memory => 0,
        DefaultMemory::Share => spec.memory_share_mib(devices.cores.len()),
        DefaultMemory::Node => spec.memory_mib,
    };
    devices.memory_mib.max(by_default).min(offered.free.memory_mib)
}

//! Part of a fleet, such as an allocation, to be printed as a list of vertices, as R or as JGF.

use std::collections::BTreeMap;

use berth_ledger::{BitSet, Claims, Fleet, GraphRole, GraphVertex, Share, Vertex, Window};
use serde_json::{Value, json};

use super::error::Result;
use super::full_graph::{FullGraph, flux_ids};
use super::r;

/// The ancestors of a selected vertex are selected too.
pub struct Selection<'a> {
    full: FullGraph<'a>,
    /// By the vertex's position in the graph.
    picks: BTreeMap<usize, Pick>,
}

/// How much of a vertex is selected, and whether nobody else may use it.
#[derive(Clone, Copy)]
pub(super) struct Pick {
    pub count: u64,
    pub exclusive: bool,
}

pub struct SelectedVertex<'a> {
    pub vertex: &'a Vertex,
    pub count: u64,
    pub exclusive: bool,
}

impl<'a> Selection<'a> {
    /// Adds each ancestor that is not picked itself, as `ancestor` says.
    pub(super) fn with_ancestors(full: FullGraph<'a>, mut picks: BTreeMap<usize, Pick>, ancestor: Pick) -> Self {
        let picked = Vec::from_iter(picks.keys().copied());
        for position in picked.into_iter().flat_map(|position| full.graph.ancestors(position)) {
            picks.entry(position).or_insert(ancestor);
        }
        Self { full, picks }
    }

    /// What an allocation holds. It has a node exclusively if it has all the cores, since no job runs without one.
    pub fn from_allocation(fleet: &'a Fleet, shares: &[Share], claims: &Claims) -> Result<Self> {
        let on_nodes = shares.iter().filter_map(|share| Some((share, &fleet.node(share.node.as_str())?.spec)));
        let full = FullGraph::build(fleet, &Vec::from_iter(on_nodes.clone().map(|(_, spec)| spec)))?;
        let mut picks = BTreeMap::new();
        for (share, spec) in on_nodes {
            let Some(node) = full.graph.position_of_node(&spec.name) else { continue };
            let gpus: BitSet = share.gpus.iter().filter_map(|gpu| spec.gpu_slot(&gpu.uuid)).collect();
            for (position, entry) in (node..).zip(full.graph.subtree(node)) {
                let count = match entry.role {
                    GraphRole::Node(_) => spec.bookable_cores().is_subset(&share.cores).into(),
                    GraphRole::Core(index) => share.cores.contains(index).into(),
                    GraphRole::Gpu(slot) => gpus.contains(slot).into(),
                    GraphRole::Pool if !full.is_declared(entry) => share.memory_mib,
                    _ => 0,
                };
                if count > 0 {
                    picks.insert(position, Pick { count, exclusive: true });
                }
            }
        }
        for claim in claims.pools.iter().chain(&claims.groups) {
            if let Some(position) = full.graph.position(claim.path.as_str()) {
                picks.insert(position, Pick { count: claim.amount, exclusive: claim.exclusive });
            }
        }
        Ok(Self::with_ancestors(full, picks, Pick { count: 1, exclusive: false }))
    }

    /// Each vertex comes before its descendants.
    pub fn vertices(&self) -> impl Iterator<Item = SelectedVertex<'_>> {
        self.entries().map(|(_, entry, Pick { count, exclusive })| SelectedVertex {
            vertex: &entry.vertex,
            count,
            exclusive,
        })
    }

    fn entries(&self) -> impl Iterator<Item = (usize, &GraphVertex, Pick)> {
        self.picks.iter().map(|(&position, &pick)| (position, &self.full.graph.vertices()[position], pick))
    }

    /// The document includes the graph if the selection has pools or parts that the fleet declares, since R_lite can
    /// list only cores and GPUs.
    pub fn to_r(&self, window: Option<Window>) -> Value {
        let (graph, mut hosts) = (&self.full.graph, r::Hosts::new());
        for (position, entry, _) in self.entries().filter(|(_, entry, _)| matches!(entry.role, GraphRole::Node(_))) {
            let Some((rank, node)) = entry.vertex.rank.zip(self.full.node_of(position)) else { continue };
            let (name, properties) = (node.spec.name.clone(), &node.spec.partitions | &node.spec.features);
            let mut host = r::Host { name, properties, cores: BitSet::default(), gpus: BitSet::default() };
            let (cores, gpus) = flux_ids(graph, position);
            for (&part, _) in self.picks.range(position..position + graph.subtree(position).len()) {
                match graph.vertices()[part].role {
                    GraphRole::Core(index) => host.cores.insert(cores[index as usize]),
                    GraphRole::Gpu(slot) => host.gpus.insert(gpus[slot as usize]),
                    _ => {}
                }
            }
            hosts.insert(rank, host);
        }
        let mut document = r::write(&hosts, window);
        let is_beyond_r = |entry: &GraphVertex| {
            matches!(entry.role, GraphRole::Pool | GraphRole::Part) && self.full.is_declared(entry)
        };
        if self.entries().any(|(_, entry, _)| is_beyond_r(entry)) {
            document["scheduling"] = self.to_jgf();
        }
        document
    }

    pub fn to_jgf(&self) -> Value {
        let vertex_json = |(position, GraphVertex { vertex, role, .. }, pick): (usize, &GraphVertex, Pick)| {
            let rank =
                self.full.enclosing_node(position).and_then(|(node, _)| self.full.graph.vertices()[node].vertex.rank);
            let mut metadata = json!({
                "type": vertex.kind.as_str(),
                "name": vertex.name,
                "id": vertex.id,
                "uniq_id": vertex.serial,
                "rank": rank.map_or(-1, i64::from),
                "exclusive": pick.exclusive,
                "unit": vertex.unit,
                "size": pick.count,
                "status": u8::from(vertex.down),
                "paths": {"containment": vertex.path.as_str()},
            });
            if let Some(node) = self.full.node_of(position).filter(|_| matches!(role, GraphRole::Node(_))) {
                for name in node.spec.partitions.union(&node.spec.features) {
                    metadata["properties"][name.as_str()] = "".into();
                }
            }
            json!({"id": position.to_string(), "metadata": metadata})
        };
        let edge_json = |(position, entry, _): (usize, &GraphVertex, Pick)| {
            let (source, target) = (entry.parent?.to_string(), position.to_string());
            Some(json!({"source": source, "target": target, "metadata": {"subsystem": "containment"}}))
        };
        let edges = Value::from_iter(self.entries().filter_map(edge_json));
        json!({"graph": {"nodes": Value::from_iter(self.entries().map(vertex_json)), "edges": edges}})
    }
}

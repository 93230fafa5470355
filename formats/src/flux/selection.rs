//! Part of a fleet, such as an allocation, to be printed as a list of vertices, as R or as JGF.

use std::collections::BTreeMap;

use berth_ledger::{BitSet, Claims, Fleet, GraphRole, GraphVertex, Share, Vertex, Window};
use serde_json::{Value, json};

use super::error::Result;
use super::full_graph::{FullGraph, flux_ids};
use super::r;

/// Whatever is above a selected vertex is selected too.
pub struct Selection<'a> {
    full: FullGraph<'a>,
    /// By position: how much of it, and whether alone.
    picked: BTreeMap<usize, (u64, bool)>,
}

pub struct SelectedVertex<'a> {
    pub vertex: &'a Vertex,
    pub count: u64,
    pub exclusive: bool,
}

impl<'a> Selection<'a> {
    /// `above` is how the vertices on the way to the picks are marked.
    pub(super) fn new(atlas: FullGraph<'a>, mut picked: BTreeMap<usize, (u64, bool)>, above: bool) -> Self {
        for at in Vec::from_iter(picked.keys().copied()).into_iter().flat_map(|at| atlas.graph.ancestors(at)) {
            picked.entry(at).or_insert((1, above));
        }
        Self { full: atlas, picked }
    }

    /// What an allocation holds. A node is its alone if it has all of the cores, since no job runs without one.
    pub fn from_allocation(fleet: &'a Fleet, shares: &[Share], claims: &Claims) -> Result<Self> {
        let on_nodes = shares.iter().filter_map(|share| Some((share, &fleet.node(share.node.as_str())?.spec)));
        let atlas = FullGraph::build(fleet, &Vec::from_iter(on_nodes.clone().map(|(_, spec)| spec)))?;
        let mut picked = BTreeMap::new();
        for (share, spec) in on_nodes {
            let Some(node) = atlas.graph.position_of_node(&spec.name) else { continue };
            let gpus: BitSet = share.gpus.iter().filter_map(|gpu| spec.gpu_slot(&gpu.uuid)).collect();
            for (at, placed) in (node..).zip(atlas.graph.subtree(node)) {
                let count = match placed.role {
                    GraphRole::Node(_) => spec.bookable_cores().is_subset(&share.cores).into(),
                    GraphRole::Core(index) => share.cores.contains(index).into(),
                    GraphRole::Gpu(slot) => gpus.contains(slot).into(),
                    GraphRole::Pool if !atlas.is_declared(placed) => share.memory_mib,
                    _ => 0,
                };
                picked.extend((count > 0).then_some((at, (count, true))));
            }
        }
        for claim in claims.pools.iter().chain(&claims.groups) {
            picked.extend(atlas.graph.position(claim.path.as_str()).map(|at| (at, (claim.amount, claim.exclusive))));
        }
        Ok(Self::new(atlas, picked, false))
    }

    /// Each comes before what is below it.
    pub fn vertices(&self) -> impl Iterator<Item = SelectedVertex<'_>> {
        self.placed().map(|(_, GraphVertex { vertex, .. }, count, exclusive)| SelectedVertex {
            vertex,
            count,
            exclusive,
        })
    }

    fn placed(&self) -> impl Iterator<Item = (usize, &GraphVertex, u64, bool)> {
        self.picked.iter().map(|(&at, &(count, exclusive))| (at, &self.full.graph.vertices()[at], count, exclusive))
    }

    /// It carries the graph too, if the selection has more of the fleet's own than R_lite can say.
    pub fn to_r(&self, window: Option<Window>) -> Value {
        let (graph, mut hosts) = (&self.full.graph, r::Hosts::new());
        for (at, placed, ..) in self.placed().filter(|(_, placed, ..)| matches!(placed.role, GraphRole::Node(_))) {
            let Some((rank, node)) = placed.vertex.rank.zip(self.full.node_of(at)) else { continue };
            let (name, properties) = (node.spec.name.clone(), &node.spec.partitions | &node.spec.features);
            let mut host = r::Host { name, properties, cores: BitSet::default(), gpus: BitSet::default() };
            let (cores, gpus) = flux_ids(graph, at);
            for (&part, _) in self.picked.range(at..at + graph.subtree(at).len()) {
                match graph.vertices()[part].role {
                    GraphRole::Core(index) => host.cores.insert(cores[index as usize]),
                    GraphRole::Gpu(slot) => host.gpus.insert(gpus[slot as usize]),
                    _ => {}
                }
            }
            hosts.insert(rank, host);
        }
        let mut document = r::write(&hosts, window);
        let is_beyond_r = |placed: &GraphVertex| {
            matches!(placed.role, GraphRole::Pool | GraphRole::Part) && self.full.is_declared(placed)
        };
        if self.placed().any(|(_, placed, ..)| is_beyond_r(placed)) {
            document["scheduling"] = self.to_jgf();
        }
        document
    }

    pub fn to_jgf(&self) -> Value {
        let entry = |(at, GraphVertex { vertex, role, .. }, count, exclusive): (usize, &GraphVertex, u64, bool)| {
            let rank = self.full.enclosing_node(at).and_then(|(node, _)| self.full.graph.vertices()[node].vertex.rank);
            let mut metadata = json!({
                "type": vertex.kind.as_str(),
                "name": vertex.name,
                "id": vertex.id,
                "uniq_id": vertex.serial,
                "rank": rank.map_or(-1, i64::from),
                "exclusive": exclusive,
                "unit": vertex.unit,
                "size": count,
                "status": u8::from(vertex.down),
                "paths": {"containment": vertex.path.as_str()},
            });
            if let Some(node) = self.full.node_of(at).filter(|_| matches!(role, GraphRole::Node(_))) {
                for name in node.spec.partitions.union(&node.spec.features) {
                    metadata["properties"][name.as_str()] = "".into();
                }
            }
            json!({"id": at.to_string(), "metadata": metadata})
        };
        let edge = |(at, placed, ..): (usize, &GraphVertex, _, _)| {
            let (source, target) = (placed.parent?.to_string(), at.to_string());
            Some(json!({"source": source, "target": target, "metadata": {"subsystem": "containment"}}))
        };
        let edges = Value::from_iter(self.placed().filter_map(edge));
        json!({"graph": {"nodes": Value::from_iter(self.placed().map(entry)), "edges": edges}})
    }
}

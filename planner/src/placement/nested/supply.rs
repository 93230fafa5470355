//! Adds up what some nodes could hold of a nested request. A match is tried only once that may be enough.

use std::collections::BTreeMap;

use berth_ledger::{Devices, Node, VertexPath, kinds};

use super::node_needs::NodeNeed;
use super::query::Query;
use crate::placement::match_error::Shortfall;

/// A node, and how many it could hold of each of the request's needs.
pub(super) struct Candidate<'a> {
    pub node: &'a Node,
    pub is_usable: bool,
    /// Set if the request counts nodes by group.
    pub group: Option<VertexPath>,
    capacities: Vec<u64>,
}

impl<'a> Candidate<'a> {
    pub fn new(query: &Query, node: &'a Node, is_usable: bool, free: &Devices) -> Self {
        let (graph, needs) = (query.context.fleet.graph(), &query.requirements.node_needs);
        let capacity = |need: &NodeNeed| {
            if is_usable || need.counts_any_node() { need.capacity(graph, &node.spec, free) } else { 0 }
        };
        let group = needs.iter().any(|need| need.by_group.is_some()).then(|| graph.group_of(&node.spec));
        Self { node, is_usable, group, capacities: needs.iter().map(capacity).collect() }
    }
}

/// About how many vertices a node adds to a tree.
pub(super) fn tree_size(node: &Node) -> usize {
    node.spec.topology.cores.len() + node.spec.gpus.len() + 2
}

pub(super) struct Supply<'q, 'a> {
    query: &'q Query<'a>,
    /// One for each of the request's needs.
    counts: Vec<Count>,
    /// On the idle fleet every group is idle, whichever of its nodes are counted.
    is_idle_fleet: bool,
}

#[derive(Clone, Default)]
struct Count {
    total: u64,
    by_group: BTreeMap<VertexPath, GroupCount>,
    /// How many of those groups have enough.
    full_groups: u64,
}

#[derive(Clone, Copy)]
struct GroupCount {
    nodes: u64,
    needed: u64,
}

impl GroupCount {
    fn is_enough(self) -> bool {
        self.nodes >= self.needed
    }
}

impl<'q, 'a> Supply<'q, 'a> {
    pub fn new(query: &'q Query<'a>, is_idle_fleet: bool) -> Self {
        Self { query, counts: vec![Count::default(); query.requirements.node_needs.len()], is_idle_fleet }
    }

    /// A supply of no nodes, for the same request.
    pub fn emptied(&self) -> Self {
        Self::new(self.query, self.is_idle_fleet)
    }

    pub fn add(&mut self, candidate: &Candidate) {
        self.edit(candidate, |sum, capacity| *sum += capacity);
    }

    pub fn remove(&mut self, candidate: &Candidate) {
        self.edit(candidate, |sum, capacity| *sum -= capacity);
    }

    fn edit(&mut self, candidate: &Candidate, edit: impl Fn(&mut u64, u64)) {
        let (fleet, needs) = (self.query.context.fleet, &self.query.requirements.node_needs);
        for ((need, count), &capacity) in needs.iter().zip(&mut self.counts).zip(&candidate.capacities) {
            edit(&mut count.total, capacity);
            let Some((need, path)) = need.by_group.zip(candidate.group.as_ref()) else { continue };
            let size = || if self.is_idle_fleet { 1 } else { fleet.nodes_within(path).count() as u64 };
            let empty = || GroupCount { nodes: 0, needed: need.nodes.unwrap_or_else(size).max(1) };
            let group = count.by_group.entry(path.clone()).or_insert_with(empty);
            count.full_groups -= u64::from(group.is_enough());
            edit(&mut group.nodes, capacity);
            count.full_groups += u64::from(group.is_enough());
        }
    }

    fn by_need(&self) -> impl Iterator<Item = (&NodeNeed<'a>, &Count)> {
        self.query.requirements.node_needs.iter().zip(&self.counts)
    }

    pub fn may_suffice(&self) -> bool {
        self.by_need().all(|(need, count)| {
            count.total >= need.count && need.by_group.is_none_or(|need| count.full_groups >= need.groups)
        })
    }

    /// Whether a node that has been added could hold some part of the request.
    pub fn has_use_for(&self, candidate: &Candidate) -> bool {
        let has_only_totals = self.by_need().all(|(need, _)| need.is_total());
        let is_in_full_group = |count: &Count| {
            candidate.group.as_ref().and_then(|path| count.by_group.get(path)).is_none_or(|group| group.is_enough())
        };
        self.by_need().zip(&candidate.capacities).any(|((need, count), &capacity)| {
            capacity > 0 && (has_only_totals || !need.is_total()) && is_in_full_group(count)
        })
    }

    /// The first need for which there is too little.
    pub fn shortfall(&self) -> Option<Shortfall> {
        let short = |container: &str, containers, kind: &str, asked, max_found| {
            let (container, kind) = (container.to_owned(), kind.to_owned());
            (max_found < asked).then_some(Shortfall { container, containers, kind, asked, max_found })
        };
        self.by_need().find_map(|(need, count)| {
            let of_groups = need.by_group.and_then(|it| short("fleet", 1, kinds::RACK, it.groups, count.full_groups));
            short("fleet", 1, need.kind, need.count, count.total).or(of_groups)
        })
    }
}

//! The parts of a nested request that each lie on one node, and how many of them a node could hold.
//!
//! These counts may be too high and are never too low, so they can rule a match out without building a tree.

use berth_ledger::{Branch, Devices, Graph, NestedRequest, NodeSpec, UseMode, kinds, memory_mib};

/// Counting only some of a request's needs rules out fewer matches, but no wrong ones.
const MAX_NEEDS: usize = 8;

/// A branch all of whose contents lie on one node.
#[derive(Clone, Default)]
pub(super) struct NodeNeed<'a> {
    pub kind: &'a str,
    /// How many the request needs in all.
    pub count: u64,
    pub by_group: Option<GroupNeed>,
    is_node: bool,
    is_whole_node: bool,
    cores: u64,
    gpus: u64,
    sockets: u64,
    memory_mib: u64,
}

/// The request needs this many groups, such as racks, that each have enough nodes directly inside them.
#[derive(Clone, Copy)]
pub(super) struct GroupNeed {
    pub groups: u64,
    /// `None` means that every node of the group must be idle.
    pub nodes: Option<u64>,
}

/// What is known of the branches above one.
#[derive(Clone, Copy)]
struct Above {
    use_mode: UseMode,
    times: u64,
    /// How many there are of the nearest that is not a slot.
    groups: Option<u64>,
}

/// `shows_groups` says whether the tree has each node below its own group.
pub(super) fn node_needs(nested: &NestedRequest, whole_nodes: bool, shows_groups: bool) -> Vec<NodeNeed<'_>> {
    let mut needs = Vec::new();
    let top = Above { use_mode: UseMode::PassThrough, times: 1, groups: None };
    nested.branches.iter().for_each(|branch| collect(branch, top, &mut needs));
    needs.truncate(MAX_NEEDS);
    for need in &mut needs {
        need.is_whole_node |= whole_nodes;
        need.by_group = need.by_group.filter(|_| shows_groups);
    }
    let any = |kind, count| NodeNeed { kind, count, is_whole_node: whole_nodes, ..NodeNeed::default() };
    needs.push(NodeNeed { cores: 1, ..any(kinds::CORE, nested.min_held(kinds::CORE).max(1)) });
    needs.push(NodeNeed { gpus: 1, ..any(kinds::GPU, nested.min_held(kinds::GPU)) });
    needs.retain(|need| need.count > 0);
    needs
}

/// The most nodes that the request could spread over, if it holds no group whole.
pub(super) fn most_nodes(branches: &[Branch]) -> u64 {
    let most = |branch: &Branch| {
        let each = if lies_on_one_node(branch) { 1 } else { most_nodes(&branch.with).max(1) };
        branch.count.max_value().saturating_mul(each)
    };
    branches.iter().map(most).fold(0, u64::saturating_add)
}

fn lies_on_one_node(branch: &Branch) -> bool {
    let is_device = |inner: &Branch| matches!(inner.kind.as_str(), kinds::CORE | kinds::GPU);
    kinds::is_node(branch.kind.as_str()) || branch.kind.as_str() == kinds::SOCKET || branch.with.iter().any(is_device)
}

fn collect<'a>(branch: &'a Branch, above: Above, needs: &mut Vec<NodeNeed<'a>>) {
    let (kind, use_mode) = (branch.kind.as_str(), branch.use_mode(above.use_mode));
    let count = above.times.saturating_mul(branch.count.min_value());
    if !lies_on_one_node(branch) {
        let groups = if branch.is_slot() { above.groups } else { Some(count) };
        return branch.with.iter().for_each(|inner| collect(inner, Above { use_mode, times: count, groups }, needs));
    }
    let is_node = kinds::is_node(kind);
    let mut need = NodeNeed {
        kind,
        count,
        by_group: above.groups.filter(|_| is_node).map(|groups| GroupNeed { groups, nodes: Some(count / groups) }),
        is_node,
        is_whole_node: is_node && use_mode == UseMode::Exclusive,
        sockets: (kind == kinds::SOCKET).into(),
        ..NodeNeed::default()
    };
    branch
        .with
        .iter()
        .for_each(|inner| inner.walk(use_mode, 1, &mut |inner, mode, least| need.add(inner, mode, least)));
    needs.push(need);
}

impl NodeNeed<'_> {
    /// For a request that holds this many racks whole.
    pub fn idle_racks(count: u64) -> Self {
        let by_group = Some(GroupNeed { groups: count, nodes: None });
        Self { kind: kinds::RACK, count, by_group, is_node: true, is_whole_node: true, ..Self::default() }
    }

    /// Whether it only adds up the request's cores or its GPUs.
    pub fn is_total(&self) -> bool {
        matches!(self.kind, kinds::CORE | kinds::GPU)
    }

    /// Whether a node that the request may not use counts too, as it does toward a rack being idle.
    pub fn counts_any_node(&self) -> bool {
        self.by_group.is_some_and(|need| need.nodes.is_none())
    }

    fn add(&mut self, inner: &Branch, use_mode: UseMode, least: u64) {
        let (sum, more) = match inner.kind.as_str() {
            kinds::SOCKET => return self.sockets = self.sockets.max(least),
            _ if use_mode == UseMode::PassThrough => return,
            kinds::CORE => (&mut self.cores, least),
            kinds::GPU => (&mut self.gpus, least),
            kinds::MEMORY => (&mut self.memory_mib, memory_mib(least, &inner.unit).unwrap_or(0)),
            _ => return,
        };
        *sum = sum.saturating_add(more);
    }

    /// At most how many of it a node holds.
    pub fn capacity(&self, graph: &Graph, node: &NodeSpec, free: &Devices) -> u64 {
        if free.cores.is_empty() || self.is_whole_node && free.cores != node.bookable_cores() {
            return 0;
        }
        let times = |has: u64, needs: u64| has.checked_div(needs).unwrap_or(u64::MAX);
        let mut most = times(free.cores.len().into(), self.cores).min(times(free.gpus.len().into(), self.gpus));
        // The graph may give a node other sockets, and memory in other units.
        if (self.sockets > 0 || self.memory_mib > 0) && graph.position_of_node(&node.name).is_none() {
            most = most.min(times(node.topology.sockets().into(), self.sockets));
            most = most.min(times(free.memory_mib, self.memory_mib));
        }
        most.min(if self.is_node { 1 } else { u32::MAX.into() })
    }
}

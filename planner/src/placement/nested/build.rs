//! Lays out some nodes, the groups above them and the pools beside them as a tree.

use std::collections::BTreeMap;

use berth_ledger::{
    AllocationUnit, BitSet, DefaultMemory, Devices, Graph, GraphRole, GraphVertex, Node, NodeSpec, Span, Timeline,
    Window, kinds, memory_mib, natural_order,
};

use super::affinity;
use super::query::Query;
use super::tree::{OfferedNode, Tree, TreeVertex, UNTOUCHED, VertexRole};
use crate::placement::context::PlanContext;

#[derive(Clone, Copy)]
pub(super) enum FleetState<'a, 'b> {
    /// Nothing is booked, and everything is in service.
    Idle,
    During(Window, &'b dyn Fn(&'a Node) -> bool),
}

pub(super) fn tree<'a>(query: &Query<'a>, state: FleetState<'a, '_>, nodes: &[&'a Node]) -> Tree<'a> {
    let (graph, mut tree) = (&**query.context.fleet.graph(), Tree::new());
    let window = if let FleetState::During(window, _) = state { Some(window) } else { None };
    let root =
        graph.vertices().is_empty().then(|| TreeVertex::new(kinds::CLUSTER, VertexRole::Group(graph.root_path()), 0));
    let groups = root.map(|root| (graph.root_path().to_string(), tree.add(Tree::TOP, root))).into_iter().collect();
    let mut builder = Builder { query, graph, window, tree, groups };
    for &node in nodes {
        let is_usable = match state {
            FleetState::Idle => true,
            FleetState::During(_, usable) => usable(node),
        };
        builder.add_node(node, is_usable);
    }
    if query.outline.wants_pools {
        builder.add_pools_of_groups();
    }
    let mut tree = builder.tree;
    sum_upwards(&mut tree);
    query.ranking.order_walk(&mut tree);
    tree
}

struct Builder<'a, 'b> {
    query: &'b Query<'a>,
    graph: &'a Graph,
    /// `None` on the idle fleet.
    window: Option<Window>,
    tree: Tree<'a>,
    /// By path.
    groups: BTreeMap<String, usize>,
}

/// One node while its parts are added.
struct NodeDevices<'a> {
    spec: &'a NodeSpec,
    timeline: Option<&'a Timeline>,
    free: Devices,
    /// Held by others during the window, unlike those that are only out of service.
    busy: Devices,
}

impl<'a> Builder<'a, '_> {
    /// As the graph has it, with what the claims on it leave.
    fn described(&self, at: usize, role: VertexRole) -> TreeVertex<'a> {
        let GraphVertex { vertex, out_of_service, .. } = &self.graph.vertices()[at];
        let is_claimable = matches!(role, VertexRole::Group(_) | VertexRole::Pool);
        let tree_vertex = TreeVertex {
            graph_position: Some(at),
            serial: vertex.serial,
            ..TreeVertex::new(vertex.kind.as_str(), role, vertex.id)
        };
        let size = if tree_vertex.role == VertexRole::Pool { vertex.size } else { 1 };
        match is_claimable {
            true if *out_of_service && tree_vertex.role == VertexRole::Pool && self.window.is_some() => {
                TreeVertex { free: 0, ..tree_vertex }
            }
            true => self.less_claims(TreeVertex { free: size, ..tree_vertex }, vertex.path.as_str()),
            false => tree_vertex,
        }
    }

    fn less_claims(&self, tree_vertex: TreeVertex<'a>, path: &str) -> TreeVertex<'a> {
        let (Some(window), PlanContext { calendar, now, .. }) = (self.window, self.query.context) else {
            return tree_vertex;
        };
        let idle = calendar.claims_during(path, window, now).next().is_none();
        TreeVertex { free: calendar.pool_free(path, tree_vertex.free, window, now), idle, ..tree_vertex }
    }

    /// Adds the group at `path` and those above it, if they are not there yet.
    fn group(&mut self, path: berth_ledger::VertexPath) -> usize {
        if let Some(&known) = self.groups.get(path.as_str()) {
            return known;
        }
        let parent = path.parent().map_or(Tree::TOP, |parent| self.group(parent));
        let (text, role) = (path.to_string(), VertexRole::Group(path));
        let tree_vertex = match self.graph.position(&text) {
            Some(at) => self.described(at, role),
            None => self.less_claims(TreeVertex::new(kinds::RACK, role, natural_order(&text).1), &text),
        };
        let at = self.tree.add(parent, tree_vertex);
        self.groups.insert(text, at);
        at
    }

    fn add_pools_of_groups(&mut self) {
        let vertices = self.graph.vertices();
        for group in vertices.iter().filter(|graph_vertex| graph_vertex.role == GraphRole::Group) {
            for &pool in group.children.iter().filter(|&&child| vertices[child].role == GraphRole::Pool) {
                let parent = self.group(group.vertex.path.clone());
                self.tree.add(parent, self.described(pool, VertexRole::Pool));
            }
        }
    }

    fn add_node(&mut self, node: &'a Node, is_usable: bool) {
        let (spec, outline) = (&node.spec, &self.query.outline);
        let vertex = self.graph.position_of_node(&spec.name);
        let is_described = vertex.is_some_and(|at| self.graph.lists_cores(at));
        let in_rack = is_described || outline.levels.racks;
        let parent = self.group(if in_rack { self.graph.group_of(spec) } else { self.graph.root_path() });

        let mut inside = self.inside(node);
        let idle = inside.busy == Devices::default();
        self.keep_bookable(&mut inside, is_described);
        let is_offered = is_usable && !inside.free.cores.is_empty() && (idle || !outline.whole_nodes);
        let tree_vertex = match vertex {
            Some(at) if is_described => self.described(at, VertexRole::Node),
            _ => TreeVertex {
                graph_position: vertex,
                ..TreeVertex::new(kinds::NODE, VertexRole::Node, natural_order(spec.name.as_str()).1)
            },
        };
        let weight = self.weight(&inside, &spec.bookable_cores());
        let tree_vertex =
            TreeVertex { free: is_offered.into(), idle, weight, node: Some(self.tree.nodes.len()), ..tree_vertex };
        let tree_vertex = self.tree.add(parent, tree_vertex);
        let is_taken = weight == 0 && self.is_taken(&inside);
        self.tree.nodes.push(OfferedNode {
            node,
            tree_position: tree_vertex,
            free: inside.free.clone(),
            is_described,
            is_taken,
        });
        if is_offered && !is_described {
            self.add_own_parts(tree_vertex, &inside);
        }
        if let Some(vertex) = vertex.filter(|_| is_offered) {
            self.add_described_parts(tree_vertex, vertex, &mut inside);
        }
    }

    fn inside(&self, node: &'a Node) -> NodeDevices<'a> {
        let (context, spec) = (self.query.context, &node.spec);
        let (timeline, all) = (context.calendar.timeline(&spec.name), Devices::all_of(spec));
        let Some((window, timeline)) = self.window.zip(timeline) else {
            return NodeDevices { spec, timeline: None, free: all, busy: Devices::default() };
        };
        let (mut free, strays) = (context.free_during(timeline, window), &node.condition.strays);
        free.cores.subtract(&strays.cores);
        free.gpus.subtract(&strays.gpus.iter().filter_map(|gpu| spec.gpu_slot(gpu)).collect());
        free.memory_mib = free.memory_mib.saturating_sub(strays.memory_mib);
        let mut busy = Devices { memory_mib: all.memory_mib - free.memory_mib, ..all };
        busy.cores.subtract(&free.cores);
        busy.gpus.subtract(&free.gpus);
        let in_service = |&slot: &u32| context.fleet.gpu_fault(node, &spec.gpus[slot as usize].uuid).is_none();
        free.gpus = free.gpus.iter().filter(in_service).collect();
        NodeDevices { spec, timeline: Some(timeline), free, busy }
    }

    /// Drops the cores that the site's unit, or the memory that comes with them by default, rules out.
    fn keep_bookable(&self, NodeDevices { spec, free, busy, .. }: &mut NodeDevices, is_described: bool) {
        let policy = self.query.context.policy;
        let by_default = !is_described && !self.query.outline.holds_memory && busy.memory_mib > 0;
        if let Some(memory_mib) = Some(spec.memory_mib).filter(|&memory_mib| by_default && memory_mib > 0) {
            let affordable = match policy.default_memory {
                DefaultMemory::Share => {
                    ((free.memory_mib + 1) * u64::from(spec.bookable_cores().len()) - 1) / memory_mib
                }
                DefaultMemory::Node => 0,
            };
            free.cores = free.cores.iter().take(affordable as usize).collect();
        }
        if policy.unit == AllocationUnit::Socket {
            let socket = |core: u32| spec.topology.cores[core as usize].socket;
            let partly_used_sockets: BitSet =
                spec.bookable_cores().iter().filter(|&core| !free.cores.contains(core)).map(socket).collect();
            free.cores = free.cores.iter().filter(|&core| !partly_used_sockets.contains(socket(core))).collect();
        }
    }

    fn weight(&self, inside: &NodeDevices, cores: &BitSet) -> u64 {
        let Some(timeline) = inside.timeline.filter(|_| self.query.ranking.spreads()) else { return UNTOUCHED };
        if timeline.holds().iter().all(|hold| hold.devices.cores.first_common(cores).is_none()) {
            return UNTOUCHED;
        }
        let now = self.query.context.now;
        let free = timeline.free_during(Window::starting(now, Span::from_millis(1)), now).cores;
        free.iter().filter(|&core| cores.contains(core)).count() as u64
    }

    fn is_taken(&self, NodeDevices { spec, timeline, .. }: &NodeDevices) -> bool {
        let now = self.query.context.now;
        let instant = Window::starting(now, Span::from_millis(1));
        timeline.is_some_and(|timeline| timeline.holds_during(instant, now).any(|hold| hold.holds_whole_node(spec)))
    }

    /// Returns the cores below `vertex`.
    fn add_described_parts(&mut self, parent: usize, vertex: usize, inside: &mut NodeDevices) -> BitSet {
        let mut cores = BitSet::default();
        for &child in &self.graph.vertices()[vertex].children {
            let graph_vertex = &self.graph.vertices()[child];
            let tree_vertex = match graph_vertex.role {
                GraphRole::Core(index) => {
                    cores.insert(index);
                    device(self.described(child, VertexRole::Core(index)), inside)
                }
                GraphRole::Gpu(slot) => device(self.described(child, VertexRole::Gpu(slot)), inside),
                GraphRole::Pool => {
                    within_free_memory(self.described(child, VertexRole::Pool), &graph_vertex.vertex.unit, inside)
                }
                _ => self.described(child, VertexRole::Part),
            };
            let at = self.tree.add(parent, tree_vertex);
            if graph_vertex.role == GraphRole::Part {
                let below = self.add_described_parts(at, child, inside);
                self.tree.vertices[at].weight = self.weight(inside, &below);
                below.iter().for_each(|core| cores.insert(core));
            }
        }
        cores
    }

    fn add_own_parts(&mut self, node: usize, inside: &NodeDevices) {
        let (spec, levels) = (inside.spec, &self.query.outline.levels);
        let (cores, count) = (&spec.topology.cores, spec.topology.sockets());
        let mut sockets = Vec::new();
        for socket in (0..count).filter(|_| levels.sockets) {
            let own: BitSet =
                (0..).zip(cores).filter(|(_, core)| core.socket == socket).map(|(index, _)| index).collect();
            let (weight, idle) = (self.weight(inside, &own), own.first_common(&inside.busy.cores).is_none());
            let free = own.first_common(&inside.free.cores).is_some().into();
            sockets.push(self.tree.add(
                node,
                TreeVertex { weight, idle, free, ..TreeVertex::new(kinds::SOCKET, VertexRole::Part, socket.into()) },
            ));
        }
        let parent = |in_socket: bool, socket: u32| if in_socket { sockets[socket as usize] } else { node };
        let (core_order, gpu_order) = affinity::order(spec, &inside.free, self.query.outline.slot_shape);
        for index in core_order {
            let core = &cores[index as usize];
            let tree_vertex = TreeVertex::new(kinds::CORE, VertexRole::Core(index), index.into());
            self.tree.add(parent(levels.cores_in_sockets, core.socket), device(tree_vertex, inside));
        }
        for slot in gpu_order {
            let gpu = &spec.gpus[slot as usize];
            let spread_evenly = slot * count / spec.gpus.len() as u32;
            let socket = gpu.near_cores.iter().next().map_or(spread_evenly, |core| cores[core as usize].socket);
            let tree_vertex = TreeVertex::new(kinds::GPU, VertexRole::Gpu(slot), gpu.index.into());
            self.tree.add(parent(levels.gpus_in_sockets, socket), device(tree_vertex, inside));
        }
        let parts = if levels.memory_in_sockets { count } else { 1 };
        for part in 0..parts {
            let free = inside.free.memory_mib.min(NodeSpec::MAX_MEMORY_MIB) / u64::from(parts);
            let tree_vertex = TreeVertex { free, ..TreeVertex::new(kinds::MEMORY, VertexRole::Memory, part.into()) };
            self.tree.add(parent(levels.memory_in_sockets, part), tree_vertex);
        }
    }
}

fn device<'a>(tree_vertex: TreeVertex<'a>, NodeDevices { free, busy, .. }: &NodeDevices) -> TreeVertex<'a> {
    let (is_free, is_busy) = match tree_vertex.role {
        VertexRole::Core(index) => (free.cores.contains(index), busy.cores.contains(index)),
        VertexRole::Gpu(slot) => (free.gpus.contains(slot), busy.gpus.contains(slot)),
        _ => return tree_vertex,
    };
    TreeVertex { free: is_free.into(), idle: !is_busy, ..tree_vertex }
}

/// Flat jobs hold a node's memory without naming vertices, so the vertices offer no more than the node has left.
fn within_free_memory<'a>(tree_vertex: TreeVertex<'a>, unit: &str, inside: &mut NodeDevices) -> TreeVertex<'a> {
    let Some(mib) = memory_mib(tree_vertex.free, unit).filter(|_| tree_vertex.kind == kinds::MEMORY) else {
        return tree_vertex;
    };
    match inside.free.memory_mib.checked_sub(mib) {
        Some(left) => {
            inside.free.memory_mib = left;
            tree_vertex
        }
        None => TreeVertex { free: 0, idle: false, ..tree_vertex },
    }
}

/// What is above a busy vertex is not idle, and a group weighs as many nodes as nobody has taken, however full they are.
fn sum_upwards(tree: &mut Tree) {
    let mut below = vec![(false, 0); tree.vertices.len()];
    for at in (1..tree.vertices.len()).rev() {
        let tree_vertex = &mut tree.vertices[at];
        let (touched, free_nodes) = match tree_vertex.role {
            VertexRole::Node => (
                tree_vertex.weight != UNTOUCHED,
                u64::from(tree_vertex.node.is_some_and(|node| !tree.nodes[node].is_taken)),
            ),
            _ => below[at],
        };
        if touched && matches!(tree_vertex.role, VertexRole::Group(_)) {
            tree_vertex.weight = free_nodes;
        }
        let (parent, idle) = (tree_vertex.parent, tree_vertex.idle);
        tree.vertices[parent].idle &= idle;
        below[parent] = (below[parent].0 || touched, below[parent].1 + free_nodes);
    }
}

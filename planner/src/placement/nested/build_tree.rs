//! Builds the tree that a match walks: some nodes, the groups above them, and the pools beside them.

use std::collections::BTreeMap;

use berth_ledger::work::{self, Work};
use berth_ledger::{
    AllocationUnit, BitSet, DefaultMemory, Devices, Graph, GraphRole, GraphVertex, Node, NodeSpec, Span, Timeline,
    VertexPath, Window, kinds, memory_mib, natural_order,
};

use super::device_order;
use super::query::Query;
use super::tree::{OfferedNode, Tree, TreeVertex, UNTOUCHED, VertexRole};
use crate::placement::context::PlanContext;

#[derive(Clone, Copy)]
pub(super) enum FleetState<'a, 'b> {
    /// Nothing is booked, and everything is in service.
    Idle,
    /// The fleet as it is booked for this window.
    During {
        window: Window,
        /// Only these nodes are offered.
        usable: &'b dyn Fn(&'a Node) -> bool,
        /// These count as busy, so no group that has one can be held whole.
        withheld: &'b dyn Fn(&'a Node) -> bool,
    },
}

pub(super) fn tree<'a>(query: &Query<'a>, state: FleetState<'a, '_>, nodes: &[&'a Node]) -> Tree<'a> {
    let (graph, mut tree) = (&**query.context.fleet.graph(), Tree::new());
    let window = if let FleetState::During { window, .. } = state { Some(window) } else { None };
    let mut groups = BTreeMap::new();
    // A fleet with no graph still has a cluster at its root.
    if graph.vertices().is_empty() {
        let root = TreeVertex::new(kinds::CLUSTER, VertexRole::Group(graph.root_path()), 0);
        groups.insert(graph.root_path().to_string(), tree.add(Tree::TOP, root));
    }
    let mut builder = Builder { query, graph, window, tree, groups };
    for &node in nodes {
        match state {
            FleetState::Idle => builder.add_node(node, true),
            FleetState::During { withheld, .. } if withheld(node) => builder.add_withheld_node(node),
            FleetState::During { usable, .. } => builder.add_node(node, usable(node)),
        }
    }
    if query.requirements.wants_pools {
        builder.add_pools_of_groups();
    }
    let mut tree = builder.tree;
    work::count(Work::Lookup, tree.vertices.len());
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
    /// The position in the tree of each group added so far, by its path.
    groups: BTreeMap<String, usize>,
}

/// The state of one node's devices, while its parts are added to the tree.
struct NodeDevices<'a> {
    spec: &'a NodeSpec,
    timeline: Option<&'a Timeline>,
    free: Devices,
    /// What others hold during the window. A GPU that is only out of service is neither free nor busy.
    busy: Devices,
}

impl<'a> Builder<'a, '_> {
    /// The tree's vertex for the graph's vertex at `at`. A pool or a group offers what the claims on it leave.
    fn vertex_from_graph(&self, at: usize, role: VertexRole) -> TreeVertex<'a> {
        let GraphVertex { vertex, out_of_service, .. } = &self.graph.vertices()[at];
        let added = TreeVertex {
            graph_position: Some(at),
            serial: vertex.serial,
            ..TreeVertex::new(vertex.kind.as_str(), role, vertex.id)
        };
        match added.role {
            VertexRole::Pool if *out_of_service && self.window.is_some() => TreeVertex { free: 0, ..added },
            VertexRole::Pool => self.less_claims(TreeVertex { free: vertex.size, ..added }, vertex.path.as_str()),
            VertexRole::Group(_) => self.less_claims(added, vertex.path.as_str()),
            _ => added,
        }
    }

    /// Takes off what others have claimed of the vertex at `path` during the window.
    fn less_claims(&self, vertex: TreeVertex<'a>, path: &str) -> TreeVertex<'a> {
        let (Some(window), PlanContext { calendar, now, .. }) = (self.window, self.query.context) else {
            return vertex;
        };
        let idle = calendar.claims_during(path, window, now).next().is_none();
        TreeVertex { free: calendar.pool_free(path, vertex.free, window, now), idle, ..vertex }
    }

    /// Adds the group at `path` and those above it, if they are not there yet. Returns its position.
    fn group(&mut self, path: VertexPath) -> usize {
        if let Some(&known) = self.groups.get(path.as_str()) {
            return known;
        }
        let parent = path.parent().map_or(Tree::TOP, |parent| self.group(parent));
        let (text, role) = (path.to_string(), VertexRole::Group(path));
        let added = match self.graph.position(&text) {
            Some(at) => self.vertex_from_graph(at, role),
            None => self.less_claims(TreeVertex::new(kinds::RACK, role, natural_order(&text).1), &text),
        };
        let at = self.tree.add(parent, added);
        self.groups.insert(text, at);
        at
    }

    fn add_pools_of_groups(&mut self) {
        let vertices = self.graph.vertices();
        for group in vertices.iter().filter(|graph_vertex| graph_vertex.role == GraphRole::Group) {
            for &pool in group.children.iter().filter(|&&child| vertices[child].role == GraphRole::Pool) {
                let parent = self.group(group.vertex.path.clone());
                self.tree.add(parent, self.vertex_from_graph(pool, VertexRole::Pool));
            }
        }
    }

    fn add_withheld_node(&mut self, node: &'a Node) {
        self.add_node(node, false);
        if let Some(added) = self.tree.nodes.last() {
            self.tree.vertices[added.tree_position].idle = false;
        }
    }

    fn add_node(&mut self, node: &'a Node, is_usable: bool) {
        let (spec, requirements) = (&node.spec, &self.query.requirements);
        let graph_position = self.graph.position_of_node(&spec.name);
        let is_described = graph_position.is_some_and(|at| self.graph.lists_cores(at));
        let in_rack = is_described || requirements.levels.racks;
        let parent = self.group(if in_rack { self.graph.group_of(spec) } else { self.graph.root_path() });

        let mut devices = self.devices_of(node);
        let idle = devices.busy == Devices::default();
        self.keep_bookable(&mut devices, is_described);
        let is_offered = is_usable && !devices.free.cores.is_empty() && (idle || !requirements.whole_nodes);
        let vertex = match graph_position {
            Some(at) if is_described => self.vertex_from_graph(at, VertexRole::Node),
            _ => {
                let (_, number) = natural_order(spec.name.as_str());
                TreeVertex { graph_position, ..TreeVertex::new(kinds::NODE, VertexRole::Node, number) }
            }
        };
        let weight = self.weight(&devices, &spec.bookable_cores());
        let vertex = TreeVertex { free: is_offered.into(), idle, weight, node: Some(self.tree.nodes.len()), ..vertex };
        let tree_position = self.tree.add(parent, vertex);
        let is_taken = weight == 0 && self.is_taken(&devices);
        self.tree.nodes.push(OfferedNode { node, tree_position, free: devices.free.clone(), is_described, is_taken });
        if !is_offered {
            return;
        }
        if !is_described {
            self.add_own_parts(tree_position, &devices);
        }
        if let Some(graph_position) = graph_position {
            self.add_described_parts(tree_position, graph_position, &mut devices);
        }
    }

    fn devices_of(&self, node: &'a Node) -> NodeDevices<'a> {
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

    /// Drops the free cores that cannot be booked: those whose default memory is not free, and, where sockets are handed
    /// out whole, those on a socket that is partly in use.
    fn keep_bookable(&self, NodeDevices { spec, free, busy, .. }: &mut NodeDevices, is_described: bool) {
        let policy = self.query.context.policy;
        let gets_default_memory = !is_described && !self.query.requirements.holds_memory;
        if gets_default_memory && busy.memory_mib > 0 && spec.memory_mib > 0 {
            let affordable = match policy.default_memory {
                // The most cores whose share of the memory, rounded down, is free.
                DefaultMemory::Share => {
                    ((free.memory_mib + 1) * u64::from(spec.bookable_cores().len()) - 1) / spec.memory_mib
                }
                DefaultMemory::Node => 0,
            };
            free.cores = free.cores.iter().take(affordable as usize).collect();
        }
        if policy.unit == AllocationUnit::Socket {
            let socket = |core: u32| spec.topology.socket_of(core);
            let partly_used_sockets: BitSet =
                spec.bookable_cores().iter().filter(|&core| !free.cores.contains(core)).map(socket).collect();
            free.cores = free.cores.iter().filter(|&core| !partly_used_sockets.contains(socket(core))).collect();
        }
    }

    /// How many of `cores` are free now, or `UNTOUCHED` if none has ever been held. Only the policies that spread ask.
    fn weight(&self, devices: &NodeDevices, cores: &BitSet) -> u64 {
        let Some(timeline) = devices.timeline.filter(|_| self.query.ranking.spreads()) else { return UNTOUCHED };
        if timeline.holds().iter().all(|hold| hold.devices.cores.first_common(cores).is_none()) {
            return UNTOUCHED;
        }
        let now = self.query.context.now;
        let free = timeline.free_during(Window::starting(now, Span::from_millis(1)), now).cores;
        free.iter().filter(|&core| cores.contains(core)).count() as u64
    }

    /// Whether one allocation holds the whole node now.
    fn is_taken(&self, NodeDevices { spec, timeline, .. }: &NodeDevices) -> bool {
        let now = self.query.context.now;
        let instant = Window::starting(now, Span::from_millis(1));
        timeline.is_some_and(|timeline| timeline.holds_during(instant, now).any(|hold| hold.holds_whole_node(spec)))
    }

    /// Adds what the graph has below its `vertex`, and returns the cores among that.
    fn add_described_parts(&mut self, parent: usize, vertex: usize, devices: &mut NodeDevices) -> BitSet {
        let mut cores = BitSet::default();
        for &child in &self.graph.vertices()[vertex].children {
            let graph_vertex = &self.graph.vertices()[child];
            let added = match graph_vertex.role {
                GraphRole::Core(index) => {
                    cores.insert(index);
                    with_device_state(self.vertex_from_graph(child, VertexRole::Core(index)), devices)
                }
                GraphRole::Gpu(slot) => {
                    with_device_state(self.vertex_from_graph(child, VertexRole::Gpu(slot)), devices)
                }
                GraphRole::Pool => within_free_memory(
                    self.vertex_from_graph(child, VertexRole::Pool),
                    &graph_vertex.vertex.unit,
                    devices,
                ),
                _ => self.vertex_from_graph(child, VertexRole::Part),
            };
            let at = self.tree.add(parent, added);
            if graph_vertex.role == GraphRole::Part {
                let below = self.add_described_parts(at, child, devices);
                self.tree.vertices[at].weight = self.weight(devices, &below);
                below.iter().for_each(|core| cores.insert(core));
            }
        }
        cores
    }

    /// Adds the sockets, cores, GPUs and memory of a node that the graph does not describe.
    fn add_own_parts(&mut self, node: usize, devices: &NodeDevices) {
        let (spec, levels) = (devices.spec, &self.query.requirements.levels);
        let (cores, socket_count) = (&spec.topology.cores, spec.topology.sockets());
        let mut sockets = Vec::new();
        for socket in (0..socket_count).filter(|_| levels.sockets) {
            let on_socket = (0..).zip(cores).filter(|(_, core)| core.socket == socket);
            let own: BitSet = on_socket.map(|(index, _)| index).collect();
            let vertex = TreeVertex {
                weight: self.weight(devices, &own),
                idle: own.is_disjoint(&devices.busy.cores),
                free: u64::from(!own.is_disjoint(&devices.free.cores)),
                ..TreeVertex::new(kinds::SOCKET, VertexRole::Part, socket.into())
            };
            sockets.push(self.tree.add(node, vertex));
        }
        let parent = |in_socket: bool, socket: u32| if in_socket { sockets[socket as usize] } else { node };
        let (core_order, gpu_order) = device_order::order(spec, &devices.free, self.query.requirements.slot_shape);
        for index in core_order {
            let core = &cores[index as usize];
            let vertex = TreeVertex::new(kinds::CORE, VertexRole::Core(index), index.into());
            self.tree.add(parent(levels.cores_in_sockets, core.socket), with_device_state(vertex, devices));
        }
        for slot in gpu_order {
            let gpu = &spec.gpus[slot as usize];
            let vertex = TreeVertex::new(kinds::GPU, VertexRole::Gpu(slot), gpu.index.into());
            self.tree.add(parent(levels.gpus_in_sockets, spec.gpu_socket(slot)), with_device_state(vertex, devices));
        }
        let parts = if levels.memory_in_sockets { socket_count } else { 1 };
        for part in 0..parts {
            let free = devices.free.memory_mib.min(NodeSpec::MAX_MEMORY_MIB) / u64::from(parts);
            let added = TreeVertex { free, ..TreeVertex::new(kinds::MEMORY, VertexRole::Memory, part.into()) };
            self.tree.add(parent(levels.memory_in_sockets, part), added);
        }
    }
}

/// Marks the vertex of a core or a GPU as free, busy or neither.
fn with_device_state<'a>(vertex: TreeVertex<'a>, NodeDevices { free, busy, .. }: &NodeDevices) -> TreeVertex<'a> {
    let (is_free, is_busy) = match vertex.role {
        VertexRole::Core(index) => (free.cores.contains(index), busy.cores.contains(index)),
        VertexRole::Gpu(slot) => (free.gpus.contains(slot), busy.gpus.contains(slot)),
        _ => return vertex,
    };
    TreeVertex { free: is_free.into(), idle: !is_busy, ..vertex }
}

/// Flat jobs hold a node's memory without naming vertices, so the vertices offer no more than the node has left.
fn within_free_memory<'a>(vertex: TreeVertex<'a>, unit: &str, devices: &mut NodeDevices) -> TreeVertex<'a> {
    let Some(mib) = memory_mib(vertex.free, unit).filter(|_| vertex.kind == kinds::MEMORY) else {
        return vertex;
    };
    match devices.free.memory_mib.checked_sub(mib) {
        Some(left) => {
            devices.free.memory_mib = left;
            vertex
        }
        None => TreeVertex { free: 0, idle: false, ..vertex },
    }
}

/// Passes two facts from the leaves to the root. A vertex above a busy one is not idle. A group with a node that has
/// been used weighs as many of its nodes as nobody holds whole, however full they are.
fn sum_upwards(tree: &mut Tree) {
    #[derive(Clone, Copy, Default)]
    struct Below {
        touched: bool,
        untaken_nodes: u64,
    }
    let mut below = vec![Below::default(); tree.vertices.len()];
    for at in (1..tree.vertices.len()).rev() {
        let vertex = &mut tree.vertices[at];
        let own = match vertex.role {
            VertexRole::Node => Below {
                touched: vertex.weight != UNTOUCHED,
                untaken_nodes: vertex.node.is_some_and(|node| !tree.nodes[node].is_taken).into(),
            },
            _ => below[at],
        };
        if own.touched && matches!(vertex.role, VertexRole::Group(_)) {
            vertex.weight = own.untaken_nodes;
        }
        let (parent, idle) = (vertex.parent, vertex.idle);
        tree.vertices[parent].idle &= idle;
        below[parent].touched |= own.touched;
        below[parent].untaken_nodes += own.untaken_nodes;
    }
}

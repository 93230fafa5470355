//! What a fleet has besides its nodes: pools, and the containment tree that a Flux resource graph describes.
//!
//! A graph may be empty, or leave nodes out. Such a node counts as being in its rack if it names one, and otherwise
//! directly below the root.

use std::collections::{BTreeMap, BTreeSet};

use super::condition::NodeCondition;
use super::node::NodeSpec;
use crate::base::{InvalidName, Label, Name, NameLengthError, NodeName, VertexPath, check_lengths};
use crate::model::fleet::kinds;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Vertex {
    /// Its parent is the vertex at the path without its last part.
    pub path: VertexPath,
    pub kind: Label,
    /// It need not match the path. For a node, it is the node's name in the fleet.
    pub name: String,
    /// Its number among vertices of the same type. Match policies sort by it.
    pub id: i64,
    /// Its number in the whole graph.
    pub serial: i64,
    /// How many units a pool has.
    pub size: u64,
    pub unit: String,
    /// For a node, its Flux rank.
    pub rank: Option<u32>,
    /// The graph marks it down, which takes everything below it out of service.
    pub down: bool,
}

impl Vertex {
    pub const MAX_SIZE: u64 = 1 << 53;
    const MAX_TEXT_BYTES: usize = 256;

    /// A vertex of size 1 that is in service, and is named after its path.
    ///
    /// # Panics
    /// If `kind` is not a valid name.
    pub fn new(path: VertexPath, kind: &str, id: i64) -> Self {
        let (kind, name) = (kind.parse().expect("a type is a word"), path.as_str().rsplit('/').take(1).collect());
        Self { path, kind, name, id, serial: id, size: 1, unit: String::new(), rank: None, down: false }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GraphRole {
    /// Above the nodes, such as a rack.
    Group,
    Node(NodeName),
    /// Inside a node, such as a socket.
    Part,
    /// A core, with its index on its node. Cores and GPUs are numbered in depth-first order.
    Core(u32),
    Gpu(u32),
    /// Any other leaf.
    Pool,
}

/// A vertex and its place in the tree. Its parent and children are given by their positions in [`Graph::vertices`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GraphVertex {
    pub vertex: Vertex,
    pub role: GraphRole,
    pub parent: Option<usize>,
    pub children: Vec<usize>,
    /// It, or a vertex above it, is down.
    pub out_of_service: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("vertex {path:.1024}: {cause}")]
pub struct InvalidGraph {
    pub path: VertexPath,
    pub cause: InvalidVertex,
}

/// What is wrong with one vertex of a graph.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidVertex {
    #[error("it is a second root")]
    SecondRoot,
    #[error("the graph has no vertex at its parent's path")]
    NoParent,
    #[error("two vertices have this path")]
    RepeatedPath,
    #[error("another node is named {0}")]
    RepeatedNode(NodeName),
    #[error("a graph has at most {} vertices", Graph::MAX_VERTICES)]
    TooManyVertices,
    #[error("a name or a unit has at most {} bytes", Vertex::MAX_TEXT_BYTES)]
    TextTooLong,
    #[error("its size must be between 1 and {max}, not {size}", max = Vertex::MAX_SIZE)]
    Size { size: u64 },
    #[error("{0:?} is not a unit of memory; use KB, MB, GB or TB")]
    UnknownMemoryUnit(String),
    #[error("a slot is part of a request, not of a fleet")]
    Slot,
    #[error("a {kind} must be inside a node")]
    DeviceOutsideNode { kind: Label },
    #[error("a {kind} must have size 1, and nothing below it")]
    DeviceNotSingle { kind: Label },
    #[error("a node cannot be inside another")]
    NodeInsideNode,
    #[error("the root cannot be a node; put it below a cluster")]
    NodeAsRoot,
    #[error(transparent)]
    NodeName(#[from] InvalidName),
    #[error(transparent)]
    LongName(#[from] NameLengthError),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Graph {
    /// In depth-first order from the root, so each subtree is a contiguous slice.
    vertices: Vec<GraphVertex>,
    by_path: BTreeMap<VertexPath, usize>,
    nodes: BTreeMap<NodeName, usize>,
    /// The types of its groups and pools.
    claimable: BTreeSet<Label>,
}

/// The cores and GPUs of one node that have been numbered so far.
#[derive(Default)]
struct DeviceCounts {
    cores: u32,
    gpus: u32,
}

impl Graph {
    pub const MAX_VERTICES: usize = 2_000_000;
    /// The root of a fleet whose graph is empty.
    pub const DEFAULT_ROOT: &str = "/cluster0";

    /// Builds and validates a graph. Siblings keep the order in which they are given.
    pub fn new(vertices: Vec<Vertex>) -> Result<Self, InvalidGraph> {
        let graph = Self::from_stored(vertices)?;
        graph.validate().map(|()| graph)
    }

    /// Checks the graph against this release's limits. It is for admission.
    pub fn validate(&self) -> Result<(), InvalidGraph> {
        self.vertices.iter().enumerate().try_for_each(|(position, entry)| {
            check_limits(position, entry).map_err(|cause| InvalidGraph { path: entry.vertex.path.clone(), cause })
        })
    }

    /// Builds a graph, checking only that the vertices form a meaningful tree.
    pub fn from_stored(vertices: Vec<Vertex>) -> Result<Self, InvalidGraph> {
        let refuse = |vertex: &Vertex, cause| InvalidGraph { path: vertex.path.clone(), cause };
        let mut children_by_parent: BTreeMap<Option<VertexPath>, Vec<Vertex>> = BTreeMap::new();
        vertices
            .into_iter()
            .for_each(|vertex| children_by_parent.entry(vertex.path.parent()).or_default().push(vertex));
        let roots = children_by_parent.remove(&None).unwrap_or_default();
        if let Some(second) = roots.get(1) {
            return Err(refuse(second, InvalidVertex::SecondRoot));
        }
        let mut graph = Self::default();
        for root in roots {
            graph.add(root, None, None, &mut children_by_parent)?;
        }
        match children_by_parent.values().flatten().next() {
            Some(orphan) => Err(refuse(orphan, InvalidVertex::NoParent)),
            None => Ok(graph),
        }
    }

    /// Adds a vertex and all below it, and returns its position. `devices` is set if the vertex is inside a node.
    fn add(
        &mut self,
        vertex: Vertex,
        parent: Option<usize>,
        mut devices: Option<&mut DeviceCounts>,
        children_by_parent: &mut BTreeMap<Option<VertexPath>, Vec<Vertex>>,
    ) -> Result<usize, InvalidGraph> {
        let (position, path) = (self.vertices.len(), vertex.path.clone());
        let refuse = |cause| InvalidGraph { path: path.clone(), cause };
        if self.by_path.insert(path.clone(), position).is_some() {
            return Err(refuse(InvalidVertex::RepeatedPath));
        }
        let children = children_by_parent.remove(&Some(path.clone())).unwrap_or_default();
        let is_leaf = children.is_empty() && parent.is_some();
        let role = role_of(&vertex, is_leaf, devices.as_deref_mut()).map_err(refuse)?;
        let mut own_devices = DeviceCounts::default();
        let mut devices = if matches!(role, GraphRole::Node(_)) { Some(&mut own_devices) } else { devices };
        match &role {
            GraphRole::Node(name) if self.nodes.insert(name.clone(), position).is_some() => {
                return Err(refuse(InvalidVertex::RepeatedNode(name.clone())));
            }
            GraphRole::Group | GraphRole::Pool => drop(self.claimable.insert(vertex.kind.clone())),
            GraphRole::Node(_) | GraphRole::Part | GraphRole::Core(_) | GraphRole::Gpu(_) => {}
        }
        let out_of_service = vertex.down || parent.is_some_and(|parent| self.vertices[parent].out_of_service);
        self.vertices.push(GraphVertex { vertex, role, parent, children: Vec::new(), out_of_service });
        for child in children {
            let child = self.add(child, Some(position), devices.as_deref_mut(), children_by_parent)?;
            self.vertices[position].children.push(child);
        }
        Ok(position)
    }

    /// The root comes first.
    pub fn vertices(&self) -> &[GraphVertex] {
        &self.vertices
    }

    pub fn position(&self, path: &str) -> Option<usize> {
        self.by_path.get(path).copied()
    }

    pub fn at(&self, path: &str) -> Option<&GraphVertex> {
        self.position(path).map(|position| &self.vertices[position])
    }

    pub fn position_of_node(&self, name: &NodeName) -> Option<usize> {
        self.nodes.get(name).copied()
    }

    /// A vertex and all below it.
    pub fn subtree(&self, top: usize) -> &[GraphVertex] {
        let last =
            std::iter::successors(Some(top), |&position| self.vertices[position].children.last().copied()).last();
        &self.vertices[top..=last.unwrap_or(top)]
    }

    /// The positions of the vertices above this one, nearest first.
    pub fn ancestors(&self, position: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(self.vertices[position].parent, |&position| self.vertices[position].parent)
    }

    /// Whether the graph lists any core at or below a vertex. If it lists none for a node, the agent's description of
    /// that node is used.
    pub fn lists_cores(&self, top: usize) -> bool {
        self.subtree(top).iter().any(|entry| matches!(entry.role, GraphRole::Core(_)))
    }

    /// Whether a type is one of its groups or pools.
    pub fn can_claim(&self, kind: &str) -> bool {
        self.claimable.contains(kind)
    }

    pub fn root_path(&self) -> VertexPath {
        let default = || Self::DEFAULT_ROOT.parse().expect("it is a valid path");
        self.vertices.first().map_or_else(default, |root| root.vertex.path.clone())
    }

    /// The group that directly contains a node.
    pub fn group_of(&self, node: &NodeSpec) -> VertexPath {
        let described = self.position_of_node(&node.name).and_then(|position| self.vertices[position].parent);
        match (described, &node.rack) {
            (Some(parent), _) => self.vertices[parent].vertex.path.clone(),
            (None, Some(rack)) => self.root_path().child(rack.as_str()),
            (None, None) => self.root_path(),
        }
    }

    /// The condition in which a node starts out: drained where the graph says that it is down.
    pub fn initial_condition(&self, node: &NodeSpec) -> NodeCondition {
        let reason = || "the resource graph marks it down".to_owned();
        let Some(position) = self.position_of_node(&node.name) else { return NodeCondition::default() };
        let mut cores = self.subtree(position).iter().filter(|entry| matches!(entry.role, GraphRole::Core(_)));
        let are_all_cores_down = self.lists_cores(position) && cores.all(|core| core.out_of_service);
        if self.vertices[position].out_of_service || are_all_cores_down {
            return NodeCondition { drain: Some(reason()), ..NodeCondition::default() };
        }
        let down_gpu = |entry: &GraphVertex| match entry.role {
            GraphRole::Gpu(index) if entry.out_of_service => {
                Some((node.gpus.get(index as usize)?.uuid.clone(), reason()))
            }
            _ => None,
        };
        NodeCondition {
            gpu_drains: self.subtree(position).iter().filter_map(down_gpu).collect(),
            ..NodeCondition::default()
        }
    }
}

fn check_limits(position: usize, GraphVertex { vertex, role, .. }: &GraphVertex) -> Result<(), InvalidVertex> {
    if position >= Graph::MAX_VERTICES {
        return Err(InvalidVertex::TooManyVertices);
    }
    if vertex.name.len().max(vertex.unit.len()) > Vertex::MAX_TEXT_BYTES {
        return Err(InvalidVertex::TextTooLong);
    }
    if vertex.size > Vertex::MAX_SIZE {
        return Err(InvalidVertex::Size { size: vertex.size });
    }
    check_lengths("path", [&vertex.path])?;
    check_lengths("type", [&vertex.kind])?;
    if let GraphRole::Node(name) = role {
        check_lengths("name", [name])?;
    }
    Ok(())
}

fn role_of(vertex: &Vertex, is_leaf: bool, devices: Option<&mut DeviceCounts>) -> Result<GraphRole, InvalidVertex> {
    let kind = vertex.kind.as_str();
    if vertex.size == 0 {
        return Err(InvalidVertex::Size { size: vertex.size });
    }
    if kind == kinds::MEMORY && memory_mib(1, &vertex.unit).is_none() {
        return Err(InvalidVertex::UnknownMemoryUnit(vertex.unit.clone()));
    }
    let next = |count: &mut u32| std::mem::replace(count, *count + 1);
    match (kind, devices) {
        (kinds::SLOT, _) => Err(InvalidVertex::Slot),
        (kinds::CORE | kinds::GPU, None) => Err(InvalidVertex::DeviceOutsideNode { kind: vertex.kind.clone() }),
        (kinds::CORE | kinds::GPU, _) if !is_leaf || vertex.size != 1 => {
            Err(InvalidVertex::DeviceNotSingle { kind: vertex.kind.clone() })
        }
        (kinds::CORE, Some(counts)) => Ok(GraphRole::Core(next(&mut counts.cores))),
        (kinds::GPU, Some(counts)) => Ok(GraphRole::Gpu(next(&mut counts.gpus))),
        (_, Some(_)) if kinds::is_node(kind) => Err(InvalidVertex::NodeInsideNode),
        (_, None) if kinds::is_node(kind) && vertex.path.parent().is_none() => Err(InvalidVertex::NodeAsRoot),
        (_, None) if kinds::is_node(kind) => Ok(GraphRole::Node(NodeName::from_stored(&vertex.name)?)),
        (kinds::RACK, None) => Ok(GraphRole::Group),
        (kinds::SOCKET, Some(_)) => Ok(GraphRole::Part),
        _ if is_leaf => Ok(GraphRole::Pool),
        (_, None) => Ok(GraphRole::Group),
        (_, Some(_)) => Ok(GraphRole::Part),
    }
}

/// Converts an amount of memory to MiB, rounding up. `None` if the unit is unknown.
///
/// Flux writes GB for GiB, and an empty unit means GiB too.
pub fn memory_mib(amount: u64, unit: &str) -> Option<u64> {
    Some(match unit.to_ascii_lowercase().as_str() {
        "k" | "kb" | "kib" => amount.div_ceil(1024),
        "m" | "mb" | "mib" => amount,
        "" | "g" | "gb" | "gib" => amount.saturating_mul(1 << 10),
        "t" | "tb" | "tib" => amount.saturating_mul(1 << 20),
        _ => return None,
    })
}

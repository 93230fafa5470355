//! What a fleet has besides its nodes: pools, and the containment tree that a Flux resource graph describes.
//!
//! A graph may be empty, or leave nodes out. Those hang below the root, in their rack if they name one.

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
    /// Need not match its path. A node's is its name in the fleet.
    pub name: String,
    /// Its number among its like, by which match policies rank it.
    pub id: i64,
    /// Its number in the whole graph.
    pub serial: i64,
    /// How many units a pool has.
    pub size: u64,
    pub unit: String,
    /// A node's, in Flux's numbering.
    pub rank: Option<u32>,
    /// As described. It takes all below it out of service.
    pub down: bool,
}

impl Vertex {
    pub const MAX_SIZE: u64 = 1 << 53;
    const MAX_TEXT_BYTES: usize = 256;

    /// Of size 1, in service, and named after its path.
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
    /// With its index on its node. Cores and GPUs are numbered in the order of a walk.
    Core(u32),
    Gpu(u32),
    /// Any other leaf.
    Pool,
}

/// A vertex, and where it stands. Others go by their position in the graph.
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
    /// In the order of a walk from the root, so a subtree is one run of them.
    vertices: Vec<GraphVertex>,
    by_path: BTreeMap<VertexPath, usize>,
    nodes: BTreeMap<NodeName, usize>,
    /// The types of its groups and pools.
    claimable: BTreeSet<Label>,
}

impl Graph {
    pub const MAX_VERTICES: usize = 2_000_000;
    /// The root of a fleet whose graph is empty.
    pub const DEFAULT_ROOT: &str = "/cluster0";

    /// Siblings keep the order in which they are given.
    pub fn new(vertices: Vec<Vertex>) -> Result<Self, InvalidGraph> {
        let graph = Self::from_stored(vertices)?;
        graph.validate().map(|()| graph)
    }

    /// For admission: today's limits.
    pub fn validate(&self) -> Result<(), InvalidGraph> {
        self.vertices.iter().enumerate().try_for_each(|(at, placed)| {
            check_limits(at, placed).map_err(|cause| InvalidGraph { path: placed.vertex.path.clone(), cause })
        })
    }

    /// Checks only that the vertices make a tree that has a meaning.
    pub fn from_stored(vertices: Vec<Vertex>) -> Result<Self, InvalidGraph> {
        let refuse = |vertex: &Vertex, cause| InvalidGraph { path: vertex.path.clone(), cause };
        let mut below: BTreeMap<Option<VertexPath>, Vec<Vertex>> = BTreeMap::new();
        vertices.into_iter().for_each(|vertex| below.entry(vertex.path.parent()).or_default().push(vertex));
        let roots = below.remove(&None).unwrap_or_default();
        if let Some(second) = roots.get(1) {
            return Err(refuse(second, InvalidVertex::SecondRoot));
        }
        let mut graph = Self::default();
        for root in roots {
            graph.add(root, None, None, &mut below)?;
        }
        match below.values().flatten().next() {
            Some(orphan) => Err(refuse(orphan, InvalidVertex::NoParent)),
            None => Ok(graph),
        }
    }

    /// `devices` counts the cores and GPUs met so far in the node that it is part of.
    fn add(
        &mut self,
        vertex: Vertex,
        parent: Option<usize>,
        mut devices: Option<&mut (u32, u32)>,
        below: &mut BTreeMap<Option<VertexPath>, Vec<Vertex>>,
    ) -> Result<usize, InvalidGraph> {
        let (at, path) = (self.vertices.len(), vertex.path.clone());
        let refuse = |cause| InvalidGraph { path: path.clone(), cause };
        if self.by_path.insert(path.clone(), at).is_some() {
            return Err(refuse(InvalidVertex::RepeatedPath));
        }
        let children = below.remove(&Some(path.clone())).unwrap_or_default();
        let is_leaf = children.is_empty() && parent.is_some();
        let role = role_of(&vertex, is_leaf, devices.as_deref_mut()).map_err(refuse)?;
        let mut own_devices = (0, 0);
        let mut devices = if matches!(role, GraphRole::Node(_)) { Some(&mut own_devices) } else { devices };
        match &role {
            GraphRole::Node(name) if self.nodes.insert(name.clone(), at).is_some() => {
                return Err(refuse(InvalidVertex::RepeatedNode(name.clone())));
            }
            GraphRole::Group | GraphRole::Pool => drop(self.claimable.insert(vertex.kind.clone())),
            GraphRole::Node(_) | GraphRole::Part | GraphRole::Core(_) | GraphRole::Gpu(_) => {}
        }
        let out_of_service = vertex.down || parent.is_some_and(|parent| self.vertices[parent].out_of_service);
        self.vertices.push(GraphVertex { vertex, role, parent, children: Vec::new(), out_of_service });
        for child in children {
            let child = self.add(child, Some(at), devices.as_deref_mut(), below)?;
            self.vertices[at].children.push(child);
        }
        Ok(at)
    }

    /// The root comes first.
    pub fn vertices(&self) -> &[GraphVertex] {
        &self.vertices
    }

    pub fn position(&self, path: &str) -> Option<usize> {
        self.by_path.get(path).copied()
    }

    pub fn at(&self, path: &str) -> Option<&GraphVertex> {
        self.position(path).map(|at| &self.vertices[at])
    }

    pub fn position_of_node(&self, name: &NodeName) -> Option<usize> {
        self.nodes.get(name).copied()
    }

    /// A vertex and all below it.
    pub fn subtree(&self, top: usize) -> &[GraphVertex] {
        let last = std::iter::successors(Some(top), |&at| self.vertices[at].children.last().copied()).last();
        &self.vertices[top..=last.unwrap_or(top)]
    }

    /// Nearest first.
    pub fn ancestors(&self, at: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(self.vertices[at].parent, |&at| self.vertices[at].parent)
    }

    /// Whether it lists any core at or below a vertex. A node that has none here is as its agent reports it.
    pub fn lists_cores(&self, top: usize) -> bool {
        self.subtree(top).iter().any(|placed| matches!(placed.role, GraphRole::Core(_)))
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
        let described = self.position_of_node(&node.name).and_then(|at| self.vertices[at].parent);
        match (described, &node.rack) {
            (Some(parent), _) => self.vertices[parent].vertex.path.clone(),
            (None, Some(rack)) => self.root_path().child(rack.as_str()),
            (None, None) => self.root_path(),
        }
    }

    /// The condition in which a node starts out: drained where the graph says that it is down.
    pub fn initial_condition(&self, node: &NodeSpec) -> NodeCondition {
        let reason = || "the resource graph marks it down".to_owned();
        let Some(at) = self.position_of_node(&node.name) else { return NodeCondition::default() };
        let cores = self.subtree(at).iter().filter(|placed| matches!(placed.role, GraphRole::Core(_)));
        if self.vertices[at].out_of_service || cores.map(|core| core.out_of_service).min() == Some(true) {
            return NodeCondition { drain: Some(reason()), ..NodeCondition::default() };
        }
        let down_gpu = |placed: &GraphVertex| match placed.role {
            GraphRole::Gpu(index) if placed.out_of_service => {
                Some((node.gpus.get(index as usize)?.uuid.clone(), reason()))
            }
            _ => None,
        };
        NodeCondition { gpu_drains: self.subtree(at).iter().filter_map(down_gpu).collect(), ..NodeCondition::default() }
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

fn role_of(vertex: &Vertex, is_leaf: bool, devices: Option<&mut (u32, u32)>) -> Result<GraphRole, InvalidVertex> {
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
        (kinds::CORE, Some((cores, _))) => Ok(GraphRole::Core(next(cores))),
        (kinds::GPU, Some((_, gpus))) => Ok(GraphRole::Gpu(next(gpus))),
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

/// Rounded up. Flux writes GB for GiB, and means that where it names no unit. `None` if the unit is unknown.
pub fn memory_mib(amount: u64, unit: &str) -> Option<u64> {
    Some(match unit.to_ascii_lowercase().as_str() {
        "k" | "kb" | "kib" => amount.div_ceil(1024),
        "m" | "mb" | "mib" => amount,
        "" | "g" | "gb" | "gib" => amount.saturating_mul(1 << 10),
        "t" | "tb" | "tib" => amount.saturating_mul(1 << 20),
        _ => return None,
    })
}

//! A fleet as one complete graph. Nodes that its declared graph leaves out are added in the shape that Flux gives them.

use std::collections::BTreeSet;

use berth_ledger::{Fleet, Graph, GraphRole, GraphVertex, Node, NodeName, NodeSpec, Vertex, kinds, natural_order};

use super::error::{Result, error_at};

pub(super) struct FullGraph<'a> {
    pub fleet: &'a Fleet,
    pub graph: Graph,
}

impl<'a> FullGraph<'a> {
    /// Of the nodes that the declared graph leaves out, only those in `nodes` are added.
    pub fn build(fleet: &'a Fleet, nodes: &[&NodeSpec]) -> Result<Self> {
        let (declared, ranks) = (fleet.graph(), fleet.ranks());
        let devices: usize = nodes.iter().map(|node| node.topology.cores.len() + node.gpus.len()).sum();
        if devices > Graph::MAX_VERTICES {
            return Err(error_at("the fleet", format_args!("a graph has at most {} vertices", Graph::MAX_VERTICES)));
        }
        let with_rank = |GraphVertex { vertex, role, .. }: &GraphVertex| match role {
            GraphRole::Node(name) => Vertex { rank: ranks.get(name).copied().or(vertex.rank), ..vertex.clone() },
            _ => vertex.clone(),
        };
        let mut vertices = Vec::from_iter(declared.vertices().iter().map(with_rank));
        let (declared_count, mut racks) = (vertices.len(), BTreeSet::new());
        vertices.extend((declared_count == 0).then(|| Vertex::new(declared.root_path(), kinds::CLUSTER, 0)));
        for &node in nodes {
            let (group, position) = (declared.group_of(node), declared.position_of_node(&node.name));
            let is_undeclared_rack = group.parent().is_some() && declared.position(group.as_str()).is_none();
            if is_undeclared_rack && racks.insert(group.clone()) {
                vertices.push(Vertex::new(group.clone(), kinds::RACK, natural_order(group.as_str()).1));
            }
            let vertex = match position {
                Some(position) if declared.lists_cores(position) => continue,
                Some(position) => vertices[position].clone(),
                None => {
                    let name = node.name.as_str();
                    let vertex = Vertex::new(group.child(name), kinds::NODE, natural_order(name).1);
                    vertices.push_mut(Vertex { rank: ranks.get(&node.name).copied(), ..vertex }).clone()
                }
            };
            vertices.extend(node_contents(&vertex, node));
        }
        // The added vertices are numbered after the declared ones.
        let last = vertices[..declared_count].iter().map(|vertex| vertex.serial).max().unwrap_or(-1);
        for (offset, vertex) in (1..).zip(&mut vertices[declared_count..]) {
            vertex.serial = last.saturating_add(offset);
        }
        let graph = Graph::new(vertices).map_err(|cause| error_at("the fleet", cause))?;
        Ok(Self { fleet, graph })
    }

    /// The position of the node that a vertex is, or is part of.
    pub fn enclosing_node(&self, position: usize) -> Option<(usize, &NodeName)> {
        [position].into_iter().chain(self.graph.ancestors(position)).find_map(|position| {
            match &self.graph.vertices()[position].role {
                GraphRole::Node(name) => Some((position, name)),
                _ => None,
            }
        })
    }

    pub fn node_of(&self, position: usize) -> Option<&'a Node> {
        self.fleet.node(self.enclosing_node(position)?.1.as_str()).map(|node| &**node)
    }

    /// False for a vertex that was added here.
    pub fn is_declared(&self, entry: &GraphVertex) -> bool {
        self.fleet.graph().position(entry.vertex.path.as_str()).is_some()
    }
}

/// A node's cores, GPUs and memory. Reserved cores are included, so that each core's role has the right index.
fn node_contents(vertex: &Vertex, node: &NodeSpec) -> impl Iterator<Item = Vertex> {
    let part = |kind: &str, id: u32| Vertex::new(vertex.path.child(&format!("{kind}{id}")), kind, id.into());
    let memory = Vertex { size: node.memory_mib, unit: "MB".into(), ..part(kinds::MEMORY, 0) };
    let cores = (0..node.topology.cores.len() as u32).map(move |index| part(kinds::CORE, index));
    let gpus = node.gpus.iter().map(move |gpu| part(kinds::GPU, gpu.index));
    cores.chain(gpus).chain((node.memory_mib > 0).then_some(memory))
}

/// The ids by which R names a node's cores and its GPUs. They are the graph's ids, unless those repeat or are too large
/// for a node. In that case the devices are numbered from 0.
pub(super) fn flux_ids(graph: &Graph, node: usize) -> (Vec<u32>, Vec<u32>) {
    let ids = |kind: &str, limit: u32| {
        let devices = graph.subtree(node).iter().filter(|entry| entry.vertex.kind.as_str() == kind);
        let given = Vec::from_iter(devices.map(|entry| u32::try_from(entry.vertex.id).unwrap_or(u32::MAX)));
        let usable = BTreeSet::from_iter(given.iter().filter(|&&id| id < limit)).len();
        if usable == given.len() { given } else { (0..given.len() as u32).collect() }
    };
    (ids(kinds::CORE, NodeSpec::MAX_CORES), ids(kinds::GPU, NodeSpec::MAX_GPUS))
}

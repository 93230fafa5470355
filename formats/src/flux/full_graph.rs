//! A fleet as one graph, with the nodes that its own graph leaves out drawn in as Flux draws a node of R.

use std::collections::BTreeSet;

use berth_ledger::{Fleet, Graph, GraphRole, GraphVertex, Node, NodeName, NodeSpec, Vertex, kinds, natural_order};

use super::error::{Result, error_at};

pub(super) struct FullGraph<'a> {
    pub fleet: &'a Fleet,
    pub graph: Graph,
}

impl<'a> FullGraph<'a> {
    /// Only `nodes` are drawn in.
    pub fn build(fleet: &'a Fleet, nodes: &[&NodeSpec]) -> Result<Self> {
        let (own, ranks) = (fleet.graph(), fleet.ranks());
        let devices: usize = nodes.iter().map(|node| node.topology.cores.len() + node.gpus.len()).sum();
        if devices > Graph::MAX_VERTICES {
            return Err(error_at("the fleet", format_args!("a graph has at most {} vertices", Graph::MAX_VERTICES)));
        }
        let ranked = |GraphVertex { vertex, role, .. }: &GraphVertex| match role {
            GraphRole::Node(name) => Vertex { rank: ranks.get(name).copied().or(vertex.rank), ..vertex.clone() },
            _ => vertex.clone(),
        };
        let mut vertices = Vec::from_iter(own.vertices().iter().map(ranked));
        let (known, mut racks) = (vertices.len(), BTreeSet::new());
        vertices.extend((known == 0).then(|| Vertex::new(own.root_path(), kinds::CLUSTER, 0)));
        for &node in nodes {
            let (group, at) = (own.group_of(node), own.position_of_node(&node.name));
            let numbered = |path, kind, name| Vertex::new(path, kind, natural_order(name).1);
            if group.parent().is_some() && own.position(group.as_str()).is_none() && racks.insert(group.clone()) {
                vertices.push(Vertex::new(group.clone(), kinds::RACK, natural_order(group.as_str()).1));
            }
            let vertex = match at {
                Some(at) if own.lists_cores(at) => continue,
                Some(at) => vertices[at].clone(),
                None => {
                    let vertex = numbered(group.child(node.name.as_str()), kinds::NODE, node.name.as_str());
                    vertices.push_mut(Vertex { rank: ranks.get(&node.name).copied(), ..vertex }).clone()
                }
            };
            vertices.extend(parts(&vertex, node));
        }
        let last = vertices[..known].iter().map(|vertex| vertex.serial).max().unwrap_or(-1);
        (1..).zip(&mut vertices[known..]).for_each(|(count, vertex)| vertex.serial = last.saturating_add(count));
        let graph = Graph::new(vertices).map_err(|cause| error_at("the fleet", cause))?;
        Ok(Self { fleet, graph })
    }

    /// The position of the node that a vertex is, or is part of.
    pub fn enclosing_node(&self, at: usize) -> Option<(usize, &NodeName)> {
        [at].into_iter().chain(self.graph.ancestors(at)).find_map(|at| match &self.graph.vertices()[at].role {
            GraphRole::Node(name) => Some((at, name)),
            _ => None,
        })
    }

    pub fn node_of(&self, at: usize) -> Option<&'a Node> {
        self.fleet.node(self.enclosing_node(at)?.1.as_str()).map(|node| &**node)
    }

    /// Whether the fleet's own graph has it.
    pub fn is_declared(&self, placed: &GraphVertex) -> bool {
        self.fleet.graph().position(placed.vertex.path.as_str()).is_some()
    }
}

/// Reserved cores are there too, so that each core's role has its index.
fn parts(vertex: &Vertex, node: &NodeSpec) -> impl Iterator<Item = Vertex> {
    let part = |kind: &str, id: u32| Vertex::new(vertex.path.child(&format!("{kind}{id}")), kind, id.into());
    let memory = Vertex { size: node.memory_mib, unit: "MB".into(), ..part(kinds::MEMORY, 0) };
    let cores = (0..node.topology.cores.len() as u32).map(move |index| part(kinds::CORE, index));
    let gpus = node.gpus.iter().map(move |gpu| part(kinds::GPU, gpu.index));
    cores.chain(gpus).chain((node.memory_mib > 0).then_some(memory))
}

/// The ids by which R names a node's cores and GPUs: the graph's, unless they repeat or are too large for a node.
pub(super) fn flux_ids(graph: &Graph, node: usize) -> (Vec<u32>, Vec<u32>) {
    let ids = |kind: &str, limit: u32| {
        let devices = graph.subtree(node).iter().filter(|placed| placed.vertex.kind.as_str() == kind);
        let given = Vec::from_iter(devices.map(|placed| u32::try_from(placed.vertex.id).unwrap_or(u32::MAX)));
        let usable = BTreeSet::from_iter(given.iter().filter(|&&id| id < limit)).len();
        if usable == given.len() { given } else { (0..given.len() as u32).collect() }
    };
    (ids(kinds::CORE, NodeSpec::MAX_CORES), ids(kinds::GPU, NodeSpec::MAX_GPUS))
}

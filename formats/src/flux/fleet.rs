//! An R or JGF document as a fleet: its graph, and a simulated node for each of its nodes that has cores.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_ledger::{
    BitSet, Core, Gpu, Graph, GraphRole, Label, NodeName, NodeSpec, Topology, Vertex, kinds, memory_mib, natural_order,
};
use serde::Deserialize;

use super::error::{Result, error_at, parse_json};
use super::full_graph::flux_ids;
use super::jgf::{self, Jgf, Properties};
use super::r::{self, Execution, Hosts};
use crate::gpu_uuid::simulated_gpu_uuid;

#[derive(Deserialize)]
#[serde(expecting = "an R or JGF document")]
struct Document {
    graph: Option<Jgf>,
    version: Option<u64>,
    execution: Option<Execution>,
    scheduling: Option<Scheduling>,
}

#[derive(Deserialize)]
#[serde(expecting = "a map")]
struct Scheduling {
    graph: Option<Jgf>,
}

pub(crate) fn read_fleet(text: &str, warnings: &mut Vec<String>) -> Result<(Vec<NodeSpec>, Graph)> {
    let Document { graph, version, execution, scheduling } = parse_json(text)?;
    let (nodes, graph) = match (execution, graph, scheduling.and_then(|scheduling| scheduling.graph)) {
        (Some(execution), _, None) => fleet_from_hosts(r::read(version, &execution, warnings)?, warnings)?,
        (Some(execution), _, Some(jgf)) => {
            let hosts = r::read(version, &execution, warnings)?;
            let (vertices, mut properties) = jgf::read(&jgf, "scheduling.graph", warnings)?;
            let graph = restrict_to_hosts(&build_graph(vertices)?, &hosts, &mut properties)?;
            (nodes_from_graph(&graph, properties, warnings), graph)
        }
        (None, Some(jgf), _) => {
            let (vertices, properties) = jgf::read(&jgf, "graph", warnings)?;
            let graph = build_graph(vertices)?;
            (nodes_from_graph(&graph, properties, warnings), graph)
        }
        (None, None, _) => {
            return Err(error_at("the top level", "it has neither \"execution\" (R) nor \"graph\" (JGF)"));
        }
    };
    for node in &nodes {
        node.validate().map_err(|cause| error_at(format_args!("node {}", node.name), cause))?;
    }
    warnings.sort();
    warnings.dedup();
    if nodes.is_empty() { Err(error_at("the fleet", "it has no node with a core")) } else { Ok((nodes, graph)) }
}

fn build_graph(vertices: Vec<Vertex>) -> Result<Graph> {
    Graph::new(vertices).map_err(|bad| error_at(format_args!("vertex {}", bad.path), bad.cause))
}

/// R's ids are the indices: a core that it skips is reserved, and a GPU that it skips is not there.
fn fleet_from_hosts(hosts: Hosts, warnings: &mut Vec<String>) -> Result<(Vec<NodeSpec>, Graph)> {
    let root = Vertex::new(Graph::default().root_path(), kinds::CLUSTER, 0);
    let (mut vertices, mut nodes, mut names) = (vec![root.clone()], Vec::new(), BTreeSet::new());
    let mut topologies = BTreeMap::new();
    for (rank, mut host) in hosts {
        let place = format!("rank {rank}");
        if !names.insert(host.name.clone()) {
            warnings.push(format!("{0} has several ranks; each after the first is a node named {0}-RANK", host.name));
            host.name = format!("{}-{rank}", host.name).parse().map_err(|cause| error_at(&place, cause))?;
        }
        let count = host.cores.iter().last().ok_or_else(|| error_at(&place, "it has no core"))? + 1;
        let topology = topologies.entry(count).or_insert_with(|| Arc::new(Topology::uniform(1, 1, count, 1)));
        let mut reserved_cores = BitSet::first_n(count);
        reserved_cores.subtract(&host.cores);
        let node = Vertex::new(root.path.child(host.name.as_str()), kinds::NODE, natural_order(host.name.as_str()).1);
        vertices.push(Vertex { serial: i64::from(rank) + 1, rank: Some(rank), ..node });
        let gpus = host.gpus.iter().map(|index| gpu(&host.name, index, BitSet::default())).collect();
        nodes.push(NodeSpec { reserved_cores, gpus, ..bare_node(host.name, topology.clone(), host.properties) });
    }
    Ok((nodes, build_graph(vertices)?))
}

/// R's own graph, with R's properties, and with whatever R_lite leaves out marked down.
fn restrict_to_hosts(graph: &Graph, hosts: &Hosts, properties: &mut Properties) -> Result<Graph> {
    let mut vertices = Vec::from_iter(graph.vertices().iter().map(|placed| placed.vertex.clone()));
    for (at, node) in graph.vertices().iter().enumerate().filter(|(_, node)| matches!(node.role, GraphRole::Node(_))) {
        let Some(rank) = node.vertex.rank else { continue };
        let Some(host) = hosts.get(&rank) else {
            vertices[at].down = true;
            continue;
        };
        properties.entry(node.vertex.path.clone()).or_default().extend(host.properties.clone());
        let (cores, gpus) = flux_ids(graph, at);
        for (placed, vertex) in graph.subtree(at).iter().zip(&mut vertices[at..]) {
            vertex.down |= match placed.role {
                GraphRole::Core(index) => !host.cores.contains(cores[index as usize]),
                GraphRole::Gpu(slot) => !host.gpus.contains(gpus[slot as usize]),
                _ => false,
            };
        }
    }
    build_graph(vertices)
}

fn nodes_from_graph(graph: &Graph, mut properties: Properties, warnings: &mut Vec<String>) -> Vec<NodeSpec> {
    let mut nodes = Vec::new();
    for (at, placed) in graph.vertices().iter().enumerate() {
        let GraphRole::Node(name) = &placed.role else { continue };
        match graph.lists_cores(at) {
            true => nodes.push(node_from_subtree(
                graph,
                at,
                name,
                properties.remove(&placed.vertex.path).unwrap_or_default(),
            )),
            false => warnings.push(format!("a {} without cores cannot be booked", placed.vertex.kind)),
        }
    }
    nodes
}

fn node_from_subtree(graph: &Graph, node: usize, name: &NodeName, properties: BTreeSet<Label>) -> NodeSpec {
    let vertices = graph.vertices();
    let nearest =
        |at: usize, kind: &str| graph.ancestors(at).find(|&above| vertices[above].vertex.kind.as_str() == kind);
    let (mut cores, mut sockets, mut gpus, mut down, mut memory) = (vec![], vec![], vec![], BitSet::default(), 0u64);
    for (at, placed) in (node..).zip(graph.subtree(node)) {
        match placed.role {
            GraphRole::Core(index) => {
                let inside = nearest(at, kinds::SOCKET);
                if sockets.last().is_none_or(|(last, _)| *last != inside) {
                    sockets.push((inside, BitSet::default()));
                }
                let socket = sockets.len() - 1;
                sockets[socket].1.insert(index);
                cores.push(Core { socket: socket as u32, numa: None, cpus: vec![index] });
                if placed.out_of_service {
                    down.insert(index);
                }
            }
            GraphRole::Gpu(_) => gpus.push(nearest(at, kinds::SOCKET)),
            GraphRole::Pool if placed.vertex.kind.as_str() == kinds::MEMORY => {
                memory = memory.saturating_add(memory_mib(placed.vertex.size, &placed.vertex.unit).unwrap_or(0));
            }
            _ => {}
        }
    }
    let near = |socket: Option<usize>| sockets.iter().find(|(own, _)| own.is_some() && *own == socket);
    let gpu = |(index, socket)| gpu(name, index, near(socket).map(|(_, cores)| cores.clone()).unwrap_or_default());
    let group = nearest(node, kinds::RACK).or(vertices[node].parent.filter(|&parent| parent > 0));
    NodeSpec {
        // With no core in service, the node is drained instead.
        reserved_cores: if down.len() as usize == cores.len() { BitSet::default() } else { down },
        memory_mib: memory,
        gpus: (0..).zip(gpus).map(gpu).collect(),
        rack: group.and_then(|at| vertices[at].vertex.name.parse().ok()),
        ..bare_node(name.clone(), Arc::new(Topology { boards: 1, cores }), properties)
    }
}

fn bare_node(name: NodeName, topology: Arc<Topology>, partitions: BTreeSet<Label>) -> NodeSpec {
    let (reserved_cores, memory_mib, gpus, links, features, rack) = Default::default();
    NodeSpec { name, topology, reserved_cores, memory_mib, gpus, links, partitions, features, rack, simulated: true }
}

/// Flux gives a GPU no type.
fn gpu(node: &NodeName, index: u32, near_cores: BitSet) -> Gpu {
    let kind = kinds::GPU.parse().expect("it is a word");
    Gpu { index, uuid: simulated_gpu_uuid(node, index), kind, parent: None, minor: None, memory_mib: None, near_cores }
}

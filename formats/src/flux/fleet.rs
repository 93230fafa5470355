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
    Graph::new(vertices).map_err(|error| error_at(format_args!("vertex {}", error.path), error.cause))
}

/// R's ids become the indices. A core whose id is skipped is reserved, and a GPU whose id is skipped does not exist.
fn fleet_from_hosts(hosts: Hosts, warnings: &mut Vec<String>) -> Result<(Vec<NodeSpec>, Graph)> {
    let root = Vertex::new(Graph::default().root_path(), kinds::CLUSTER, 0);
    let (mut vertices, mut nodes, mut names) = (vec![root.clone()], Vec::new(), BTreeSet::new());
    let mut topologies = BTreeMap::new();
    for (rank, mut host) in hosts {
        let location = format!("rank {rank}");
        if !names.insert(host.name.clone()) {
            warnings.push(format!("{0} has several ranks; each after the first is a node named {0}-RANK", host.name));
            host.name = format!("{}-{rank}", host.name).parse().map_err(|cause| error_at(&location, cause))?;
        }
        let core_count = host.cores.iter().last().ok_or_else(|| error_at(&location, "it has no core"))? + 1;
        let topology = topologies.entry(core_count).or_insert_with(|| Arc::new(Topology::uniform(1, 1, core_count, 1)));
        let mut reserved_cores = BitSet::first_n(core_count);
        reserved_cores.subtract(&host.cores);
        let node = Vertex::new(root.path.child(host.name.as_str()), kinds::NODE, natural_order(host.name.as_str()).1);
        vertices.push(Vertex { serial: i64::from(rank) + 1, rank: Some(rank), ..node });
        let gpus = host.gpus.iter().map(|index| gpu(&host.name, index, BitSet::default())).collect();
        nodes.push(NodeSpec { reserved_cores, gpus, ..bare_node(host.name, topology.clone(), host.properties) });
    }
    Ok((nodes, build_graph(vertices)?))
}

/// For an R that includes a graph: adds R's properties to it, and marks whatever R_lite leaves out as down.
fn restrict_to_hosts(graph: &Graph, hosts: &Hosts, properties: &mut Properties) -> Result<Graph> {
    let mut vertices = Vec::from_iter(graph.vertices().iter().map(|entry| entry.vertex.clone()));
    for (position, node) in
        graph.vertices().iter().enumerate().filter(|(_, node)| matches!(node.role, GraphRole::Node(_)))
    {
        let Some(rank) = node.vertex.rank else { continue };
        let Some(host) = hosts.get(&rank) else {
            vertices[position].down = true;
            continue;
        };
        properties.entry(node.vertex.path.clone()).or_default().extend(host.properties.clone());
        let (cores, gpus) = flux_ids(graph, position);
        for (entry, vertex) in graph.subtree(position).iter().zip(&mut vertices[position..]) {
            vertex.down |= match entry.role {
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
    for (position, entry) in graph.vertices().iter().enumerate() {
        let GraphRole::Node(name) = &entry.role else { continue };
        if graph.lists_cores(position) {
            let properties = properties.remove(&entry.vertex.path).unwrap_or_default();
            nodes.push(node_from_subtree(graph, position, name, properties));
        } else {
            warnings.push(format!("a {} without cores cannot be booked", entry.vertex.kind));
        }
    }
    nodes
}

fn node_from_subtree(graph: &Graph, node: usize, name: &NodeName, properties: BTreeSet<Label>) -> NodeSpec {
    let vertices = graph.vertices();
    let nearest = |position: usize, kind: &str| {
        graph.ancestors(position).find(|&above| vertices[above].vertex.kind.as_str() == kind)
    };
    let (mut cores, mut down_cores, mut memory) = (Vec::new(), BitSet::default(), 0u64);
    // A socket is known by the position of its vertex. Devices outside any socket have `None`.
    let mut sockets: Vec<(Option<usize>, BitSet)> = Vec::new();
    let mut socket_of_gpu: Vec<Option<usize>> = Vec::new();
    for (position, entry) in (node..).zip(graph.subtree(node)) {
        match entry.role {
            GraphRole::Core(index) => {
                let socket_vertex = nearest(position, kinds::SOCKET);
                if sockets.last().is_none_or(|(last, _)| *last != socket_vertex) {
                    sockets.push((socket_vertex, BitSet::default()));
                }
                let socket = sockets.len() - 1;
                sockets[socket].1.insert(index);
                cores.push(Core { socket: socket as u32, numa: None, cpus: vec![index] });
                if entry.out_of_service {
                    down_cores.insert(index);
                }
            }
            GraphRole::Gpu(_) => socket_of_gpu.push(nearest(position, kinds::SOCKET)),
            GraphRole::Pool if entry.vertex.kind.as_str() == kinds::MEMORY => {
                memory = memory.saturating_add(memory_mib(entry.vertex.size, &entry.vertex.unit).unwrap_or(0));
            }
            _ => {}
        }
    }
    let cores_near = |socket: Option<usize>| {
        let found = sockets.iter().find(|(vertex, _)| vertex.is_some() && *vertex == socket);
        found.map(|(_, cores)| cores.clone()).unwrap_or_default()
    };
    // If the node is in no rack, any parent other than the root serves as one.
    let rack = nearest(node, kinds::RACK).or(vertices[node].parent.filter(|&parent| parent > 0));
    NodeSpec {
        // If no core is in service, the node is drained instead.
        reserved_cores: if down_cores.len() as usize == cores.len() { BitSet::default() } else { down_cores },
        memory_mib: memory,
        gpus: (0..).zip(socket_of_gpu).map(|(index, socket)| gpu(name, index, cores_near(socket))).collect(),
        rack: rack.and_then(|position| vertices[position].vertex.name.parse().ok()),
        ..bare_node(name.clone(), Arc::new(Topology { boards: 1, cores }), properties)
    }
}

fn bare_node(name: NodeName, topology: Arc<Topology>, partitions: BTreeSet<Label>) -> NodeSpec {
    let (reserved_cores, memory_mib, gpus, links, features, rack) = Default::default();
    NodeSpec { name, topology, reserved_cores, memory_mib, gpus, links, partitions, features, rack, simulated: true }
}

/// Flux gives a GPU no type, so its type is `gpu`.
fn gpu(node: &NodeName, index: u32, near_cores: BitSet) -> Gpu {
    let kind = kinds::GPU.parse().expect("it is a word");
    Gpu { index, uuid: simulated_gpu_uuid(node, index), kind, parent: None, minor: None, memory_mib: None, near_cores }
}

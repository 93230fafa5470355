//! The hardware: nodes, their GPUs and condition, and the graph of pools and groups.

mod condition;
mod graph;
pub mod kinds;
mod links;
mod node;
mod node_table;
mod ranks;

pub use condition::{NodeCondition, Strays};
pub use graph::{Graph, GraphRole, GraphVertex, InvalidGraph, InvalidVertex, Vertex, memory_mib};
pub use links::{GpuLink, GpuLinks, InvalidGpuLink};
pub use node::{Core, Gpu, InvalidNode, Node, NodeSpec, Topology};
pub use node_table::{ClassId, Fleet, NodeClass};
pub use ranks::natural_order;

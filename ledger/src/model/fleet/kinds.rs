//! The types of resource that have a meaning in Berth. Any other type is a group or a pool of the fleet's graph.

pub const CLUSTER: &str = "cluster";
pub const RACK: &str = "rack";
pub const NODE: &str = "node";
pub const STORAGE_NODE: &str = "storage_node";
pub const SOCKET: &str = "socket";
pub const CORE: &str = "core";
pub const GPU: &str = "gpu";
pub const MEMORY: &str = "memory";
/// A group of resources for tasks, and no hardware.
pub const SLOT: &str = "slot";

pub fn is_node(kind: &str) -> bool {
    matches!(kind, NODE | STORAGE_NODE)
}

//! Groups cores by their sockets.

use berth_ledger::NodeSpec;

/// For each socket that has any of the cores, its cores in order.
pub(crate) type Sockets = Vec<Vec<u32>>;

/// `cores` must be in order.
pub(crate) fn by_socket(node: &NodeSpec, cores: impl IntoIterator<Item = u32>) -> Sockets {
    let together = |&one: &u32, &other: &u32| node.topology.socket_of(one) == node.topology.socket_of(other);
    Vec::from_iter(cores).chunk_by(together).map(<[u32]>::to_vec).collect()
}

/// Takes one core from each socket in turn, until none is left.
pub(crate) fn alternate_sockets(sockets: &[Vec<u32>]) -> Vec<u32> {
    let deepest = sockets.iter().map(Vec::len).max().unwrap_or(0);
    (0..deepest).flat_map(|depth| sockets.iter().filter_map(move |cores| cores.get(depth).copied())).collect()
}

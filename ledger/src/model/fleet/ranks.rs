//! The numbers by which Flux knows nodes.

use std::collections::{BTreeMap, BTreeSet};

use super::node_table::Fleet;
use crate::base::NodeName;

impl Fleet {
    /// Each node's rank. A node has the rank that the graph gives it. The others get the unused ranks, in order of name.
    pub fn ranks(&self) -> BTreeMap<&NodeName, u32> {
        let graph = self.graph();
        let (mut ranks, mut taken) = (BTreeMap::new(), BTreeSet::new());
        let mut unranked = Vec::new();
        for name in self.nodes().map(|node| &node.spec.name) {
            match graph.position_of_node(name).and_then(|position| graph.vertices()[position].vertex.rank) {
                Some(rank) if taken.insert(rank) => drop(ranks.insert(name, rank)),
                _ => unranked.push(name),
            }
        }
        unranked.sort_by_key(|name| natural_order(name.as_str()));
        let unused_ranks = (0..).filter(|rank| !taken.contains(rank));
        ranks.extend(unranked.into_iter().zip(unused_ranks));
        ranks
    }
}

/// A sort key by which `n2` comes before `n10`: the name's stem, and its trailing number or -1. That number is also a
/// node's id if no graph gives it one.
pub fn natural_order(name: &str) -> (&str, i64) {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    (stem, name[stem.len()..].parse().unwrap_or(-1))
}

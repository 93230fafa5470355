//! The numbers by which Flux knows nodes.

use std::collections::{BTreeMap, BTreeSet};

use super::node_table::Fleet;
use crate::base::NodeName;

impl Fleet {
    /// A node's rank is the graph's. The other nodes take the ranks that are left, in the order of their names.
    pub fn ranks(&self) -> BTreeMap<&NodeName, u32> {
        let (graph, mut ranks, mut taken, mut rest) = (self.graph(), BTreeMap::new(), BTreeSet::new(), Vec::new());
        for name in self.nodes().map(|node| &node.spec.name) {
            match graph.position_of_node(name).and_then(|at| graph.vertices()[at].vertex.rank) {
                Some(rank) if taken.insert(rank) => drop(ranks.insert(name, rank)),
                _ => rest.push(name),
            }
        }
        rest.sort_by_key(|name| natural_order(name.as_str()));
        ranks.extend(rest.into_iter().zip((0..).filter(|rank| !taken.contains(rank))));
        ranks
    }
}

/// So that `n2` comes before `n10`. The number, or -1, is a node's id where no graph gives it one.
pub fn natural_order(name: &str) -> (&str, i64) {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    (stem, name[stem.len()..].parse().unwrap_or(-1))
}

//! The match policies: in what order candidates are looked at, and which are preferred.

use std::cmp::Reverse;

use berth_ledger::MatchPolicy::{self, First, FirstNodeX, HiNode, HiNodeX, High, LoNode, LoNodeX, Low, Tight};

use super::tree::{Tree, VertexRole};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Ranking(pub MatchPolicy);

impl Ranking {
    pub fn is_tight(self) -> bool {
        self.0 == Tight
    }

    /// Whether the walk looks first where nothing has been placed, and then where the most is free.
    pub fn spreads(self) -> bool {
        matches!(self.0, First | FirstNodeX)
    }

    /// Whether each level stops looking once it has enough.
    pub fn stops_early(self) -> bool {
        self.is_tight() || self.spreads()
    }

    /// Scores follow ids, as Fluxion's do. The policy decides whether a low or a high one is better.
    pub fn score(self, tree: &Tree, at: usize) -> i128 {
        let vertex = &tree.vertices[at];
        let groups_by_node = !matches!(self.0, Low | High) && vertex.role != VertexRole::Node;
        // A node's term outweighs the ids of all that is inside it, so that one node fills before the next.
        let node_term = vertex.node.filter(|_| groups_by_node).map_or(0, |node| {
            let node = &tree.vertices[tree.nodes[node].tree_position];
            (i128::from(node.id) + 2) * 10_000 + (i128::from(node.serial) % 10_000 - 1).abs()
        });
        i128::from(vertex.id) + 1 + node_term
    }

    /// Best first. Ties keep the order of the walk.
    pub fn sort<T>(self, candidates: &mut [T], score: impl Fn(&T) -> i128) {
        match self.0 {
            Tight => {}
            Low | LoNode | LoNodeX => candidates.sort_by_key(score),
            High | HiNode | HiNodeX | First | FirstNodeX => {
                candidates.sort_by_key(|candidate| Reverse(score(candidate)))
            }
        }
    }

    /// Puts every vertex's children in the order of the walk. The tight policy keeps the order of arrival.
    pub fn order_walk(self, tree: &mut Tree) {
        if self.is_tight() {
            return;
        }
        for at in 0..tree.vertices.len() {
            let mut children = std::mem::take(&mut tree.vertices[at].children);
            let vertices = &tree.vertices;
            if self.spreads() {
                children.sort_by_key(|&child| Reverse((vertices[child].weight, vertices[child].serial)));
            } else {
                children.sort_by_key(|&child| (vertices[child].graph_position, vertices[child].serial));
            }
            tree.vertices[at].children = children;
        }
    }
}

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

    /// Looks first at branches that nothing has been placed in, then at the emptiest.
    pub fn spreads(self) -> bool {
        matches!(self.0, First | FirstNodeX)
    }

    /// Each level looks no further once it has enough.
    pub fn stops_early(self) -> bool {
        self.is_tight() || self.spreads()
    }

    /// Scores follow ids, as Fluxion's do. The policy decides whether a low or a high one is better.
    pub fn score(self, tree: &Tree, tree_vertex: usize) -> i128 {
        let tree_vertex = &tree.vertices[tree_vertex];
        let node = tree_vertex.node.filter(|_| !matches!(self.0, Low | High) && tree_vertex.role != VertexRole::Node);
        // Large enough that one node fills before the next.
        let bonus = node
            .map(|node| &tree.vertices[tree.nodes[node].tree_position])
            .map_or(0, |node| (i128::from(node.id) + 2) * 10_000 + (i128::from(node.serial) % 10_000 - 1).abs());
        i128::from(tree_vertex.id) + 1 + bonus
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
        for at in (0..tree.vertices.len()).filter(|_| !self.is_tight()) {
            let mut children = std::mem::take(&mut tree.vertices[at].children);
            let tree_vertex = |child: &usize| &tree.vertices[*child];
            match self.spreads() {
                true => children.sort_by_key(|child| Reverse((tree_vertex(child).weight, tree_vertex(child).serial))),
                false => children.sort_by_key(|child| (tree_vertex(child).graph_position, tree_vertex(child).serial)),
            }
            tree.vertices[at].children = children;
        }
    }
}

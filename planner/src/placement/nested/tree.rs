//! Part of the fleet as a containment tree, with what is free for one window.

use berth_ledger::{Devices, Node, VertexPath};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum VertexRole {
    /// It lies above the root, so that the root can be matched like any child.
    Top,
    /// The cluster, a rack, or anything else that contains nodes.
    Group(VertexPath),
    Node,
    /// A socket, or anything else inside a node that contains its devices.
    Part,
    Core(u32),
    /// By its slot in the node's description.
    Gpu(u32),
    Pool,
    /// The memory of a node that the graph does not describe. It is counted in MiB, and can always be divided.
    Memory,
}

pub(super) struct TreeVertex<'a> {
    pub kind: &'a str,
    pub role: VertexRole,
    /// Its position in the fleet's graph.
    pub graph_position: Option<usize>,
    pub id: i64,
    pub serial: i64,
    /// How much of it can be had for the whole window. 0 also hides all that is below it.
    pub free: u64,
    /// Nobody has any of it, or of what is below it, during the window.
    pub idle: bool,
    /// How much is free below it now, or `UNTOUCHED` if the calendar has no hold there, past or future.
    pub weight: u64,
    pub parent: usize,
    pub children: Vec<usize>,
    /// The node that it is or lies on, as a position in `Tree::nodes`.
    pub node: Option<usize>,
}

pub(super) const UNTOUCHED: u64 = u64::MAX;

impl<'a> TreeVertex<'a> {
    /// A vertex that is free and idle. `number` ranks it among the others of its type.
    pub fn new(kind: &'a str, role: VertexRole, number: i64) -> Self {
        let (id, serial, children) = (number, number, Vec::new());
        Self {
            kind,
            role,
            graph_position: None,
            id,
            serial,
            free: 1,
            idle: true,
            weight: UNTOUCHED,
            parent: 0,
            children,
            node: None,
        }
    }
}

pub(super) struct OfferedNode<'a> {
    pub node: &'a Node,
    pub tree_position: usize,
    /// In service, and free for the whole window.
    pub free: Devices,
    /// The graph lists its cores, and with them whatever memory can be asked for.
    pub is_described: bool,
    /// Someone holds the node itself at present. Only the policies that spread ask.
    pub is_taken: bool,
}

/// A parent comes before its children.
pub(super) struct Tree<'a> {
    pub vertices: Vec<TreeVertex<'a>>,
    pub nodes: Vec<OfferedNode<'a>>,
}

impl<'a> Tree<'a> {
    pub const TOP: usize = 0;

    pub fn new() -> Self {
        Self { vertices: vec![TreeVertex::new("fleet", VertexRole::Top, 0)], nodes: Vec::new() }
    }

    /// Returns the new vertex's position.
    pub fn add(&mut self, parent: usize, vertex: TreeVertex<'a>) -> usize {
        let at = self.vertices.len();
        self.vertices[parent].children.push(at);
        let node = vertex.node.or(self.vertices[parent].node);
        self.vertices.push(TreeVertex { parent, node, ..vertex });
        at
    }

    /// A vertex's ancestors, nearest first, without the top.
    pub fn above(&self, at: usize) -> impl Iterator<Item = usize> {
        let parent = |&at: &usize| Some(self.vertices[at].parent);
        std::iter::successors(parent(&at), parent).take_while(|&at| at != Self::TOP)
    }

    /// A vertex and all below it that is free.
    pub fn within(&self, top: usize) -> Vec<usize> {
        let (mut all, mut done) = (vec![top], 0);
        while let Some(&at) = all.get(done) {
            all.extend(self.vertices[at].children.iter().filter(|&&child| self.vertices[child].free > 0));
            done += 1;
        }
        all
    }
}

//! How a flat request's tasks are distributed over nodes, sockets and cores.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::base::{BitSet, NodeList, NodeName};
use crate::model::fleet::{Core, NodeSpec};

/// Which node each rank is on.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Distribution {
    /// All of one node's ranks, then the next node's.
    #[default]
    Block,
    /// One to each node in turn.
    Cyclic,
    /// This many to each node in turn.
    Plane(u32),
    /// The node of each rank.
    Arbitrary(NodeList),
}

/// How cores are taken from a node's sockets, and how tasks are put on them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SocketOrder {
    /// As few sockets as possible, filled one after another.
    Block,
    /// Each task on the next socket.
    Cyclic,
    /// Each core of a task on the next socket.
    FullCyclic,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct TaskLayout {
    pub distribution: Distribution,
    pub socket_order: Option<SocketOrder>,
    /// The most tasks on one socket.
    pub tasks_per_socket: Option<u32>,
    /// The most tasks on one core.
    pub tasks_per_core: Option<u32>,
    /// The exact number of tasks for each GPU.
    pub tasks_per_gpu: Option<u32>,
    /// Only nodes with at least this many.
    pub sockets_per_node: Option<u32>,
    /// Only nodes with at least this many.
    pub cores_per_socket: Option<u32>,
    /// Only nodes with at least this many, and no more than this many are used.
    pub threads_per_core: Option<u32>,
    /// A node's tasks share the CPUs of one.
    pub overcommit: bool,
    /// This many cores of each whole node are kept free of tasks. The node's reserved cores count toward it.
    pub core_spec: Option<u32>,
}

impl TaskLayout {
    /// The threads of a core that count as CPUs.
    pub fn threads_of(&self, core: &Core) -> u32 {
        (core.cpus.len() as u32).min(self.threads_per_core.unwrap_or(u32::MAX))
    }

    /// Whether a node has the sockets, cores and threads asked for.
    pub fn admits(&self, node: &NodeSpec) -> bool {
        let (cores, sockets) = (&node.topology.cores, node.topology.sockets());
        self.sockets_per_node.is_none_or(|min| sockets >= min)
            && self.cores_per_socket.is_none_or(|min| cores.len() as u32 / sockets >= min)
            && self.threads_per_core.is_none_or(|min| cores.iter().any(|core| core.cpus.len() as u32 >= min))
    }

    /// The cores that `core_spec` keeps idle, besides the reserved ones. It takes the highest core of each socket in
    /// turn, starting with the last socket.
    pub fn specialized_cores(&self, node: &NodeSpec) -> BitSet {
        let Some(count) = self.core_spec else { return BitSet::default() };
        let topology = &node.topology;
        let descending = Vec::from_iter((0..topology.cores.len() as u32).rev());
        let sockets = descending.chunk_by(|&one, &other| topology.socket_of(one) == topology.socket_of(other));
        // Each core is paired with its distance from the top of its socket. The stable sort then interleaves the sockets.
        let mut highest_first = Vec::from_iter(sockets.flat_map(|cores| cores.iter().copied().enumerate()));
        highest_first.sort_by_key(|&(depth, _)| depth);
        let bookable =
            highest_first.into_iter().map(|(_, core)| core).filter(|&core| !node.reserved_cores.contains(core));
        bookable.take(count.saturating_sub(node.reserved_cores.len()) as usize).collect()
    }
}

impl Distribution {
    /// How many tasks an arbitrary distribution lists for each node. Empty for other distributions.
    pub fn listed_tasks(&self) -> BTreeMap<NodeName, u32> {
        if let Self::Arbitrary(list) = self { list.counts() } else { BTreeMap::new() }
    }

    /// The ranks on each node whose position in `tasks` is in `wanted`. `tasks` has the task count of every node.
    ///
    /// An arbitrary distribution whose list does not match those counts is treated as a block distribution.
    pub fn ranks(&self, tasks: &[(&NodeName, u32)], wanted: Range<usize>) -> Vec<Vec<u32>> {
        let plane = match self {
            Self::Arbitrary(list)
                if list.counts() == tasks.iter().map(|&(node, count)| (node.clone(), count)).collect() =>
            {
                let mut ranks: BTreeMap<_, Vec<u32>> = BTreeMap::new();
                (0..).zip(list.iter()).for_each(|(rank, node)| ranks.entry(node).or_default().push(rank));
                return tasks[wanted].iter().map(|(node, _)| ranks.remove(*node).unwrap_or_default()).collect();
            }
            Self::Block | Self::Arbitrary(_) => u32::MAX,
            Self::Cyclic => 1,
            Self::Plane(size) => *size,
        };
        let (mut before, mut after) =
            (TaskHistogram::of(&tasks[..wanted.start]), TaskHistogram::of(&tasks[wanted.start..]));
        let ranks_of = |&(_, count): &(&NodeName, u32)| {
            // Ranks are dealt in rounds, one plane to each node. Earlier nodes have had this round's plane, and the
            // other nodes only those of earlier rounds.
            let rank = |local: u32| {
                let dealt = local - local % plane;
                before.tasks_up_to(dealt.saturating_add(plane)) + after.tasks_up_to(dealt) + local % plane
            };
            let ranks = (0..count).map(rank).collect();
            *before.0.entry(count).or_default() += 1;
            *after.0.entry(count).or_default() -= 1;
            ranks
        };
        tasks[wanted].iter().map(ranks_of).collect()
    }
}

/// How many nodes have each count of tasks.
struct TaskHistogram(BTreeMap<u32, u32>);

impl TaskHistogram {
    fn of(tasks: &[(&NodeName, u32)]) -> Self {
        let mut nodes = BTreeMap::new();
        tasks.iter().for_each(|&(_, count)| *nodes.entry(count).or_default() += 1);
        Self(nodes)
    }

    /// The total number of tasks, counting at most `each` on any node.
    fn tasks_up_to(&self, each: u32) -> u32 {
        self.0.iter().map(|(&count, nodes)| count.min(each) * nodes).sum()
    }
}

//! How a flat request's tasks lie over nodes, sockets and cores.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::base::{BitSet, NodeName};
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
    Arbitrary(Vec<NodeName>),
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
    /// A ceiling.
    pub tasks_per_socket: Option<u32>,
    /// A ceiling.
    pub tasks_per_core: Option<u32>,
    /// Exact.
    pub tasks_per_gpu: Option<u32>,
    /// Only nodes with at least this many.
    pub sockets_per_node: Option<u32>,
    /// Only nodes with at least this many.
    pub cores_per_socket: Option<u32>,
    /// Only nodes with at least this many, and no more than this many are used.
    pub threads_per_core: Option<u32>,
    /// A node's tasks share the CPUs of one.
    pub overcommit: bool,
    /// Tasks keep off this many cores of each whole node, counting its reserved ones.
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
        self.sockets_per_node.is_none_or(|least| sockets >= least)
            && self.cores_per_socket.is_none_or(|least| cores.len() as u32 / sockets >= least)
            && self.threads_per_core.is_none_or(|least| cores.iter().any(|core| core.cpus.len() as u32 >= least))
    }

    /// What `core_spec` keeps besides the reserved cores: the highest core of each socket in turn, the last first.
    pub fn specialized_cores(&self, node: &NodeSpec) -> BitSet {
        let Some(count) = self.core_spec else { return BitSet::default() };
        let (topology, mut highest_first) = (&node.topology, Vec::new());
        for socket in Vec::from_iter((0..topology.cores.len() as u32).rev())
            .chunk_by(|&one, &other| topology.socket_of(one) == topology.socket_of(other))
        {
            highest_first.extend(socket.iter().copied().enumerate());
        }
        highest_first.sort_by_key(|&(depth, _)| depth);
        let bookable =
            highest_first.into_iter().map(|(_, core)| core).filter(|&core| !node.reserved_cores.contains(core));
        bookable.take(count.saturating_sub(node.reserved_cores.len()) as usize).collect()
    }
}

impl Distribution {
    /// Empty unless the distribution is arbitrary.
    pub fn listed_tasks(&self) -> BTreeMap<&NodeName, u32> {
        let mut counts = BTreeMap::new();
        if let Self::Arbitrary(list) = self {
            list.iter().for_each(|node| *counts.entry(node).or_default() += 1);
        }
        counts
    }

    /// The ranks on each of the nodes at `wanted`, given every node's tasks. A list that does not match is not used.
    pub fn ranks(&self, tasks: &[(&NodeName, u32)], wanted: Range<usize>) -> Vec<Vec<u32>> {
        let plane = match self {
            Self::Arbitrary(list) if self.listed_tasks() == tasks.iter().copied().collect() => {
                let mut ranks: BTreeMap<_, Vec<u32>> = BTreeMap::new();
                (0..).zip(list).for_each(|(rank, node)| ranks.entry(node).or_default().push(rank));
                return tasks[wanted].iter().map(|(node, _)| ranks.remove(node).unwrap_or_default()).collect();
            }
            Self::Block | Self::Arbitrary(_) => u32::MAX,
            Self::Cyclic => 1,
            Self::Plane(size) => *size,
        };
        let (mut before, mut after) =
            (TaskHistogram::of(&tasks[..wanted.start]), TaskHistogram::of(&tasks[wanted.start..]));
        let ranks_of = |&(_, count): &(&NodeName, u32)| {
            // Earlier nodes have had this round's plane, and the others only those of earlier rounds.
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

    /// Their tasks in all, counting no more than `each` on a node.
    fn tasks_up_to(&self, each: u32) -> u32 {
        self.0.iter().map(|(&count, nodes)| count.min(each) * nodes).sum()
    }
}

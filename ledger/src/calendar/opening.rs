//! An opening: a stretch of time in which one node has at least a certain amount free.

use crate::base::{NodeName, Time};

/// The minimum that a request takes from each node that it uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    Cores(u32),
    /// This many GPUs, and at least one core to drive them.
    Gpus(u32),
    WholeNode,
}

impl Need {
    /// The sizes that the index can list: powers of four for cores, and of two for GPUs.
    #[rustfmt::skip]
    pub(super) const INDEXED: [Self; 15] = [
        Self::Cores(1), Self::Cores(4), Self::Cores(16), Self::Cores(64), Self::Cores(256), Self::Cores(1024),
        Self::Gpus(1), Self::Gpus(2), Self::Gpus(4), Self::Gpus(8), Self::Gpus(16), Self::Gpus(32), Self::Gpus(64),
        Self::Gpus(128), Self::WholeNode,
    ];

    /// The position of the largest indexed size that is no larger than this one.
    pub(super) fn indexed_position(self) -> usize {
        let at_least_one = match self {
            Self::Cores(count) => Self::Cores(count.max(1)),
            Self::Gpus(count) => Self::Gpus(count.max(1)),
            Self::WholeNode => Self::WholeNode,
        };
        Self::INDEXED.partition_point(|&size| size <= at_least_one) - 1
    }

    pub(super) fn is_met(self, free: FreeCount, all: FreeCount) -> bool {
        match self {
            Self::Cores(count) => free.cores >= count as i32,
            Self::Gpus(count) => free.gpus >= count as i32 && free.cores > 0,
            Self::WholeNode => free.cores == all.cores,
        }
    }
}

/// How many devices are free. GPUs are compared first, so that sorting packs GPU jobs together and sends CPU jobs to
/// CPU nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct FreeCount {
    pub gpus: i32,
    pub cores: i32,
}

/// A stretch of time in which a node has room. Openings are searched in the order of these fields.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Opening {
    pub from: Time,
    pub until: Time,
    pub(super) spare: FreeCount,
    pub node: NodeName,
}

/// An opening without its node's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Stretch {
    pub from: Time,
    pub until: Time,
    /// What is free at its start.
    pub spare: FreeCount,
}

impl Stretch {
    pub fn on_node(self, node: &NodeName) -> Opening {
        Opening { from: self.from, until: self.until, spare: self.spare, node: node.clone() }
    }
}

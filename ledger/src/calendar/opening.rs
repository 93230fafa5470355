//! An opening: a stretch of time in which one node has at least a certain amount free.

use crate::base::{NodeName, Time};

/// The least that a request takes from any one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    Cores(u32),
    /// And a core to drive them.
    Gpus(u32),
    WholeNode,
}

impl Need {
    /// The indexed size at or below this one: powers of four for cores, and of two for GPUs.
    pub(super) fn rounded_down(self) -> Self {
        match self {
            Self::Cores(count) => Self::Cores(4u32.pow(count.max(1).ilog(4))),
            Self::Gpus(count) => Self::Gpus(1 << count.max(1).ilog2()),
            Self::WholeNode => Self::WholeNode,
        }
    }

    pub(super) fn indexed_up_to(all: FreeCount) -> impl Iterator<Item = Self> {
        let powers = |base: u32, most: i32| (0..).map(move |n| base.pow(n)).take_while(move |&n| n as i32 <= most);
        powers(4, all.cores).map(Self::Cores).chain(powers(2, all.gpus).map(Self::Gpus)).chain([Self::WholeNode])
    }

    pub(super) fn is_met(self, free: FreeCount, all: FreeCount) -> bool {
        match self {
            Self::Cores(count) => free.cores >= count as i32,
            Self::Gpus(count) => free.gpus >= count as i32 && free.cores > 0,
            Self::WholeNode => free.cores == all.cores,
        }
    }
}

/// GPUs come first, so that sorting by it keeps GPUs together and sends CPU work to CPU nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct FreeCount {
    pub gpus: i32,
    pub cores: i32,
}

/// The field order is the order of search.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Opening {
    pub from: Time,
    pub until: Time,
    pub(super) spare: FreeCount,
    pub node: NodeName,
}

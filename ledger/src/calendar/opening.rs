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
    /// The indexed size at or below this one: powers of four for cores, and of two for GPUs.
    pub(super) fn rounded_down(self) -> Self {
        match self {
            Self::Cores(count) => Self::Cores(4u32.pow(count.max(1).ilog(4))),
            Self::Gpus(count) => Self::Gpus(1 << count.max(1).ilog2()),
            Self::WholeNode => Self::WholeNode,
        }
    }

    pub(super) fn indexed_up_to(all: FreeCount) -> impl Iterator<Item = Self> {
        let powers = |base: u32, max: i32| (0..).map(move |n| base.pow(n)).take_while(move |&n| n as i32 <= max);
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

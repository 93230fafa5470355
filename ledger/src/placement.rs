//! Named devices for a window.

use crate::{BitSet, GpuType, GpuUuid, Label, NodeName, Span, Time, VertexPath, Window};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HeldGpu {
    pub uuid: GpuUuid,
    pub kind: GpuType,
    /// As it was when booked.
    pub index: u32,
}

/// An allocation's part of one node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Share {
    pub node: NodeName,
    pub tasks: u32,
    /// Hardware threads.
    pub cpus: u32,
    pub cores: BitSet,
    pub memory_mib: u64,
    pub gpus: Vec<HeldGpu>,
    /// Where a nested request's tasks run, in order of rank. Empty for a flat one.
    pub task_groups: Vec<TaskGroup>,
}

/// Tasks of one command that share some of a node's devices.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TaskGroup {
    pub command: u32,
    pub tasks: u32,
    pub cores: BitSet,
    /// Positions in the share's GPUs.
    pub gpus: BitSet,
}

/// An amount of a pool, or a group such as a rack.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    pub path: VertexPath,
    pub kind: Label,
    pub amount: u64,
    /// Nobody else has any of it, whatever the amount. A group's always is.
    pub exclusive: bool,
}

/// What an allocation holds besides its shares. It keeps them until its last node is released.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Claims {
    pub pools: Vec<Claim>,
    pub groups: Vec<Claim>,
}

/// A planner's proposal. It becomes a booking only inside an [`Allocation`](crate::Allocation), which checks it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    /// Includes the margin.
    pub window: Window,
    /// The last part of the window, kept for stopping the work and releasing the devices.
    pub margin: Span,
    pub shares: Vec<Share>,
    pub claims: Claims,
}

impl Placement {
    /// When the work is told to stop.
    pub fn work_end(&self) -> Time {
        self.window.end - self.margin
    }

    pub fn share_index(&self, node: &NodeName) -> Option<usize> {
        self.shares.iter().position(|share| share.node == *node)
    }
}

//! A placement: particular devices on particular nodes, for one window.

use super::share_list::Shares;
use crate::base::{GpuAmount, Label, NodeName, Span, Time, VertexPath, Window};

/// An amount of a pool, or a group such as a rack.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    pub path: VertexPath,
    pub kind: Label,
    pub amount: u64,
    /// If true, nobody else has any part of it, whatever the amount. This is always true for a group.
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
    pub shares: Shares,
    pub claims: Claims,
    /// The GPUs that it does not hold but leaves unusable. It is computed once, from the nodes as they were when it was
    /// placed.
    pub idled_gpus: GpuAmount,
}

impl Placement {
    /// When the work is told to stop.
    pub fn work_end(&self) -> Time {
        self.window.end - self.margin
    }

    pub fn gpu_count(&self) -> u64 {
        self.shares.gpu_count()
    }

    pub fn share_index(&self, node: &NodeName) -> Option<usize> {
        self.shares.position_of(node)
    }
}

//! An operator's command that may take longer than a turn, and what is left of it.
//!
//! Its caller is answered at the end, so the answer is as true as if all had been done at once. A failover drops the
//! task. What it had begun is then finished by the new leader's repairs, or by the caller's retry.

use berth_ledger::{AllocationId, NodeName, Placement};

use super::operation::NodeOperation;
use crate::scheduler::idempotency::{WriteContext, WriteResult};

#[derive(Debug)]
pub enum Progress {
    PolicySet(WriteResult),
    /// `affected` are the allocations that held the hardware. A new maintenance window comes before them.
    NodeOperated {
        written: WriteResult,
        affected: Vec<AllocationId>,
    },
    /// Give it to [`Scheduler::resume`](crate::Scheduler::resume).
    Unfinished(Task),
}

#[derive(Clone, Debug)]
pub struct Task {
    pub write: WriteContext,
    pub(super) rest: Rest,
}

#[derive(Clone, Debug)]
pub(super) enum Rest {
    /// The nodes after this one have yet to be put in their partitions.
    Partitions {
        after: Option<NodeName>,
    },
    Node(Box<NodeTask>),
}

#[derive(Clone, Debug)]
pub(super) struct NodeTask {
    pub name: NodeName,
    pub operation: NodeOperation,
    pub affected: Vec<AllocationId>,
    pub stage: NodeStage,
    /// What the stage has yet to deal with. The last is next.
    pub bookings: Vec<AllocationId>,
}

#[derive(Clone, Debug)]
pub(super) enum NodeStage {
    /// Moves the bookings that no longer fit the node.
    Repair,
    /// Before a removal: fails those that could not move.
    Fail,
    /// Moves bookings out of the way of a maintenance. There were `count` of them.
    Clear { maintenance: Placement, count: usize },
}

impl Progress {
    pub(super) fn unfinished(write: WriteContext, rest: Rest) -> Self {
        Self::Unfinished(Task { write, rest })
    }
}

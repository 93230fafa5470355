//! The records of a running reservation's repairs: renewed attempts on a node, and swapped GPUs.

use std::collections::BTreeSet;

use crate::base::{GpuUuid, NodeName, Time};

/// A new attempt of a running reservation on one of its nodes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Renewal {
    pub node: NodeName,
    /// The number of the node's new attempt.
    pub number: u32,
    /// Steps with a higher number than this run in the new attempt.
    pub after_step: u32,
    /// GPUs that the reservation still holds, but that the new attempt lacks because they were out of service.
    pub left_out: BTreeSet<GpuUuid>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GpuSwap {
    pub at: Time,
    pub node: NodeName,
    pub old: GpuUuid,
    pub new: GpuUuid,
}

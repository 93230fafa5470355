//! The records of a running reservation's repairs: renewed attempts on a node, and swapped GPUs.

use std::collections::BTreeSet;

use crate::base::{GpuUuid, NodeName, Time};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Renewal {
    pub node: NodeName,
    /// Of the node's new attempt.
    pub number: u32,
    /// Later steps run in it.
    pub after_step: u32,
    /// The reservation still holds these, but they were out of service, so the attempt lacks them.
    pub left_out: BTreeSet<GpuUuid>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GpuSwap {
    pub at: Time,
    pub node: NodeName,
    pub old: GpuUuid,
    pub new: GpuUuid,
}

//! What an audit checked, and what it found.

use crate::base::AllocationId;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    /// `G1`, `G2` or `G4`.
    pub guarantee: &'static str,
    pub allocations: Vec<AllocationId>,
    pub detail: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AuditReport {
    pub allocations: u64,
    pub gpu_windows: u64,
    /// How many promises were waived for a recorded cause.
    pub exceptions: u64,
    pub violations: Vec<Violation>,
}
